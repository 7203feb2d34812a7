"""OneHot."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, INT64_MAX, Array, Shape
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Assumption, Error, Rule, axis_in_range, rank_between


def one_hot_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 3, limit=40)
    depth = draw.extent(low=1, high=33)
    # From opset 11, an index outside [-depth, depth) is allowed and selects nothing.
    lowest = 0 if draw.opset < 11 else -depth - 1
    return draw.call(
        draw.tensor(0, shape, between=(lowest, depth + 1)),
        draw.array(draw.choice((depth, [depth])), 1),
        draw.tensor(2, (2,)),
        axis=draw.maybe(draw.axis(len(shape) + 1), 0.7),
    )


def _depth(call: Call) -> int:
    return int(call[1].item())


def _output_shape(call: Call) -> Shape:
    shape = list(call[0].shape)
    shape.insert(call.attr("axis") % (len(shape) + 1), _depth(call))
    return tuple(shape)


def _castable(tensor: Array) -> bool:
    return tensor.dtype.kind == "i" or bool((np.abs(tensor.astype(np.float64)) < 2.0**63).all())


def one_hot(call: Call) -> Array:
    shape = fits(_output_shape(call), call[2].dtype)
    depth, indices = _depth(call), call[0].astype(INT64)
    hot = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth)
    return np.asarray(call[2].take(np.moveaxis(hot, -1, call.attr("axis")).astype(np.intp))).reshape(shape)


def _invalid_argument(fragment: str) -> tuple[Error]:
    return (Error(fragment, "INVALID_ARGUMENT"),)


declare(
    "OneHot",
    one_hot_calls,
    [
        rank_between(0, 1, name="indices", errors=_invalid_argument("indices tensor must have rank >= 1")),
        Rule(
            "depth-single",
            lambda call: call[1].size == 1 and call[1].ndim <= 1,
            "depth is a scalar, or has rank 1 and one element.",
            _invalid_argument("Invalid argument for depth"),
        ),
        Rule(
            "values-pair",
            lambda call: call[2].shape == (2,),
            "values has rank 1 and holds the off value and the on value.",
            _invalid_argument("Invalid argument for values"),
        ),
        axis_in_range(extra=1, default=-1, errors=(Error("axis"),)),
        Assumption(
            "castable",
            lambda call: _castable(call[0]) and _castable(call[1]),
            "indices and depth are cast to int64, which has no result for NaN or beyond its range.",
        ),
        Rule(
            "depth-positive",
            lambda call: _depth(call) > 0,
            "depth is the number of classes, at least 1.",
            _invalid_argument("Depth is negative"),
        ),
        Rule(
            "size-overflow",
            lambda call: math.prod(_output_shape(call)) <= INT64_MAX,
            "The number of output elements fits int64.",
            _invalid_argument("overflow"),
        ),
        Rule(
            "indices-non-negative",
            lambda call: (call[0].astype(INT64) >= 0).all(),
            "Before opset 11 no index is negative.",
            _invalid_argument("must be non-negative"),
            until=10,
            lenient=True,
        ),
    ],
    one_hot,
    extremes=True,
)
