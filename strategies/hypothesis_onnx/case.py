"""A case: a concrete model, its inputs, and how both reach the runtime."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from hypothesis_onnx.dtypes import FLOATS, NAME, STRING, TENSOR_TYPE, Array, DType, Shape


class _ComparedByContents:
    """A dataclass that holds arrays, on which `==` alone would raise."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __eq__(self, other: Any) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(_same(getattr(self, each.name), getattr(other, each.name)) for each in fields(self))


def _same(first: Any, second: Any) -> bool:
    """NaN is the same as NaN. 0.0 differs from -0.0, and 1 from 1.0, since a runtime can tell them apart."""
    if first is second:
        return True
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return type(first) is type(second) and _contents(first) == _contents(second)
    if isinstance(first, float) or isinstance(second, float):
        return isinstance(first, float) and isinstance(second, float) and first.hex() == second.hex()
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and type(first) is not type(second):
        return False
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)


def _contents(array: Array) -> object:
    if array.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            wide = array.astype(np.float64)
        return array.dtype, array.shape, np.where(np.isnan(wide), np.nan, wide).tobytes()
    return array.dtype, array.shape, array.tolist() if array.dtype == STRING else array.tobytes()


@dataclass(slots=True, eq=False)
class Sequence(_ComparedByContents):
    dtype: DType
    items: list[Array]


@dataclass(slots=True, eq=False)
class Optional(_ComparedByContents):
    type: str  # of the element, such as `tensor(float)`
    value: "Array | Sequence | None"


@dataclass(slots=True, eq=False)
class Map(_ComparedByContents):
    keys: Array
    values: Array


@dataclass(slots=True, eq=False)
class Sparse(_ComparedByContents):
    """A sparse tensor in coordinate form. `indices` is flat, or has one row per value."""

    shape: Shape
    values: Array
    indices: Array


Value: TypeAlias = Array | Sequence | Optional | Map | Sparse


def type_of(value: Value) -> str:
    """A value's type as schemas spell it."""
    if isinstance(value, np.ndarray):
        return TENSOR_TYPE[value.dtype]
    if isinstance(value, Sequence):
        return f"seq({TENSOR_TYPE[value.dtype]})"
    if isinstance(value, Optional):
        return f"optional({value.type})"
    if isinstance(value, Map):
        return f"map({NAME[value.keys.dtype]},{NAME[value.values.dtype]})"
    return f"sparse_tensor({NAME[value.values.dtype]})"


class Floats(list[float]):
    """A list attribute of floats. A plain list holds integers, so an empty list keeps its type."""


class Strings(list[str]):
    """A list attribute of strings."""


class TypeName(str):
    """An attribute that holds a type, such as `tensor(float)`."""


class Port(NamedTuple):
    """An input or output of a graph. A type or shape of None is left undeclared."""

    name: str
    type: str | None = None
    shape: tuple[int | str, ...] | None = None


