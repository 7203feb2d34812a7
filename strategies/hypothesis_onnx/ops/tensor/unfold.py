"""UnfoldTensor."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.tensor._movement import data_shape, with_extent
from hypothesis_onnx.results import affordable, fits
from hypothesis_onnx.rules import (
    Refusable,
    Rule,
    axis_in_range,
)

_UNFOLDED_TYPES = ("tensor(float)", "tensor(double)", "tensor(int32)", "tensor(int64)")


def unfold_calls(draw: Draw) -> Call:
    if not draw.chance(0.02):
        draw.bound["T"] = draw.choice(_UNFOLDED_TYPES)
    shape = data_shape(draw, 1, limit=100)
    axis = draw.maybe(draw.axis(len(shape)), 0.7)
    at = -1 if axis is None else axis
    shape = with_extent(shape, at, shape[at] or 1)
    size = draw.integer(1, min(shape[at], 9))
    return draw.call(draw.tensor(0, shape), dim=axis, size=size, step=draw.choice((None, 2, 1, 3, size, 100)))


def unfold(call: Call) -> Array:
    axis, size = call.attr("dim") % call[0].ndim, call.attr("size")
    starts = np.array(range(0, call[0].shape[axis] - size + 1, call.attr("step")), INT64)
    affordable(len(starts) * size)
    fits((*with_extent(call[0].shape, axis, len(starts)), size), call[0].dtype)
    windows: Array = call[0].take(starts[:, None] + np.arange(size), axis)
    return np.moveaxis(windows, axis + 1, -1)


declare(
    "com.microsoft::UnfoldTensor",
    unfold_calls,
    [
        axis_in_range("dim"),
        Rule("step-positive", lambda call: call.attr("step") > 0, "step is at least 1."),
        Rule(
            "size-range",
            lambda call: 0 <= call.attr("size") <= call[0].shape[call.attr("dim")],
            "A slice is no longer than the unfolded dimension.",
        ),
        Refusable("size-positive", lambda call: call.attr("size"), "The schema does not mention empty slices."),
    ],
    unfold,
    extremes=True,
)
