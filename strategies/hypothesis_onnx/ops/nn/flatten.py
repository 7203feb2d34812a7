"""Flatten."""

import math

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import (
    data_shape,
)
from hypothesis_onnx.rules import Rule


def flatten_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=60)
    axis = draw.integer(0, len(shape))
    if draw.opset >= 11 and shape and draw.chance(0.3):
        axis = draw.integer(-len(shape), -1)
    return draw.call(draw.tensor(0, shape), axis=draw.maybe(axis, 0.8) if shape else 0)


def flatten(call: Call) -> Array:
    shape, axis = call[0].shape, call.attr("axis")
    return call[0].reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


declare(
    "Flatten",
    flatten_calls,
    [
        Rule("axis-range", lambda call: abs(call.attr("axis")) <= call[0].ndim, "axis lies in [-r, r] for rank r."),
        Rule("axis-non-negative", lambda call: call.attr("axis") >= 0, "axis lies in [0, r].", until=10, lenient=True),
    ],
    flatten,
    extremes=True,
)
