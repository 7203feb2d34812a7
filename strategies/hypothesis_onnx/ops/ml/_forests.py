"""Decision forests, apart from the two ways in which ai.onnx.ml encodes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, Array
from hypothesis_onnx.generation.sizes import LARGE
from hypothesis_onnx.ops.ml._scores import EPSILON, Scores
from hypothesis_onnx.results import UnspecifiedError, affordable, wide

# In the order of TreeEnsemble's codes.
COMPARISONS = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
EQUAL, NOT_EQUAL, MEMBER, LEAF = 4, 5, 6, 7

# By mode: whether a feature below, at and above the threshold takes the true branch.
_BRANCHES = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0], [0, 0, 0]], bool)
# Equality with a small whole number is folded into a bit mask of 32 or 64 bits.
_THRESHOLDS = (1.0, 0.0, 2.0, 3.0, 1.0, 2.0, 0.5, -1.0, 4.0, -2.5, 0.1, 32.0, 33.0, 64.0)

# Rules and references go through a forest's nodes one by one.
_MOST_SPLITS = 1500


@dataclass(slots=True)
class DrawnNode:
    tree: int
    mode: int = LEAF
    feature: int = 0
    threshold: float = 0.0
    true: int = 0  # positions among the nodes of the forest
    false: int = 0


@dataclass(slots=True)
class DrawnForest:
    """Each tree is a run of nodes that starts with its root."""

    examples: Array
    nodes: list[DrawnNode] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)


def _large_sizes(draw: Draw) -> tuple[int, int, int, int]:
    """Features, rows, trees and the splits of each: boosted stumps, or a few deep trees, on one row or on a table."""
    if draw.chance(0.7):
        # Each type, aggregate and way of sharing the work has its own copy of the kernel. Stumps reach them cheaply.
        trees, rows = draw.choice(((81, 1), (81, 2), (1, 51), (2, 129), (9, 51), (9, 129)))
        return -(-LARGE.start // rows), rows, trees, 1
    trees, rows = draw.choice((81, 100, 1, 3, 10, 79, 80, 200)), draw.choice((1, 2, 50, 51, 128, 129, 300, 2000))
    splits = min(draw.choice((1, 3, 7, 31, 255)), max(min(draw.room // 64, _MOST_SPLITS) // trees, 1))
    return draw.choice((4, 30, 100, 784)), min(rows, max(4 * draw.room // (trees * splits), 1)), trees, splits


def draw_forest(draw: Draw, modes: int, *, bare_leaves: bool) -> DrawnForest:
    """A forest that uses the first `modes` modes, and examples that often meet its thresholds."""
    features, rows, trees = draw.choice((1, 2, 1, 3, 9)), draw.extent(high=17), draw.integer(1, 3)
    splits = 1
    # Kernels split the work by rows beyond 50 and 128, and by trees beyond 80.
    if draw.chance(0.08):
        rows, trees = draw.choice(((51, trees), (130, trees), (51, 1), (130, 5), (1, 81)))
    if draw.room:
        features, rows, trees, splits = _large_sizes(draw)
    if draw.dtype(0) in FLOATS:
        style = draw.choice(("whole", "whole", "whole", "ties", "ties", "normal", "special"))
    else:
        style = draw.choice(("whole", "whole", "bytes", "limits"))
    forest = DrawnForest(draw.tensor(0, (rows, features), style=style))
    nodes = forest.nodes
    # A forest of one mode has a loop of its own in the kernel.
    only_mode = draw.maybe(draw.choice((*range(modes), EQUAL)), 0.6)
    for tree in range(trees):
        forest.roots.append(len(nodes))
        leaves = [len(nodes)]
        nodes.append(DrawnNode(tree))
        for _ in range(
            draw.choice((1, 2, 1, 3, 5, 0 if bare_leaves else 1)) if trees < 9 and not draw.room else splits
        ):
            mode = draw.integer(0, modes - 1) if only_mode is None else only_mode
            branch = DrawnNode(tree, mode, draw.integer(0, features - 1), draw.choice(_THRESHOLDS))
            branch.true, branch.false = len(nodes), len(nodes) + 1
            nodes[leaves.pop(-draw.integer(1, len(leaves)))] = branch
            leaves += (branch.true, branch.false)
            nodes += (DrawnNode(tree), DrawnNode(tree))
        if tree < 3 and draw.chance(0.15):
            _add_chain(draw, nodes, leaves[-1], features)
    if draw.chance(0.6):
        forest.examples = _at_thresholds(draw, nodes, max(rows, draw.choice((0, 8, 16, 24))), features)
    return forest


def _at_thresholds(draw: Draw, nodes: list[DrawnNode], rows: int, features: int) -> Array:
    """Examples that equal a threshold or lie beside one, so that they take both branches of a test for equality."""
    thresholds = np.array([0.0, *(node.threshold for node in nodes if node.mode != LEAF)])
    options = np.concatenate([thresholds] * 4 + [thresholds - 1, thresholds + 1])
    picks = draw.tensor(INT64, (rows, features), between=(0, 1 << 20))
    return np.asarray(options[picks % len(options)].astype(draw.dtype(0)))


def _add_chain(draw: Draw, nodes: list[DrawnNode], at: int, features: int) -> None:
    """Replace a leaf by a run of tests that share a child, as converters write a test for one of several values."""
    tree, feature, shared = nodes[at].tree, draw.integer(0, features - 1), len(nodes)
    mode = draw.choice((EQUAL,) * 8 + (0, NOT_EQUAL))
    nodes.append(DrawnNode(tree))
    if draw.chance(0.3):
        nodes[shared] = DrawnNode(tree, 0, draw.integer(0, features - 1), 1.0, shared + 1, shared + 2)
        nodes += (DrawnNode(tree), DrawnNode(tree))
    for step in range(draw.choice((2, 5, 33, 70)) if draw.room and not tree else draw.integer(2, 5)):
        # A later test may have a child of its own.
        if step > 1 and draw.chance(0.4):
            shared = len(nodes)
            nodes.append(DrawnNode(tree))
        links = (len(nodes), shared) if mode == NOT_EQUAL else (shared, len(nodes))
        nodes[at], at = (
            DrawnNode(tree, mode, feature, draw.choice(_THRESHOLDS) if step < 5 else step, *links),
            len(nodes),
        )
        nodes.append(DrawnNode(tree))


def draw_leaf_weights(draw: Draw, count: int, transform: str | None) -> Array:
    if transform == "PROBIT":
        return draw.tensor(FLOAT, (count,), between=(0.01, 0.3))
    if draw.chance(0.25):
        # Subtrees with equal weights get merged.
        return draw.array(draw.integers(count, 1, 2), FLOAT)
    return draw.tensor(FLOAT, (count,), style=draw.choice(("distinct", "normal", "positive", "negative", "whole")))


def reached_nodes(children: Sequence[Sequence[int]], roots: Sequence[int]) -> set[int]:
    """The nodes on the paths from the roots. Several nodes may share a child."""
    reached, level = set(roots), set(roots)
    while level := {child for node in level for child in children[node]} - reached:
        reached |= level
    return reached


def reaches_cycle(children: Sequence[Sequence[int]], roots: Sequence[int]) -> bool:
    """Whether a path from a root outlasts the number of nodes."""
    level = set(roots)
    for _ in children:
        level = {child for node in level for child in children[node]}
        if not level:
            break
    return bool(level)


class Forest(NamedTuple):
    """An entry for each node. A leaf links to itself."""

    modes: Array
    features: Array
    thresholds: Array
    links: Array  # [nodes, 2]: false, then true
    missing_is_true: Array
    roots: Array
    members: dict[int, Array]  # by node


def reached_leaves(forest: Forest, examples: Array) -> Array:
    """The leaf at which each example ends in each tree."""
    affordable(len(examples) * len(forest.roots))
    if np.isnan(forest.thresholds[forest.modes < MEMBER]).any():
        raise UnspecifiedError("a threshold is NaN")
    ends = np.tile(forest.roots, (len(examples), 1))
    rows, trees = np.nonzero(forest.modes[ends] != LEAF)
    for _ in forest.modes:  # no path is longer
        if not len(rows):
            break
        nodes = ends[rows, trees]
        ends[rows, trees] = nodes = forest.links[nodes, _sides(forest, nodes, examples[rows, forest.features[nodes]])]
        is_branch = forest.modes[nodes] != LEAF
        rows, trees = rows[is_branch], trees[is_branch]
    return ends


def _sides(forest: Forest, nodes: Array, features: Array) -> Array:
    """For each branch and the feature that it tests, 1 if that leads to its true child."""
    values, thresholds, modes = wide(features), forest.thresholds[nodes], forest.modes[nodes]
    if features.dtype.kind == "i" and ((values.astype(FLOAT) == thresholds) & (np.abs(values) >= 2**24)).any():
        raise UnspecifiedError("the spec does not say in which type an integer is compared with a threshold")
    taken = _BRANCHES[modes, (values >= thresholds).astype(np.intp) + (values > thresholds)]
    for node in set(nodes[modes == MEMBER].tolist()):
        here = nodes == node
        taken[here] = (values[here, None] == forest.members[node]).any(1)
    return np.where(np.isnan(values), forest.missing_is_true[nodes], taken).astype(np.intp)


class Votes(NamedTuple):
    """An entry for each vote."""

    leaves: Array
    targets: Array
    weights: Array


def aggregated(reached: Array, votes: Votes, width: int, function: str) -> tuple[Scores, Array]:
    """The scores of examples that end at these leaves, and the targets for which each casts a vote."""
    affordable(max(reached.size, 1) * width)
    leaves, places = np.unique(reached, return_inverse=True)
    is_cast = np.isin(votes.leaves, leaves)
    cells, weights = (np.searchsorted(leaves, votes.leaves[is_cast]), votes.targets[is_cast]), votes.weights[is_cast]

    def gathered(values: Array | float, combine: np.ufunc = np.add, start: float = 0.0) -> Array:
        table = np.full((len(leaves), width), start)
        combine.at(table, cells, values)
        return np.asarray(combine.reduce(table[places.reshape(reached.shape)], axis=1))

    counts = gathered(1.0)
    if function in ("SUM", "AVERAGE"):
        shares = weights / (reached.shape[1] if function == "AVERAGE" else 1)
        return Scores(gathered(shares), (counts + 2) * EPSILON * gathered(np.abs(shares))), counts > 0
    sign = 1 if function == "MAX" else -1
    best = gathered(sign * weights, np.maximum, -np.inf)
    # The least or greatest of no votes is open.
    return Scores(np.where(np.isinf(best), 0, sign * best), np.where(np.isinf(best), 1e30, 0)), counts > 0
