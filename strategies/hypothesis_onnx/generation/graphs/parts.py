"""Cases made from parts of a graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Graph, Node, Port


def made_by(nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name]


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from all_nodes(graph.nodes)


def defined_in(graph: Graph) -> list[str]:
    """The names that a graph and its subgraphs define."""
    inner = (name for node in graph.nodes for each in node.subgraphs for name in defined_in(each))
    return [*(port.name for port in graph.inputs), *graph.constants, *made_by(graph.nodes), *inner]


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    def new(old: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(port._replace(name=names.get(port.name, port.name)) for port in old)

    nodes = tuple(
        replace(
            with_bodies(node, lambda body: renamed(body, names)), inputs=new(node.inputs), outputs=new(node.outputs)
        )
        for node in graph.nodes
    )
    constants = {names.get(name, name): value for name, value in graph.constants.items()}
    return Graph(nodes, ports(graph.inputs), ports(graph.outputs), constants)


def with_bodies(node: Node, edit: Callable[[Graph], Graph]) -> Node:
    bodies = {name: edit(value) for name, value in node.attrs.items() if type(value) is Graph}
    return replace(node, attrs=node.attrs | bodies) if bodies else node


def needed_for(nodes: Sequence[Node], names: Iterable[str]) -> tuple[Node, ...]:
    """The nodes that the named values depend on."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed |= node.reads - {""}
    return tuple(reversed(kept))


def unoptimized(case: Case) -> Case:
    return replace(case, settings=case.settings._replace(optimization="none", disabled_passes=()), earlier=())


def exposed(case: Case) -> Case:
    """The case with every computed value as an output."""
    ports = {port.name: port for port in case.outputs}
    return replace(case, outputs=tuple(({name: Port(name) for name in made_by(case.nodes)} | ports).values()))


def excerpt(case: Case, nodes: Sequence[Node], known: Mapping[str, Any], way: Delivery = "declared") -> Case | None:
    """Some nodes as a case of their own, or None if `known` lacks a value that the other nodes gave them.

    Such values are delivered in this `way`. Outputs are the case's own, and those of nodes that nothing reads.
    """
    made, read = made_by(nodes), set().union(*(node.reads for node in nodes))
    names = [name for name in (*case.values, *made_by(case.nodes)) if name in read and name not in made]
    values = {name: case.values[name] if name in case.values else known.get(name) for name in names}
    if any(value is None or isinstance(value, list) for value in values.values()):
        return None
    delivery: dict[str, Delivery] = {
        name: case.delivery.get(name, way if isinstance(value, np.ndarray) else "undeclared")
        for name, value in values.items()
    }
    ports = {port.name: port for port in case.outputs}
    ends = made_by(node for node in nodes if read.isdisjoint(filter(None, node.outputs)))
    outputs = tuple(ports.get(name) or Port(name) for name in made if name in ports or name in ends)
    return replace(case, nodes=tuple(nodes), values=values, delivery=delivery, outputs=outputs)  # type: ignore[arg-type]


def is_composite(case: Case) -> bool:
    """Whether one node's result feeds another, in the graph itself or in a body."""
    return len(case.nodes) > 1 or _holds_a_graph(case.nodes[0])


def is_control_flow(node: Node) -> bool:
    """Other operators have subgraphs too, such as the decoder of a search, but as a parameter of their own work."""
    return node.operator in ("If", "Loop", "Scan", "SequenceMap")


def _holds_a_graph(node: Node) -> bool:
    for body in node.subgraphs if is_control_flow(node) else ():
        # Every loop computes its condition.
        nodes = needed_for(body.nodes, [port.name for port in body.outputs[node.op_type == "Loop" :]])
        is_chain = any(not each.reads.isdisjoint(made_by(nodes[:at])) for at, each in enumerate(nodes))
        if is_chain or (node.op_type == "If" and len(body.nodes) > 1) or any(map(_holds_a_graph, nodes)):
            return True
    return False


def branch_taken(node: Node, known: Mapping[str, Any]) -> Graph | None:
    """Of a well-formed If whose condition is known."""
    condition = known.get(node.inputs[0]) if node.operator == "If" and node.inputs else None
    if not isinstance(condition, np.ndarray) or condition.size != 1:
        return None
    body = node.attrs.get("then_branch" if condition.item() else "else_branch")
    return body if isinstance(body, Graph) and len(body.outputs) == len(node.outputs) else None


def inlined(case: Case) -> Case:
    """The case with the branch that is taken in place of each If whose condition is given."""
    for position, node in enumerate(case.nodes):
        if body := branch_taken(node, case.values):
            results = [Node("Identity", (port.name,), (name,)) for port, name in zip(body.outputs, node.outputs)]
            nodes = (*case.nodes[:position], *body.nodes, *results, *case.nodes[position + 1 :])
            delivery = case.delivery | dict.fromkeys(body.constants, "constant")
            return inlined(replace(case, nodes=nodes, values=case.values | body.constants, delivery=delivery))  # type: ignore[arg-type]
    return case
