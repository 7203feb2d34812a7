"""Mutations of the inputs and outputs of a subgraph.

Each leaves the subgraph well formed, so that the model checker passes it on to the operator's own checks.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Node, Port
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, FLOAT16, INT32, INT64, TENSOR_TYPE, DType
from hypothesis_onnx.subgraphs import defined_in, renamed

_CASTABLE = {TENSOR_TYPE[dtype]: dtype for dtype in (FLOAT, DOUBLE, FLOAT16, INT32, INT64)}
_LARGEST_EXTENT = 300
_ODD_EXTENTS: tuple[int | str, ...] = (0, "any", 2**32 + 1, 2**32 + 1, 3)


class _Side:
    """The inputs or the outputs of a subgraph that is being edited, with one of them picked."""

    def __init__(self, draw: Choices, graph: Graph, is_input: bool) -> None:
        self.draw, self.graph, self.is_input = draw, graph, is_input
        # Operators say most about the first few ports.
        self.at = draw.integer(0, min(len(self.ports), draw.choice((4, 4, 99))) - 1)

    @property
    def ports(self) -> list[Port]:
        return list(self.graph.inputs if self.is_input else self.graph.outputs)

    @ports.setter
    def ports(self, ports: list[Port]) -> None:
        self.graph = replace(self.graph, **{"inputs" if self.is_input else "outputs": tuple(ports)})  # type: ignore[arg-type]

    @property
    def port(self) -> Port:
        return self.ports[self.at]

    def new_name(self) -> str:
        name, taken = self.port.name, set(defined_in(self.graph))
        while any(each.startswith(name) for each in taken):
            name += "_"
        return name + "x"

    def redeclare(self, port: Port, convert: Callable[[str, str], list[Node]]) -> None:
        """Give the picked port another type or shape. `convert` makes the nodes between it and the body."""
        inner = self.new_name()
        if not self.is_input and any(each.name == port.name for each in self.graph.inputs):
            inner, port = port.name, port._replace(name=inner)
        else:
            self.graph = renamed(self.graph, {port.name: inner})
        self.ports = [port if at == self.at else each for at, each in enumerate(self.ports)]
        nodes = self.graph.nodes
        if self.is_input:
            self.graph = replace(self.graph, nodes=(*convert(port.name, inner), *nodes))
        else:
            self.graph = replace(self.graph, nodes=(*nodes, *convert(inner, port.name)))


def _constant(name: str, value: Any) -> Node:
    return Node("Constant", (), (name,), {"value": value})


def _filler(port: Port, shape: tuple[int | str, ...] | None, name: str) -> Node:
    extents = [each if isinstance(each, int) and 0 <= each < _LARGEST_EXTENT else 1 for each in shape or ()]
    return _constant(name, np.ones(extents, _CASTABLE[port.type or ""]))


def _veiled(source: str, target: str, prefix: str) -> list[Node]:
    """Nodes that copy a tensor so that shape inference cannot tell its rank, and has to trust a declaration."""
    shape, one, times, same = (f"{prefix}{step}" for step in range(4))
    return [
        Node("Shape", (source,), (shape,)),
        _constant(one, np.ones(1, FLOAT)),
        Node("Cast", (one,), (times,), {"to": dtypes.CODE[INT64]}),
        Node("Tile", (shape, times), (same,)),
        Node("Reshape", (source, same), (target,)),
    ]


def _other_declaration(draw: Choices, shape: tuple[int | str, ...] | None) -> tuple[int | str, ...] | None:
    if not shape:
        return draw.maybe((1,), 0.3)
    fixed = [axis for axis, extent in enumerate(shape) if isinstance(extent, int)]
    axis = draw.choice(fixed or range(len(shape)))
    extent = draw.choice(_ODD_EXTENTS)
    return draw.choice(((*shape[:axis], extent, *shape[axis + 1 :]),) * 4 + (None, None, shape[:-1], (*shape, 1)))


def _rename(side: _Side) -> None:
    side.graph = renamed(side.graph, {side.port.name: side.new_name()})


def _cast(side: _Side, dtype: DType) -> None:
    to = dtypes.CODE[_CASTABLE[side.port.type or ""] if side.is_input else dtype]
    side.redeclare(
        side.port._replace(type=TENSOR_TYPE[dtype]),
        lambda source, target: [Node("Cast", (source,), (target,), {"to": to})],
    )


def _retype(side: _Side) -> None:
    _cast(side, side.draw.choice([each for each in (DOUBLE, INT64, FLOAT) if TENSOR_TYPE[each] != side.port.type]))


def _halve_precision(side: _Side) -> None:
    for is_input in (True, False):
        side.is_input = is_input
        for at, port in enumerate(side.ports):
            if port.type == TENSOR_TYPE[FLOAT]:
                side.at = at
                _cast(side, FLOAT16)


def _declare_other_shape(side: _Side) -> None:
    port, prefix = side.port, side.new_name()
    port = port._replace(shape=_other_declaration(side.draw, port.shape))
    side.redeclare(port, lambda source, target: _veiled(source, target, prefix))


def _pass_other_shape(side: _Side) -> None:
    """The port keeps its declaration, and carries a tensor of another shape."""
    port, prefix = side.port, side.new_name()
    filler = _filler(port, _other_declaration(side.draw, port.shape), f"{prefix}_filler")
    side.redeclare(port, lambda _, target: [filler, *_veiled(filler.outputs[0], target, prefix)])


def _drop(side: _Side) -> None:
    ports = side.ports
    cut = side.draw.choice((slice(side.at, side.at + 1), slice(max(side.at, 1), None)))
    fillers = [_filler(port, port.shape, port.name) for port in ports[cut] if side.is_input and port.type in _CASTABLE]
    del ports[cut]
    side.ports = ports
    side.graph = replace(side.graph, nodes=(*fillers, *side.graph.nodes))


def _add(side: _Side) -> None:
    port = side.port._replace(name=side.new_name())
    if not side.is_input:
        side.graph = replace(side.graph, nodes=(*side.graph.nodes, Node("Identity", (side.port.name,), (port.name,))))
    side.ports = [*side.ports, port]


def _move(side: _Side) -> None:
    ports = side.ports
    ports.insert(side.at, ports.pop())
    side.ports = ports


_EDITS = (*[_rename, _retype, _declare_other_shape] * 4, _drop, _drop, _add, _move, _pass_other_shape, _halve_precision)


def change_subgraph(draw: Choices, call: Call) -> bool:
    names = [name for name, value in call.attrs.items() if type(value) is Graph and value.outputs]
    if not names:
        return False
    name = draw.choice(names)
    side = _Side(draw, call.attrs[name], bool(call.attrs[name].inputs) and draw.chance())
    draw.choice(_EDITS if side.port.type in _CASTABLE else (_rename, _add, _move))(side)
    call.attrs[name] = side.graph
    return True
