"""Compress."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL
from hypothesis_onnx.ops.tensor._movement import data_shape, flat_list, forward_axis
from hypothesis_onnx.rules import Rule, axis_in_range, rank_between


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
        replace(rank_between(0, 1, name="input"), lenient=True),
        axis_in_range(),
        forward_axis(),
        flat_list(1, name="condition"),
        Rule(
            "condition-length",
            lambda call: (
                not call[1][call[0].shape[call.attr("axis")] if "axis" in call.attrs else call[0].size :].any()
            ),
            "As in numpy.compress, the condition selects nothing beyond the end of the axis.",
            lenient=True,
        ),
    ],
    lambda call: call[0].compress(call[1], call.attr("axis")),
    extremes=True,
)
