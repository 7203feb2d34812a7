"""Operators that compare the elements along one axis: ArgMax, ArgMin, TopK, and the Softmax family."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, Array
from hypothesis_onnx.ops.math.unary import FLAG, operand
from hypothesis_onnx.ops.reduction.reductions import reduced_shape
from hypothesis_onnx.results import Close, Satisfying, wide
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, excused, flags, is_empty


def _data_and_axis(draw: Draw, *, filled: bool) -> tuple[Array, int, int | None]:
    """A tensor, the length of an axis, and the attribute that names it. A `filled` axis is not empty."""
    shape = list(reduced_shape(draw, 1))
    default = draw.schema.attributes["axis"].default
    given = draw.axis(len(shape), negative=draw.opset >= 11) if default >= len(shape) or draw.chance(0.8) else None
    axis = default if given is None else given
    shape[axis] = max(shape[axis], int(filled))
    return operand(draw, 0, tuple(shape)), shape[axis], given


def arg_calls(draw: Draw) -> Call:
    data, _, axis = _data_and_axis(draw, filled=True)
    return draw.call(data, axis=axis, keepdims=draw.choice(FLAG), select_last_index=draw.choice(FLAG))


def _has_nan(data: Array, axis: int, *, keepdims: bool = True) -> Any:
    """The spec does not order NaN."""
    return np.isnan(data).any(axis, keepdims=keepdims) if data.dtype in FLOATS else None


def position_of(operator: str, find: Callable[..., Any]) -> None:
    def reference(call: Call) -> Close:
        data, axis, keepdims = call[0], call.attr("axis"), bool(call.attr("keepdims"))
        if call.attr("select_last_index"):
            found = data.shape[axis] - 1 - find(np.flip(data, axis), axis, keepdims=keepdims)
        else:
            found = find(data, axis, keepdims=keepdims)
        return Close(np.asarray(found, INT64), INT64, free=_has_nan(data, axis, keepdims=keepdims))

    rules = [
        flags("keepdims", "select_last_index"),
        Assumption("scalar-axis", lambda call: call[0].ndim, "Runtimes commonly ignore the axis of a scalar."),
        axis_in_range(),
        Assumption("axis-filled", lambda call: call[0].shape[call.attr("axis")], "An empty axis has no extreme."),
    ]
    declare(operator, arg_calls, rules, reference, extremes=True)


position_of("ArgMax", np.argmax)
position_of("ArgMin", np.argmin)


def top_k_calls(draw: Draw) -> Call:
    data, length, axis = _data_and_axis(draw, filled=True)
    # The kernel scans for 1, keeps a heap for a few, and partitions for many.
    k = min(draw.choice((1, 2, 3, 4, length, draw.integer(1, length), draw.integer(1, length))), length)
    return draw.call(
        data, draw.array([k]), outputs=2, k=k, axis=axis, largest=draw.choice(FLAG), sorted=draw.choice(FLAG)
    )


def _k(call: Call) -> int:
    return int(call.attr("k") if call.opset < 10 else call[1].item())


def top_k(call: Call) -> tuple[Any, Any]:
    data, axis = call[0], call.attr("axis")
    keys = wide(data) if data.dtype in FLOATS else data
    if call.attr("largest", 1):
        keys = -keys if data.dtype in FLOATS else ~keys
    indices = np.argsort(keys, axis, kind="stable").take(np.arange(_k(call)), axis).astype(INT64)
    values = np.take_along_axis(data, indices, axis)
    unordered = _has_nan(data, axis)
    unordered = False if unordered is None else unordered
    in_order = call.attr("sorted", 1)
    if in_order and not np.any(unordered):
        return values, indices

    def right_indices(actual: Array, outputs: list[Any]) -> bool:
        ascending = np.sort(actual, axis)
        same = actual == indices if in_order else ascending == np.sort(indices, axis)
        distinct = np.diff(ascending, axis=axis).all()
        return bool(distinct and (same | unordered).all() and ((actual >= 0) & (actual < data.shape[axis])).all())

    def right_values(actual: Array, outputs: list[Any]) -> bool:
        if outputs[1].shape != indices.shape or not right_indices(outputs[1], outputs):
            return False
        picked = np.take_along_axis(data, outputs[1], axis)
        return bool(((actual == picked) | ((actual != actual) & (picked != picked))).all())

    return Satisfying(data.dtype, values.shape, right_values), Satisfying(INT64, indices.shape, right_indices)


declare(
    "TopK",
    top_k_calls,
    [
        flags("largest", "sorted"),
        axis_in_range(),
        Rule("K-single", lambda call: call[1].size == 1, "K holds one value.", since=10),
        Assumption("K-list", lambda call: call[1].ndim == 1, "K has rank 1.", since=10),
        Rule(
            "k-range",
            lambda call: 0 <= _k(call) <= call[0].shape[call.attr("axis")],
            "k is not negative, and at most the length of the axis.",
        ),
        Assumption("k-positive", lambda call: _k(call) > 0, "k is positive, though runtimes commonly take 0."),
    ],
    top_k,
    extremes=True,
)


def softmax_calls(draw: Draw) -> Call:
    data, _, axis = _data_and_axis(draw, filled=False)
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
        return Close(value, data.dtype, 4, scale, free=free)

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
    return value, 0, _has_nan(x, axis)


along_axis("Softmax", _softmax)
along_axis("LogSoftmax", _log_softmax)
along_axis("Hardmax", _hardmax)
