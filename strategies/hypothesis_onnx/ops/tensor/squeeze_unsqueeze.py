"""Squeeze, Unsqueeze and ExpandDims."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array
from hypothesis_onnx.ops.tensor._movement import (
    all_axes,
    data_shape,
    distinct_axes,
    flat_list,
    from_either_end,
    integer_list,
)
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Doubt, Refusable, Rule, rank_between, single_value


def _axes(call: Call) -> list[int]:
    return integer_list(call, "axes", 1) or []


def _expanded_rank(call: Call) -> int:
    return call[0].ndim + len(_axes(call))


_FORWARD_AXES = Rule(
    "axes-non-negative",
    lambda call: min(_axes(call), default=0) >= 0,
    "Before opset 11 no axis is negative.",
    until=10,
    lenient=True,
)


def _unit_axes(draw: Draw, rank: int) -> list[int]:
    """Where to insert dimensions of 1 into a shape of this rank."""
    count = draw.integer(1, 3)
    return draw.permutation(range(rank + count))[:count]


def _spelled(draw: Draw, axes: list[int], rank: int) -> list[int]:
    return from_either_end(draw, axes, rank) if draw.opset >= 11 else axes


def squeeze_calls(draw: Draw) -> Call:
    data = draw.tensor(0, data_shape(draw, limit=60))
    if draw.chance(0.05):
        return draw.call(data)
    axes = _unit_axes(draw, data.ndim)
    data = np.expand_dims(data, axes)
    if not draw.chance(0.75):
        return draw.call(data)
    axes = _spelled(draw, axes, data.ndim)
    return draw.call(data, draw.array(axes), axes=axes)


def squeeze(call: Call) -> Array:
    axes = integer_list(call, "axes", 1)
    return call[0].squeeze(None if axes is None else tuple({axis % call[0].ndim for axis in axes}))


declare(
    "Squeeze",
    squeeze_calls,
    [
        flat_list(1, name="axes"),
        Rule("axes-range", lambda call: all_axes(_axes(call), call[0].ndim), "Each axis lies in [-r, r - 1]."),
        _FORWARD_AXES,
        Rule(
            "axes-unit",
            lambda call: all(call[0].shape[axis] == 1 for axis in _axes(call)),
            "It is an error to select an axis whose dimension is not 1.",
        ),
        Refusable(
            "axes-distinct",
            lambda call: distinct_axes(_axes(call), call[0].ndim),
            "An axis that is named twice may be removed once, or be an error.",
        ),
        Doubt(
            "axes-listed",
            lambda call: integer_list(call, "axes", 1) != [],
            "An empty list of axes may remove none, or count as left out.",
        ),
    ],
    squeeze,
    extremes=True,
)


def unsqueeze_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=60)
    axes = _unit_axes(draw, len(shape))
    axes = _spelled(draw, axes, len(shape) + len(axes))
    return draw.call(draw.tensor(0, shape), draw.array(axes), axes=axes)


def unsqueeze(call: Call) -> Array:
    fits([1] * _expanded_rank(call), call[0].dtype)
    return np.expand_dims(call[0], _axes(call))


declare(
    "Unsqueeze",
    unsqueeze_calls,
    [
        replace(rank_between(1, 0, 1, name="axes"), lenient=True),
        Refusable(
            "axes-vector",
            flat_list(1, name="axes").holds,
            "The text asks for axes of rank 1, but ONNX's own tests give a scalar.",
        ),
        Rule(
            "axes-range",
            lambda call: all_axes(_axes(call), _expanded_rank(call)),
            "Each axis lies in [-r, r - 1] for output rank r.",
        ),
        _FORWARD_AXES,
        Rule(
            "axes-distinct",
            lambda call: distinct_axes(_axes(call), _expanded_rank(call)),
            "It is an error if axes holds duplicates.",
        ),
    ],
    unsqueeze,
    extremes=True,
)


def expand_dims_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=60)
    return draw.call(draw.tensor(0, shape), draw.array(draw.axis(len(shape) + 1), INT32))


declare(
    "com.microsoft::ExpandDims",
    expand_dims_calls,
    [
        single_value(1, name="axis")[0],
        Refusable("axis-scalar", lambda call: not call[1].ndim, "The schema does not state the rank of axis."),
        Rule("axis-range", lambda call: all_axes(_axes(call), call[0].ndim + 1), "axis lies in [-r - 1, r]."),
    ],
    unsqueeze,
    extremes=True,
)
