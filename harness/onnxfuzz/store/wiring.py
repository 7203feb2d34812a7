"""Whether the names of a graph that someone wrote by hand fit together."""

import graphlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hypothesis_onnx.case import Case, Graph, Node, Port
from onnxfuzz.store.forms import suggestion


class WiringError(ValueError):
    pass


def in_running_order(links: Sequence[tuple[Iterable[str], Iterable[str]]]) -> list[int]:
    """The positions of nodes, given what each reads and makes. Runtimes sort nodes, so files need not be sorted."""
    maker = {name: position for position, (_, made) in enumerate(links) for name in made if name}
    needs = {position: {maker[name] for name in read if name in maker} for position, (read, _) in enumerate(links)}
    if all(needed < position for position, each in needs.items() for needed in each):
        return list(needs)
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        name = next(name for name, position in maker.items() if position == cycle.args[1][0])
        raise WiringError(f"{name!r} is computed from itself") from None


def well_wired(case: Case) -> Case:
    """The case with its nodes in running order. Raises WiringError for a name that is missing or defined twice."""
    if not case.outputs:
        raise WiringError("it has no outputs")
    return replace(case, nodes=_wired(case.nodes, case.values, case.outputs, frozenset()))


def _wired(
    nodes: tuple[Node, ...], given: Collection[str], outputs: Iterable[Port], outer: frozenset[str]
) -> tuple[Node, ...]:
    own = set(given)
    for name in (name for node in nodes for name in node.outputs if name):
        if name in own:
            raise WiringError(f"{name!r} is defined twice")
        own.add(name)
    known = outer | own
    for name in (*(name for node in nodes for name in node.inputs if name), *(port.name for port in outputs)):
        if name not in known:
            raise WiringError(f"nothing defines {name!r}.{suggestion(name, known)}")
    nodes = tuple(_with_wired_subgraphs(node, known) if node.subgraphs else node for node in nodes)
    return tuple(nodes[at] for at in in_running_order([(_free_names(node), node.outputs) for node in nodes]))


def _with_wired_subgraphs(node: Node, known: frozenset[str]) -> Node:
    graphs = {
        name: replace(each, nodes=_wired(each.nodes, _given_to(each), each.outputs, known))
        for name, each in node.attrs.items()
        if type(each) is Graph
    }
    return replace(node, attrs=node.attrs | graphs)


def _given_to(graph: Graph) -> set[str]:
    return {*graph.constants, *(port.name for port in graph.inputs)}


def _free_names(node: Node) -> set[str]:
    """What a node needs of its own graph. A subgraph may reuse a name that its node makes."""
    names = set(node.inputs)
    for graph in node.subgraphs:
        read = {port.name for port in graph.outputs}.union(*map(_free_names, graph.nodes))
        names |= read - _given_to(graph).union(*(each.outputs for each in graph.nodes))
    return names
