"""Operators that read or change a shape and leave the elements in order."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, INT64, INT64_MAX, INT64_MIN, Array
from hypothesis_onnx.ops.tensor._movement import (
    all_axes,
    data_shape,
    distinct_axes,
    flat_list,
    forward_axis,
    from_either_end,
    integer_list,
    output_shape,
)
from hypothesis_onnx.rules import Assumption, Rule, flags, single_value


def shape_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=40)
    bounds = (*range(len(shape) + 2), *range(-len(shape) - 2, 0), INT64_MAX, INT64_MIN)
    return draw.call(draw.tensor(0, shape), start=draw.maybe(draw.choice(bounds)), end=draw.maybe(draw.choice(bounds)))


declare(
    "Shape",
    shape_calls,
    reference=lambda call: np.array(call[0].shape[call.attr("start") : call.attr("end")], INT64),
    extremes=True,
)
declare("Size", shape_calls, reference=lambda call: np.array(call[0].size, INT64), extremes=True)


def reshape_calls(draw: Draw) -> Call:
    factors = data_shape(draw, limit=100)
    source, target = _regrouped(draw, list(factors)), _regrouped(draw, draw.permutation(factors))
    allowzero = draw.choice((None, 1, 0)) if draw.has("allowzero") else None
    if not allowzero:
        if 0 in target:  # a zero can only be copied from the input
            target = [extent and draw.integer(1, 3) for extent in source]
        target = [0 if source[at : at + 1] == [each] and draw.chance(0.4) else each for at, each in enumerate(target)]
    if target and draw.chance(0.4):
        at = draw.integer(0, len(target) - 1)
        if 0 not in source or (0 not in target[:at] + target[at + 1 :]):
            target[at] = -1
    return draw.call(draw.tensor(0, tuple(source)), draw.array(target), shape=target, allowzero=allowzero)


def _regrouped(draw: Draw, factors: list[int]) -> list[int]:
    extents: list[int] = []
    for factor in factors:
        if extents and draw.chance(0.35):
            extents[-1] *= factor
        else:
            extents.append(factor)
    return [*extents, 1] if draw.chance(0.15) else extents


def _requested(call: Call) -> list[int]:
    return integer_list(call, "shape", 1) or []


def _zeros_resolved(call: Call) -> list[int]:
    if call.attr("allowzero"):
        return _requested(call)
    return [extent or call[0].shape[at] for at, extent in enumerate(_requested(call))]


def _keeps_size(call: Call) -> bool:
    product = math.prod(_zeros_resolved(call))
    return call[0].size % product == 0 if product < 0 else product == call[0].size


def reshape(call: Call) -> Array:
    extents = _zeros_resolved(call)
    if -1 in extents:
        extents = [call[0].size // -math.prod(extents) if extent < 0 else extent for extent in extents]
    return call[0].reshape(output_shape(extents, call[0].dtype))


declare(
    "Reshape",
    reshape_calls,
    [
        Assumption("shape-given", lambda call: "shape" in call.attrs, "The spec has no default shape.", until=4),
        flat_list(1, name="shape"),
        flags("allowzero"),
        Rule("shape-values", lambda call: min(_requested(call), default=0) >= -1, "No dimension is below -1."),
        Rule("one-inferred", lambda call: _requested(call).count(-1) <= 1, "At most one dimension is -1."),
        Rule(
            "zero-has-source",
            lambda call: call.attr("allowzero") or 0 not in _requested(call)[call[0].ndim :],
            "Without allowzero, a 0 copies the input's dimension at the same position.",
        ),
        Rule("size-kept", _keeps_size, "The input and the output have the same number of elements."),
        Assumption(
            "inferable",
            lambda call: not {0, -1} <= set(_zeros_resolved(call)),
            "Beside a dimension of 0, nothing determines the one given as -1; runtimes may pick one.",
        ),
    ],
    reshape,
    extremes=True,
)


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
        forward_axis(),
    ],
    flatten,
    extremes=True,
)


def _axes(call: Call) -> list[int]:
    return integer_list(call, "axes", 1) or []


def _expanded_rank(call: Call) -> int:
    return call[0].ndim + len(_axes(call))


_FORWARD_AXES = Assumption(
    "axes-non-negative",
    lambda call: min(_axes(call), default=0) >= 0,
    "Before opset 11 the spec gives no meaning to a negative axis.",
    until=10,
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
        Assumption(
            "axes-distinct",
            lambda call: integer_list(call, "axes", 1) != [] and distinct_axes(_axes(call), call[0].ndim),
            "The spec does not say what an empty list of axes, or a repeated axis, means.",
        ),
    ],
    lambda call: call[0].squeeze(tuple(_axes(call)) or None),
    extremes=True,
)


def unsqueeze_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=60)
    axes = _unit_axes(draw, len(shape))
    axes = _spelled(draw, axes, len(shape) + len(axes))
    return draw.call(draw.tensor(0, shape), draw.array(axes), axes=axes)


def unsqueeze(call: Call) -> Array:
    output_shape([1] * _expanded_rank(call), call[0].dtype)
    return np.expand_dims(call[0], _axes(call))


declare(
    "Unsqueeze",
    unsqueeze_calls,
    [
        flat_list(1, name="axes"),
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
        Assumption("axes-given", lambda call: call.attrs.get("axes") != [], "The attribute lists an axis.", until=12),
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
        *single_value(1, name="axis"),
        Rule("axis-range", lambda call: all_axes(_axes(call), call[0].ndim + 1), "axis lies in [-r - 1, r]."),
    ],
    unsqueeze,
    extremes=True,
)
