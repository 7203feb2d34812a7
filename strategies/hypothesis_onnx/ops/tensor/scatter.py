"""Operators that write elements by index."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, BOOL, FLOAT16, FLOATS, INT64, STRING, Array, Shape
from hypothesis_onnx.generation.thresholds import threshold_extent
from hypothesis_onnx.ops.math._products import adds_exactly
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.ops.tensor.gather import (
    ELEMENT_RULES,
    TUPLE_RULES,
    element_index_shape,
    element_positions,
    index_tuples,
    indices_into,
    slice_positions,
    slice_shape,
)
from hypothesis_onnx.results import Close, Satisfying, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, has_shape, one_of

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
# With fewer updates, one thread is done before the next has woken.
_CROWDS = (1 << 18, 1 << 19)


def _reduction(draw: Draw) -> str | None:
    if not draw.has("reduction"):
        return None
    # Runtimes implement few reductions for these types.
    if draw.dtype(0) in (STRING, BOOL, FLOAT16, BFLOAT16) and not draw.chance(0.2):
        return None
    return draw.choice((None, "none", *list(_REDUCTIONS)[: 4 if draw.opset >= 18 else 2] * 2))


def _distinct(draw: Draw, count: int, shape: Shape) -> Array:
    """Numbers below `count` that differ along the last axis of `shape`."""
    keys = draw.tensor(dtypes.DOUBLE, (*shape[:-1], count), style="normal")
    return keys.argsort()[..., : shape[-1]]


def _is_crowded(draw: Draw) -> bool:
    if not (draw.room and draw.has("reduction") and draw.chance(0.7)):
        return False
    draw.favour(0, "tensor(float)", 0.5)
    return draw.dtype(0) not in (STRING, FLOAT16, BFLOAT16)


def _crowded_call(draw: Draw, *, by_tuples: bool) -> Call:
    """Many updates meet in few rows, as when a graph network sums its messages. Threads then write to one place."""
    rows, width = draw.choice((4, 1, 16, 4, 300)), draw.choice((8, 1, 3, 8, 64, 256))
    count = threshold_extent(draw, draw.choice(_CROWDS) // width)
    reduction = draw.choice(("add", "add", *list(_REDUCTIONS)[: 4 if draw.opset >= 18 else 2]))
    # Small whole numbers add up exactly in any order, and so do products of signs: one lost update shows.
    between = (-1, 1) if draw.dtype(0).kind not in "ub" else (0, 1)
    draw.room = max(draw.room, _CROWDS[-1])
    updates = draw.tensor(INT64, (count, width), between=between if reduction in ("add", "mul") else (0, 120))
    updates = (updates | 1 if reduction == "mul" else updates).astype(draw.dtype(0))
    indices = indices_into(draw, rows, (count, 1 if by_tuples else width))
    return draw.call(np.ones((rows, width), updates.dtype), indices, updates, reduction=reduction)


def scatter_elements_calls(draw: Draw) -> Call:
    if _is_crowded(draw):
        return _crowded_call(draw, by_tuples=False)
    shape = data_shape(draw, 1)
    axis, reduction = draw.maybe(draw.axis(len(shape)), 0.8), _reduction(draw)
    extent = shape[axis or 0]
    index_shape = element_index_shape(draw, shape, axis or 0)
    if reduction in _REDUCTIONS:
        indices = indices_into(draw, extent, index_shape)
    else:
        rest = list(index_shape)
        length = min(rest.pop(axis or 0), extent)
        indices = np.moveaxis(_distinct(draw, extent, (*rest, length)), -1, axis or 0)
        indices = (indices - extent * (draw.opset >= 11 and draw.chance(0.3))).astype(draw.dtype(1), order="C")
    return draw.call(draw.tensor(0, shape), indices, draw.tensor(0, indices.shape), axis=axis, reduction=reduction)


def scatter_nd_calls(draw: Draw) -> Call:
    if _is_crowded(draw):
        return _crowded_call(draw, by_tuples=True)
    shape, reduction = data_shape(draw, 1), _reduction(draw)
    depth = draw.integer(1, len(shape))
    slots = math.prod(shape[:depth])
    outer = draw.shape(0, 2, limit=20 if math.prod(shape) < 1000 else 4) if slots else (0,)
    if reduction in _REDUCTIONS or not slots:
        indices = index_tuples(draw, shape[:depth], outer)
    else:
        outer = outer if math.prod(outer) <= slots else (slots,)
        chosen = np.unravel_index(_distinct(draw, slots, (math.prod(outer),)), shape[:depth])
        indices = np.stack(chosen, -1).reshape(*outer, depth) - np.array(shape[:depth]) * draw.chance(0.3)
    return draw.call(draw.tensor(0, shape), indices, draw.tensor(0, outer + shape[depth:]), reduction=reduction)


def _reduced(reduction: str, data: Array, positions: Array, updates: Array) -> Array:
    result = data.copy()
    _REDUCTIONS[reduction].at(result, positions, updates)
    return result


def _float_reduction(reduction: str, data: Array, positions: Array, updates: Array, shape: Shape) -> Close:
    """Updates may be applied in any order, so a result is open if some order overflows or underflows."""
    dtype, data, updates = data.dtype, wide(data), wide(updates)
    value = _reduced(reduction, data, positions, updates).reshape(shape)
    if reduction in ("max", "min"):
        return Close(value, dtype, ulps=0, free=np.isnan(value))

    def bound(of: np.ufunc, limit: float) -> Array:
        return _reduced(reduction, of(np.abs(data), limit), positions, of(np.abs(updates), limit)).reshape(shape)

    repeats = np.bincount(positions).max()
    highest = bound(np.maximum, 0 if reduction == "add" else 1)
    free = highest >= dtypes.largest(dtype)
    if reduction == "mul":
        free |= (value != 0) & (bound(np.minimum, 1) < dtypes.smallest_normal(dtype))
    scale = np.where(np.isfinite(highest), highest, 0) if reduction == "add" else 0.0
    if reduction == "add" and adds_exactly(highest, dtype, data, updates):
        repeats = min(repeats, 2)
    return Close(value, dtype, ulps=float(repeats), scale=scale, free=free if repeats > 1 else None)


def _in_any_order(data: Array, positions: Array, updates: Array, shape: Shape) -> Satisfying:
    """Of several updates of one element, any may come last."""

    def same(first: Array, second: Array) -> Any:
        return (first == second) | ((first != first) & (second != second))

    def check(actual: Array, _: list[Any]) -> Any:
        rows = actual.reshape(data.shape)
        right = same(rows, data)
        right[positions] = False
        np.logical_or.at(right, positions, same(rows[positions], updates))
        return right.all()

    return Satisfying(data.dtype, shape, check)


def _written_once(positions: Callable[[Call], Array]) -> Refusable:
    return Refusable(
        "indices-distinct",
        lambda call: (
            call.attr("reduction", "none") != "none"
            or not call[2].size
            or np.bincount(positions(call).ravel()).max() < 2
        ),
        "Without a reduction indices should not repeat, so a repeat may be an error or an update in any order.",
    )


def _scattered(call: Call, positions: Array, width: int) -> Array | Close | Satisfying:
    """The data, seen as rows of `width` elements, with the updates applied to the rows at `positions`."""
    shape, reduction = call[0].shape, call.attr("reduction", "none")
    data, updates = call[0].reshape(-1, width), call[2].reshape(-1, width)
    if reduction == "none":
        if np.bincount(positions).max() > 1:
            return _in_any_order(data, positions, updates, shape)
        result = data.copy()
        result[positions] = updates
        return result.reshape(shape)
    if data.dtype in FLOATS:
        return _float_reduction(reduction, data, positions, updates, shape)
    return _reduced(reduction, data, positions, updates).reshape(shape)


def scatter_elements(call: Call) -> Array | Close | Satisfying:
    return _scattered(call, element_positions(call).ravel(), 1) if call[2].size else call[0]


def scatter_nd(call: Call) -> Array | Close | Satisfying:
    return _scattered(call, slice_positions(call), math.prod(slice_shape(call))) if call[2].size else call[0]


_REDUCTION_RULES = (
    one_of("reduction", "none", *_REDUCTIONS),
    Rule(
        "reduction-of-opset",
        lambda call: call.attr("reduction") not in ("max", "min"),
        "max and min came with opset 18.",
        until=17,
        lenient=True,
    ),
    Assumption(
        "reduction-numeric",
        lambda call: call[0].dtype != STRING or call.attr("reduction", "none") == "none",
        "The spec defines no arithmetic on strings.",
    ),
)
_SCATTER_ELEMENTS_RULES = (
    *ELEMENT_RULES,
    has_shape(2, lambda call: call[1].shape, name="updates", described="that of indices"),
    *_REDUCTION_RULES,
    _written_once(element_positions),
)
declare("Scatter", scatter_elements_calls, _SCATTER_ELEMENTS_RULES, scatter_elements, extremes=True)
declare("ScatterElements", scatter_elements_calls, _SCATTER_ELEMENTS_RULES, scatter_elements, extremes=True)
declare(
    "ScatterND",
    scatter_nd_calls,
    [
        *TUPLE_RULES,
        has_shape(
            2,
            lambda call: call[1].shape[:-1] + slice_shape(call),
            name="updates",
            described="indices.shape[:-1] + data.shape[k:] for tuples of k indices",
        ),
        *_REDUCTION_RULES,
        _written_once(slice_positions),
    ],
    scatter_nd,
    extremes=True,
)
