"""TreeEnsembleRegressor and TreeEnsembleClassifier, which name nodes by tree and id."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, Array, DType
from hypothesis_onnx.ops.ml._attributes import (
    ML,
    NO_EMPTY_LIST,
    elements,
    exactly_one,
    is_given,
    list_flags,
    size,
    weights,
)
from hypothesis_onnx.ops.ml._forests import (
    AGGREGATES,
    COMPARISONS,
    LEAF,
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
from hypothesis_onnx.ops.ml._scores import (
    EPSILON,
    TRANSFORM_KNOWN,
    Scores,
    by_sign,
    contenders,
    draw_labels,
    draw_transform,
    label_among,
    transformed,
    two_class_scores,
)
from hypothesis_onnx.results import Satisfying, fits, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, one_of, rank_between

_MODE_CODES = {name: code for code, name in enumerate(COMPARISONS)} | {"LEAF": LEAF}
_MODE_NAMES = {code: name for name, code in _MODE_CODES.items()}
_NODE_LISTS = ("nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids")
_LABELS = ("classlabels_int64s", "classlabels_strings")


def _precision(examples: Array) -> DType:
    return DOUBLE if examples.dtype == DOUBLE else FLOAT


def _tree_model_call(draw: Draw, prefix: str, width: int, voted: int, **attrs: Any) -> Call:
    """A model with `width` targets, of which the first `voted` get votes. `prefix` names the votes' attributes."""
    forest, transform = draw_forest(draw, len(COMPARISONS), bare_leaves=True), draw_transform(draw)
    nodes = forest.nodes
    ids = [position - forest.roots[node.tree] for position, node in enumerate(nodes)]
    leaves = [position for position, node in enumerate(nodes) if node.mode == LEAF]
    if draw.chance(0.4):
        votes = [(leaf, target) for leaf in leaves for target in range(voted)]
    else:
        # Now and then a leaf has no vote or several.
        counts = [1, *draw.integers(len(leaves), 0, 2)] if draw.chance(0.1) else [1] * len(leaves)
        votes = [(leaf, draw.integer(0, voted - 1)) for leaf, count in zip(leaves, counts) for _ in range(count)]
    if draw.chance(0.2):
        votes.reverse()
    numbers: dict[str, Any] = {
        "nodes_values": [node.threshold for node in nodes],
        "nodes_hitrates": draw.maybe([1.0] * len(nodes), 0.2),
        f"{prefix}_weights": draw_leaf_weights(draw, len(votes), transform),
        "base_values": draw.maybe(draw_leaf_weights(draw, draw.choice((width, voted)), transform), 0.4),
    }
    if draw.has("nodes_values_as_tensor") and draw.chance(0.4):
        dtype = DOUBLE if draw.chance(0.05) else _precision(forest.examples)
        numbers = {f"{name}_as_tensor": np.array(each, dtype) for name, each in numbers.items() if each is not None}
    attrs[f"{prefix}_treeids"] = [nodes[leaf].tree for leaf, _ in votes]
    attrs[f"{prefix}_nodeids"] = [ids[leaf] for leaf, _ in votes]
    attrs[f"{prefix}_ids"] = [target for _, target in votes]
    return draw.call(
        forest.examples,
        outputs=len(draw.schema.outputs),
        nodes_treeids=[node.tree for node in nodes],
        nodes_nodeids=ids,
        nodes_featureids=[node.feature for node in nodes],
        nodes_modes=[_MODE_NAMES[node.mode] for node in nodes],
        nodes_truenodeids=[ids[node.true] for node in nodes],
        nodes_falsenodeids=[ids[node.false] for node in nodes],
        nodes_missing_value_tracks_true=draw.integers(len(nodes), 0, 1) if draw.chance(0.4) else None,
        post_transform=transform,
        **numbers,
        **attrs,
    )


def regressor_calls(draw: Draw) -> Call:
    width = draw.choice((1, 2, 1, 3, 5))
    function = draw.choice((None, *AGGREGATES))
    return _tree_model_call(draw, "target", width, width, n_targets=width, aggregate_function=function)


