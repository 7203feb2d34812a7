"""CDist."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.math._products import check_size, matrix_sizes, rounded_sum
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank, one_of

_DEFINED = ("sqeuclidean", "euclidean", "cityblock", "chebyshev")
_ONLY_NAMED = (
    *("braycurtis", "canberra", "correlation", "cosine", "dice", "hamming", "jaccard", "jensenshannon", "kulsinski"),
    *("mahalanobis", "matching", "minkowski", "rogerstanimoto", "russellrao", "seuclidean", "sokalmichener"),
    *("sokalsneath", "wminkowski", "yule"),
)


def cdist_calls(draw: Draw) -> Call:
    rows, features, others = matrix_sizes(draw)
    left = draw.tensor(0, (rows, features))
    right = left if draw.chance(0.1) else draw.tensor(1, (others, left.shape[1]))
    return draw.call(left, right, metric=draw.maybe(draw.choice(_DEFINED[: 4 if draw.chance(0.06) else 2]), 0.9))


def cdist(call: Call) -> Close:
    left, right, dtype = wide(call[0]), wide(call[1]), call[0].dtype
    check_size(left.shape, right.shape[::-1], dtype)
    if (metric := call.attr("metric")) in ("cityblock", "chebyshev"):
        affordable(left.size * len(right))
        gaps = np.abs(left[:, None] - right)
        total = gaps.sum(2) if metric == "cityblock" else gaps.max(2, initial=0)
        return rounded_sum(total, total, left.shape[1], dtype)
    # Kernels expand the square into norms and a matrix product, so rounding grows with the norms.
    norms = (left * left).sum(1)[:, None] + (right * right).sum(1)
    squared = rounded_sum(np.maximum(norms - 2 * left @ right.T, 0), 2 * norms, left.shape[1], dtype)
    if metric == "sqeuclidean":
        return squared
    distances, error = np.sqrt(squared.value), squared.tolerance()
    return Close(distances, dtype, slack=error / np.maximum(distances, np.sqrt(error)), free=squared.free)


declare(
    "com.microsoft::CDist",
    cdist_calls,
    [
        has_rank(0, 2, name="A"),
        has_rank(1, 2, name="B"),
        Rule("features-match", lambda call: call[0].shape[1] == call[1].shape[1], "A and B have rows of one length."),
        one_of("metric", *_DEFINED, *_ONLY_NAMED),
        Assumption(
            "metric-defined",
            lambda call: call.attr("metric") in _DEFINED,
            "The schema names this metric, but gives neither its formula nor its parameters.",
        ),
    ],
    cdist,
    nonfinite=Propagates(),
)
