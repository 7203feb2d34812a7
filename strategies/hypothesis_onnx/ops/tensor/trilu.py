"""Trilu."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64_MAX, INT64_MIN, Array
from hypothesis_onnx.ops.tensor._movement import data_shape, zeros_like
from hypothesis_onnx.rules import flags, rank_between, single_value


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