def classifier_calls(draw: Draw) -> Call:
    width = draw.choice((3, 2, 2, 3, 4, 17 if draw.room else 5))
    voted = draw.choice((1, 1, 2)) if width == 2 else width
    return _tree_model_call(draw, "class", width, voted, **draw_labels(draw, width, "classlabels_int64s"))


def _votes(call: Call, field: str) -> str:
    """The name of an attribute of the votes."""
    return f"class_{field}" if len(call.schema.outputs) == 2 else f"target_{field}"


def _width(call: Call) -> int:
    return int(call.attrs.get("n_targets", max(size(call, name) for name in _LABELS)))


def _either_size(call: Call, name: str) -> int:
    return size(call, name) or size(call, f"{name}_as_tensor")


def _positions(call: Call) -> dict[tuple[int, int], int]:
    return {key: at for at, key in enumerate(zip(call.attrs["nodes_treeids"], call.attrs["nodes_nodeids"]))}


def _children(call: Call) -> list[tuple[int, ...]]:
    """The positions of each node's false and true child; -1 for one that does not exist."""
    attrs, find = call.attrs, _positions(call).get
    links = zip(attrs["nodes_modes"], attrs["nodes_treeids"], attrs["nodes_falsenodeids"], attrs["nodes_truenodeids"])
    return [() if mode == "LEAF" else (find((tree, no), -1), find((tree, yes), -1)) for mode, tree, no, yes in links]


def _roots(call: Call) -> list[int]:
    trees = call.attrs["nodes_treeids"]
    return [at for at, tree in enumerate(trees) if not at or tree != trees[at - 1]]


def _voters(call: Call) -> list[int]:
    find = _positions(call).get
    return [find(key, -1) for key in zip(call.attrs[_votes(call, "treeids")], call.attrs[_votes(call, "nodeids")])]


def _trees_are_runs(call: Call) -> bool:
    return len(_roots(call)) == len(set(call.attrs["nodes_treeids"]))


def _ids_count_from_zero(call: Call) -> bool:
    """Only the regressor demands it."""
    sizes = Counter(call.attrs["nodes_treeids"])
    return "class_ids" in call.attrs or all(0 <= node < sizes[tree] for tree, node in _positions(call))


def _paths_end(call: Call) -> bool:
    children = _children(call)
    return not any(-1 in links for links in children) and not reaches_cycle(children, _roots(call))


def _branch_features_exist(call: Call) -> bool:
    nodes, features = zip(call.attrs["nodes_modes"], call.attrs["nodes_featureids"]), call[0].shape[1]
    return all(mode == "LEAF" or 0 <= feature < features for mode, feature in nodes)


def _tally(call: Call) -> tuple[Scores, Array]:
    """The scores with base values added, and the targets for which each example casts a vote."""
    attrs, count, width = call.attrs, size(call, "nodes_modes"), _width(call)
    fits((len(call[0]), width), FLOAT)
    forest = Forest(
        np.array([_MODE_CODES[mode] for mode in attrs["nodes_modes"]]),
        np.array(attrs["nodes_featureids"]) * (np.array(attrs["nodes_modes"]) != "LEAF"),
        wide(elements(call, "nodes_values", "nodes_values_as_tensor")),
        np.array([links or (at, at) for at, links in enumerate(_children(call))]),
        np.array(attrs.get("nodes_missing_value_tracks_true", [0] * count), bool),
        np.array(_roots(call)),
        {},
    )
    amounts = weights(call, _votes(call, "weights"), _votes(call, "weights_as_tensor"))
    votes = Votes(np.array(_voters(call)), np.array(attrs[_votes(call, "ids")]), amounts)
    scores, voted = aggregated(reached_leaves(forest, call[0]), votes, width, call.attr("aggregate_function", "SUM"))
    if _either_size(call, "base_values"):
        base = weights(call, "base_values", "base_values_as_tensor")
        scores = Scores(scores.value + base, scores.error + EPSILON * (np.abs(base) + np.abs(scores.value)))
    return scores, voted


