"""GlobalAveragePool, GlobalMaxPool and GlobalLpPool."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, rank_between


def draw_image_shape(draw: Choices) -> Shape:
    channels = draw.extent(low=1, high=65)
    spatial = draw.shape(1, 3, low=1, limit=1200 // channels) if draw.chance(0.8) else draw.shape(2, 2, low=1, limit=60)
    return (draw.extent(high=2), channels, *spatial)


def global_pool_calls(draw: Draw) -> Call:
    return draw.call(draw.tensor(0, draw_image_shape(draw)), p=draw.maybe(draw.integer(1, 4), 0.7))


FEW_SPATIAL_AXES = Assumption("spatial-rank", lambda call: call[0].ndim <= 5, "Runtimes pool 1 to 3 spatial axes.")
GLOBAL_POOL_RULES = [
    rank_between(0, 2, name="input"),
    FEW_SPATIAL_AXES,
    Assumption(
        "planes-present",
        lambda call: call[0].ndim > 2 and 0 not in call[0].shape[1:],
        "The spec gives no result without spatial axes, channels or elements to pool.",
    ),
]


def _spatial_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _sum(x: Array) -> Array:
    return x.sum(_spatial_axes(x), keepdims=True)  # type: ignore[no-any-return]


def global_average_pool(call: Call) -> Close:
    x, count = wide(call[0]), math.prod(call[0].shape[2:])
    return Close(_sum(x) / count, call[0].dtype, ulps=2 + math.sqrt(count), scale=_sum(np.abs(x)) / count)


def global_max_pool(call: Call) -> Close:
    maxima = wide(call[0]).max(_spatial_axes(call[0]), keepdims=True)
    # The spec does not say whether NaN wins a maximum.
    return Close(maxima, call[0].dtype, ulps=0, free=np.isnan(maxima))


def global_lp_pool(call: Call) -> Close:
    x, power = call[0], call.attr("p")
    total = _sum(np.abs(wide(x)) ** power)
    # The sum of powers may leave the type's range although its root would not.
    out_of_range = (total > dtypes.largest(x.dtype)) | ((total > 0) & (total < 1e-30))
    return Close(total ** (1 / power), x.dtype, ulps=16 + math.prod(x.shape[2:]), free=out_of_range)


declare("GlobalAveragePool", global_pool_calls, GLOBAL_POOL_RULES, global_average_pool)
declare("GlobalMaxPool", global_pool_calls, GLOBAL_POOL_RULES, global_max_pool, extremes=True)
declare(
    "GlobalLpPool",
    global_pool_calls,
    [
        *GLOBAL_POOL_RULES,
        Assumption("p-norm", lambda call: 1 <= call.attr("p") <= 16, "A norm's p is at least 1."),
    ],
    global_lp_pool,
)
