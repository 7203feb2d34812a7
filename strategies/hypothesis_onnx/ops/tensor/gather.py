"""Operators that read elements by index."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array, Shape
from hypothesis_onnx.ops.tensor._movement import data_shape, with_extent, within
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Refusable, Rule, axis_in_range, excused, rank_between

FORWARD_INDICES = Refusable(
    "indices-non-negative",
    lambda call: (call[1] >= 0).all(),
    "Before opset 11 the spec gives no meaning to a negative index.",
    until=10,
)
_IN_RANGE = "An index into an axis of size s lies in [-s, s - 1]."


def indices_into(draw: Draw, extent: int, shape: Shape) -> Array:
    lowest = -extent if (draw.opset >= 11 or draw.schema.domain) and draw.chance() else 0
    return draw.tensor(1, shape, between=(lowest, max(extent - 1, lowest)))


def _axis_indices_fit(call: Call) -> bool:
    return within(call[1], call[0].shape[call.attr("axis")])


def gather_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1)
    axis = draw.maybe(draw.axis(len(shape)), 0.8)
    extent = shape[axis or 0]
    index_shape = draw.shape(0, 3, limit=min(60, 1 + 20_000 * extent // (math.prod(shape) or 1))) if extent else (0,)
    return draw.call(draw.tensor(0, shape), indices_into(draw, extent, index_shape), axis=axis)


def gather(call: Call) -> Array:
    data, axis = call[0], call.attr("axis") % call[0].ndim
    shape = fits(data.shape[:axis] + call[1].shape + data.shape[axis + 1 :], data.dtype)
    return np.empty(shape, data.dtype) if 0 in shape else data.take(call[1].ravel(), axis).reshape(shape)


declare(
    "Gather",
    gather_calls,
    [
        axis_in_range(),
        *excused(
            lambda call: 0 in with_extent(call[0].shape, call.attr("axis"), 1),
            Rule("indices-range", _axis_indices_fit, _IN_RANGE),
        ),
        FORWARD_INDICES,
    ],
    gather,
    extremes=True,
)


def element_index_shape(draw: Draw, shape: Shape, axis: int) -> Shape:
    """A shape of indices that reaches no further than `shape`, except along the axis."""
    if draw.chance(0.4):
        shape = tuple(draw.integer(min(extent, 1), extent) for extent in shape)
    return with_extent(shape, axis, shape[axis] and draw.choice((shape[axis], 1, 2, 3, 5, 1, 2, 9, shape[axis], 0)))


def gather_elements_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1)
    axis = draw.maybe(draw.axis(len(shape)), 0.8)
    indices = indices_into(draw, shape[axis or 0], element_index_shape(draw, shape, axis or 0))
    return draw.call(draw.tensor(0, shape), indices, axis=axis)


def element_positions(call: Call) -> Array:
    """The position in the flattened data that each element of the indices names."""
    data, indices, axis = call[0], call[1], call.attr("axis")
    if not indices.size:
        return indices.astype(INT64)
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return np.asarray(np.ravel_multi_index(tuple(coordinates), data.shape, mode="wrap"))


def _positions_exist(call: Call) -> bool:
    return all(map(int.__le__, with_extent(call[1].shape, call.attr("axis"), 0), call[0].shape))


ELEMENT_RULES = (
    axis_in_range(),
    Rule("indices-rank", lambda call: call[1].ndim == call[0].ndim, "indices has the rank of data."),
    Refusable(
        "empty-indices-shape",
        lambda call: call[1].size or _positions_exist(call),
        "The spec does not say whether indices without elements may reach beyond data.",
    ),
    Rule(
        "indices-shape",
        lambda call: not call[1].size or _positions_exist(call),
        "Off the axis, an element of indices reads its own position in data, which must exist.",
    ),
    Rule("indices-range", _axis_indices_fit, _IN_RANGE),
    FORWARD_INDICES,
)
declare(
    "GatherElements",
    gather_elements_calls,
    ELEMENT_RULES,
    lambda call: call[0].ravel()[element_positions(call)],
    extremes=True,
)


def index_tuples(draw: Draw, extents: Shape, shape: Shape) -> Array:
    """A tensor of this shape whose elements are tuples of indices into `extents`."""
    return np.stack([indices_into(draw, extent, shape) for extent in extents], -1)


def gather_nd_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1)
    batch = draw.integer(0, len(shape) - 1) if draw.has("batch_dims") and draw.chance() else 0
    extents = shape[batch : draw.integer(batch + 1, len(shape))]
    outer = (0,) if 0 in extents else draw.shape(0, 2, limit=20 if math.prod(shape) < 1000 else 3)
    indices = index_tuples(draw, extents, shape[:batch] + outer)
    return draw.call(draw.tensor(0, shape), indices, batch_dims=batch or draw.maybe(0))


def _batch(call: Call) -> int:
    return int(call.attr("batch_dims", 0))


def slice_shape(call: Call) -> Shape:
    """The shape of the part of data that one tuple of indices selects."""
    return tuple(call[0].shape[_batch(call) + call[1].shape[-1] :])


def _tuples_fit(call: Call) -> bool:
    extents = call[0].shape[_batch(call) :]
    return all(within(call[1][..., at], extents[at]) for at in range(call[1].shape[-1]))


def slice_positions(call: Call) -> Array:
    """For each tuple of indices, which of the slices of data it selects."""
    indices, batch = call[1], _batch(call)
    if not indices.shape[-1]:
        return np.zeros(math.prod(indices.shape[:-1]), INT64)
    coordinates = (*np.indices(indices.shape[:-1], sparse=True)[:batch], *np.moveaxis(indices, -1, 0))
    return np.asarray(np.ravel_multi_index(coordinates, call[0].shape[: len(coordinates)], mode="wrap")).ravel()


def gather_nd(call: Call) -> Array:
    shape = fits(call[1].shape[:-1] + slice_shape(call), call[0].dtype)
    if 0 in shape:
        return np.empty(shape, call[0].dtype)
    return call[0].reshape(-1, math.prod(slice_shape(call)))[slice_positions(call)].reshape(shape)


TUPLE_RULES = (
    rank_between(1, 1, name="indices"),
    rank_between(0, 1, name="data"),
    Rule(
        "batch-dims-range",
        lambda call: 0 <= _batch(call) < min(call[0].ndim, call[1].ndim),
        "batch_dims is not negative, and less than the ranks of data and indices.",
    ),
    Rule(
        "tuple-length",
        lambda call: call[1].shape[-1] <= call[0].ndim - _batch(call),
        "A tuple has no more indices than data has axes after the batch.",
    ),
    *excused(
        lambda call: not call[1].size or 0 in slice_shape(call),
        Rule(
            "batch-shape",
            lambda call: call[0].shape[: _batch(call)] == call[1].shape[: _batch(call)],
            "The first batch_dims dimensions of data and indices are equal.",
        ),
    ),
    *excused(lambda call: 0 in slice_shape(call), Rule("indices-range", _tuples_fit, _IN_RANGE)),
)
_GATHER_ND_RULES = (
    *TUPLE_RULES,
    Rule("tuple-not-empty", lambda call: call[1].shape[-1], "A tuple has at least one index.", lenient=True),
)
declare("GatherND", gather_nd_calls, _GATHER_ND_RULES, gather_nd, extremes=True)
declare("com.microsoft::GatherND", gather_nd_calls, _GATHER_ND_RULES, gather_nd, extremes=True)