def classifier(call: Call) -> tuple[Any, Any]:
    labels, transform = elements(call, *_LABELS), call.attr("post_transform")
    scores, voted = _tally(call)
    classes, bases = set(call.attrs["class_ids"]), _either_size(call, "base_values")
    if len(labels) > 2 or (classes == {0, 1} and bases != 1):
        # The spec does not say whether a class with no vote can win.
        among_voted = contenders(Scores(np.where(voted, scores.value, -np.inf), scores.error))
        return label_among(labels, contenders(scores) | among_voted), transformed(scores, transform)
    if len(labels) == 2 and classes == {0} and voted[:, 0].all() and bases < 2:
        return _binary_classifier(call, labels, Scores(scores.value[:, :1], scores.error[:, :1]))
    return Satisfying(labels.dtype, (len(voted),)), Satisfying(FLOAT, voted.shape)


def _binary_classifier(call: Call, labels: Array, score: Scores) -> tuple[Any, Any]:
    """Converters give a binary model one score: a forest's share of votes, or the margin of boosted trees."""
    transform = call.attr("post_transform")
    is_share = transform == "NONE" and weights(call, "class_weights", "class_weights_as_tensor").min() >= 0
    # Any other score is a margin for ONNX Runtime, and may be a share for the reference implementation.
    thresholds = (0.5, 0.5) if is_share else (0.0, 0.0) if transform == "LOGISTIC" else (0.0, 0.5)
    label = label_among(labels, by_sign(score, *thresholds)[:, 0])
    return label, two_class_scores(score, transform, 1 if is_share else None)


def regressor(call: Call) -> Any:
    return transformed(_tally(call)[0], call.attr("post_transform"))


def _pruned(call: Call) -> Iterator[dict[str, Any]]:
    voters = _voters(call)
    for children, roots in smaller_forests(_children(call), _roots(call)):
        trees = [[root, *sorted(reached_nodes(children, [root]) - {root})] for root in roots]
        tree_of = {node: tree for tree, nodes in enumerate(trees) for node in nodes}
        id_of = {node: number for nodes in trees for number, node in enumerate(nodes)}
        if not (votes := [vote for vote, voter in enumerate(voters) if voter in id_of]):
            continue
        yield with_rows(with_rows(call.attrs, "nodes_", list(id_of)), _votes(call, ""), votes) | {
            "nodes_treeids": list(tree_of.values()),
            "nodes_nodeids": list(id_of.values()),
            "nodes_falsenodeids": [id_of[children[node][0]] if children[node] else 0 for node in id_of],
            "nodes_truenodeids": [id_of[children[node][1]] if children[node] else 0 for node in id_of],
            _votes(call, "treeids"): [tree_of[voters[vote]] for vote in votes],
            _votes(call, "nodeids"): [id_of[voters[vote]] for vote in votes],
        }


