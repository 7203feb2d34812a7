"""Cases made from parts of a graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Delivery, Graph, Node, Port
from hypothesis_onnx.subgraphs import all_nodes


def made_by(nodes: Iterable[Node]) -> list[str]:
    return [name for node in nodes for name in node.outputs if name]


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


def operators_that_run(case: Case) -> set[str]:
    """With those in bodies, except in a branch that is known not to be taken."""
    return {node.operator for node in all_nodes(inlined(case).nodes)}
