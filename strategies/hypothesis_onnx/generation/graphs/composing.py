"""Draw a whole graph: motifs and single operators in a chain with branches, and then how it is delivered."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Node, Port, Settings, arrays_in
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, FLOAT16, FLOATS, INT8, UINT8
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.generation.graphs.aiming import MOST_TOGETHER, motifs_with
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.enclosing import ENCLOSURES, enclose
from hypothesis_onnx.generation.graphs.motifs import computed_operand, draw_motif
from hypothesis_onnx.generation.graphs.motifs.motif import COMMON, MOTIFS, Motif
from hypothesis_onnx.generation.graphs.packing import packaged
from hypothesis_onnx.generation.graphs.parts import is_control_flow, made_by
from hypothesis_onnx.generation.graphs.steering import join, join_any, start_with
from hypothesis_onnx.generation.values import pool, styles
from hypothesis_onnx.results import UnspecifiedError
from hypothesis_onnx.schemas.catalogue import OLDEST_SUPPORTED_OPSET, Catalogue
from hypothesis_onnx.subgraphs import all_nodes

# Rewrites list the versions that they match, and most of those lists cover these.
_USUAL_OPSETS = (17, 13, 18, 14, 19, 21, 12, 11, 13, 16, 20, 21, 22)
_SIZES = (2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7)
_DEPTHS = (0,) * 20 + (1,) * 4 + (2,)  # of bodies within bodies
_DATA_TYPES = (FLOAT, FLOAT16, DOUBLE, INT8, UINT8)
_LEVELS = ("all",) * 7 + ("extended", "extended", "basic")


@cache
def _declared(catalogue: Catalogue) -> list[str]:
    return [operator for operator in catalogue.operators if operator in declarations()]


def _draw_opsets(choices: Choices, catalogue: Catalogue, operator: str | None, others: Sequence[str]) -> dict[str, int]:
    newest = catalogue.newest_opsets
    opset = (
        choices.integer(OLDEST_SUPPORTED_OPSET, newest[""]) if choices.chance(0.3) else choices.choice(_USUAL_OPSETS)
    )
    opsets = newest | {"": min(opset, newest[""])}
    if operator:
        variant = choices.choice(catalogue.variants(operator))
        if not catalogue.schema(operator, opsets[variant.schema.domain]) or choices.chance():
            opsets[variant.schema.domain] = variant.opset
    for schema in (catalogue.schemas(each)[0] for each in others):
        opsets[schema.domain] = max(opsets.get(schema.domain, 1), schema.version)
    return opsets


def _draw_together(choices: Choices, namesakes: dict[str, list[str]]) -> list[str]:
    """A bare name selects an operator in every domain. A graph needs one of those, and the motifs have ONNX's own."""
    groups = choices.permutation(list(namesakes.values()))[:MOST_TOGETHER]
    return [choices.choice(each) if len(groups) == 1 or choices.chance(0.15) else min(each, key=len) for each in groups]


def draw_graph(choices: Choices, catalogue: Catalogue, operators: Sequence[str] = ()) -> Case:
    """A valid graph of at least two nodes.

    With `operators`, it holds one of them wherever that can be done, and up to four of them where they fit together.
    """
    wanted = tuple(operator for operator in operators if operator in declarations())
    namesakes: dict[str, list[str]] = {}
    for operator in wanted:
        namesakes.setdefault(operator.rpartition("::")[2], []).append(operator)
    motifs = motifs_with(wanted, catalogue) if len(namesakes) > 1 else MOTIFS
    for attempt in range(200):
        together = _draw_together(choices, namesakes) if attempt < 30 else []
        first = together[0] if together else choices.choice(_declared(catalogue)) if choices.chance(0.15) else None
        graph = Builder(choices.fraction, catalogue, _draw_opsets(choices, catalogue, first, together))
        graph.slip, graph.wanted = choices.choice((0.0, 0.0, 0.12, 0.3)), together
        graph.computed = choices.maybe(computed_operand, 0.25)
        with suppress(MisfitError):
            is_motif = not first or (wanted and graph.chance(0.5 if len(namesakes) == 1 else 0.8))
            start = draw_motif(graph, None, motifs) if is_motif or not first else join(graph, first)
            # Many rewrites leave a graph's outputs alone, so a pattern often has a node after it.
            _grow(graph, start, max(graph.choice(_SIZES), len(graph.nodes) + graph.chance(0.4)), motifs)
        # Of a long list, any few seldom fit together.
        needed = len(together) if attempt < 3 and len(namesakes) <= MOST_TOGETHER else bool(together)
        if len(graph.nodes) > 1 and len(together) - len(_missing(graph)) >= needed:
            return _delivered(graph)
    raise ValueError(f"no graph could be drawn for ONNX Runtime {catalogue.version}")


