"""Ways to take nodes out of a graph. Where a node goes, its results stay as inputs, so the rest computes the same."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Node, Port
from hypothesis_onnx.generation.graphs.hollowing import with_smaller_bodies
from hypothesis_onnx.generation.graphs.packing import plainer_packagings
from hypothesis_onnx.generation.graphs.parts import (
    excerpt,
    exposed,
    is_composite,
    is_control_flow,
    made_by,
    needed_for,
    unoptimized,
)
from hypothesis_onnx.generation.graphs.unrolling import unrolled
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.spread import reference_values
from onnxfuzz.targets.passes import STAND_INS
from onnxfuzz.triage.reductions import without_unused


def fewer_nodes(case: Case, harness: Harness) -> Iterator[Case]:
    """Halves first, so that a large model comes down in few steps, and then single nodes."""
    yield from plainer_packagings(case)  # first, since declared shapes stop most other steps
    if is_composite(case) and any(map(is_control_flow, case.nodes)):
        yield without_unused(unrolled(case, harness.catalogue).case)
        yield from _fewer_outer_nodes(case, harness)
        smaller = map(without_unused, with_smaller_bodies(case, harness.catalogue))
        yield from (each for each in smaller if each.outputs)
    else:
        yield from _fewer_outer_nodes(case, harness)


def _fewer_outer_nodes(case: Case, harness: Harness) -> Iterator[Case]:
    nodes = case.nodes
    if len(nodes) < 2:
        return
    for port in case.outputs if len(case.outputs) > 1 else ():
        yield _with_outputs(case, (port,))
    known = _known_values(case, harness)
    size = len(nodes) // 2
    while size:
        for start in reversed(range(0, len(nodes), size)):
            kept = nodes[:start] + nodes[start + size :]
            ways = ("declared", "constant") if size == 1 else ("declared",)
            yield from filter(None, (excerpt(case, kept, known, way) for way in ways))  # type: ignore[arg-type]
        size //= 2
    for node in nodes:
        yield from _bypassed(case, node, known)
    for position in range(len(nodes)):
        yield from _stood_in_for(case, position, known)
    for port in case.outputs if len(case.outputs) > 2 else ():
        yield _with_outputs(case, tuple(each for each in case.outputs if each is not port))


def _known_values(case: Case, harness: Harness) -> dict[str, Any]:
    """From the references, or for a model that they cannot follow to its end, from the runtime."""
    *_, (last, known) = reference_values(case, harness.catalogue)
    if last is case.nodes[-1]:
        return known
    whole = exposed(unoptimized(case))
    return dict(zip((port.name for port in whole.outputs), harness.outcome(whole).outputs or ())) | known


def _with_outputs(case: Case, ports: tuple[Port, ...]) -> Case:
    nodes = needed_for(case.nodes, [port.name for port in ports]) or case.nodes
    return without_unused(replace(case, nodes=nodes, outputs=ports))


def _stood_in_for(case: Case, position: int, known: dict[str, Any]) -> Iterator[Case]:
    """A failure may need some node before or after its cause. With the same one each time, it is reported once."""
    node, made = case.nodes[position], made_by(case.nodes)
    if node.op_type in STAND_INS or not made_by([node]):
        return
    result = made_by([node])[0]
    computed = [name for name in node.inputs if name in made]
    is_read = any(result in each.reads for each in case.nodes)
    source, given = f"{result}_given", {}
    if computed and not is_read:
        source = computed[0]
    elif not computed and is_read and isinstance(known.get(result), np.ndarray):
        given = {source: known[result]}
    else:
        return
    for operator in STAND_INS:
        nodes = (*case.nodes[:position], Node(operator, (source,), (result,)), *case.nodes[position + 1 :])
        delivery = case.delivery | dict.fromkeys(given, "declared")
        outputs = tuple(Port(result) if port.name == result else port for port in case.outputs)
        yield without_unused(replace(case, nodes=nodes, values=case.values | given, delivery=delivery, outputs=outputs))  # type: ignore[arg-type]


def _bypassed(case: Case, node: Node, known: dict[str, Any]) -> Iterator[Case]:
    """Those who read a node's result read one of its inputs instead."""
    result = next(iter(made_by([node])), "")
    readers = [each for each in case.nodes if result in each.reads]
    if not readers or any(each.subgraphs for each in readers):
        return
    for source in node.inputs[:2]:
        if isinstance(known.get(source), np.ndarray):
            rewired = [
                replace(each, inputs=tuple(source if name == result else name for name in each.inputs))
                for each in case.nodes
                if each is not node
            ]
            if shorter := excerpt(case, rewired, known):
                yield shorter
