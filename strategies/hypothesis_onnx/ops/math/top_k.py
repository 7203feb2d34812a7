"""TopK."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, Array
from hypothesis_onnx.ops._element_wise import FLAG
from hypothesis_onnx.ops.reduction.arg_max_min import data_and_axis, has_nan
from hypothesis_onnx.results import Satisfying, wide
from hypothesis_onnx.rules import Refusable, Rule, axis_in_range, flags


def top_k_calls(draw: Draw) -> Call:
    data, length, axis = data_and_axis(draw, filled=True)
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
    unordered = has_nan(data, axis)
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
        Rule("K-list", lambda call: call[1].ndim == 1, "K has rank 1.", since=10, lenient=True),
        Rule(
            "k-range",
            lambda call: 0 <= _k(call) <= call[0].shape[call.attr("axis")],
            "k is not negative, and at most the length of the axis.",
        ),
        Rule("k-positive", lambda call: _k(call) > 0, "K holds a positive value.", since=10, lenient=True),
        Refusable("k-attribute-positive", lambda call: _k(call) > 0, "The spec does not mention a k of 0.", until=9),
    ],
    top_k,
    extremes=True,
)
