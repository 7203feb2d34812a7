"""Let a shrinker take nodes out of a drawn graph. What they computed becomes input to the nodes that stay."""

from collections.abc import Collection

from hypothesis_onnx.case import Case, Node
from hypothesis_onnx.expectation import concrete, evaluate
from hypothesis_onnx.generation.graphs.parts import excerpt, made_by
from hypothesis_onnx.schemas.catalogue import Catalogue

FEWEST_NODES = 2


def thinned(case: Case, kept: Collection[int], catalogue: Catalogue) -> Case:
    """A valid graph with only the nodes at these positions, and a neighbour if those are too few."""
    positions = set(kept)
    while len(positions) < FEWEST_NODES:
        others = [at for at in range(len(case.nodes)) if at not in positions]
        linked = [at for at in others if any(_are_linked(case.nodes[at], case.nodes[each]) for each in positions)]
        positions.add((linked or others)[0])
    if len(positions) == len(case.nodes):
        return case
    results = evaluate(case.nodes, case.values, case.opsets, catalogue)
    known = {name: concrete(results[name]) for name in made_by(case.nodes)}
    return excerpt(case, [case.nodes[at] for at in sorted(positions)], known) or case


def _are_linked(first: Node, second: Node) -> bool:
    return not first.reads.isdisjoint(made_by([second])) or not second.reads.isdisjoint(made_by([first]))
