"""Unique."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, Array, Shape
from hypothesis_onnx.ops.tensor._movement import zeros_like
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, wide
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, has_rank, one_of


def _repetitive(draw: Draw, shape: Shape, axis: int | None) -> Array:
    data = draw.tensor(0, shape)
    if data.dtype in FLOATS and not draw.chance(0.1):
        data = np.where(np.isnan(data), zeros_like(data), data)
    if data.size and draw.chance(0.6):
        count = data.size if axis is None else shape[axis]
        data = data.take(draw.tensor(INT64, (count,), between=(0, min(count // 2, 20))), axis).reshape(shape)
    return data


def unique_calls(draw: Draw) -> Call:
    shape = draw.shape(0, 4, limit=200)
    axis = draw.maybe(draw.axis(len(shape)), 0.6) if shape else None
    outputs = (True, *(draw.chance(0.7) for _ in range(draw.choice((0, 3, 3, 3, 1, 2)))))
    return draw.call(_repetitive(draw, shape, axis), outputs=outputs, axis=axis, sorted=draw.choice((None, 0, 1, 0)))


def _unique(data: Array, axis: int | None, *, ascending: bool) -> tuple[Array | Close, Array, Array, Array]:
    if axis is None:
        data, axis = data.ravel(), 0
    keys = wide(data) if data.dtype in FLOATS else data
    count = data.shape[axis]
    if count and not data.size:
        raise UnspecifiedError("the spec does not say whether slices without elements are equal")
    rows = np.moveaxis(keys, axis, 0).reshape(count, math.prod(data.shape) // (count or 1)).tolist()
    groups: dict[tuple[object, ...], list[int]] = {}
    for position, row in enumerate(rows):
        groups.setdefault(tuple(row), []).append(position)
    members = [groups[key] for key in sorted(groups)] if ascending else list(groups.values())
    inverse = [0] * count
    for group, positions in enumerate(members):
        for position in positions:
            inverse[position] = group
    first = np.array([positions[0] for positions in members], INT64)
    # Either of 0 and -0 may stand for both.
    values = Close(keys.take(first, axis), data.dtype, ulps=0) if data.dtype in FLOATS else data.take(first, axis)
    return values, first, np.array(inverse, INT64), np.array([len(positions) for positions in members], INT64)


def unique(call: Call) -> tuple[Any, ...]:
    data, axis = call[0], call.attr("axis")
    if not _holds_nan(data):
        return _unique(data, axis, ascending=call.attr("sorted"))
    if axis is not None:
        raise UnspecifiedError("the spec does not say how slices that hold NaN compare")

    def keeps_every_value(actual: Array, _: list[Any]) -> bool:
        return np.array_equal(np.unique(wide(actual)), np.unique(wide(data)), equal_nan=True)

    # One NaN may or may not equal another, but it equals no number.
    return Satisfying(data.dtype, (-1,), keeps_every_value), *[Satisfying(INT64, (-1,))] * 3


def _holds_nan(data: Array) -> bool:
    return data.dtype in FLOATS and bool(np.isnan(data).any())


def contrib_unique(call: Call) -> tuple[Array | Close, Array, Array]:
    values, _, inverse, counts = _unique(call[0], None, ascending=False)
    return values, inverse, counts


_COMPARABLE = Assumption("comparable", lambda call: call[0].dtype.kind != "c", "Complex numbers have no order.")
_AXIS = axis_in_range()
declare(
    "Unique",
    unique_calls,
    [
        Rule(_AXIS.name, lambda call: "axis" not in call.attrs or _AXIS.holds(call), _AXIS.source),
        replace(one_of("sorted", 0, 1), lenient=True),
        _COMPARABLE,
    ],
    unique,
    extremes=True,
)
declare(
    "com.microsoft::Unique",
    lambda draw: draw.call(_repetitive(draw, (draw.extent(high=257),), None), outputs=3),
    [
        has_rank(0, 1, name="x"),
        _COMPARABLE,
        Assumption("numbers", lambda call: not _holds_nan(call[0]), "The schema does not say how NaN compares."),
    ],
    contrib_unique,
    extremes=True,
)
