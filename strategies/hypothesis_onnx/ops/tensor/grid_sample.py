"""GridSample."""

import math
from functools import cache

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, DType, Shape
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.ops._interpolation import (
    Neighbours,
    clamped,
    in_doubt,
    interpolated,
    is_dyadic,
    magnitude,
    neighbours,
    weighted_reads,
    zero_padded,
)
from hypothesis_onnx.results import Close, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, one_of, rank_between

_CUBIC_A = -0.75


@cache
def _sixteenths(dtype: DType, reach: int) -> Array:
    """Coordinates that float32 computes with exactly, so that they land on borders and halfway between pixels."""
    rng = np.random.default_rng(reach)
    return np.asarray(rng.integers(-4 * reach, 4 * reach + 1, 2048) / rng.choice((4, 4, 16), 2048), dtype)


def draw_coordinates(draw: Draw, dtype: DType, shape: Shape) -> Array:
    reach = draw.choice((1, 1, 2, 2, 5, 40))
    if draw.chance(0.6):
        return draw.tensor(dtype, shape, between=(-reach, reach))
    return draw.window(_sixteenths(dtype, reach), shape)


def _modes(call: Call | Draw) -> tuple[str, str, str]:
    """The names of the linear, nearest and cubic modes, which changed in opset 20."""
    return ("linear", "nearest", "cubic") if call.opset >= 20 else ("bilinear", "nearest", "bicubic")


def grid_sample_calls(draw: Draw) -> Call:
    rank = draw.choice((1, 4) if draw.chance(0.02) else (2, 2, 3)) if draw.opset >= 20 else 2
    batch, dtype = draw.extent(high=2), draw.dtype(0)
    x_shape = (batch, draw.choice((1, 2, 3, 1, 2, 8)), *draw.shape(rank, rank, low=1, limit=60))
    grid_shape = (batch, *draw.shape(rank, rank, limit=200 if draw.chance(0.1) else 30), rank)
    extreme = draw.chance(0.05)
    return draw.call(
        draw.tensor(dtype, x_shape, style=draw.choice(("whole", "distinct", "normal", "negative", "offset"))),
        draw.tensor(dtype, grid_shape, style="special") if extreme else draw_coordinates(draw, dtype, grid_shape),
        mode=draw.choice((None, *_modes(draw)[: 3 if rank == 2 or (rank < 4 and draw.chance(0.1)) else 2], "nearest")),
        padding_mode=draw.choice((None, "zeros", "border", "border", "reflection", "reflection")),
        align_corners=draw.maybe(draw.choice((1, 1, 1, 0)), 0.6),
    )


def _reflected(positions: Array, extent: int, *, aligned: bool) -> Array:
    """Mirror positions about the centres of the end pixels if `aligned`, or else about their outer edges."""
    period = max(2 * extent - 2 * aligned, 1)
    folded = positions % period
    return np.minimum(folded, period - (not aligned) - folded)  # type: ignore[no-any-return]


def _grid_reads(call: Call, normalized: Array, extent: int) -> tuple[Neighbours, Array]:
    """What the points read along one axis, and for which of them the spec leaves that open."""
    aligned, padding = bool(call.attr("align_corners")), call.attr("padding_mode")
    _, nearest, cubic = (call.attr("mode") == name for name in _modes(call))
    at = (normalized + 1) * ((extent - aligned) / 2) - (0 if aligned else 0.5)
    # Far away, rounding outweighs the period of a reflection.
    free = ~(np.abs(at) < (1e3 if padding == "reflection" else dtypes.largest(call[1].dtype) / 4))
    at = np.where(free, 0, at)
    if padding != "reflection":
        at = np.minimum(np.maximum(at, -3), extent + 2)
    outside = (at < 0) | (at > extent - 1)
    if nearest:
        gap = at - np.floor(at) - 0.5
        free |= in_doubt(gap, extent + np.abs(at), exact=is_dyadic(normalized))
        # Rounding a tie to even gives another pixel before reflecting than after.
        free |= outside & (gap == 0) & (padding == "reflection")
        positions, weights = np.rint(at).astype(np.intp)[..., None], np.ones((*at.shape, 1))
    else:
        positions, weights = neighbours(at, _CUBIC_A if cubic else None)
        # The border may apply to the point, or to each pixel that the filter reads.
        free |= outside & (at > -1) & (at < extent) & (cubic and padding == "border")
    if padding == "zeros":
        return zero_padded((positions, weights), extent), free
    inside = clamped(positions, extent) if padding == "border" else _reflected(positions, extent, aligned=aligned)
    return (inside, weights), free


def grid_sample(call: Call) -> Close:
    x, grid = call[0], wide(call[1])
    if not is_tame(x):
        raise UnspecifiedError("the image holds NaN, an infinity or a value that overflows")
    shape = fits((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    points = grid.reshape(len(x), math.prod(shape[2:]), x.ndim - 2)
    reads, undecided = zip(*[_grid_reads(call, points[..., -1 - at], size) for at, size in enumerate(x.shape[2:])])
    y = weighted_reads(wide(x), reads).sum(axis=2).transpose(0, 2, 1).reshape(shape)
    per_point = (len(x), 1, *shape[2:])
    free = np.any(undecided, axis=0).reshape(per_point)
    if call.attr("mode") == "nearest":
        return Close(y, x.dtype, ulps=0, free=free)
    # A coordinate's rounding grows with its size, and only a reflection brings distant ones back into the image.
    reach = (
        np.fmin(np.abs(points).max(axis=2), 1e3).reshape(per_point) if call.attr("padding_mode") == "reflection" else 2
    )
    return interpolated(y, x.dtype, 16 + sum(x.shape[2:]), magnitude(x) * (1 + reach), free)


GRID_SAMPLE_RULES = [
    rank_between(0, 3, name="input"),
    Rule(
        "grid-shape",
        lambda call: (
            call[1].ndim == call[0].ndim and len(call[1]) == len(call[0]) and call[1].shape[-1] == call[0].ndim - 2
        ),
        "For an input of (N, C, D1, ..., Dr) the grid is (N, D1_out, ..., Dr_out, r).",
    ),
    Rule("mode-known", lambda call: call.attr("mode") in _modes(call), "mode is one that this version names."),
    one_of("padding_mode", "zeros", "border", "reflection"),
    flags("align_corners"),
    Assumption("image-present", lambda call: 0 not in call[0].shape[2:], "An empty image has nothing to sample."),
    Rule("spatial-rank", lambda call: call[0].ndim == 4, "Before opset 20 the input is (N, C, H, W).", until=19),
]
declare("GridSample", grid_sample_calls, GRID_SAMPLE_RULES, grid_sample, extremes=True)
declare("com.microsoft::GridSample", grid_sample_calls, GRID_SAMPLE_RULES, grid_sample, extremes=True)
