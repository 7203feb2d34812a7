"""MaxRoiPool."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.ops.object_detection._regions import (
    ORDINARY_REGIONS,
    batch_rule,
    draw_images,
    draw_scaled_boxes,
    images_rules,
    output_size_rules,
)
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule


def max_roi_pool_calls(draw: Draw) -> Call:
    x = draw_images(draw)
    boxes, scale = draw_scaled_boxes(draw, x, ordered=not draw.chance(0.1))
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
    if 0 in shape:
        return Close(np.empty(shape), x.dtype)
    affordable(max(shape[0], 1) * shape[1] * (x.shape[2] + height) * (x.shape[3] + 1) * (width + height))
    # The type in which the corners are scaled is open, and may decide how they round.
    scaled = (rois[:, 1:].astype(each) * each.type(call.attr("spatial_scale")) for each in (FLOAT, x.dtype))
    corners, in_own_type = (np.trunc(each + np.copysign(0.5, each)) for each in map(wide, scaled))
    left, top, right, bottom = corners.T
    rows, free_rows = _bin_members(top, bottom, height, x.shape[2])
    columns, free_columns = _bin_members(left, right, width, x.shape[3])
    images = wide(x)[rois[:, 0].astype(np.intp)]
    by_column = np.where(columns[:, None, None], images[:, :, :, None], -np.inf).max(axis=4)
    maxima = np.where(rows[:, None, :, :, None], by_column[:, :, None], -np.inf).max(axis=3)
    free = free_rows[:, None, :, None] | free_columns[:, None, None]
    free |= (corners != in_own_type).any(axis=1)[:, None, None, None]
    return Close(np.where(np.isinf(maxima), 0, maxima), x.dtype, ulps=0, free=free)


declare(
    "MaxRoiPool",
    max_roi_pool_calls,
    [
        *images_rules(5),
        batch_rule(lambda call: call[1][:, 0]),
        Rule("pooled_shape-length", lambda call: len(call.attrs["pooled_shape"]) == 2, "pooled_shape is (H, W)."),
        *output_size_rules(lambda call: call.attrs["pooled_shape"]),
        Assumption(
            "batch-index-whole",
            lambda call: not (call[1][:, 0] % 1).any(),
            "The spec gives no meaning to a batch index with a fraction.",
        ),
        ORDINARY_REGIONS,
    ],
    max_roi_pool,
)