@dataclass(slots=True, eq=False)
class Node(_ComparedByContents):
    op_type: str
    inputs: tuple[str, ...]  # "" leaves an optional input out
    outputs: tuple[str, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    domain: str = ""

    @property
    def operator(self) -> str:
        return operator_name(self.domain, self.op_type)

    @property
    def subgraphs(self) -> list["Graph"]:
        return subgraphs_in(self.attrs)

    @property
    def reads(self) -> set[str]:
        """The names of its inputs, and of whatever its subgraphs read or return."""
        graphs = self.subgraphs
        if not graphs:
            return set(self.inputs)
        returned = {port.name for graph in graphs for port in graph.outputs}
        return returned.union(self.inputs, *(node.reads for graph in graphs for node in graph.nodes))


def subgraphs_in(attrs: dict[str, Any]) -> list["Graph"]:
    return [value for value in attrs.values() if type(value) is Graph]


def operator_name(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


@dataclass(slots=True, eq=False)
class Graph(_ComparedByContents):
    """A subgraph attribute. Its nodes may read values of the enclosing graphs by name."""

    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: dict[str, Array] = field(default_factory=dict)


Delivery: TypeAlias = Literal["undeclared", "declared", "constant", "symbolic"]
DELIVERIES: tuple[Delivery, ...] = ("undeclared", "declared", "constant", "symbolic")
OPTIMIZATIONS = ("none", "basic", "extended", "all")


class Settings(NamedTuple):
    """Session options and memory placement. Each selects other code in the runtime."""

    optimization: str = "none"
    threads: int = 1
    arena: bool = False
    prepack: bool = True
    guard: str = "after"  # the side of each tensor that touches a guard page: after, before, or padded
    disabled_passes: tuple[str, ...] = ()
    config: tuple[tuple[str, str], ...] = ()  # the session's config entries, as keys and values
    runs: int = 1  # how often the case is run on one session, for a failure that shows only now and then
    cpu: str = "native"  # the processor that the runtime is to see
    parallel: bool = False  # with threads, nodes that do not depend on each other run at once


@dataclass(slots=True, eq=False)
class Step(_ComparedByContents):
    """One thing that a program does with its session. See docs/sessions.md for the actions."""

    action: str
    how: str = ""
    number: int = 0
    values: dict[str, Value] = field(default_factory=dict)  # fed in the place of the case's own

    def __str__(self) -> str:
        values = ", ".join(f"{name} = {value_text(value, 4)}" for name, value in self.values.items())
        return " ".join(str(each) for each in (self.action, self.how, self.number, values and f"({values})") if each)


FUNCTION_ATTRIBUTES = ("own", "passed", "default")


class Packaging(NamedTuple):
    """How a model's file spells it. None of this changes what the model computes."""

    declared: tuple[Port, ...] = ()  # the types and shapes of computed values, as value_info or on the outputs
    typed_fields: bool = False  # tensors are in fields such as `float_data`, and not in `raw_data`
    constant_nodes: bool = False  # constants are Constant nodes, and not initializers
    named_nodes: bool = False
    external_from: int = 0  # initializers of this many bytes or more are in a file beside the model; 0 means none
    function: tuple[str, ...] = ()  # the nodes that make these values, and those between, are a local function
    function_constants: bool = False  # it holds its constants, and does not take them as inputs
    function_attributes: str = "own"  # its nodes have their attributes, or refer to the call's, or to its defaults
    function_nested: bool = False  # it is called through another function
    function_shadows: bool = False  # its values have the names that others have outside it
    function_twice: bool = False  # it has an earlier call, whose results nothing reads
    function_optionals: bool = False  # an input that one of its nodes leaves out is one that its call leaves out

    @property
    def needs_its_bytes(self) -> bool:
        """Whether a script that builds the model from its nodes and values would lose something."""
        return bool(self.typed_fields or self.named_nodes or self.external_from)

    def features(self) -> list[str]:
        """In a reader's words."""
        of_function = {
            "constants in a function": self.function_constants,
            f"{self.function_attributes} attributes of a function": self.function_attributes != "own",
            "a nested function": self.function_nested,
            "names reused in a function": self.function_shadows,
            "a function called twice": self.function_twice,
            "an omitted input of a function": self.function_optionals,
        }
        found = {
            "declared shapes": self.declared,
            "typed tensor fields": self.typed_fields,
            "Constant nodes": self.constant_nodes,
            "named nodes": self.named_nodes,
            "external data": self.external_from,
            "a local function": self.function,
        }
        return [name for name, there in (found | (of_function if self.function else {})).items() if there]


PLAIN_PACKAGING = Packaging()


@dataclass(slots=True, eq=False, repr=False)
class Case(_ComparedByContents):
    """A model with its inputs and session settings. Two cases are equal when their contents are."""

    nodes: tuple[Node, ...]  # in an order in which they can run
    opsets: dict[str, int]
    values: dict[str, Value]
    delivery: dict[str, Delivery]
    outputs: tuple[Port, ...]
    settings: Settings = Settings()  # noqa: RUF009 - a named tuple is immutable
    earlier: tuple["Case", ...] = ()  # to run first in the same process, for a defect that needs its history
    fixed_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of symbolic inputs: axes that stay numbers
    program: tuple[Step, ...] = ()  # what is done with the session before the case's own run
    packaging: Packaging = PLAIN_PACKAGING

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(node.operator for node in self.nodes))

    @property
    def feeds(self) -> dict[str, Value]:
        """The values that are passed at run time; the rest are constants of the model."""
        return {name: value for name, value in self.values.items() if self.delivery[name] != "constant"}

    @property
    def elements(self) -> int:
        return sum(array.size for value in self.values.values() for array in arrays_in(value))

    def node_lines(self) -> list[str]:
        return [f"{_node_text(node)}, opset {self.opsets.get(node.domain)}" for node in self.nodes]

    def remarks(self) -> list[str]:
        """What a reader must know of how it runs, besides its nodes, values and settings."""
        steps = [f"step {number}: {step}" for number, step in enumerate(self.program, 1)]
        return steps + ([f"after {len(self.earlier)} earlier case(s) in the same process"] if self.earlier else [])

    def __repr__(self) -> str:
        return "\n    ".join(["Case(", *case_lines(self)]) + "\n)"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print every field of a dataclass."""
        with printer.indent(4):
            printer.text("Case(")
            for line in case_lines(self):
                printer.break_()
                printer.text(line)
        printer.break_()
        printer.text(")")


def arrays_in(value: Value | None) -> list[Array]:
    if isinstance(value, np.ndarray):
        return [value]
    if isinstance(value, Sequence):
        return value.items
    if isinstance(value, Optional):
        return arrays_in(value.value)
    if isinstance(value, Map):
        return [value.keys, value.values]
    return [] if value is None else [value.values, value.indices]


def case_lines(case: Case) -> list[str]:
    """A case in a few short lines: its nodes, its values, and the settings that are not the default."""
    lines = case.node_lines()
    for name, value in case.values.items():
        delivery = case.delivery[name]
        lines.append(f"{name} = {value_text(value, 16)}" + ("" if delivery == "undeclared" else f", {delivery}"))
    changed = [f"{key} {new}" for key, new, old in zip(Settings._fields, case.settings, Settings()) if new != old]
    if changed:
        lines.append(f"with {', '.join(changed)}")
    if features := case.packaging.features():
        lines.append(f"written with {', '.join(features)}")
    return lines + case.remarks()


def _node_text(node: Node) -> str:
    attrs = ", ".join(f"{name}={_attribute_text(value)}" for name, value in node.attrs.items())
    return f"{', '.join(node.outputs)} = {node.operator}{f'<{attrs}>' if attrs else ''}({', '.join(node.inputs)})"


def _attribute_text(value: Any) -> str:
    if isinstance(value, Graph):
        return f"{{{'; '.join(map(_node_text, value.nodes))}}}"
    if isinstance(value, list):
        return f"[{', '.join([*map(_attribute_text, value[:16]), *['...'] * (len(value) > 16)])}]"
    if isinstance(value, float):
        return str(np.float32(value))
    return value_text(value) if isinstance(value, np.ndarray) else repr(value)


def value_text(value: Value | None, limit: int = 8) -> str:
    """A value in one short line, with at most `limit` elements of each tensor."""
    if isinstance(value, np.ndarray):
        shown = [repr(each) if value.dtype == STRING else str(each) for each in value.ravel()[:limit]]
        return f"{NAME[value.dtype]}{list(value.shape)} {{{', '.join(shown + ['...'] * (value.size > limit))}}}"
    if isinstance(value, Sequence):
        shown = [value_text(item, limit) for item in value.items[:4]]
        return f"sequence [{', '.join(shown + ['...'] * (len(value.items) > 4))}]"
    if isinstance(value, Optional):
        return f"optional {value_text(value.value, limit)}"
    if isinstance(value, Map):
        return f"map of {value_text(value.keys, limit)} to {value_text(value.values, limit)}"
    if value is None:
        return "nothing"
    return f"sparse{list(value.shape)} with {value_text(value.values, limit)} at {value_text(value.indices, limit)}"
