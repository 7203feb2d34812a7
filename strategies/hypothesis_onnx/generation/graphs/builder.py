"""Grow a graph node by node. Every value is concrete, so the declarations' own rules decide what fits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Node, Port, Value, type_of
from hypothesis_onnx.declaration import shared_buffers_of
from hypothesis_onnx.draw import Choices, Draw, Source
from hypothesis_onnx.dtypes import CODE, FLOAT, FLOATS, INT64, Array, DType, Shape
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, concrete, outputs_of
from hypothesis_onnx.generation import values as contents
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.results import Close, OversizedError, UnspecifiedError
from hypothesis_onnx.schemas.catalogue import Catalogue, Schema, Variant

# A value's name, or a constant: a tensor, a list of int64, or a number of the node's main type.
Operand: TypeAlias = str | Array | list[int] | float | None

_MOST_ELEMENTS = 12_000
# Far enough below every type's limit that a rewrite may reorder the arithmetic without overflow.
_LARGEST_NUMBER, _LARGEST_HALF = 1e9, 1e4
_FLOAT_STYLES = ("normal", "normal", "whole", "distinct", "negative", "ties", "positive", "sparse")
_HALF, _SINGLE = "tensor(float16)", "tensor(float)"


class MisfitError(Exception):
    """The node would be invalid, or has no kernel, or its result is open to doubt."""


@cache
def variants_of(schema: Schema) -> list[Variant]:
    return [each for each in schema.catalogue.variants(schema.operator) if each.schema is schema]


@cache
def _has_kernel(schema: Schema, types: tuple[str | None, ...]) -> bool:
    given = [(schema.input(index).type, each) for index, each in enumerate(types) if each]
    if any(all(each in variant.types[key] for key, each in given) for variant in variants_of(schema)):
        return True
    return _HALF in types and _has_kernel(schema, tuple(_SINGLE if each == _HALF else each for each in types))


def _settled(result: Any, most_elements: int) -> Any:
    """The value that later nodes read."""
    if type(result) is Close and result.free is not None and np.any(result.free):
        raise MisfitError
    value = concrete(result)
    if type(value) is np.ndarray:
        if value.size > most_elements:
            raise MisfitError
        if type(result) is Close and value.size and value.dtype in FLOATS:
            limit = _LARGEST_NUMBER if value.dtype.itemsize > 2 else _LARGEST_HALF
            if not np.abs(result.value).max() <= limit:
                raise MisfitError
    return value


class Builder(Choices):
    """A graph in the making. A node that does not fit raises MisfitError, and leaves the graph valid."""

    def __init__(self, source: Source, catalogue: Catalogue, opsets: dict[str, int]) -> None:
        self.fraction = source
        self.catalogue, self.opsets = catalogue, opsets
        self.nodes: list[Node] = []
        self.values: dict[str, Value] = {}
        self.constants: set[str] = set()
        self.inputs: set[str] = set()
        self.tensors: list[str] = []  # the inputs and computed tensors, in order
        self.outputs: dict[str, Port] = {}  # beyond the values that no node reads
        self.slip = 0.0  # the chance that a node is a near miss of what was asked for
        self.most_elements = _MOST_ELEMENTS  # in a computed tensor
        self.wanted: Sequence[str] = ()  # the operators to prefer wherever there is a choice
        # Gives a computed value to read in place of a constant or an input, or else the same name.
        self.computed: Callable[[Builder, str], str] | None = None

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def __getitem__(self, name: str) -> Array:
        return self.values[name]  # type: ignore[return-value]

    def require(self, condition: object) -> None:
        if not condition:
            raise MisfitError

    def operator(self, options: Sequence[str]) -> str:
        preferred = [each for each in options if each in self.wanted] if self.wanted else ()
        return self.choice(preferred if preferred and self.chance(0.8) else options)

    def _name(self, prefix: str, value: Value) -> str:
        name = f"{prefix}_{len(self.values)}"
        self.values[name] = value
        return name

    def reserve(self, name: str) -> str:
        """A new name like this one, for a value of a body."""
        return self._name(name.partition("_")[0], np.empty(0))

    def input(self, value: Value) -> str:
        self.inputs.add(name := self._name("in", value))
        if type(value) is np.ndarray:
            self.tensors.append(name)
        return name

    def constant(self, value: Any, dtype: DType | None = None) -> str:
        self.constants.add(name := self._name("const", value if dtype is None else np.array(value).astype(dtype)))
        return name

    def filled(self, shape: Iterable[int], dtype: DType = FLOAT, style: str | None = None) -> Array:
        styles = _FLOAT_STYLES if dtype in FLOATS else contents.styles(dtype, False)
        return self.window(contents.pool(dtype, style or self.choice(styles)), tuple(shape))

    def like(self, name: str, shape: Iterable[int] | None = None, style: str | None = None) -> Array:
        """New contents of a value's type, and by default of its shape."""
        return self.filled(self[name].shape if shape is None else shape, self[name].dtype, style)

    def earlier(self, shape: Shape, dtype: DType, unless: str = "") -> str | None:
        """A tensor of the graph that has this shape and type."""
        found = [
            name for name in self.tensors if self[name].shape == shape and self[name].dtype == dtype and name != unless
        ]
        return self.choice(found) if found else None

    def peer(self, name: str) -> str:
        """Another tensor of a value's shape and type: one of the graph's, or a new input."""
        known = self.earlier(self[name].shape, self[name].dtype, name) if self.chance() else None
        return known or self.input(self.like(name))

    def expose(self, name: str) -> None:
        if name not in self.inputs and name not in self.constants:
            self.outputs.setdefault(name, Port(name))

    def take_back(self, count: int) -> None:
        """Keep only the first `count` nodes."""
        gone = {name for node in self.nodes[count:] for name in node.outputs}
        del self.nodes[count:]
        if gone:
            self.tensors = [name for name in self.tensors if name not in gone]
            self.outputs = {name: port for name, port in self.outputs.items() if name not in gone}

    def schema(self, operator: str) -> Schema:
        schema = self.catalogue.schema(operator, self.opsets.get(operator.rpartition("::")[0], 0))
        if schema is None or not variants_of(schema):
            raise MisfitError
        return schema

    def add(self, operator: str, *operands: Operand, **attrs: Any) -> str:
        return self.add_all(operator, *operands, **attrs)[0]

    def add_all(self, operator: str, *operands: Operand, outputs: int = 1, **attrs: Any) -> tuple[str, ...]:
        """Add a node. An attribute that this opset has as an input instead, such as `axes`, becomes a constant."""
        schema = self.schema(operator)
        given = list(operands)
        for position, parameter in enumerate(schema.inputs):
            if attrs.get(parameter.name) is not None and parameter.name not in schema.attributes:
                given += [None] * (position + 1 - len(given))
                given[position] = attrs[parameter.name]
        main = next((self[each].dtype for each in operands[::-1] if type(each) is str), FLOAT)
        names = [self._operand(each, main) for each in given]
        draw = Draw(self.fraction, variants_of(schema)[0])
        call = draw.call(*[self.values[name] if name else None for name in names], outputs=outputs, **attrs)
        return self.place(call, names[: len(call.inputs)])

    def _operand(self, operand: Operand, main: DType) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        return self.constant(operand, INT64 if isinstance(operand, list) else main)

    def place(self, call: Call, names: list[str]) -> tuple[str, ...]:
        """Add a call whose inputs are the named values. Returns the names of its outputs."""
        call.opsets, call.scope = self.opsets, self.values
        if self.computed:
            names = [self._maybe_computed(name) for name in names]
            call.inputs = [self.values[name] if name else None for name in names]
        if self.slip and self.chance(self.slip):
            slip, self.slip, before = self.slip, 0.0, len(self.nodes)
            try:
                return self._near_miss(call, names)
            except MisfitError:
                self.slip = slip
                self.take_back(before)
        return self._checked(call, names)

    def _maybe_computed(self, name: str) -> str:
        return self.computed(self, name) if self.computed and (name in self.constants or name in self.inputs) else name

    def _near_miss(self, call: Call, names: list[str]) -> tuple[str, ...]:
        """A rewrite is right when it matches exactly its pattern, so its defects lie one step away from that."""
        pick = self.fraction()
        constants = [at for at, name in enumerate(names) if name in self.constants]
        tensors = [at for at, value in enumerate(call.inputs) if type(value) is np.ndarray]
        if pick < 0.3 and tensors:
            at = self.choice(tensors)
            return self._rewired(call, [*names[:at], self._detour(names[at]), *names[at + 1 :]])
        if pick < 0.45 and len(names) > 1:
            first = self.choice((names[1::-1], names[1::-1], names[:1] * 2, names[1:2] * 2))
            return self._rewired(call, first + names[2:])
        if pick < 0.55 and constants:
            at = self.choice(constants)
            wider = self.constant(call[at].reshape((1,) * self.integer(1, 4) + call[at].shape))
            return self._rewired(call, [*names[:at], wider, *names[at + 1 :]])
        for _ in range(4):
            mutant = mutate(self, call)
            changed = [at for at, value in enumerate(mutant.inputs) if at >= len(names) or value is not call.inputs[at]]
            tame = all(mutant.inputs[at] is None or _is_plain(mutant.inputs[at]) for at in changed)
            if tame and mutant.wants(0) and all(at >= len(names) or at in constants for at in changed):
                renamed = (names + [""] * len(mutant.inputs))[: len(mutant.inputs)]
                for at in changed:
                    renamed[at] = "" if mutant.inputs[at] is None else self.constant(mutant.inputs[at])
                try:
                    self.require(len(mutant.outputs) >= len(call.outputs) and all(mutant.outputs))
                    return self._checked(mutant, renamed)[: len(call.outputs)]
                except MisfitError:
                    continue
        raise MisfitError

    def _rewired(self, call: Call, names: list[str]) -> tuple[str, ...]:
        return self._checked(replace(call, inputs=[self.values[name] if name else None for name in names]), names)

    def _detour(self, name: str) -> str:
        """The same tensor as the result of another node. A rewrite may take that node for part of its pattern."""
        value, pick = self[name], self.integer(0, 7)
        if pick > 3 and (name in self.constants or name in self.inputs):
            source = self.input if self.chance(0.7) else self.constant
            if pick < 6 and value.ndim > 1:
                return self.add("Transpose", source(value.T.copy()), perm=list(range(value.ndim))[::-1])
            if pick == 6 and value.ndim:
                return self.add("Unsqueeze", source(value[0, ...]), axes=[0]) if len(value) == 1 else self._joined(name)
            return self.add("Reshape", source(value.reshape(1, -1)), list(value.shape))
        if pick % 4 == 0:
            return self.add("Cast", name, to=CODE[value.dtype])
        if pick % 4 == 1:
            return self.add("Mul", name, 1) if value.dtype in FLOATS else self.add("Reshape", name, list(value.shape))
        return self.add("Identity", name)

    def _joined(self, name: str) -> str:
        return self.add("Concat", self.input(self[name][:1]), self[name][1:], axis=0)

    def _checked(self, call: Call, names: list[str]) -> tuple[str, ...]:
        schema = call.schema
        self.require(not shared_buffers_of(schema.operator))  # only a model's own inputs and outputs can be bound
        try:
            results = outputs_of(call)
            made: list[Any] = [
                _settled(result, self.most_elements) if wanted else None
                for result, wanted in zip(results, call.outputs)
            ]
        except (InvalidError, UnspecifiedError, OversizedError, NoReferenceError):
            raise MisfitError from None
        self.require(_has_kernel(schema, tuple([None if each is None else type_of(each) for each in call.inputs])))
        outputs = tuple([self._name("v", value) if wanted else "" for value, wanted in zip(made, call.outputs)])
        self.tensors += [name for name, value in zip(outputs, made) if type(value) is np.ndarray]
        self.outputs |= {name: Port(name, kind) for name, kind in zip(outputs, call.output_types) if name and kind}
        self.nodes.append(Node(schema.op_type, tuple(names), outputs, call.attrs, schema.domain))
        return outputs


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and (value.dtype not in FLOATS or contents.is_tame(value))
