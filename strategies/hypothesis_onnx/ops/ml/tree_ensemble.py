"""TreeEnsemble, which keeps branches and leaves in separate lists and links them by position."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, UINT8, Array
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, elements, is_given, list_flags, size, weights
from hypothesis_onnx.ops.ml._forests import (
    AGGREGATES,
    LEAF,
    MEMBER,
    Forest,
    Votes,
    aggregated,
    draw_forest,
    draw_leaf_weights,
    reached_leaves,
    reached_nodes,
    reaches_cycle,
)
from hypothesis_onnx.ops.ml._pruning import smaller_forests, with_rows
from hypothesis_onnx.ops.ml._scores import TRANSFORMS, draw_transform, transformed
from hypothesis_onnx.results import fits, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, excused, one_of, rank_between

_SIDES = ("false", "true")
_NODE_LISTS = (
    *("nodes_featureids", "nodes_splits"),
    *(f"nodes_{side}{kind}" for side in _SIDES for kind in ("nodeids", "leafs")),
)
_FLAG_LISTS = ("nodes_falseleafs", "nodes_trueleafs", "nodes_missing_value_tracks_true")
_FIXED_TYPES = {"nodes_modes": UINT8, "nodes_hitrates": FLOAT}
# Small sets become chains of comparisons or bit masks, and the others hash sets.
_MEMBER_SETS = ((1,), (1, 2), (3, 0, 2), (1, 3, 5, 8), (0.5, 2), (2, 31), (-1, 1), (4, 1000), tuple(range(1, 64, 2)))


def _draw_members(draw: Draw) -> Sequence[float]:
    if draw.room and draw.chance(0.1):
        # A bit mask holds a set of small numbers, and the categories of a real feature outgrow it.
        first, step = draw.choice((0, 1, -3, 30)), draw.choice((1, 2, 3))
        return range(first, first + step * draw.choice((31, 32, 33, 64, 65, 300)), step)
    return (0.5, 1000) if draw.chance(0.01) else draw.choice(_MEMBER_SETS)


def tree_ensemble_calls(draw: Draw) -> Call:
    if draw.dtype(0) == FLOAT16 and not draw.chance(0.05):
        # float16 has no kernel, and the casts that stand in for one leave the attributes behind.
        draw.bound["T"] = "tensor(float)"
    forest, transform = draw_forest(draw, MEMBER + 1, bare_leaves=False), draw_transform(draw)
    nodes, dtype, width = forest.nodes, draw.dtype(0), draw.choice((1, 2, 1, 3, 5))
    if draw.chance(0.04):
        # A tree that is one leaf: both branches of its root lead there.
        nodes[0].true = nodes[0].false = max(at for at, node in enumerate(nodes) if not node.tree)
        for node in nodes[1:]:
            node.mode = node.mode if node.tree else LEAF
    branches = [at for at, node in enumerate(nodes) if node.mode != LEAF]
    leaves = [at for at, node in enumerate(nodes) if node.mode == LEAF]
    if draw.chance(0.3):
        branches.reverse()
    index = {at: position for group in (branches, leaves) for position, at in enumerate(group)}
    listed = [nodes[at] for at in branches]
    sets = [_draw_members(draw) for node in listed if node.mode == MEMBER]
    members = [member for each in sets for member in (*each, math.nan)]
    return draw.call(
        forest.examples,
        tree_roots=[index[root] for root in forest.roots],
        nodes_modes=np.array([node.mode for node in listed], UINT8),
        nodes_featureids=[node.feature for node in listed],
        nodes_splits=np.array([node.threshold for node in listed], dtype),
        nodes_truenodeids=[index[node.true] for node in listed],
        nodes_trueleafs=[nodes[node.true].mode == LEAF for node in listed],
        nodes_falsenodeids=[index[node.false] for node in listed],
        nodes_falseleafs=[nodes[node.false].mode == LEAF for node in listed],
        nodes_missing_value_tracks_true=draw.integers(len(listed), 0, 1) if draw.chance(0.4) else None,
        nodes_hitrates=draw.maybe(np.ones(len(listed), FLOAT), 0.2 if dtype == FLOAT else 0.02),
        membership_values=np.array(members, dtype) if members else None,
        leaf_targetids=draw.integers(len(leaves), 0, width - 1),
        leaf_weights=draw_leaf_weights(draw, len(leaves), transform).astype(dtype),
        n_targets=width,
        aggregate_function=draw.choice((None, 1, 0, 2, 3)),
        post_transform=transform and TRANSFORMS.index(transform),
    )


def _links(call: Call, side: str) -> list[tuple[int, int]]:
    """For each branch: whether this side leads to a leaf, and the position that it leads to."""
    return list(zip(call.attrs[f"nodes_{side}leafs"], call.attrs[f"nodes_{side}nodeids"]))


def _links_exist(call: Call) -> bool:
    counts = size(call, "nodes_modes"), size(call, "leaf_weights")
    return all(0 <= position < counts[to_leaf] for side in _SIDES for to_leaf, position in _links(call, side))


def _reached_links_exist(call: Call) -> bool:
    counts, sides = (size(call, "nodes_modes"), size(call, "leaf_weights")), [_links(call, side) for side in _SIDES]
    pending, seen = [(0, root) for root in call.attrs["tree_roots"]], set()
    while pending:
        to_leaf, position = pending.pop()
        if not 0 <= position < counts[to_leaf]:
            return False
        if not to_leaf and position not in seen:
            seen.add(position)
            pending += [links[position] for links in sides]
    return True


def _child_branches(call: Call) -> list[list[int]]:
    pairs = zip(_links(call, "false"), _links(call, "true"))
    return [[position for to_leaf, position in pair if not to_leaf] for pair in pairs]


def _reached_branches(call: Call) -> set[int]:
    return reached_nodes(_child_branches(call), call.attrs["tree_roots"])


def _tested_features_exist(call: Call) -> bool:
    features, false, true = call.attrs["nodes_featureids"], _links(call, "false"), _links(call, "true")
    return all(false[at] == true[at] or 0 <= features[at] < call[0].shape[1] for at in _reached_branches(call))


def _reached_targets_exist(call: Call) -> bool:
    leaves = [position for side in _SIDES for to_leaf, position in _links(call, side) if to_leaf]
    return all(0 <= call.attrs["leaf_targetids"][leaf] < call.attrs["n_targets"] for leaf in leaves)


def _member_sets(call: Call) -> list[list[float]]:
    sets: list[list[float]] = [[]]
    for value in elements(call, "membership_values").tolist():
        if math.isnan(value):
            sets.append([])
        else:
            sets[-1].append(value)
    return sets if sets[-1] else sets[:-1]


def _member_nodes(call: Call) -> list[int]:
    return [at for at, mode in enumerate(call.attrs["nodes_modes"].tolist()) if mode == MEMBER]


def _with_leaves(values: Array, leaves: int, filler: int) -> Array:
    return np.concatenate([values, np.full(leaves, filler)])


def _children(call: Call) -> list[tuple[int, ...]]:
    """The false and the true child of each node. Leaves follow the branches, and have none."""
    branches = size(call, "nodes_modes")
    sides = ([position + branches * to_leaf for to_leaf, position in _links(call, side)] for side in _SIDES)
    return [*zip(*sides), *[()] * size(call, "leaf_weights")]


def tree_ensemble(call: Call) -> Any:
    attrs, branches, leaves = call.attrs, size(call, "nodes_modes"), size(call, "leaf_weights")
    fits((len(call[0]), attrs["n_targets"]), call[0].dtype)
    forest = Forest(
        _with_leaves(attrs["nodes_modes"], leaves, LEAF),
        _with_leaves(attrs["nodes_featureids"], leaves, 0),
        _with_leaves(wide(attrs["nodes_splits"]), leaves, 0),
        np.array([links or (at, at) for at, links in enumerate(_children(call))]),
        _with_leaves(attrs.get("nodes_missing_value_tracks_true", [0] * branches), leaves, 0) > 0,
        np.array(attrs["tree_roots"]),
        {node: np.array(members) for node, members in zip(_member_nodes(call), _member_sets(call))},
    )
    votes = Votes(branches + np.arange(leaves), np.array(attrs["leaf_targetids"]), weights(call, "leaf_weights"))
    function = AGGREGATES[call.attr("aggregate_function")]
    scores = aggregated(reached_leaves(forest, call[0]), votes, attrs["n_targets"], function)[0]
    return transformed(scores, TRANSFORMS[call.attr("post_transform")], call[0].dtype)


def _pruned(call: Call) -> Iterator[dict[str, Any]]:
    count, sets = size(call, "nodes_modes"), dict(zip(_member_nodes(call), _member_sets(call)))
    for children, roots in smaller_forests(_children(call), call.attrs["tree_roots"]):
        if max(roots) >= count:  # a root must be a branch
            continue
        kept = sorted(reached_nodes(children, roots))
        branches, leaves = [at for at in kept if at < count], [at for at in kept if at >= count]
        index = {at: position for group in (branches, leaves) for position, at in enumerate(group)}
        attrs = with_rows(with_rows(call.attrs, "nodes_", branches), "leaf_", [at - count for at in leaves])
        attrs["tree_roots"] = [index[root] for root in roots]
        for which, side in enumerate(_SIDES):
            attrs[f"nodes_{side}nodeids"] = [index[children[at][which]] for at in branches]
            attrs[f"nodes_{side}leafs"] = [int(children[at][which] >= count) for at in branches]
        given = attrs.pop("membership_values", None)
        if members := [member for at in branches if at in sets for member in (*sets[at], math.nan)]:
            attrs["membership_values"] = np.array(members, np.asarray(given).dtype)
        yield attrs


declare(
    ML + "TreeEnsemble",
    tree_ensemble_calls,
    [
        rank_between(0, 1, name="X"),
        Rule("X-matrix", lambda call: call[0].ndim == 2, "X has shape [N, F].", lenient=True),
        one_of("post_transform", *range(len(TRANSFORMS))),
        one_of("aggregate_function", *range(len(AGGREGATES))),
        is_given("n_targets"),
        Rule("n_targets-positive", lambda call: call.attrs["n_targets"] > 0, "n_targets is the number of targets."),
        Rule(
            "nodes-length",
            lambda call: {size(call, name) for name in _NODE_LISTS} == {size(call, "nodes_modes")},
            "The attributes nodes_* must all have the same length.",
        ),
        Rule(
            "leaves-length",
            lambda call: size(call, "leaf_targetids") == size(call, "leaf_weights"),
            "The attributes leaf_* must have identical length.",
        ),
        NO_EMPTY_LIST,
        Rule(
            "optional-nodes-length",
            lambda call: (
                {size(call, "nodes_missing_value_tracks_true"), size(call, "nodes_hitrates")}
                <= {0, size(call, "nodes_modes")}
            ),
            "The attributes nodes_* must all have the same length.",
        ),
        Assumption(
            "tensors-flat",
            lambda call: all(value.ndim == 1 for value in call.attrs.values() if isinstance(value, np.ndarray)),
            "The spec does not give the rank of a tensor that stands for a list.",
        ),
        Rule(
            "modes-type",
            lambda call: call.attrs["nodes_modes"].dtype == UINT8,
            "nodes_modes is of type uint8.",
            lenient=True,
        ),
        Assumption(
            "tensor-types",
            lambda call: all(
                value.dtype == _FIXED_TYPES.get(name, call[0].dtype)
                for name, value in call.attrs.items()
                if isinstance(value, np.ndarray)
            ),
            "The spec does not say that numbers may have another type than X, or hit rates than float.",
        ),
        list_flags(*_FLAG_LISTS),
        Rule("modes-known", lambda call: call.attrs["nodes_modes"].max() <= MEMBER, "Each mode is from 0 to 6."),
        Rule("links-range", _reached_links_exist, "Roots and branches are indices into nodes_* or leaf_*."),
        Rule(
            "idle-links-range",
            _links_exist,
            "Branches are indices into nodes_* or leaf_*, even where no root leads.",
            lenient=True,
        ),
        Rule(
            "no-cycle",
            lambda call: not reaches_cycle(_child_branches(call), call.attrs["tree_roots"]),
            "Each path from a root ends at a leaf.",
        ),
        Rule("features-range", _tested_features_exist, "The feature id of a branch is a column of X."),
        Assumption(
            "idle-features-range",
            lambda call: 0 <= min(ids := call.attrs["nodes_featureids"]) <= max(ids) < call[0].shape[1],
            "The spec does not say which feature id a node has that decides nothing.",
        ),
        *excused(
            _reached_targets_exist,
            Rule(
                "targets-range",
                lambda call: 0 <= min(ids := call.attrs["leaf_targetids"]) <= max(ids) < call.attrs["n_targets"],
                "Each of leaf_targetids must be in range [0, n_targets).",
            ),
        ),
        Rule(
            "membership-sets",
            lambda call: len(_member_sets(call)) >= len(_member_nodes(call)),
            "membership_values has as many sets as there are nodes with mode BRANCH_MEMBER.",
        ),
        Rule(
            "membership-surplus",
            lambda call: len(_member_sets(call)) == len(_member_nodes(call)),
            "membership_values has as many sets as there are nodes with mode BRANCH_MEMBER.",
            lenient=True,
        ),
        Refusable(
            "membership-usual",
            lambda call: all(_member_sets(call)) and np.isnan(elements(call, "membership_values")[-1:]).all(),
            "The spec does not say that a set may be empty, or that the last one may end without NaN.",
        ),
    ],
    tree_ensemble,
    extremes=True,
    simpler=_pruned,
)
