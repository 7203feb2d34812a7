"""A case as its file spells it: with local functions, Constant nodes and declared values."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case, Floats, Graph, Node, Packaging, Port, type_of
from hypothesis_onnx.dtypes import FLOAT, INT64, Array
from hypothesis_onnx.subgraphs import all_nodes, defined_in, renamed, with_bodies

FUNCTION_DOMAIN = "local"
_OMITTED, _UNREAD = "omitted", "_unread"
# Before this opset a Constant node holds only floats, and from the second on it may hold plain numbers.
_ANY_CONSTANT, _PLAIN_CONSTANT = 9, 12


class Reference(NamedTuple):
    """An attribute, inside a function, that stands for one of the function's own."""

    name: str
    value: Any  # what it comes to


class Function(NamedTuple):
    name: str
    body: Graph  # with no constants, which a function cannot have
    attributes: dict[str, Any]  # each with its default, or None


class Spelled(NamedTuple):
    graph: Graph
    opsets: dict[str, int]
    value_info: tuple[Port, ...] = ()
    functions: tuple[Function, ...] = ()


def declared_shape(shape: tuple[int, ...], delivery: str, fixed: tuple[int, ...] = ()) -> tuple[int | str, ...] | None:
    if delivery == "undeclared":
        return None
    if delivery == "declared":
        return shape
    return tuple(extent if axis in fixed else f"n{extent}" for axis, extent in enumerate(shape))


def spelled(case: Case) -> Spelled:
    inputs, constants = [], {}
    for name, value in case.values.items():
        if not isinstance(value, np.ndarray):
            inputs.append(Port(name, type_of(value)))
        elif case.delivery[name] == "constant":
            constants[name] = value
        else:
            shape = declared_shape(value.shape, case.delivery[name], case.fixed_axes.get(name, ()))
            inputs.append(Port(name, type_of(value), shape))
    declared = {port.name: port for port in case.packaging.declared}
    outputs = tuple(declared.get(port.name, port) if port.shape is None else port for port in case.outputs)
    speller = _Speller(case.packaging, case.opsets.get("", 0))
    graph = speller.graph(Graph(case.nodes, tuple(inputs), outputs, constants))
    # A case declares an output's type where the runtime cannot infer it.
    declared |= {port.name + _UNREAD: Port(port.name + _UNREAD, port.type) for port in case.outputs if port.type}
    inner = {name for node in graph.nodes for name in node.outputs} - {port.name for port in outputs}
    opsets = case.opsets | {FUNCTION_DOMAIN: 1} if speller.functions else case.opsets
    return Spelled(graph, opsets, tuple(declared[name] for name in declared if name in inner), tuple(speller.functions))


