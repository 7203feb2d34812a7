"""A call: one operator applied to concrete values. Strategies draw calls; rules and references read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Node, Port, Settings, Value
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.schemas.catalogue import COMPANION_OPSET, Schema


@dataclass(slots=True)
class Call:
    schema: Schema
    opsets: dict[str, int]
    inputs: list[Any]  # values; None leaves an optional input out
    attrs: dict[str, Any]  # only those that the node spells out
    outputs: tuple[bool, ...] = (True,)  # False leaves an optional output out
    output_types: tuple[str | None, ...] = ()  # for operators whose output types the runtime cannot infer
    scope: Mapping[str, Value] = field(default_factory=dict)  # what subgraphs can read by name
    never_constant: tuple[int, ...] = ()  # the positions of inputs that must be fed at run time

    @property
    def opset(self) -> int:
        """The version of the operator: the opset in which its schema last changed."""
        return self.schema.version

    def __getitem__(self, index: int) -> Array:
        """An input tensor that is known to be there."""
        return self.inputs[index]  # type: ignore[no-any-return]

    def optional(self, index: int) -> Array | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute's value: the node's, or else the schema's default, or else `default`."""
        value = self.attrs.get(name)
        if value is None and (declared := self.schema.attributes.get(name)):
            value = declared.default
        return default if value is None else value

    def wants(self, index: int) -> bool:
        """Whether the node asks for this output."""
        return index < len(self.outputs) and self.outputs[index]

    def copy(self) -> "Call":
        inputs, attrs = self.inputs.copy(), self.attrs.copy()
        return Call(
            self.schema, self.opsets, inputs, attrs, self.outputs, self.output_types, self.scope, self.never_constant
        )

    def to_case(self, deliveries: list[Delivery], settings: Settings) -> Case:
        """A one-node case. `deliveries` has an entry for each input; only tensors can be constants."""
        schema = self.schema
        values: dict[str, Value] = {}
        delivery: dict[str, Delivery] = {}
        for name, value in self.scope.items():
            values[name], delivery[name] = value, "undeclared"
        names = []
        for name, value, way in zip(_input_names(schema, len(self.inputs)), self.inputs, deliveries):
            if value is None:
                names.append("")
            else:
                names.append(name)
                values[name] = value
                delivery[name] = way if type(value) is np.ndarray else "undeclared"
        for index in self.never_constant:
            if index < len(names) and delivery.get(names[index]) == "constant":
                delivery[names[index]] = "declared"
        outputs, ports = _outputs(schema, self.outputs, self.output_types)
        node = Node(schema.op_type, tuple(names), outputs, self.attrs, schema.domain)
        return Case((node,), self.opsets, values, delivery, ports, settings)


@cache
def opsets_for(domain: str, opset: int) -> dict[str, int]:
    return {"": COMPANION_OPSET, domain: opset}


@cache
def _input_names(schema: Schema, count: int) -> list[str]:
    if not schema.inputs:
        return [f"input{index}" for index in range(count)]
    last = len(schema.inputs) - 1
    numbered = schema.inputs[last].option == "variadic"
    return [
        schema.input(index).name + (str(index - last) if index > last or (numbered and index == last) else "")
        for index in range(count)
    ]


@cache
def _outputs(
    schema: Schema, wanted: tuple[bool, ...], types: tuple[str | None, ...]
) -> tuple[tuple[str, ...], tuple[Port, ...]]:
    names = tuple(f"out{index}" if present else "" for index, present in enumerate(wanted))
    return names, tuple(Port(name, kind) for name, kind in zip(names, types + (None,) * len(names)) if name)
