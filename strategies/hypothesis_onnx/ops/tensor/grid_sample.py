"""Sampling at computed coordinates: AffineGrid, GridSample and DeformConv."""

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
    is_dyadic,
    magnitude,
    neighbours,
    weighted_reads,
    zero_padded,
)
from hypothesis_onnx.ops.nn.conv import (
    GEOMETRY_RULES,
    bias_rules,
    biased_sum,
    conv_axes,
    conv_shape,
    draw_layer,
    grouped_product,
    layer_call,
)
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, flags, has_shape, one_of, rank_between

_CUBIC_A = -0.75


def affine_grid_calls(draw: Draw) -> Call:
    rank, batch = draw.choice((2, 3)), draw.extent(high=3)
    aligned = draw.maybe(draw.choice((1, 1, 0)))
    spatial = draw.shape(rank, rank, low=2 if aligned and not draw.chance(0.1) else 1, limit=150)
    size = draw.array([batch, draw.integer(1, 3), *spatial])
    return draw.call(draw.tensor(0, (batch, rank, rank + 1)), size, align_corners=aligned)


def affine_grid(call: Call) -> Close | Satisfying:
    theta, spatial, aligned = wide(call[0]), call[1].tolist()[2:], call.attr("align_corners")
    shape = fits((len(theta), *spatial, len(spatial)), call[0].dtype)
    if aligned and 1 in spatial:
        # The only pixel of an axis is the corner at both -1 and 1.
        return Satisfying(call[0].dtype, shape)
    points = np.ones((*spatial, len(spatial) + 1))
    for column, extent in enumerate(reversed(spatial)):
        steps = 2 * np.arange(extent)
        centres = steps / (extent - 1) - 1 if aligned else (steps + 1) / extent - 1
        points[..., column] = centres.reshape(-1, *[1] * column)
    grid = (points.reshape(-1, len(spatial) + 1) @ theta.transpose(0, 2, 1)).reshape(shape)
    scale = np.abs(theta).sum(axis=2).reshape(len(theta), *[1] * len(spatial), len(spatial))
    return Close(grid, call[0].dtype, ulps=4 + max(spatial) / 4, scale=scale)


declare(
    "AffineGrid",
    affine_grid_calls,
    [
        Rule("size-length", lambda call: call[1].size in (4, 5), "size is (N, C, H, W) or (N, C, D, H, W)."),
        Assumption("size-vector", lambda call: call[1].ndim == 1, "size has rank 1."),
        *excused(
            lambda call: 0 in call[1],
            has_shape(
                0,
                lambda call: (int(call[1][0]), call[1].size - 2, call[1].size - 1),
                name="theta",
                described="(N, 2, 3) for a size of (N, C, H, W), and (N, 3, 4) for (N, C, D, H, W)",
            ),
        ),
        Rule("size-non-negative", lambda call: call[1][2:].min() >= 0, "No dimension of an image is negative."),
        Assumption("image-present", lambda call: call[1][1:].min() > 0, "The spec spaces no grid over an empty image."),
        flags("align_corners"),
    ],
    affine_grid,
)


@cache
def _sixteenths(dtype: DType, reach: int) -> Array:
    """Coordinates that float32 computes with exactly, so that they land on borders and halfway between pixels."""
    rng = np.random.default_rng(reach)
    return np.asarray(rng.integers(-4 * reach, 4 * reach + 1, 2048) / rng.choice((4, 4, 16), 2048), dtype)


def _draw_coordinates(draw: Draw, dtype: DType, shape: Shape) -> Array:
    reach = draw.choice((1, 1, 2, 2, 5, 40))
    if draw.chance(0.6):
        return draw.tensor(dtype, shape, between=(-reach, reach))
    return draw.window(_sixteenths(dtype, reach), shape)


def _modes(call: Call | Draw) -> tuple[str, str, str]:
    """The names of the linear, nearest and cubic modes, which changed in opset 20."""
    return ("linear", "nearest", "cubic") if call.opset >= 20 else ("bilinear", "nearest", "bicubic")


