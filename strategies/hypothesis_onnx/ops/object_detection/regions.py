"""Operators over regions of interest: RoiAlign, MaxRoiPool and CropAndResize."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, Shape
from hypothesis_onnx.ops._alternatives import either
from hypothesis_onnx.ops._interpolation import (
    COORDINATE_ERROR,
    Neighbours,
    clamped,
    in_doubt,
    is_dyadic,
    magnitude,
    neighbours,
    weighted_reads,
)
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, has_rank, has_shape, is_empty, one_of

_SPATIAL_SCALES = (None, None, 1, 0.5, 2, 0.0625, 0.3)
# What one turn of a Python loop costs, in elements of vectorised work.
_LOOP_COST = 2000


def _draw_images(draw: Draw) -> Array:
    return draw.tensor(0, (draw.integer(1, 3), draw.choice((1, 2, 3, 1, 2, 9)), *draw.shape(2, 2, low=1, limit=100)))


def _draw_boxes(draw: Draw, far_corner: tuple[float, float], *, ordered: bool) -> Array:
    """Rows of two corners. They are often on eighths of the image, and sometimes beyond it."""
    count, reach = draw.choice((1, 2, 1, 2, 3, 5) * 4 + (17, 0)), draw.choice((0, 0, 0.25, 1))
    fractions = draw.tensor(np.dtype(float), (count, 2, 2), between=(-reach, 1 + reach))
    if draw.chance():
        fractions = np.rint(fractions * 8) / 8
    return ((np.sort(fractions, axis=1) if ordered else fractions) * far_corner).reshape(count, 4)


def _draw_scaled_boxes(draw: Draw, x: Array, *, ordered: bool) -> tuple[Array, float | None]:
    scale = draw.choice(_SPATIAL_SCALES)
    return _draw_boxes(draw, (x.shape[3], x.shape[2]), ordered=ordered) / (scale or 1), scale


def _images_rules(columns: int) -> list[Rule]:
    return [
        *excused(is_empty, has_rank(0, 4, name="input")),
        has_shape(1, lambda call: (*call[1].shape[:1], columns), name="rois", described=f"(num_rois, {columns})"),
    ]


def _batch_rule(indices: Callable[[Call], Array]) -> Rule:
    return Rule(
        "batch-index-range",
        lambda call: ((indices(call) > -1) & (indices(call) < len(call[0]))).all(),
        "Each region's batch index names an image of the input.",
    )


def _output_size_rules(size: Callable[[Call], Shape]) -> list[Rule]:
    return [
        Rule("output-size-non-negative", lambda call: min(size(call)) >= 0, "No dimension of the output is negative."),
        Assumption(
            "sizes-present",
            lambda call: min(*size(call), *call[0].shape[1:]) > 0,
            "The spec does not say how to pool from or into an empty image.",
        ),
    ]


_INDEXED_RULES = [
    *_images_rules(4),
    has_shape(2, lambda call: call[1].shape[:1], name="batch_indices", described="(num_rois,)"),
    _batch_rule(lambda call: call[2]),
]
_ORDINARY_REGIONS = Assumption(
    "regions-ordinary",
    lambda call: 0 < (scale := call.attr("spatial_scale", 1)) < 1e6 and magnitude(call[1]) * scale < 1e5,
    "spatial_scale is positive, and regions lie within reach of the image.",
)


def _read_grid(images: Array, rows: Neighbours, columns: Neighbours) -> Array:
    """The terms of samples at each (B, H, 2) row by each (B, W, 2) column, as (B, H, W, terms, C)."""
    height, width = rows[0].shape[1], columns[0].shape[1]
    affordable(len(images) * height * width * 4)
    down, across = np.divmod(np.arange(height * width), max(width, 1))
    terms = weighted_reads(
        images, [(rows[0][:, down], rows[1][:, down]), (columns[0][:, across], columns[1][:, across])]
    )
    return terms.reshape(len(images), height, width, *terms.shape[2:])


def _linear_reads(coordinates: Array, extent: int) -> Neighbours:
    positions, weights = neighbours(clamped(coordinates, extent))
    return clamped(positions, extent), weights


def roi_align_calls(draw: Draw) -> Call:
    x = _draw_images(draw)
    transformation = draw.choice((None, "half_pixel", "output_half_pixel"))
    widened = draw.opset < 16 or transformation == "output_half_pixel"
    boxes, scale = _draw_scaled_boxes(draw, x, ordered=not (widened and draw.chance(0.2)))
    return draw.call(
        x,
        boxes.astype(x.dtype),
        draw.tensor(2, (len(boxes),), between=(0, len(x) - 1)),
        mode=draw.choice((None, "avg", "max")),
        output_height=draw.maybe(draw.integer(1, 4), 0.8),
        output_width=draw.maybe(draw.integer(1, 7), 0.8),
        sampling_ratio=draw.maybe(draw.integer(0, 3), 0.6),
        spatial_scale=scale,
        coordinate_transformation_mode=transformation,
    )


def _aligned_size(call: Call) -> Shape:
    return call.attr("output_height"), call.attr("output_width")


def _bin_reads(
    call: Call, start: float, end: float, bins: int, extent: int, *, exact: bool
) -> tuple[Neighbours, Array]:
    """The reads of one region along one axis, and the bins that have a sample too near the edge to call."""
    length = end - start
    if call.attr("coordinate_transformation_mode") == "half_pixel":
        start -= 0.5
        if length < 0:
            raise UnspecifiedError("a region ends before it starts")
    else:
        length = max(length, 1)
    samples = call.attr("sampling_ratio")
    undecided = False
    if not samples:
        samples, error = math.ceil(length / bins), 0 if exact else COORDINATE_ERROR * (abs(start) + abs(end) + 1)
        undecided = math.ceil((length - error) / bins) != math.ceil((length + error) / bins) or not samples
    samples = max(samples, 1)
    affordable(bins * samples)
    at = start + (np.arange(bins * samples) + 0.5) * (length / (bins * samples))
    # Within a pixel of the image a sample takes the edge's value, and beyond that it is 0.
    beyond = np.maximum(-1 - at, at - extent)
    positions, weights = _linear_reads(at[None], extent)
    doubtful: Any = in_doubt(beyond, abs(start) + length, exact=False).reshape(bins, samples).any(axis=1)
    return (positions, weights * (beyond <= 0)[:, None]), doubtful | undecided


def roi_align(call: Call) -> Any:
    x, (height, width) = wide(call[0]), _aligned_size(call)
    shape = fits((len(call[1]), x.shape[1], height, width), call[0].dtype)
    affordable(shape[0] * _LOOP_COST)
    boxes = wide(call[1]) * call.attr("spatial_scale")
    exact, maximum = is_dyadic(boxes), call.attr("mode") == "max"
    pooled, largest_terms, free = np.empty(shape), np.empty(shape), np.empty((shape[0], 1, height, width), bool)
    for region, ((left, top, right, bottom), image) in enumerate(zip(boxes.tolist(), call[2].tolist())):
        rows, free_rows = _bin_reads(call, top, bottom, height, x.shape[2], exact=exact)
        columns, free_columns = _bin_reads(call, left, right, width, x.shape[3], exact=exact)
        affordable(shape[0] * shape[1] * rows[0].size * columns[0].size)
        terms = _read_grid(x[image : image + 1], rows, columns)
        terms = terms.reshape(height, -1, width, terms.shape[2] // width, 4, shape[1])
        free[region] = free_rows[:, None] | free_columns
        if maximum:
            pooled[region] = terms.sum(axis=4).max(axis=(1, 3)).transpose(2, 0, 1)
            largest_terms[region] = terms.max(axis=(1, 3, 4)).transpose(2, 0, 1)
        else:
            pooled[region] = terms.sum(axis=4).mean(axis=(1, 3)).transpose(2, 0, 1)

    def result(values: Array) -> Close:
        ulps = 16 + 4 * (magnitude(boxes) + call.attr("sampling_ratio"))
        return Close(values, call[0].dtype, ulps, magnitude(x), free=free)

    # The spec's text takes the largest sample; its tests take the largest weighted corner of any sample.
    return either(lambda: result(largest_terms), lambda: result(pooled)) if maximum else result(pooled)


declare(
    "RoiAlign",
    roi_align_calls,
    [
        *_INDEXED_RULES,
        one_of("mode", "avg", "max"),
        one_of("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
        Rule("sampling_ratio-non-negative", lambda call: call.attr("sampling_ratio") >= 0, "sampling_ratio counts."),
        *_output_size_rules(_aligned_size),
        _ORDINARY_REGIONS,
    ],
    roi_align,
)


def max_roi_pool_calls(draw: Draw) -> Call:
    x = _draw_images(draw)
    boxes, scale = _draw_scaled_boxes(draw, x, ordered=not draw.chance(0.1))
    images = draw.tensor(np.dtype(np.int64), (len(boxes), 1), between=(0, len(x) - 1))
    rois = np.hstack([images, boxes]).astype(x.dtype)
    return draw.call(x, rois, pooled_shape=(draw.integer(1, 4), draw.integer(1, 7)), spatial_scale=scale)


def _bin_members(first: Array, last: Array, bins: int, extent: int) -> tuple[Array, Array]:
    """Which pixels of an axis each region's bins cover, and the bins whose ends depend on float32's rounding."""
    lengths = np.maximum(last - first + 1, 1)[:, None]
    edges = np.arange(bins + 1) * lengths / bins
    rounded = np.arange(bins + 1, dtype=FLOAT) * (lengths.astype(FLOAT) / FLOAT.type(bins))
    pixels = np.arange(extent) - first[:, None, None]
    members, of_rounded = (
        (pixels >= np.floor(each[:, :-1, None])) & (pixels < np.ceil(each[:, 1:, None])) for each in (edges, rounded)
    )
    return members, (members != of_rounded).any(axis=2)


def max_roi_pool(call: Call) -> Close:
    """The spec names the operation only, so the bins are those of Fast R-CNN, which defined it."""
    x, rois, (height, width) = call[0], call[1], call.attrs["pooled_shape"]
    shape = fits((len(rois), x.shape[1], height, width), x.dtype)
    affordable(max(shape[0], 1) * shape[1] * (x.shape[2] + height) * (x.shape[3] + 1) * (width + height))
    corners = wide(rois[:, 1:] * x.dtype.type(call.attr("spatial_scale")))
    left, top, right, bottom = np.trunc(corners + np.copysign(0.5, corners)).T
    rows, free_rows = _bin_members(top, bottom, height, x.shape[2])
    columns, free_columns = _bin_members(left, right, width, x.shape[3])
    images = wide(x)[rois[:, 0].astype(np.intp)]
    by_column = np.where(columns[:, None, None], images[:, :, :, None], -np.inf).max(axis=4)
    maxima = np.where(rows[:, None, :, :, None], by_column[:, :, None], -np.inf).max(axis=3)
    free = free_rows[:, None, :, None] | free_columns[:, None, None]
    return Close(np.where(np.isinf(maxima), 0, maxima), x.dtype, ulps=0, free=free)


declare(
    "MaxRoiPool",
    max_roi_pool_calls,
    [
        *_images_rules(5),
        _batch_rule(lambda call: call[1][:, 0]),
        Rule("pooled_shape-length", lambda call: len(call.attrs["pooled_shape"]) == 2, "pooled_shape is (H, W)."),
        *_output_size_rules(lambda call: call.attrs["pooled_shape"]),
        Assumption("batch-index-whole", lambda call: not (call[1][:, 0] % 1).any(), "A batch index is an integer."),
        _ORDINARY_REGIONS,
    ],
    max_roi_pool,
)


def crop_and_resize_calls(draw: Draw) -> Call:
    x = _draw_images(draw)
    boxes = _draw_boxes(draw, (1, 1), ordered=not draw.chance(0.3))
    return draw.call(
        x,
        boxes.astype(x.dtype),
        draw.tensor(2, (len(boxes),), between=(0, len(x) - 1)),
        draw.array(draw.integers(2, 1, 6), 3),
        mode=draw.choice((None, "bilinear", "nearest")),
        extrapolation_value=draw.maybe(draw.choice((10, -1.5, 0))),
    )


def _crop_reads(call: Call, axis: int) -> tuple[Neighbours, Array, Array]:
    """The reads of all regions along an axis, the samples outside the image, and those too near a step to call."""
    extent, size = call[0].shape[2 + axis], int(call[3][axis])
    start, end = (wide(call[1][:, column, None]) * (extent - 1) for column in (axis, axis + 2))
    at = start + (end - start) * np.arange(size) / (size - 1) if size > 1 else (start + end) / 2
    exact, span = is_dyadic(at) and is_dyadic(call[1]), extent + magnitude(at)
    beyond = np.maximum(-at, at - (extent - 1))
    free = in_doubt(beyond, span, exact=exact)
    if call.attr("mode") != "nearest":
        return _linear_reads(at, extent), beyond > 0, free
    # The documentation does not say which way a tie goes.
    free |= in_doubt(at - np.floor(at) - 0.5, span, exact=False)
    return (clamped(np.rint(at), extent).astype(np.intp)[..., None], np.ones((*at.shape, 1))), beyond > 0, free


def crop_and_resize(call: Call) -> Close:
    x = call[0]
    shape = fits((len(call[1]), x.shape[1], *call[3].tolist()), x.dtype)
    affordable(shape[0] * math.prod(x.shape[1:]))
    (rows, *row_marks), (columns, *column_marks) = _crop_reads(call, 0), _crop_reads(call, 1)
    outside, free = (down[:, None, :, None] | across[:, None, None] for down, across in zip(row_marks, column_marks))
    samples = _read_grid(wide(x)[call[2]], rows, columns).sum(axis=3).transpose(0, 3, 1, 2)
    ulps = 0 if call.attr("mode") == "nearest" else 8 + 2 * sum(x.shape[2:]) * (1 + magnitude(call[1]))
    return Close(np.where(outside, call.attr("extrapolation_value"), samples), x.dtype, ulps, magnitude(x), free=free)


declare(
    "com.microsoft::CropAndResize",
    crop_and_resize_calls,
    [
        *_INDEXED_RULES,
        has_shape(3, lambda call: (2,), name="crop_size", described="(2,)"),
        one_of("mode", "bilinear", "nearest"),
        *_output_size_rules(lambda call: call[3].tolist()),
        _ORDINARY_REGIONS,
    ],
    crop_and_resize,
)
