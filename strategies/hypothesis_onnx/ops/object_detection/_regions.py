"""What the operators over regions of interest share."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.ops._interpolation import (
    Neighbours,
    clamped,
    magnitude,
    neighbours,
    weighted_reads,
)
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import Assumption, Refusable, Rule, excused, has_rank, has_shape, is_empty

_SPATIAL_SCALES = (None, None, 1, 0.5, 2, 0.0625, 0.3)


def draw_images(draw: Draw) -> Array:
    if draw.room:
        return draw.tensor(0, (draw.integer(1, 2), draw.choice((8, 17, 32)), *draw.integers(2, 14, 32)))
    return draw.tensor(0, (draw.integer(1, 3), draw.choice((1, 2, 3, 1, 2, 9)), *draw.shape(2, 2, low=1, limit=100)))


def draw_boxes(draw: Draw, far_corner: tuple[float, float], *, ordered: bool) -> Array:
    """Rows of two corners. They are often on eighths of the image, and sometimes beyond it."""
    count = draw.choice((5, 9, 17, 33) if draw.room else (1, 2, 1, 2, 3, 5) * 4 + (17, 0))
    reach = draw.choice((0, 0, 0.25, 1))
    fractions = draw.tensor(np.dtype(float), (count, 2, 2), between=(-reach, 1 + reach))
    if draw.chance():
        fractions = np.rint(fractions * 8) / 8
    return ((np.sort(fractions, axis=1) if ordered else fractions) * far_corner).reshape(count, 4)


def draw_scaled_boxes(draw: Draw, x: Array, *, ordered: bool) -> tuple[Array, float | None]:
    scale = draw.choice(_SPATIAL_SCALES)
    return draw_boxes(draw, (x.shape[3], x.shape[2]), ordered=ordered) / (scale or 1), scale


def images_rules(columns: int) -> list[Rule]:
    return [
        *excused(is_empty, has_rank(0, 4, name="input")),
        has_shape(1, lambda call: (*call[1].shape[:1], columns), name="rois", described=f"(num_rois, {columns})"),
    ]


def batch_rule(indices: Callable[[Call], Array]) -> Rule:
    return Rule(
        "batch-index-range",
        lambda call: ((indices(call) > -1) & (indices(call) < len(call[0]))).all(),
        "Each region's batch index names an image of the input.",
    )


def output_size_rules(size: Callable[[Call], Shape]) -> list[Rule]:
    return [
        Rule("output-size-non-negative", lambda call: min(size(call)) >= 0, "No dimension of the output is negative."),
        Assumption(
            "sizes-present",
            lambda call: min(call[0].shape[2:]) > 0,
            "The spec does not say how to pool from an empty image.",
        ),
        Refusable(
            "output-present",
            lambda call: min(*size(call), call[0].shape[1]) > 0,
            "The spec does not say that a region may have no bins or no channels.",
        ),
    ]


INDEXED_RULES = [
    *images_rules(4),
    has_shape(2, lambda call: call[1].shape[:1], name="batch_indices", described="(num_rois,)"),
    batch_rule(lambda call: call[2]),
]
ORDINARY_REGIONS = Assumption(
    "regions-ordinary",
    lambda call: 0 < (scale := call.attr("spatial_scale", 1)) < 1e6 and magnitude(call[1]) * scale < 1e5,
    "The spec gives no meaning to a spatial_scale that is not positive, or to regions far beyond the image.",
)


def read_grid(images: Array, rows: Neighbours, columns: Neighbours) -> Array:
    """The terms of samples at each (B, H, 2) row by each (B, W, 2) column, as (B, H, W, terms, C)."""
    height, width = rows[0].shape[1], columns[0].shape[1]
    affordable(len(images) * height * width * 4)
    down, across = np.divmod(np.arange(height * width), max(width, 1))
    terms = weighted_reads(
        images, [(rows[0][:, down], rows[1][:, down]), (columns[0][:, across], columns[1][:, across])]
    )
    return terms.reshape(len(images), height, width, *terms.shape[2:])


def linear_reads(coordinates: Array, extent: int) -> Neighbours:
    positions, weights = neighbours(clamped(coordinates, extent))
    return clamped(positions, extent), weights
