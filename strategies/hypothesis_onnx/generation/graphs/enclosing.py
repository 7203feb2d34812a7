"""Move the latest nodes of a graph into the body of If, Loop, Scan or SequenceMap."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.case import Graph, Node, Port, type_of
from hypothesis_onnx.dtypes import INT64
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.parts import made_by, needed_for
from hypothesis_onnx.subgraphs import all_nodes, defined_in, renamed


class _Piece:
    """The nodes that move. Later nodes can read only its `results`."""

    def __init__(self, graph: Builder, start: int, result: str) -> None:
        nodes, self._graph = graph.nodes[start:], graph
        read = set().union(*(node.reads for node in nodes))
        made = [name for name in made_by(nodes) if name in graph.tensors]
        graph.require(result in made)
        ends = made_by(node for node in nodes if read.isdisjoint(made_by([node])))
        self.results = [result, *(name for name in made if name != result and (name in ends or name in graph.outputs))]
        self.nodes = needed_for(nodes, self.results)
        inputs = dict.fromkeys(name for node in all_nodes(self.nodes) for name in node.inputs)
        self._constants = [name for name in inputs if name in graph.constants]
        self.operands = [name for name in inputs if name in graph.tensors and name not in made]
        self._declared = graph.chance(0.6)
        self._names: dict[str, str] = {}

    def port(self, name: str, *, ranked: bool = False) -> Port:
        value = self._graph[name]
        if self._declared:
            return Port(name, type_of(value), value.shape)
        return Port(name, type_of(value), tuple(f"{name}_{at}" for at in range(value.ndim)) if ranked else None)

    def body(self, inputs: list[Port], outputs: list[Port], *more: Node) -> Graph:
        """With names of its own. Its constants are all in the outer scope, all in its own, or some in each."""
        graph = self._graph
        share = graph.choice((0.0, 1.0, 0.5))
        constants = {name: graph[name] for name in self._constants if graph.chance(share)}
        body = Graph((*self.nodes, *more), tuple(inputs), tuple(outputs), constants)
        return self.named_anew(body)

    def named_anew(self, body: Graph) -> Graph:
        """Two branches may use the same names."""
        if self._graph.chance():
            self._names.clear()
        for name in defined_in(body):
            self._names[name] = self._names.get(name) or self._graph.reserve(name)
        return renamed(body, {name: self._names[name] for name in defined_in(body)})

    def recurrence(self) -> tuple[str, str] | None:
        """An operand, and a result that can take its place in the next iteration."""
        graph = self._graph
        pairs = [
            (operand, result)
            for operand in self.operands
            for result in self.results
            if (graph[operand].shape, graph[operand].dtype) == (graph[result].shape, graph[result].dtype)
        ]
        return pairs[0] if pairs and graph.chance(0.6) else None


def _given(graph: Builder, value: np.ndarray) -> str:
    return (graph.constant if graph.chance(0.4) else graph.input)(value)


def _stand_in(graph: Builder, piece: _Piece, ports: list[Port]) -> Graph:
    """A branch that only returns tensors of the right types, and from opset 11 on perhaps of other shapes."""
    values = {name: graph.like(name) for name in piece.results}
    if graph.opset >= 11 and graph.chance(0.3):
        values = {
            name: graph.like(name, [2 if each == 1 else 1 for each in graph[name].shape]) for name in piece.results
        }
        ports = [port._replace(shape=port.shape and values[port.name].shape) for port in ports]
    if graph.chance(0.3):
        return Graph((), (), tuple(ports), values)
    copies = (Node("Identity", (_given(graph, value),), (name,)) for name, value in values.items())
    return Graph(tuple(copies), (), tuple(ports))


def _in_if(graph: Builder, piece: _Piece) -> str:
    ports = [piece.port(name) for name in piece.results]
    taken = piece.body([], ports)
    other = piece.body([], ports) if graph.chance(0.4) else piece.named_anew(_stand_in(graph, piece, ports))
    holds = graph.chance()
    then_branch, else_branch = (taken, other) if holds else (other, taken)
    condition = _given(graph, np.array(holds))
    return graph.add("If", condition, outputs=len(ports), then_branch=then_branch, else_branch=else_branch)


def _in_loop(graph: Builder, piece: _Piece) -> str:
    trips, recurrence = graph.choice((2, 1, 2, 3, 2, 1, 0)), piece.recurrence()
    inputs, outputs = (
        [Port("trip", "tensor(int64)", ()), Port("go", "tensor(bool)", ())],
        [Port("on", "tensor(bool)", ())],
    )
    more, initial = [Node("Identity", ("go",), ("on",))], []
    if recurrence or (piece.operands and (graph.opset < 11 or graph.chance())):
        operand, following = recurrence or (piece.operands[0], "same")
        more += [] if recurrence else [Node("Identity", (operand,), (following,))]
        inputs.append(piece.port(operand))
        outputs.append(piece.port(operand)._replace(name=following))
        initial.append(operand)
    scanned = [piece.port(name) for name in piece.results if not recurrence or name != recurrence[1]]
    body = piece.body(inputs, outputs + scanned, *more)
    limits = _given(graph, np.array(trips, INT64)), graph.constant(np.array(True))
    made = graph.add_all("Loop", *limits, *initial, outputs=len(body.outputs) - 1, body=body)
    return made[0] if recurrence else _one_row(graph, made[len(initial)])


def _one_row(graph: Builder, name: str) -> str:
    return graph.add("Gather", name, np.array(len(graph[name]) - 1, INT64), axis=0) if graph.chance(0.6) else name


def _rows(graph: Builder, name: str) -> str:
    """Tensors like this one, along a new first axis."""
    if name in graph.inputs:
        return graph.input(np.stack([graph[name], np.flip(graph[name])]))
    row = graph.add("Unsqueeze", name, axes=[0])
    return graph.add("Concat", row, row, axis=0) if graph.chance() else row


def _in_scan(graph: Builder, piece: _Piece) -> str:
    graph.require(piece.operands and graph.opset > 8)
    recurrence = piece.recurrence()
    states = [recurrence[0]] if recurrence else []
    element = next((name for name in piece.operands if name not in states), None) or graph.input(graph.filled(()))
    results = sorted(piece.results, key=lambda name: not recurrence or name != recurrence[1])
    inputs, outputs = ([piece.port(name, ranked=True) for name in names] for names in ([*states, element], results))
    body = piece.body(inputs, outputs)
    made = graph.add("Scan", *states, _rows(graph, element), outputs=len(outputs), body=body, num_scan_inputs=1)
    return made if recurrence else _one_row(graph, made)


def _in_sequence_map(graph: Builder, piece: _Piece) -> str:
    graph.require(piece.operands and graph.opset >= 17)
    element, *shared = piece.operands[: graph.integer(1, 2)]
    if graph.chance():
        sequence = graph.add("SplitToSequence", _rows(graph, element), axis=0, keepdims=0)
    else:
        sequence = graph.add("SequenceConstruct", *[element] * graph.integer(1, 2))
    body = piece.body([piece.port(name) for name in (element, *shared)], [piece.port(name) for name in piece.results])
    tensors = [
        graph.add("SequenceAt", each, np.array(-1, INT64))
        if graph.chance()
        else graph.add("ConcatFromSequence", each, axis=0, new_axis=1)
        for each in graph.add_all("SequenceMap", sequence, *shared, outputs=len(body.outputs), body=body)
    ]
    return tensors[0]


ENCLOSURES: dict[str, Callable[[Builder, _Piece], str]] = {
    "If": _in_if,
    "Loop": _in_loop,
    "Scan": _in_scan,
    "SequenceMap": _in_sequence_map,
}
_USUAL = ("If", "If", "If", "Loop", "Loop", "Scan", "SequenceMap")


def enclose(graph: Builder, start: int, result: str, operator: str | None = None) -> str:
    """Move the nodes from position `start` on into a body, if they fit. Returns what takes the place of `result`."""
    before = list(graph.nodes), list(graph.tensors), dict(graph.outputs)
    near_misses = graph.slip, graph.computed
    graph.slip, graph.computed = 0.0, None
    try:
        piece = _Piece(graph, start, result)
        graph.take_back(start)
        return ENCLOSURES[operator or graph.operator(_USUAL)](graph, piece)
    except MisfitError:
        graph.nodes, graph.tensors, graph.outputs = before
        return result
    finally:
        graph.slip, graph.computed = near_misses
