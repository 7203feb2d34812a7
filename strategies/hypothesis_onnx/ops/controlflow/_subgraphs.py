"""Drawing and running the subgraphs of control-flow operators."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Node, Optional, Port, Value, type_of
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, Array, Shape, element_dtype
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, concrete, run_subgraph
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule

ADDABLE = ("tensor(float)", "tensor(double)")
ALL_NAMED = Assumption(
    "all-named", lambda call: all(call.outputs), "The spec does not say whether an output may be left out."
)


def broken(name: str, source: str, *, lenient: bool = False) -> InvalidError:
    """For a rule whose breach shows only when a subgraph runs."""
    return InvalidError(Rule(name, lambda call: False, source, lenient=lenient), lenient=lenient)


def declared_alike(first: Iterable[Port], second: Iterable[Port]) -> bool:
    """Whether pairs of ports declare one type. An optional value may stand for its content."""
    pairs = ((left.type, right.type) for left, right in zip(first, second) if left.type and right.type)
    return all(left == right or left == f"optional({right})" or right == f"optional({left})" for left, right in pairs)


def carried_type(draw: Draw) -> str:
    """A type that the operator can carry and Identity can pass on, or a sequence."""
    types = draw.variant.types["V"]
    kind = draw.choice(("float", "tensor", "tensor", "float", "seq", "optional"))
    chosen = draw.choice([each for each in types if each.startswith(kind)] or types[:1])
    passer = draw.schema.catalogue.schema("Identity", max(draw.variant.opset, 14 * (kind == "seq")))
    return chosen if passer and chosen in passer.types[passer.inputs[0].type] else types[0]


class Builder:
    """Collects the nodes of a subgraph. `scope` gets the values that they read from outside."""

    def __init__(self, draw: Draw, prefix: str, scope: dict[str, Value]) -> None:
        self.draw = draw
        self.prefix = prefix
        self.scope = scope
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}

    def node(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        name = f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(Node(op_type, inputs, (name,), attrs))
        return name

    def constant(self, tensor: Array) -> str:
        name = f"{self.prefix}_constant{len(self.constants)}"
        self.constants[name] = tensor
        return name

    def operand(self, value: Value) -> str:
        """The name of a value, which comes from outside or is a constant of the subgraph."""
        if isinstance(value, np.ndarray) and self.draw.chance():
            return self.constant(value)
        name = f"outer{len(self.scope)}"
        self.scope[name] = value
        return name

    def step(self, source: str, type_name: str) -> str:
        """A new value of the type, and for a tensor the shape, of `source`."""
        draw, dtype = self.draw, element_dtype(type_name)
        if type_name.startswith("seq") and (draw.opset < 14 or draw.chance()):
            return self.node("SequenceInsert", source, self.operand(draw.tensor(dtype, (2,))))
        if type_name in ADDABLE and draw.chance(0.7):
            return self.node("Add", source, self.operand(draw.tensor(dtype, (), style="whole")))
        return self.node("Identity", source)

    def port(self, name: str, type_name: str, shape: Shape | None, *, ranked: bool = False) -> Port:
        """A port that declares the shape, only the rank, or (unless `ranked`) neither."""
        detail = self.draw.integer(ranked, 2)
        if shape is None or not detail:
            return Port(name, type_name)
        return Port(name, type_name, shape if detail == 2 else tuple(f"{name}_{at}" for at in range(len(shape))))

    def graph(self, inputs: Iterable[Port], outputs: Iterable[Port]) -> Graph:
        return Graph(tuple(self.nodes), tuple(inputs), tuple(outputs), self.constants)


def shape_of(value: Value) -> Shape | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _check_port(port: Port, value: Value) -> None:
    declared, shape = port.shape, shape_of(value)
    if port.type not in (None, type_of(value)):
        raise UnspecifiedError("a value does not have the type that the subgraph declares")
    if declared is None or shape is None:
        return
    if len(declared) != len(shape) or any(type(want) is int and want != got for want, got in zip(declared, shape)):
        raise UnspecifiedError("a value does not have the shape that the subgraph declares")


def run(call: Call, graph: Graph, inputs: Iterable[Value]) -> list[Any]:
    """The values that a subgraph returns."""
    given = [
        Optional(type_of(value), value) if port.type == f"optional({type_of(value)})" else value  # type: ignore[arg-type]
        for port, value in zip(graph.inputs, inputs)
    ]
    for port, value in zip(graph.inputs, given):
        _check_port(port, value)
    results = run_subgraph(call, graph, given)
    if any(isinstance(each, Satisfying) or (isinstance(each, Close) and np.any(each.free)) for each in results):
        raise NoReferenceError
    outputs = [concrete(each) for each in results]
    for port, value in zip(graph.outputs, outputs):
        _check_port(port, value)
    return outputs


def rehearse(call: Call, graph: Graph, inputs: Iterable[Value]) -> list[Any]:
    """`run`, for a subgraph that the call skips. A runtime may still refuse the model for a fault in it."""
    try:
        return run(call, graph, inputs)
    except InvalidError:
        raise UnspecifiedError("a subgraph that never runs is invalid") from None


def stacked(elements: list[Any]) -> Array:
    """The values that one output of a body took, along a new first axis."""
    if not isinstance(elements[0], np.ndarray) or len(set(map(shape_of, elements))) > 1:
        raise broken("scan-output-shape", "A scan output is a tensor that has one shape in all iterations.")
    fits((len(elements), *elements[0].shape), elements[0].dtype)
    return np.stack(elements)


def after_rounding(value: Any, iterations: int, free: Array | None = None) -> Any:
    """The result for an output that may have been rounded in each iteration."""
    if not isinstance(value, np.ndarray) or value.dtype not in FLOATS or value.dtype.itemsize == 1:
        return value if free is None else Close(value, value.dtype, ulps=0, free=free)
    exact = wide(value)
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=0)
    return Close(exact, value.dtype, ulps=4 + iterations, scale=scale, free=free)
