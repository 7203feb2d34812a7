"""Softmax, LogSoftmax and Hardmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.reduction.arg_max_min import data_and_axis, has_nan
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, axis_in_range, excused, is_empty


def softmax_calls(draw: Draw) -> Call:
    data, _, axis = data_and_axis(draw, filled=False)
    return draw.call(data, axis=axis)


def along_axis(operator: str, formula: Callable[[Array, int], tuple[Array, Any, Any]]) -> None:
    """Declare `formula(data, axis)`, which gives the value, and its `scale` and `free` as in `Close`."""

    def reference(call: Call) -> Any:
        data, axis = call[0], call.attr("axis")
        if not data.size:
            return data
        # Before opset 13 the axes from `axis` on count as one.
        rows = wide(data).reshape(math.prod(data.shape[:axis]), -1) if call.opset < 13 else wide(data)
        value, scale, free = (
            np.broadcast_to(each, rows.shape).reshape(data.shape)
            for each in formula(rows, 1 if call.opset < 13 else axis)
        )
        return Close(value, data.dtype, 4 if data.itemsize > 2 else 2, scale, free=free)

    rules = [
        Assumption(
            "axis-below-rank",
            lambda call: call.attr("axis") != call[0].ndim,
            "Before opset 11 the spec gives no range for axis, and flattening at the rank is well defined.",
            until=10,
        ),
        axis_in_range(),
    ]
    declare(operator, softmax_calls, excused(is_empty, *rules), reference, extremes=True)


def _log_softmax(x: Array, axis: int) -> tuple[Array, Any, Any]:
    peak = x.max(axis, keepdims=True)
    value = x - peak
    value -= np.log(np.exp(value).sum(axis, keepdims=True))
    # A row that peaks at an infinity meets inf - inf, where a limit is as good an answer as NaN.
    return value, 2 + x.shape[axis] / 8, np.isinf(peak)


def _softmax(x: Array, axis: int) -> tuple[Array, Any, Any]:
    logarithm, scale, free = _log_softmax(x, axis)
    value = np.exp(logarithm)
    # Rounding in the exponent is a relative error in the result. Kernels clamp the exponent near underflow.
    return value, value * (scale - np.maximum(logarithm, -800)) + 1e-30, free


def _hardmax(x: Array, axis: int) -> tuple[Array, Any, Any]:
    value = np.zeros_like(x)
    np.put_along_axis(value, x.argmax(axis, keepdims=True), 1, axis)
    return value, 0, has_nan(x, axis)


along_axis("Softmax", _softmax)
along_axis("LogSoftmax", _log_softmax)
along_axis("Hardmax", _hardmax)