class _Speller:
    def __init__(self, packaging: Packaging, opset: int) -> None:
        self._packaging, self._opset = packaging, opset
        self.functions: list[Function] = []

    def graph(self, graph: Graph) -> Graph:
        graph = replace(graph, nodes=tuple(with_bodies(node, self.graph) for node in graph.nodes))
        inside = [at for at, node in enumerate(graph.nodes) if set(node.outputs) & set(self._packaging.function)]
        if inside:
            graph = self._outlined(graph, inside[0], inside[-1] + 1)
        return self._with_constant_nodes(graph) if self._packaging.constant_nodes else graph

    def _fits_a_node(self, value: Array) -> bool:
        return self._opset >= _ANY_CONSTANT and value.dtype.type.__module__ == "numpy"

    def _with_constant_nodes(self, graph: Graph) -> Graph:
        moved = {name: value for name, value in graph.constants.items() if self._fits_a_node(value)}
        nodes = (Node("Constant", (), (name,), self._holding(value)) for name, value in moved.items())
        kept = {name: value for name, value in graph.constants.items() if name not in moved}
        return replace(graph, nodes=(*nodes, *graph.nodes), constants=kept)

    def _holding(self, value: Array) -> dict[str, Any]:
        is_plain = self._packaging.typed_fields and self._opset >= _PLAIN_CONSTANT and value.ndim < 2 and value.size
        if is_plain and value.dtype == INT64:
            return {"value_ints" if value.ndim else "value_int": value.tolist()}
        if is_plain and value.dtype == FLOAT and not np.isnan(value).any():
            return {"value_floats": Floats(value.tolist())} if value.ndim else {"value_float": value.item()}
        return {"value": value}

    def _outlined(self, graph: Graph, start: int, end: int) -> Graph:
        """The graph with a call of a new function in place of some of its nodes."""
        packaging, nodes, others = self._packaging, graph.nodes[start:end], (*graph.nodes[:start], *graph.nodes[end:])
        needed = {port.name for port in graph.outputs}.union(*(node.reads for node in others))
        made = [name for node in nodes for name in node.outputs if name]
        free = sorted(_read_from_outside(Graph(nodes, (), ())))
        candidates = (name for name in free if name in graph.constants and packaging.function_constants)
        own = {name: graph.constants[name] for name in candidates if self._fits_a_node(graph.constants[name])}
        inputs, outputs = tuple(name for name in free if name not in own), [name for name in made if name in needed]
        body = Graph(nodes, tuple(map(Port, inputs)), tuple(map(Port, outputs or made)), own)
        call = self._call(self._with_constant_nodes(body))
        if packaging.function_nested:
            call = self._call(replace(body, nodes=(call,), constants={}))
        calls = [replace(call, outputs=tuple(name + _UNREAD for name in call.outputs))] * packaging.function_twice
        constants = {name: value for name, value in graph.constants.items() if name in needed or name not in own}
        return replace(graph, nodes=(*graph.nodes[:start], *calls, call, *graph.nodes[end:]), constants=constants)

    def _call(self, body: Graph) -> Node:
        """Define a function, and return a call of it."""
        way = self._packaging.function_attributes
        given: dict[str, Any] = {}
        inputs, outputs = (tuple(port.name for port in ports) for ports in (body.inputs, body.outputs))
        if way != "own":
            body = _with_references(body, given)
        if self._packaging.function_optionals and any("" in node.inputs for node in body.nodes):
            nodes = (replace(node, inputs=tuple(name or _OMITTED for name in node.inputs)) for node in body.nodes)
            body = replace(body, nodes=tuple(nodes), inputs=(*body.inputs, Port(_OMITTED)))
        if self._packaging.function_shadows:
            agreed = _agreed_names(body)
            names = [name for name in dict.fromkeys(defined_in(body)) if name not in agreed]
            body = renamed(body, dict(zip(names, names[1:] + names[:1])))
        name = f"Function{len(self.functions)}"
        self.functions.append(Function(name, body, given if way == "default" else dict.fromkeys(given)))
        return Node(name, inputs, outputs, {} if way == "default" else given, FUNCTION_DOMAIN)


def _read_from_outside(graph: Graph) -> set[str]:
    """A subgraph's input may have the name of a value outside it, and hides that value only inside the subgraph."""
    read = {port.name for port in graph.outputs}
    for node in graph.nodes:
        read.update(node.inputs, *map(_read_from_outside, node.subgraphs))
    made = (name for node in graph.nodes for name in node.outputs)
    return read - {"", *(port.name for port in graph.inputs), *graph.constants, *made}


def _agreed_names(graph: Graph) -> set[str]:
    """An operator outside the standard may ask for its subgraph's inputs and outputs by name."""
    subgraphs = (each for node in all_nodes(graph.nodes) if node.domain for each in node.subgraphs)
    return {port.name for each in subgraphs for port in (*each.inputs, *each.outputs)}


def _with_references(graph: Graph, given: dict[str, Any]) -> Graph:
    """Each attribute, in subgraphs too, refers to one of the function. Their values are added to `given`."""
    nodes = []
    for node in graph.nodes:
        attrs: dict[str, Any] = {}
        for key, value in node.attrs.items():
            if type(value) is Graph:
                attrs[key] = _with_references(value, given)
            else:
                given[name := f"{key}_{len(given)}"] = value
                attrs[key] = Reference(name, value)
        nodes.append(replace(node, attrs=attrs))
    return replace(graph, nodes=tuple(nodes))


def node_name(node: Node) -> str:
    """As PyTorch's exporter forms it. The output makes it unique."""
    return f"/{next(filter(None, node.outputs), '')}/{node.op_type}"
