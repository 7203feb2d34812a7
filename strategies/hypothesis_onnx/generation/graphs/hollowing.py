"""Ways to take nodes out of the bodies of control flow, for a defect that needs the body."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Graph, Node, Port, type_of
from hypothesis_onnx.dtypes import element_dtype
from hypothesis_onnx.expectation import evaluated_calls
from hypothesis_onnx.generation.graphs.parts import is_control_flow, made_by, needed_for
from hypothesis_onnx.results import ELEMENT_LIMIT
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.subgraphs import with_bodies

# By the id of a node, the values around it when it first ran.
_Scopes = Mapping[int, Mapping[str, Any]]
# A simpler body or list of nodes comes with the new inputs that it reads.
_Inputs = dict[str, Any]


def with_smaller_bodies(case: Case, catalogue: Catalogue) -> Iterator[Case]:
    """Inputs that nothing reads any more are left in."""
    if not any(node.subgraphs for node in case.nodes):
        return
    scopes = {id(node): call.scope for node, call in reversed(evaluated_calls(case, catalogue))}
    for nodes, inputs in _with_one_smaller(case.nodes, scopes):
        delivery: Any = case.delivery | dict.fromkeys(inputs, "declared")
        yield replace(case, nodes=nodes, values=case.values | inputs, delivery=delivery)


def _with_one_smaller(nodes: tuple[Node, ...], scopes: _Scopes) -> Iterator[tuple[tuple[Node, ...], _Inputs]]:
    for at, node in enumerate(nodes):
        if not is_control_flow(node):
            continue
        yield from (((*nodes[:at], simpler, *nodes[at + 1 :]), {}) for simpler in _with_simpler_ports(node))
        for key, body in node.attrs.items():
            for smaller, inputs in _smaller(body, scopes) if type(body) is Graph else ():
                yield (*nodes[:at], replace(node, attrs=node.attrs | {key: smaller}), *nodes[at + 1 :]), inputs


def _with_simpler_ports(node: Node) -> Iterator[Node]:
    for back in range(-1, -len(node.outputs) - 1, -1) if len(node.outputs) > 1 else ():
        fewer = with_bodies(node, partial(_without_output, back))
        yield replace(fewer, outputs=_without(node.outputs, back))
    if any(port.shape for body in node.subgraphs for port in (*body.inputs, *body.outputs)):
        yield with_bodies(node, partial(_without_extents, node.op_type == "Scan"))


def _without(items: tuple[Any, ...], back: int) -> tuple[Any, ...]:
    return items[:back] + items[back:][1:]


def _without_output(back: int, body: Graph) -> Graph:
    return _pruned(replace(body, outputs=_without(body.outputs, back)))


def _without_extents(keep_ranks: bool, body: Graph) -> Graph:
    """Then the tensors can shrink. A runtime may need the ranks of a Scan's outputs."""

    def loosened(port: Port) -> Port:
        shape = tuple(f"{port.name}_{at}" for at in range(len(port.shape or ())))
        return port._replace(shape=shape if keep_ranks else None) if port.shape else port

    return replace(body, inputs=tuple(map(loosened, body.inputs)), outputs=tuple(map(loosened, body.outputs)))


def _smaller(body: Graph, scopes: _Scopes) -> Iterator[tuple[Graph, _Inputs]]:
    """The last nodes first, since all that only they needed goes with them."""
    known = {name: value for node in body.nodes for name, value in scopes.get(id(node), {}).items()}
    known = {name: value for name, value in known.items() if type(value) is np.ndarray}
    returned, made = [port.name for port in body.outputs], made_by(body.nodes)
    for at, node in reversed(list(enumerate(body.nodes))):
        results, others = made_by([node]), (*body.nodes[:at], *body.nodes[at + 1 :])
        for source in node.inputs if len(results) == 1 and results[0] in returned else ():
            if source in made and source in known and source not in returned:
                port = Port(source, type_of(known[source]))
                ports = tuple(port if each.name == results[0] else each for each in body.outputs)
                yield _pruned(replace(body, outputs=ports)), {}
        if all(name in known and name not in returned for name in results):
            inputs = {name: known[name] for name in results}
            yield _pruned(replace(body, nodes=others)), inputs
        elif len(results) == 1 and node.op_type != "Identity" and (value := _stand_in(body, results[0])) is not None:
            given = Node("Identity", (f"{results[0]}_given",), tuple(results))
            yield _pruned(replace(body, nodes=(given, *others))), {given.inputs[0]: value}
    for nodes, inputs in _with_one_smaller(body.nodes, scopes):
        yield replace(body, nodes=nodes), inputs


def _stand_in(body: Graph, name: str) -> Any:
    """A tensor that a body may return under this name."""
    for port in body.outputs:
        if port.name == name and port.type and port.type.startswith("tensor") and port.type != "tensor(string)":
            shape = [extent if type(extent) is int else 1 for extent in port.shape or ()]
            is_holdable = min(shape, default=0) >= 0 and math.prod(each or 1 for each in shape) <= ELEMENT_LIMIT
            return np.ones(shape, element_dtype(port.type)) if is_holdable else None
    return None


def _pruned(body: Graph) -> Graph:
    returned = [port.name for port in body.outputs]
    nodes = needed_for(body.nodes, returned)
    read = set(returned).union(*(node.reads for node in nodes))
    return replace(body, nodes=nodes, constants={name: each for name, each in body.constants.items() if name in read})
