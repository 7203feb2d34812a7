"""Slice and DynamicSlice."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.tensor._movement import (
    all_axes,
    data_shape,
    distinct_axes,
    flat_list,
    from_either_end,
    integer_list,
    some_axes,
)
from hypothesis_onnx.rules import Assumption, Refusable, Rule


def slice_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 0 if draw.chance(0.03) else 1, limit=600)
    rank, stepped = len(shape), len(draw.schema.inputs) == 5 and draw.chance(0.6)
    dtype = INT64 if draw.has("starts") else draw.dtype(1)
    low, high = dtypes.integer_range(dtype)
    named = draw.chance(0.7)
    axes = some_axes(draw, rank) if named else list(range(rank))
    starts, ends, steps = [], [], []
    for axis in axes:
        extent = shape[axis]
        step = draw.choice((1, -1, 2, 1, -1, -2, 3, -3, 1, extent + 1)) if stepped else 1
        if stepped and draw.chance(0.04):
            step = draw.choice((high, low, high // 2 + 1, low + 1))
        first = draw.integer(0, extent // 2)
        last = draw.integer(min(first + 1, extent), extent)
        start, end = (first, last) if step > 0 else (last - 1, first - 1 if first else -extent - 1)
        if draw.chance(0.3):
            end = high if step > 0 else low
        if draw.chance(0.2):
            edges = (0, -1, start - extent, end % (extent + 1) - extent, extent, -extent, -extent - 1, high, low)
            start, end = draw.choice((start, *edges)), draw.choice((end, *edges))
        starts.append(start)
        ends.append(end)
        steps.append(step)
    if draw.opset >= 11:
        axes = from_either_end(draw, axes, rank)
    return draw.call(
        draw.tensor(0, shape),
        draw.array(starts, dtype),
        draw.array(ends, dtype),
        draw.array(axes, dtype) if named else None,
        draw.array(steps, dtype) if stepped else None,
        starts=starts,
        ends=ends,
        axes=axes if named else None,
    )


def _lists(call: Call) -> list[list[int] | None]:
    return [integer_list(call, name, index) for index, name in enumerate(("starts", "ends", "axes", "steps"), 1)]


def _starts(call: Call) -> list[int]:
    return integer_list(call, "starts", 1) or []


def _sliced_axes(call: Call) -> list[int]:
    return integer_list(call, "axes", 3) or list(range(len(_starts(call))))


def _clamped(start: int, end: int, step: int, extent: int) -> slice:
    """Python's slices clamp as the spec does, except that a backward one may start before the first element."""
    return slice(max(start + extent, 0) if start < 0 else start, end, step)


def slice_(call: Call) -> Array:
    starts, ends, _, steps = (each or [] for each in _lists(call))
    index = [slice(None)] * call[0].ndim
    for axis, start, end, step in zip(_sliced_axes(call), starts, ends, steps or [1] * len(starts)):
        index[axis] = _clamped(start, end, step, call[0].shape[axis])
    return np.array(call[0][tuple(index)], call[0].dtype)


_SLICE_RULES = (
    flat_list(1, 2, 3, 4, name="bounds"),
    Rule(
        "lists-same-length",
        lambda call: len({len(each) for each in _lists(call) if each is not None}) == 1,
        "starts, ends, axes and steps have one entry for each sliced axis.",
        lenient=lambda call: len({len(each) for each in _lists(call) if each}) == 1,
    ),
    Rule("axes-range", lambda call: all_axes(_sliced_axes(call), call[0].ndim), "Each axis lies in [-r, r - 1]."),
    Assumption(
        "axes-distinct",
        lambda call: distinct_axes(_sliced_axes(call), call[0].ndim),
        "The behaviour is undefined if an axis is repeated.",
    ),
    Refusable(
        "axes-non-negative",
        lambda call: min(_sliced_axes(call), default=0) >= 0,
        "Before opset 11 the spec gives no meaning to a negative axis.",
        until=10,
    ),
    Rule("steps-non-zero", lambda call: 0 not in (integer_list(call, "steps", 4) or ()), "No step is 0."),
)
declare("Slice", slice_calls, _SLICE_RULES, slice_, extremes=True)
declare("DynamicSlice", slice_calls, _SLICE_RULES, slice_, extremes=True)
