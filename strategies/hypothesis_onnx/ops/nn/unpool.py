"""MaxUnpool."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Shape
from hypothesis_onnx.ops._windows import (
    Axis,
    borrowed,
    draw_windows,
    large_image,
    window_attribute_rules,
)
from hypothesis_onnx.ops.nn.conv import (
    spatial_extents,
)
from hypothesis_onnx.ops.nn.conv_transpose import (
    is_ordinary,
    leave_room,
    one_per_axis,
    transposed_axes,
    unpadded_extents,
)
from hypothesis_onnx.results import Close, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, has_shape, is_empty, rank_between


def max_unpool_calls(draw: Draw) -> Call:
    spatial, attrs = draw_windows(draw, 4 if draw.chance(0.01) else draw.choice((1, 2, 2, 3)), dilated=False)
    spatial = tuple((extent + 1) // 2 for extent in spatial)
    if draw.room:
        spatial = large_image(draw, spatial, 32)
    leave_room(attrs["pads"], unpadded_extents(attrs, spatial, attrs["kernel_shape"]))
    x = draw.tensor(0, (draw.extent(high=2), draw.integer(1, 3), *spatial))
    call = draw.call(x, **attrs)
    shape = _inferred_shape(call)
    explicit = draw.chance(0.4)
    if explicit:
        shape = (*shape[:2], *[extent + draw.integer(0, 2) for extent in shape[2:]])
    last = math.prod(shape) - 1
    indices = np.linspace(0, last, x.size).astype(INT64).reshape(x.shape)
    if x.size and draw.chance():
        indices = draw.tensor(INT64, x.shape, between=(0, last))
    return draw.call(x, indices, draw.array(shape) if explicit else None, **attrs)


def _unpooled_axes(call: Call) -> tuple[Axis, ...]:
    return transposed_axes(call, call.attrs["kernel_shape"])


def _inferred_shape(call: Call) -> Shape:
    return (*call[0].shape[:2], *[axis.extent for axis in _unpooled_axes(call)])


def _unpooled_shape(call: Call) -> Shape:
    return _inferred_shape(call) if call.optional(2) is None else tuple(call[2].ravel().tolist())


def _extends_inferred_shape(call: Call) -> bool:
    shape, least = _unpooled_shape(call), _inferred_shape(call)
    return shape[:2] == least[:2] and all(map(int.__ge__, shape, least))


def max_unpool(call: Call) -> Close:
    shape = fits(_unpooled_shape(call), call[0].dtype)
    values, indices = wide(call[0]).ravel(), call[1].ravel()
    y, contested = np.zeros(math.prod(shape)), np.zeros(math.prod(shape), bool)
    y[indices] = values
    # The spec does not say which of several values with one index stays.
    contested[indices[y[indices] != values]] = True
    return Close(y.reshape(shape), call[0].dtype, ulps=0, free=contested.reshape(shape))


declare(
    "MaxUnpool",
    max_unpool_calls,
    [
        rank_between(0, 3, name="input"),
        has_shape(1, lambda call: call[0].shape, name="indices", described="that of the input"),
        one_per_axis("kernel_shape"),
        *excused(is_empty, *borrowed(window_attribute_rules(spatial_extents, lambda call: call.attrs["kernel_shape"]))),
        Rule(
            "output_shape-valid",
            lambda call: (shape := call.optional(2)) is None or (shape.size == call[0].ndim and shape.min() >= 0),
            "output_shape has one entry per axis of the input, and none is negative.",
        ),
        Assumption(
            "pool-invertible",
            lambda call: is_ordinary(_unpooled_axes(call)),
            "The spec's output size has a meaning only when it and the input's are positive, at ordinary sizes.",
        ),
        Assumption(
            "output_shape-usual",
            lambda call: call.optional(2) is None or (call[2].ndim == 1 and _extends_inferred_shape(call)),
            "The spec describes output_shape only as that of a pool's input, no smaller than the inferred one.",
        ),
        Rule(
            "indices-range",
            lambda call: (
                not call[1].size or 0 <= call[1].min() <= int(call[1].max()) < math.prod(_unpooled_shape(call))
            ),
            "Every index lies in [0, N x C x D1 x ... x Dn) of the output.",
        ),
    ],
    max_unpool,
    extremes=True,
)
