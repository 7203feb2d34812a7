"""GlobalAveragePool, GlobalMaxPool and GlobalLpPool."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, Array, DType, Shape
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops.math._products import running_sum_ulps
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, rank_between


def draw_image_shape(draw: Choices) -> Shape:
    channels = draw.extent(low=1, high=65)
    spatial = draw.shape(1, 3, low=1, limit=1200 // channels) if draw.chance(0.8) else draw.shape(2, 2, low=1, limit=60)
    return (draw.extent(high=2), channels, *spatial)


def global_pool_calls(draw: Draw) -> Call:
    shape = (1, draw.integer(0, 2), *draw.integers(draw.integer(3, 4), 1, 3)) if draw.chance(0.02) else None
    return draw.call(draw.tensor(0, shape or draw_image_shape(draw)), p=draw.maybe(draw.integer(1, 4), 0.7))


IS_NORM = Assumption("p-norm", lambda call: call.attr("p") >= 1, "An Lp norm is defined only for p of at least 1.")
GLOBAL_POOL_RULES = [
    rank_between(0, 2, name="input"),
    Assumption(
        "planes-present",
        lambda call: call[0].ndim > 2 and 0 not in call[0].shape[2:],
        "The spec gives no result without spatial axes or elements to pool.",
    ),
]


def _spatial_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _sum(x: Array) -> Array:
    return x.sum(_spatial_axes(x), keepdims=True)  # type: ignore[no-any-return]


def global_average_pool(call: Call) -> Close:
    x, count = wide(call[0]), math.prod(call[0].shape[2:])
    return Close(_sum(x) / count, call[0].dtype, running_sum_ulps(count, call[0].dtype), _sum(np.abs(x)) / count)


def global_max_pool(call: Call) -> Close:
    maxima = wide(call[0]).max(_spatial_axes(call[0]), keepdims=True)
    # The spec does not say whether NaN wins a maximum.
    return Close(maxima, call[0].dtype, ulps=0, free=np.isnan(maxima))


def lp_norm(cells: Array, power: float, shape: Shape, dtype: DType) -> Close:
    """The norms along the last axis of float64 `cells`, in an output of `shape`."""
    largest = np.abs(cells).max(-1, keepdims=True)
    relative = ((np.abs(cells) / np.where(largest == 0, 1, largest)) ** power).sum(-1, keepdims=True)
    norm = (largest * relative ** (1 / power)).reshape(shape)
    # The sum of powers may leave the type's range although its root would not.
    out_of_range = (norm**power > dtypes.largest(dtype)) | ((norm > 0) & (norm**power < 1e-30))
    # The root divides the sum's error by p. Rounding its exponent costs in proportion to the logarithm.
    steps = 4 + cells.shape[-1] / power + np.abs(np.log(np.where(norm == 0, 1, norm)))
    slack = norm * steps * dtypes.epsilon(DOUBLE if dtype == DOUBLE else FLOAT)
    return Close(norm, dtype, ulps=2 + math.sqrt(cells.shape[-1]) / power, slack=slack, free=out_of_range)


def global_lp_pool(call: Call) -> Close:
    x = call[0]
    cells = wide(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))
    return lp_norm(cells, call.attr("p"), (*x.shape[:2], *[1] * (x.ndim - 2)), x.dtype)


declare("GlobalAveragePool", global_pool_calls, GLOBAL_POOL_RULES, global_average_pool, nonfinite=Propagates())
declare("GlobalMaxPool", global_pool_calls, GLOBAL_POOL_RULES, global_max_pool, extremes=True)
declare(
    "GlobalLpPool",
    global_pool_calls,
    [*GLOBAL_POOL_RULES, IS_NORM],
    global_lp_pool,
    nonfinite=Confined(),
)
