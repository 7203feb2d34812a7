"""Walk and edit graphs together with the subgraphs of their nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from hypothesis_onnx.case import Graph, Node, Port


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from all_nodes(graph.nodes)


def defined_in(graph: Graph) -> list[str]:
    """The names that a graph and its subgraphs define."""
    made = (name for node in graph.nodes for name in node.outputs if name)
    inner = (name for node in graph.nodes for each in node.subgraphs for name in defined_in(each))
    return [*(port.name for port in graph.inputs), *graph.constants, *made, *inner]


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