_FOREST_RULES = (
    rank_between(0, 1, name="X"),
    Rule("X-matrix", lambda call: call[0].ndim == 2, "X has shape [N, F].", lenient=True),
    TRANSFORM_KNOWN,
    Rule(
        "nodes-length",
        lambda call: (
            {size(call, name) for name in _NODE_LISTS} | {_either_size(call, "nodes_values")}
            == {size(call, "nodes_modes")}
        ),
        "The attributes named nodes_* form a sequence of tuples, and must all be of equal length.",
    ),
    Rule(
        "votes-length",
        lambda call: (
            {size(call, _votes(call, field)) for field in ("treeids", "nodeids", "ids")}
            == {_either_size(call, _votes(call, "weights"))}
        ),
        "The attributes of the votes form a sequence of tuples.",
    ),
    NO_EMPTY_LIST,
    Assumption(
        "forest-given",
        lambda call: "nodes_modes" in call.attrs and _votes(call, "ids") in call.attrs,
        "The spec gives no meaning to a model with no node or no vote.",
    ),
    Rule(
        "tensor-forms",
        lambda call: all(
            value.dtype in (FLOAT, DOUBLE) and name.removesuffix("_as_tensor") not in call.attrs
            for name, value in call.attrs.items()
            if isinstance(value, np.ndarray)
        ),
        "A tensor of doubles or floats is used instead of the list of the same name.",
        lenient=True,
    ),
    Refusable(
        "tensors-flat",
        lambda call: all(value.ndim == 1 for value in call.attrs.values() if isinstance(value, np.ndarray)),
        "The spec does not give the rank of a tensor that stands for a list.",
    ),
    Rule(
        "optional-nodes-length",
        lambda call: (
            {size(call, "nodes_missing_value_tracks_true"), _either_size(call, "nodes_hitrates")}
            <= {0, size(call, "nodes_modes")}
        ),
        "The attributes named nodes_* must all be of equal length.",
        lenient=True,
    ),
    list_flags("nodes_missing_value_tracks_true"),
    Rule("modes-known", lambda call: {*call.attrs["nodes_modes"]} <= _MODE_CODES.keys(), "Each mode is a known one."),
    Rule(
        "ids-unique",
        lambda call: len(_positions(call)) == size(call, "nodes_modes"),
        "Each node id appears only once for each tree id.",
    ),
    Rule("ids-in-order", _ids_count_from_zero, "The node ids of each tree start at 0 and increase by 1.", lenient=True),
    Assumption("trees-apart", _trees_are_runs, "The spec does not say which nodes are the roots of interleaved trees."),
    Refusable(
        "ids-ordinary",
        lambda call: all(0 <= each < 2**31 for name in _NODE_LISTS[:2] for each in call.attrs[name]),
        "The spec does not say that an id may be negative or exceed 32 bits.",
    ),
    Rule("links-form-paths", _paths_end, "Each branch leads to a node of its tree, and each path ends at a leaf."),
    Assumption(
        "links-form-trees",
        lambda call: len(reached_nodes(_children(call), _roots(call))) == size(call, "nodes_modes"),
        "The spec does not say which node is the root, unless the first of a tree leads to all the others.",
    ),
    Rule("features-range", _branch_features_exist, "The feature id of a branch is a column of X."),
    Refusable(
        "leaf-features-range",
        lambda call: 0 <= min(ids := call.attrs["nodes_featureids"]) <= max(ids) < call[0].shape[1],
        "The spec does not say which feature id a leaf has.",
    ),
    Assumption("features-given", lambda call: call[0].shape[1], "The spec gives no meaning to an X with no feature."),
    Rule("voters-exist", lambda call: -1 not in _voters(call), "Each vote names a node."),
    Rule(
        "voters-are-leaves",
        lambda call: all(call.attrs["nodes_modes"][voter] == "LEAF" for voter in _voters(call)),
        "Votes are cast at the leaves.",
        lenient=True,
    ),
    Rule(
        "targets-range",
        lambda call: 0 <= min(ids := call.attrs[_votes(call, "ids")]) <= max(ids) < _width(call),
        "Each vote is for the index of a target or class.",
    ),
    Rule(
        "binary-base_values",
        lambda call: _width(call) > 2 or _either_size(call, "base_values") in (0, _width(call), _lone_base(call)),
        "base_values has the size of the classes or targets, or is left out.",
        lenient=True,
    ),
    Rule(
        "base_values-length",
        lambda call: _width(call) <= 2 or _either_size(call, "base_values") in (0, _width(call)),
        "base_values has the size of the classes or targets, or is left out.",
    ),
)


def _lone_base(call: Call) -> int:
    """1 if a single base value may stand for the one class that gets votes."""
    return int("class_ids" in call.attrs)


declare(
    ML + "TreeEnsembleRegressor",
    regressor_calls,
    [
        is_given("n_targets"),
        Rule("n_targets-positive", lambda call: _width(call) > 0, "n_targets is the number of targets."),
        one_of("aggregate_function", *AGGREGATES),
        *_FOREST_RULES,
    ],
    regressor,
    extremes=True,
    simpler=_pruned,
)
declare(
    ML + "TreeEnsembleClassifier",
    classifier_calls,
    [
        Rule("labels-given", _width, "One of the classlabels attributes is defined."),
        Rule(
            "one-kind-of-label",
            exactly_one("classlabels", *_LABELS).holds,
            "One and only one of the classlabels attributes is defined.",
            lenient=True,
        ),
        *_FOREST_RULES,
    ],
    classifier,
    extremes=True,
    simpler=_pruned,
)