def draw_graph_from(choices: Choices, call: Call) -> Case | None:
    """A valid graph of at least two nodes, the first of which is `call`. None if nothing could be joined to it."""
    catalogue = call.schema.catalogue
    graph = Builder(choices.fraction, catalogue, catalogue.newest_opsets | call.opsets)
    graph.most_elements += 2 * sum(array.size for value in call.inputs for array in arrays_in(value))
    with suppress(MisfitError):
        start_with(graph, call)
        graph.require(graph.tensors)
        _grow(graph, graph.tensors[-1], graph.choice(_SIZES), bodies=False)
    if len(graph.nodes) < 2:
        return None
    case, first = _delivered(graph), graph.nodes[0]
    return replace(case, nodes=(first, *(node for node in case.nodes if node is not first)))


def regrow(choices: Choices, catalogue: Catalogue, case: Case) -> Case:
    """A valid neighbour of a graph: one of its nodes is a near miss of what it was, or it has more nodes."""
    graph = Builder(choices.fraction, catalogue, catalogue.newest_opsets | case.opsets)
    if any(node.subgraphs for node in case.nodes):
        return vary(choices, case)  # its subgraphs read values by the names that they have now
    names = {
        name: graph.constant(value) if case.delivery[name] == "constant" else graph.input(value)
        for name, value in case.values.items()
    }
    slipping, types = choices.choice(case.nodes), {port.name: port.type for port in case.outputs}
    with suppress(MisfitError, UnspecifiedError):
        for node in case.nodes:
            renamed = replace(node, inputs=tuple(names.get(name, "") for name in node.inputs))
            call = call_of(renamed, graph.values, graph.opsets, catalogue)
            call.output_types = tuple(types.get(name) for name in node.outputs)
            graph.slip = float(node is slipping)
            names |= {old: new for old, new in zip(node.outputs, graph.place(call, list(renamed.inputs))) if old}
        if graph.tensors and len(graph.nodes) < max(_SIZES) and choices.chance():
            _grow(graph, graph.tensors[-1], len(graph.nodes) + 1)
    return _delivered(graph) if len(graph.nodes) > 1 else vary(choices, case)


def _missing(graph: Builder) -> list[str]:
    held = {node.operator for node in all_nodes(graph.nodes)} if graph.wanted else ()
    return [operator for operator in graph.wanted if operator not in held]


def _grow(graph: Builder, latest: str, size: int, motifs: Sequence[Motif] = MOTIFS, *, bodies: bool = True) -> None:
    """Add nodes. With `bodies`, some of them, or all, may then move into control flow."""
    starts = [0]
    for _ in range(2 * size + len(graph.wanted)):
        missing = [operator for operator in _missing(graph) if operator not in ENCLOSURES]
        if len(graph.nodes) >= size and not missing:
            break
        name = graph.choice(graph.tensors) if graph.chance(0.2) else latest
        pick, before = graph.fraction(), len(graph.nodes)
        try:
            if missing or (graph.wanted and pick > 0.7):
                latest = join(graph, graph.choice(missing or graph.wanted), name)
            elif pick < 0.45:
                latest = draw_motif(graph, name, motifs if graph.chance() else MOTIFS)
            else:
                latest = join_any(graph, COMMON if pick < 0.85 else _declared(graph.catalogue), name)
            starts.append(before)
        except MisfitError:
            graph.take_back(before)
    around: list[str | None] = [operator for operator in _missing(graph) if operator in ENCLOSURES]
    for operator in around or [None] * (bodies and graph.choice(_DEPTHS)):
        # A body may begin in the middle of a motif.
        start = graph.choice((0, 0, graph.choice(starts), graph.integer(0, len(graph.nodes) - 1)))
        latest, starts = enclose(graph, start, latest, operator), [each for each in starts if each <= start]
    if len(graph.nodes) == 1 and is_control_flow(graph.nodes[0]):
        join_any(graph, COMMON, latest)


