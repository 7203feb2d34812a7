"""CropAndResize."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops._interpolation import (
    Neighbours,
    clamped,
    in_doubt,
    is_dyadic,
    magnitude,
)
from hypothesis_onnx.ops.object_detection._regions import (
    INDEXED_RULES,
    ORDINARY_REGIONS,
    draw_boxes,
    draw_images,
    linear_reads,
    output_size_rules,
    read_grid,
)
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Rule, has_shape, one_of


def crop_and_resize_calls(draw: Draw) -> Call:
    x = draw_images(draw)
    boxes = draw_boxes(draw, (1, 1), ordered=not draw.chance(0.3))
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
    exact, span = extent == 1 or (is_dyadic(at) and is_dyadic(call[1])), extent + magnitude(at)
    beyond = np.maximum(-at, at - (extent - 1))
    free = in_doubt(beyond, span, exact=exact)
    if call.attr("mode") != "nearest":
        return linear_reads(at, extent), beyond > 0, free
    # The documentation does not say which way a tie goes.
    free |= in_doubt(at - np.floor(at) - 0.5, span, exact=False)
    return (clamped(np.rint(at), extent).astype(np.intp)[..., None], np.ones((*at.shape, 1))), beyond > 0, free


def crop_and_resize(call: Call) -> Close:
    x = call[0]
    shape = fits((len(call[1]), x.shape[1], *call[3].tolist()), x.dtype)
    if 0 in shape:
        return Close(np.empty(shape), x.dtype)
    affordable(shape[0] * math.prod(x.shape[1:]))
    (rows, *row_marks), (columns, *column_marks) = _crop_reads(call, 0), _crop_reads(call, 1)
    outside, free = (down[:, None, :, None] | across[:, None, None] for down, across in zip(row_marks, column_marks))
    samples = read_grid(wide(x)[call[2]], rows, columns).sum(axis=3).transpose(0, 3, 1, 2)
    ulps = 0 if call.attr("mode") == "nearest" else 8 + 2 * sum(x.shape[2:]) * (1 + magnitude(call[1]))
    return Close(np.where(outside, call.attr("extrapolation_value"), samples), x.dtype, ulps, magnitude(x), free=free)


declare(
    "com.microsoft::CropAndResize",
    crop_and_resize_calls,
    [
        *INDEXED_RULES,
        has_shape(3, lambda call: (2,), name="crop_size", described="(2,)"),
        Rule("crop_size-positive", lambda call: call[3].min() > 0, "Both entries of crop_size need to be positive."),
        one_of("mode", "bilinear", "nearest"),
        *output_size_rules(lambda call: call[3].tolist()),
        ORDINARY_REGIONS,
    ],
    crop_and_resize,
)
