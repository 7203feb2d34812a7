"""RoiAlign."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, Array, Shape
from hypothesis_onnx.ops._alternatives import either
from hypothesis_onnx.ops._interpolation import (
    COORDINATE_ERROR,
    Neighbours,
    in_doubt,
    is_dyadic,
    magnitude,
)
from hypothesis_onnx.ops.object_detection._regions import (
    INDEXED_RULES,
    ORDINARY_REGIONS,
    draw_images,
    draw_scaled_boxes,
    linear_reads,
    output_size_rules,
    read_grid,
)
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, fits, wide
from hypothesis_onnx.rules import Rule, one_of

# What one turn of a Python loop costs, in elements of vectorised work.
_LOOP_COST = 2000


def roi_align_calls(draw: Draw) -> Call:
    x = draw_images(draw)
    transformation = draw.choice((None, "half_pixel", "output_half_pixel"))
    widened = draw.opset < 16 or transformation == "output_half_pixel"
    boxes, scale = draw_scaled_boxes(draw, x, ordered=not (widened and draw.chance(0.2)))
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
    positions, weights = linear_reads(at[None], extent)
    doubtful: Any = in_doubt(beyond, abs(start) + length, exact=False).reshape(bins, samples).any(axis=1)
    return (positions, weights * (beyond <= 0)[:, None]), doubtful | undecided


def roi_align(call: Call) -> Any:
    x, (height, width) = wide(call[0]), _aligned_size(call)
    shape = fits((len(call[1]), x.shape[1], height, width), call[0].dtype)
    if 0 in shape:
        return np.empty(shape, call[0].dtype)
    affordable(shape[0] * _LOOP_COST)
    boxes = wide(call[1]) * call.attr("spatial_scale")
    exact, maximum = is_dyadic(boxes), call.attr("mode") == "max"
    pooled, largest_terms, free = np.empty(shape), np.empty(shape), np.empty((shape[0], 1, height, width), bool)
    for region, ((left, top, right, bottom), image) in enumerate(zip(boxes.tolist(), call[2].tolist())):
        rows, free_rows = _bin_reads(call, top, bottom, height, x.shape[2], exact=exact)
        columns, free_columns = _bin_reads(call, left, right, width, x.shape[3], exact=exact)
        affordable(shape[0] * shape[1] * rows[0].size * columns[0].size)
        terms = read_grid(x[image : image + 1], rows, columns)
        terms = terms.reshape(height, -1, width, terms.shape[2] // width, 4, shape[1])
        free[region] = free_rows[:, None] | free_columns
        if maximum:
            pooled[region] = terms.sum(axis=4).max(axis=(1, 3)).transpose(2, 0, 1)
            largest_terms[region] = terms.max(axis=(1, 3, 4)).transpose(2, 0, 1)
        else:
            pooled[region] = terms.sum(axis=4).mean(axis=(1, 3)).transpose(2, 0, 1)

    def result(values: Array) -> Close:
        # Coordinates need single precision at least. Their error moves a sample along the image's slope.
        steps = 16 + 4 * (magnitude(boxes) + call.attr("sampling_ratio"))
        slack = 2 * steps * dtypes.epsilon(DOUBLE if call[0].dtype == DOUBLE else FLOAT) * magnitude(x)
        return Close(values, call[0].dtype, 2, magnitude(x), slack, free)

    # The spec's text takes the largest sample; its tests take the largest weighted corner of any sample.
    return either(lambda: result(largest_terms), lambda: result(pooled)) if maximum else result(pooled)


declare(
    "RoiAlign",
    roi_align_calls,
    [
        *INDEXED_RULES,
        one_of("mode", "avg", "max"),
        one_of("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
        Rule("sampling_ratio-non-negative", lambda call: call.attr("sampling_ratio") >= 0, "sampling_ratio counts."),
        *output_size_rules(_aligned_size),
        ORDINARY_REGIONS,
    ],
    roi_align,
)
