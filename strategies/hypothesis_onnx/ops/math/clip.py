"""Clip."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS
from hypothesis_onnx.ops._element_wise import NAN_UNORDERED, operand_shape
from hypothesis_onnx.ops.math.element_wise_broadcast import related_operands
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Refusable, single_value


def clip_calls(draw: Draw) -> Call:
    x, *bounds = related_operands(draw, [operand_shape(draw), (), ()])
    if not draw.chance(0.15):
        bounds.sort()
    low, high = (draw.maybe(bound, 0.8) if bound == bound else None for bound in bounds)
    if draw.has("min"):
        return draw.call(x, min=low, max=high)
    return draw.call(x, low, high)


def _bounds(call: Call) -> list[Any]:
    if call.opset < 11:
        return [call.attrs.get("min"), call.attrs.get("max")]
    return [call.optional(1), call.optional(2)]


def clip(call: Call) -> Any:
    x = result = call[0]
    low, high = _bounds(call)
    if low is not None:
        result = np.maximum(result, np.asarray(low).astype(x.dtype))
    if high is not None:
        result = np.minimum(result, np.asarray(high).astype(x.dtype))
    if x.dtype not in FLOATS:
        return result
    # A missing bound is the type's limit in the spec's text, and no bound at all in its function body.
    value, limit = wide(result), dtypes.largest(dtypes.FLOAT if call.opset < 11 else x.dtype)
    return Close(value, x.dtype, 0, free=((value < -limit) & (low is None)) | ((value > limit) & (high is None)))


declare(
    "Clip",
    clip_calls,
    [
        *single_value(1, name="min"),
        *single_value(2, name="max"),
        Assumption(
            "bounds-ordered-values",
            lambda call: all(bound is None or bound == bound for bound in _bounds(call)),
            "The spec gives no meaning to a bound of NaN.",
        ),
        Refusable(
            "min-below-max",
            lambda call: call.attr("min") <= call.attr("max"),
            "Before opset 11 the spec does not say what happens when min is above max.",
            until=10,
        ),
        NAN_UNORDERED,
    ],
    clip,
    extremes=True,
)
