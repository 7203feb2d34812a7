"""Det and Inverse."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Rule, excused, is_empty, rank_between

_SQUARE_RULES = (
    rank_between(0, 2, name="X"),
    *excused(
        is_empty,
        Rule("square", lambda call: call[0].shape[-1] == call[0].shape[-2], "The last two dimensions of X are equal."),
    ),
)


def _square_shape(draw: Draw) -> Shape:
    # LU decomposition works in blocks beyond 16 rows.
    side = draw.extent(high=65 if draw.chance(0.15) else 17)
    if draw.room:
        side = min(side, 130)
        return draw.room // 4 // side**2 + 1, side, side
    return (*draw.shape(0, 2, limit=6 if side < 10 else 1), side, side)


def _well_conditioned(draw: Draw, shape: Shape) -> Array:
    """Matrices with one dominant element per row, often off the diagonal so that pivoting is needed."""
    side = shape[-1]
    dominant = np.eye(side)[(np.arange(side) + draw.integer(0, side)) % max(side, 1)] * draw.choice((1, -1, 2, 0.75))
    noise = draw.tensor(DOUBLE, shape, between=(-1, 1)) * (draw.choice((0.25, 0.4, 0)) / max(side, 1))
    return np.asarray(dominant + noise).astype(draw.dtype())


def det_calls(draw: Draw) -> Call:
    shape = _square_shape(draw)
    return draw.call(_well_conditioned(draw, shape) if shape[-1] > 9 or draw.chance(0.3) else draw.tensor(0, shape))


def det(call: Call) -> Close:
    matrices, dtype = wide(call[0]), call[0].dtype
    side = matrices.shape[-1]
    fits(matrices.shape[:-2], dtype)
    affordable(matrices.size * side / 8)
    # Elimination perturbs each row or column in proportion to its norm, and Hadamard's bound carries that through.
    squares = matrices * matrices
    norms = np.sqrt([squares.sum(-1), squares.sum(-2)])
    largest_partial = np.maximum(norms, 1).prod(-1).max(0)
    return Close(
        np.where(np.isnan(largest_partial), np.nan, np.linalg.det(matrices)),  # LAPACK may stop before it meets a NaN
        dtype,
        ulps=2 + 2 * side,
        scale=norms.prod(-1).max(0),
        slack=largest_partial * dtypes.smallest_normal(dtype) if dtype.itemsize > 2 else 0.0,
        free=largest_partial > dtypes.largest(dtype),
    )


declare("Det", det_calls, _SQUARE_RULES, det, nonfinite=Confined())


def inverse_calls(draw: Draw) -> Call:
    shape = _square_shape(draw)
    general = draw.dtype().itemsize > 2 and draw.chance(0.3)
    return draw.call(draw.tensor(0, shape, style="normal") if general else _well_conditioned(draw, shape))


def _row_norm(matrices: Array) -> Array:
    return np.asarray(np.abs(matrices).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0))


def inverse(call: Call) -> Close:
    matrices, dtype = wide(call[0]), call[0].dtype
    side = matrices.shape[-1]
    if not matrices.size:
        return Close(matrices, dtype)
    affordable(matrices.size * side / 8)
    usable = (np.abs(np.linalg.slogdet(matrices)[1]) < np.inf)[..., None, None]
    inverses = np.where(usable, np.linalg.inv(np.where(usable, matrices, np.eye(side))), np.nan)
    size, ulps = _row_norm(inverses), (4 if dtype.itemsize > 2 else 1) + math.sqrt(side)
    condition = size * _row_norm(matrices)
    # Rounding alone decides the inverse of a matrix that is singular to working precision.
    free = ~((condition * ulps * dtypes.epsilon(dtype) < 0.1) & (size < math.sqrt(dtypes.largest(dtype))))
    return Close(inverses, dtype, ulps, scale=np.where(free, 0, condition * size), free=free)


def _no_zero_line(call: Call) -> bool:
    """The one kind of singular matrix that rounding cannot explain."""
    return bool(not call[0].size or (call[0].any(-1).all() and call[0].any(-2).all()))


declare(
    "com.microsoft::Inverse",
    inverse_calls,
    [*_SQUARE_RULES, Rule("invertible", _no_zero_line, "Every matrix is invertible.", lenient=True)],
    inverse,
    nonfinite=Confined(),
)
