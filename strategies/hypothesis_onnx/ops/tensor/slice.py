"""Operators that keep a part of a tensor: Slice, Crop, Compress and Trilu."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, INT64, INT64_MAX, INT64_MIN, Array
from hypothesis_onnx.ops.tensor._movement import (
    all_axes,
    data_shape,
    distinct_axes,
    flat_list,
    forward_axis,
    from_either_end,
    integer_list,
    parts_of,
    some_axes,
    zeros_like,
)
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, flags, has_rank, rank_between, single_value


def slice_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1, limit=600)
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
    return call[0][tuple(index)].copy()


_SLICE_RULES = (
    Assumption("data-not-scalar", lambda call: call[0].ndim, "The spec does not mention slices of a scalar."),
    flat_list(1, 2, 3, 4, name="bounds"),
    Assumption("lists-not-empty", lambda call: [] not in _lists(call), "An empty list may count as left out."),
    Rule(
        "lists-same-length",
        lambda call: len({len(each) for each in _lists(call) if each}) == 1,
        "starts, ends, axes and steps have one entry for each sliced axis.",
    ),
    Rule("axes-range", lambda call: all_axes(_sliced_axes(call), call[0].ndim), "Each axis lies in [-r, r - 1]."),
    Assumption(
        "axes-distinct",
        lambda call: distinct_axes(_sliced_axes(call), call[0].ndim),
        "The behaviour is undefined if an axis is repeated.",
    ),
    Assumption(
        "axes-non-negative",
        lambda call: min(_sliced_axes(call)) >= 0,
        "Before opset 11 the spec gives no meaning to a negative axis.",
        until=10,
    ),
    Rule("steps-non-zero", lambda call: 0 not in (integer_list(call, "steps", 4) or ()), "No step is 0."),
)
declare("Slice", slice_calls, _SLICE_RULES, slice_, extremes=True)
declare("DynamicSlice", slice_calls, _SLICE_RULES, slice_, extremes=True)


def crop_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 4, 4, limit=600)[:4]
    (top, bottom, height), (left, right, width) = (_margins(draw, extent) for extent in shape[2:])
    return draw.call(draw.tensor(0, shape), border=[left, top, right, bottom], scale=draw.maybe([height, width], 0.4))


def _margins(draw: Draw, extent: int) -> tuple[int, int, int]:
    """The border before, the border after, and a size that fits."""
    before, after, _ = parts_of(draw, extent if draw.chance(0.1) else max(extent - 1, 0), 3)
    return before, after, extent - before - draw.integer(0, after)


def _window(call: Call) -> tuple[int, int, int, int]:
    """The top, bottom, left and right limits of what is kept."""
    left, top, right, bottom = call.attr("border")
    if scale := call.attr("scale"):
        return top, top + scale[0], left, left + scale[1]
    return top, call[0].shape[2] - bottom, left, call[0].shape[3] - right


def _window_inside(call: Call) -> bool:
    top, bottom, left, right = _window(call)
    return bool(0 <= top <= bottom <= call[0].shape[2] and 0 <= left <= right <= call[0].shape[3])


def _borders_inside(call: Call) -> bool:
    left, top, right, bottom = call.attr("border")
    return bool(min(right, bottom) >= 0 and top + bottom <= call[0].shape[2] and left + right <= call[0].shape[3])


def crop(call: Call) -> Array:
    top, bottom, left, right = _window(call)
    return call[0][:, :, top:bottom, left:right]


declare(
    "Crop",
    crop_calls,
    [
        has_rank(0, 4, name="input"),
        Rule("border-length", lambda call: len(call.attr("border", ())) == 4, "border is left, top, right, bottom."),
        Assumption("scale-given", lambda call: call.attrs.get("scale") != [], "An empty scale may count as none."),
        Rule("scale-length", lambda call: len(call.attr("scale", ())) in (0, 2), "scale is a height and a width."),
        Rule("window-inside", _window_inside, "The cropped region lies inside the image."),
        Assumption("borders-inside", _borders_inside, "Borders that scale overrides still fit the image."),
    ],
    crop,
    extremes=True,
)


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


def diagonal(draw: Draw, rows: int, columns: int) -> int:
    """The offset of a diagonal, in or around a matrix."""
    if draw.chance(0.06):
        return draw.choice((INT64_MAX, INT64_MIN, 2**31, -(2**31), 2**32, INT64_MAX - 1, -INT64_MAX))
    return draw.integer(0, columns + 1) if not draw.chance() else -draw.integer(1, rows + 1)


def diagonal_offsets(rows: int, columns: int) -> Array:
    """The diagonal on which each element of a matrix lies."""
    return np.arange(columns) - np.arange(rows)[:, None]


def trilu_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 2)
    offset = draw.maybe(draw.array(diagonal(draw, *shape[-2:])), 0.8)
    return draw.call(draw.tensor(0, shape), offset, upper=draw.choice((None, 0, 1, 0)))


def trilu(call: Call) -> Array:
    offsets, offset = diagonal_offsets(*call[0].shape[-2:]), 0 if call.optional(1) is None else call[1]
    return np.where(offsets >= offset if call.attr("upper") else offsets <= offset, call[0], zeros_like(call[0]))


_TRILU_RULES = (rank_between(0, 2, name="input"), *single_value(1, name="k"), flags("upper"))
declare("Trilu", trilu_calls, _TRILU_RULES, trilu, extremes=True)
declare("com.microsoft::Trilu", trilu_calls, _TRILU_RULES, trilu, extremes=True)
