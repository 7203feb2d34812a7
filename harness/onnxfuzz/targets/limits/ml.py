"""The classical models of ai.onnx.ml."""

from collections import Counter

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import DOUBLE, FLOAT
from onnxfuzz.targets.limits import Limit, lacks


def _has_tensor_of_other_precision(call: Call) -> bool:
    precision = DOUBLE if call[0].dtype == DOUBLE else FLOAT
    return any(value.dtype != precision for value in call.attrs.values() if isinstance(value, np.ndarray))


def _shares_a_false_child(call: Call) -> bool:
    fields = (call.attrs[f"nodes_{name}"] for name in ("modes", "treeids", "falsenodeids", "truenodeids"))
    branches = [(tree, false, true) for mode, tree, false, true in zip(*fields) if mode != "LEAF"]
    parents = Counter((tree, child) for tree, *children in branches for child in children)
    return any(parents[tree, false] > 1 for tree, false, _ in branches)


def _shares_a_branch(call: Call) -> bool:
    sides = [zip(call.attrs[f"nodes_{side}leafs"], call.attrs[f"nodes_{side}nodeids"]) for side in ("false", "true")]
    branches = [position for side in sides for to_leaf, position in side if not to_leaf] + call.attrs["tree_roots"]
    return len(set(branches)) < len(branches)


def _has_member_beyond_int32(call: Call) -> bool:
    members = call.attrs.get("membership_values", np.empty(0)).astype(DOUBLE)
    return bool(((members % 1 > 0) | (np.abs(members) >= 2**31)).any())


lacks(
    "ai.onnx.ml::ArrayFeatureExtractor",
    Limit("no-indices", lambda call: not call[1].size, "It needs at least one index.", r"num_indices = 0"),
)
lacks(
    "ai.onnx.ml::Binarizer",
    Limit("nan", lambda call: np.isnan(call[0]).any(), "It takes no NaN.", r"Input data with index: \d+ is NaN"),
)
lacks(
    "ai.onnx.ml::FeatureVectorizer",
    Limit(
        "inputdimensions-left-out",
        lambda call: "inputdimensions" not in call.attrs,
        "It needs the optional attribute inputdimensions.",
        r"inputdimensions attribute must be provided",
    ),
)
lacks(
    "ai.onnx.ml::Scaler",
    Limit("scalar", lambda call: not call[0].ndim, "X must have an axis.", r"input has empty dimensions"),
)
lacks(
    "ai.onnx.ml::TreeEnsembleClassifier ai.onnx.ml::TreeEnsembleRegressor",
    Limit(
        "tensor-precision",
        _has_tensor_of_other_precision,
        "Tensor attributes must be double for a double X, and float for any other.",
        r"Unexpected type|could not unpack tensor attribute \w+_as_tensor",
    ),
    Limit(
        "shared-false-child",
        _shares_a_false_child,
        "The false child of a node can have no other parent.",
        r"False node must always be the next node",
    ),
)
lacks(
    "ai.onnx.ml::TreeEnsemble",
    Limit(
        "large-set-of-fractions",
        _has_member_beyond_int32,
        "A set that is too large for a bit mask must hold integers.",
        r"MemberShip values is only implemented for integers",
        since=(1, 23),  # 1.22 takes it, and 1.24 does not
    ),
    Limit(
        "shared-branch",
        _shares_a_branch,
        "Only a leaf can have several parents.",
        r"contains a cycle or shared internal node",
        since=(1, 28),  # 1.27 takes it, and 1.32 does not
    ),
)