def grid_sample_calls(draw: Draw) -> Call:
    rank = draw.choice((2, 2, 3)) if draw.opset >= 20 else 2
    batch, dtype = draw.extent(high=2), draw.dtype(0)
    x_shape = (batch, draw.choice((1, 2, 3, 1, 2, 8)), *draw.shape(rank, rank, low=1, limit=60))
    grid_shape = (batch, *draw.shape(rank, rank, limit=200 if draw.chance(0.1) else 30), rank)
    extreme = draw.chance(0.05)
    return draw.call(
        draw.tensor(dtype, x_shape, style=draw.choice(("whole", "distinct", "normal", "negative", "offset"))),
        draw.tensor(dtype, grid_shape, style="special") if extreme else _draw_coordinates(draw, dtype, grid_shape),
        mode=draw.choice((None, *_modes(draw)[: 5 - rank], "nearest")),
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
    return Close(y, x.dtype, ulps=16 + sum(x.shape[2:]), scale=magnitude(x) * (1 + reach), free=free)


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
    Assumption(
        "spatial-rank",
        lambda call: call[0].ndim == 4 or (call[0].ndim == 5 and call.opset >= 20 and call.attr("mode") != "cubic"),
        "Runtimes sample images, and from opset 20 volumes in any mode but cubic.",
    ),
]
declare("GridSample", grid_sample_calls, GRID_SAMPLE_RULES, grid_sample, extremes=True)
declare("com.microsoft::GridSample", grid_sample_calls, GRID_SAMPLE_RULES, grid_sample, extremes=True)


def deform_conv_calls(draw: Draw) -> Call:
    channels = draw.choice((1, 1, 2, 3)), draw.choice((1, 2, 3, 1, 2, 4)), draw.choice((1, 2, 3, 1, 2, 17))
    layer = draw_layer(draw, 2, channels)
    total = layer.x_shape[1]
    offset_group = draw.choice([count for count in range(1, total + 1) if total % count == 0])
    layer.attrs["offset_group"] = offset_group if offset_group > 1 else draw.maybe(1, 0.2)
    # There is no auto_pad here, and every window has offsets of its own, so large images cost too much.
    spatial = tuple(min(extent, 17 if size > 3 else 9) for extent, size in zip(layer.spatial, layer.kernel))
    call = layer_call(draw, layer._replace(spatial=spatial))
    offsets = _draw_coordinates(draw, draw.dtype(0), _per_tap_shape(call, 2))
    mask = draw.tensor(0, _per_tap_shape(call, 1)) if draw.chance() else None
    return draw.call(call[0], call[1], offsets, call.optional(2), mask, **layer.attrs)


def _per_tap_shape(call: Call, values: int) -> Shape:
    """The shape of a tensor with some `values` for every group, kernel position and window."""
    taps = call.attr("offset_group") * math.prod(call[1].shape[2:])
    return (len(call[0]), taps * values, *conv_shape(call)[2:])


def deform_conv(call: Call) -> Close:
    x, weights, axes = wide(call[0]), wide(call[1]), conv_axes(call)
    shape = fits(conv_shape(call), call[0].dtype)
    planes, kernel_size, windows = len(x) * call.attr("offset_group"), weights[0, 0].size, math.prod(shape[2:])
    fits((kernel_size, windows), x.dtype)
    offsets = wide(call[2]).reshape(planes, kernel_size, len(axes), windows)
    within = np.indices(weights.shape[2:]).reshape(len(axes), kernel_size, 1)
    window = np.indices(shape[2:]).reshape(len(axes), 1, windows)
    reads = []
    for at, axis in enumerate(axes):
        moved = within[at] * axis.dilation + (window[at] * axis.stride - axis.before) + offsets[:, :, at]
        reads.append(zero_padded(neighbours(moved.reshape(planes, kernel_size * windows)), axis.extent))
    channels = x.shape[1] // call.attr("offset_group")
    samples = weighted_reads(x.reshape(planes, channels, *x.shape[2:]), reads).sum(axis=2).transpose(0, 2, 1)
    mask = 1.0 if call.optional(4) is None else wide(call[4]).reshape(planes, 1, kernel_size * windows)
    # A coordinate's rounding may move a sample by a part of the largest element.
    bounds = np.broadcast_to(np.abs(mask) * (magnitude(x) * (1 + max(x.shape[2:]) / 4)), samples.shape)
    total, scale = (
        grouped_product(factors, columns.reshape(*x.shape[:2], kernel_size, windows), call.attr("group")).reshape(shape)
        for factors, columns in ((weights, samples * mask), (np.abs(weights), bounds))
    )
    return biased_sum(total, scale, call.optional(3), weights[0].size, call[0].dtype)


declare(
    "DeformConv",
    deform_conv_calls,
    [
        *GEOMETRY_RULES,
        *bias_rules(3),
        Rule(
            "offset_group-divides",
            lambda call: call.attr("offset_group") > 0 and call[0].shape[1] % call.attr("offset_group") == 0,
            "C is divisible by offset_group.",
        ),
        has_shape(
            2,
            lambda call: _per_tap_shape(call, call[0].ndim - 2),
            name="offset",
            described="(N, offset_group * k1 * ... * kn * n, o1, ..., on)",
        ),
        Assumption("spatial-rank", lambda call: call[0].ndim == 4, "Runtimes deform convolutions of images only."),
        has_shape(
            4, lambda call: _per_tap_shape(call, 1), name="mask", described="(N, offset_group * kH * kW, oH, oW)"
        ),
    ],
    deform_conv,
)
