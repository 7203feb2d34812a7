"""A case: a concrete model, its inputs, and how both reach the runtime."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from hypothesis_onnx.dtypes import NAME, TENSOR_TYPE, Array, DType, Shape


@dataclass(slots=True)
class Sequence:
    dtype: DType
    items: list[Array]


@dataclass(slots=True)
class Optional:
    type: str  # of the element, such as `tensor(float)`
    value: "Array | Sequence | None"


@dataclass(slots=True)
class Map:
    keys: Array
    values: Array


@dataclass(slots=True)
class Sparse:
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


@dataclass(slots=True)
class Node:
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
        return [value for value in self.attrs.values() if type(value) is Graph]

    @property
    def reads(self) -> set[str]:
        """The names of its inputs, and of whatever its subgraphs read or return."""
        graphs = self.subgraphs
        if not graphs:
            return set(self.inputs)
        returned = {port.name for graph in graphs for port in graph.outputs}
        return returned.union(self.inputs, *(node.reads for graph in graphs for node in graph.nodes))


def operator_name(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


@dataclass(slots=True)
class Graph:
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


@dataclass(slots=True)
class Case:
    nodes: tuple[Node, ...]  # in an order in which they can run
    opsets: dict[str, int]
    values: dict[str, Value]
    delivery: dict[str, Delivery]
    outputs: tuple[Port, ...]
    settings: Settings = Settings()  # noqa: RUF009 - a named tuple is immutable
    earlier: tuple["Case", ...] = ()  # to run first in the same process, for a defect that needs its history
    fixed_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of symbolic inputs: axes that stay numbers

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
