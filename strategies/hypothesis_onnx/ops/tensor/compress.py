"""Compress."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL
from hypothesis_onnx.ops.tensor._movement import data_shape, flat_list, forward_axis
from hypothesis_onnx.rules import Assumption, axis_in_range


def compress_calls(draw: Draw) -> Call:
    data = draw.tensor(0, data_shape(draw, 1))
    axis = draw.maybe(draw.axis(data.ndim, negative=draw.opset >= 11), 0.7)
    length = data.size if axis is None else data.shape[axis]
    if draw.chance(0.3):
        length = draw.integer(0, length)
    condition = np.ones(length, BOOL) if draw.chance(0.15) else draw.tensor(BOOL, (length,), style="whole")
    return draw.call(data, condition, axis=axis)


declare(
    "Compress",
    compress_calls,
    [
        Assumption("input-not-scalar", lambda call: call[0].ndim or "axis" in call.attrs, "input has an axis."),
        axis_in_range(),
        forward_axis(),
        flat_list(1, name="condition"),
        Assumption(
            "condition-length",
            lambda call: call[1].size <= (call[0].shape[call.attr("axis")] if "axis" in call.attrs else call[0].size),
            "The spec describes no condition that is longer than the axis.",
        ),
    ],
    lambda call: call[0].compress(call[1], call.attr("axis")),
    extremes=True,
)