def _delivered(graph: Builder) -> Case:
    read = set().union(*(node.reads for node in graph.nodes))
    made = made_by(graph.nodes)
    # A node's further outputs, such as a mask, may go unused, which some rewrites wait for.
    ends = [node for node in graph.nodes if read.isdisjoint(made_by([node]))]
    unread = {name for node in ends for name in node.outputs}
    ports = tuple(graph.outputs.get(name) or Port(name) for name in made if name in unread or name in graph.outputs)
    given = read & (graph.inputs | graph.constants)
    values = {name: value for name, value in graph.values.items() if name in given}
    delivery: dict[str, Delivery] = {name: "constant" if name in graph.constants else "declared" for name in values}
    domains = {"", *(node.domain for node in all_nodes(graph.nodes))}
    opsets = {domain: opset for domain, opset in graph.opsets.items() if domain in domains}
    case = vary(graph, Case(tuple(graph.nodes), opsets, values, delivery, ports))
    return packaged(graph, case, graph.values) if graph.chance(0.3) else case


def vary(choices: Choices, case: Case) -> Case:
    """The same computation with other declared shapes, outputs, node order and session options."""
    delivery, fixed_axes = _draw_delivery(choices, case)
    outputs = case.outputs
    if choices.chance(0.25):
        name = choices.choice(choices.choice(case.nodes).outputs)
        if name and all(port.name != name for port in outputs):
            outputs = (*outputs, Port(name))
    nodes = _reordered(choices, case.nodes) if choices.chance(0.3) else case.nodes
    settings = Settings(choices.choice(_LEVELS), arena=choices.chance(0.03))
    return replace(case, nodes=nodes, delivery=delivery, outputs=outputs, settings=settings, fixed_axes=fixed_axes)


def refilled(choices: Choices, case: Case, *, extremes: bool = False) -> Case | None:
    """The same model with other data, or None if it takes none. Scalars and wide integers are parameters, and stay."""
    data = {
        name: choices.window(pool(value.dtype, choices.choice(styles(value.dtype, extremes))), value.shape)
        for name, value in case.feeds.items()
        if type(value) is np.ndarray and value.size > 1 and value.dtype in _DATA_TYPES
    }
    return replace(case, values=case.values | data) if data else None


def _draw_delivery(choices: Choices, case: Case) -> tuple[dict[str, Delivery], dict[str, tuple[int, ...]]]:
    delivery, fixed_axes = dict(case.delivery), {}
    # Shapes that are declared in full get folded before a rewrite can look at how they are computed.
    fixed = 2 if any(node.op_type == "Shape" for node in case.nodes) else 11
    way = choices.choice(("declared",) * fixed + ("batch", "batch", "sequence", "sequence", "symbolic", "undeclared"))
    changed = choices.choice(list(delivery)) if delivery and choices.chance(0.2) else None
    for name, value in case.values.items():
        if type(value) is not np.ndarray:
            delivery[name] = "undeclared"
        elif (delivery[name] == "constant") != (name == changed):
            delivery[name] = "constant"
        elif way == "undeclared":
            delivery[name] = "undeclared"
        elif way == "declared" or (value.ndim < 2 and value.dtype not in FLOATS):
            delivery[name] = "declared"
        else:
            delivery[name] = "symbolic"
            fixed_axes[name] = tuple(range({"batch": 1, "sequence": 2}.get(way, value.ndim), value.ndim))
    return delivery, fixed_axes


def _reordered(choices: Choices, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    waiting, order = [(node, node.reads - {""}) for node in nodes], []
    unmade = {name for node in nodes for name in node.outputs}
    while waiting:
        node, _ = waiting.pop(choices.choice([at for at, (_, reads) in enumerate(waiting) if reads.isdisjoint(unmade)]))
        unmade.difference_update(node.outputs)
        order.append(node)
    return tuple(order)
