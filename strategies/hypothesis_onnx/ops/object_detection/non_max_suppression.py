"""NonMaxSuppression."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, INT64_MAX, Array
from hypothesis_onnx.ops._interpolation import is_dyadic
from hypothesis_onnx.results import UnspecifiedError, affordable, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, flags, has_rank, has_shape, single_value

_PARAMETERS = {2: "max_output_boxes_per_class", 3: "iou_threshold", 4: "score_threshold"}
_OVERLAP_ERROR = 1e-6


def non_max_suppression_calls(draw: Draw) -> Call:
    batches, classes, count = draw.extent(high=2), draw.extent(high=3), draw.integer(1, 4) + draw.extent(high=33) - 1
    if draw.room:
        batches, classes, count = 1, draw.choice((1, 2, 4)), draw.integer(500, 600)
    centred = draw.maybe(draw.choice((1, 1, 1, 0)))
    boxes = draw.tensor(FLOAT, (batches, count, 4), between=(0 if centred else -2, 4))
    # On a coarse grid boxes coincide, touch, have no area, and overlap by exactly the threshold.
    if not draw.chance(0.4):
        boxes = np.rint(boxes)
    scores = draw.tensor(FLOAT, (batches, classes, count))
    lowest = scores.flat[0] if scores.size and draw.chance(0.03) else draw.choice((0.1, -0.7, 1.3, 0.4, 1000.3, -1e9))

    def parameter(value: float, index: int, probability: float) -> Array | None:
        return draw.maybe(draw.array(draw.choice((value, [value])), index), probability)

    return draw.call(
        boxes,
        scores,
        parameter(draw.choice((3, 1, 2, count, 100, 100, INT64_MAX, 2**31, 2**32, 0)), 2, 0.95),
        parameter(draw.choice((0.5, 0.25, 0.1, 0, 1, 0.7, 1 / 3)), 3, 0.8),
        parameter(lowest, 4, 0.5),
        center_point_box=centred,
    )


def _parameter(call: Call, index: int, default: float) -> Any:
    return default if (tensor := call.optional(index)) is None else tensor.item()


def _overlaps(call: Call) -> Array:
    """The intersection over union of every pair of boxes in a batch."""
    first, second = call[0][..., :2], call[0][..., 2:]
    if call.attr("center_point_box"):
        first, second = first - second / 2, first + second / 2
    low, high = wide(np.minimum(first, second)), wide(np.maximum(first, second))
    sides = np.maximum(np.minimum(high[:, :, None], high[:, None]) - np.maximum(low[:, :, None], low[:, None]), 0)
    shared, areas = sides[..., 0] * sides[..., 1], (high - low).prod(axis=2)
    if ((shared > 0) & (shared < 1e-30)).any():
        raise UnspecifiedError("an area is too small for float32")
    return shared / np.maximum(areas[:, :, None] + areas[:, None] - shared, 1e-300)  # type: ignore[no-any-return]


def _conflicts(call: Call) -> Array:
    overlaps, threshold = _overlaps(call), _parameter(call, 3, 0)
    near = (np.abs(overlaps - threshold) < _OVERLAP_ERROR * threshold) & ~np.eye(overlaps.shape[1], dtype=bool)
    # With exact areas only the division rounds, and float32 decides the comparison.
    if near.any() and not is_dyadic(call[0]):
        raise UnspecifiedError("rounding decides whether an overlap exceeds the threshold")
    return overlaps.astype(FLOAT) > threshold  # type: ignore[no-any-return]


def non_max_suppression(call: Call) -> Array:
    scores, most, lowest = call[1], _parameter(call, 2, 0), _parameter(call, 4, -np.inf)
    batches, classes, count = scores.shape
    affordable((batches + 1) * (classes + 1) * (count + 20) ** 2)
    conflicts = _conflicts(call)
    # Of equal scores the first box wins, as in the spec's tests.
    ranking = np.argsort(-scores, axis=2, kind="stable").tolist()
    selected = []
    for batch, category in np.ndindex(batches, classes):
        removed, remaining = scores[batch, category] < lowest, most
        for box in ranking[batch][category]:
            if remaining > 0 and not removed[box]:
                selected.append((batch, category, box))
                removed |= conflicts[batch, box]
                remaining -= 1
    return np.array(selected, INT64).reshape(-1, 3)


declare(
    "NonMaxSuppression",
    non_max_suppression_calls,
    [
        has_rank(1, 3, name="scores"),
        has_shape(
            0,
            lambda call: (len(call[1]), call[1].shape[2], 4),
            name="boxes",
            described="(batches, boxes, 4) for scores of (batches, classes, boxes)",
        ),
        # The spec's own tests give these as vectors of one element.
        *[single_value(index, name=name)[0] for index, name in _PARAMETERS.items()],
        Rule(
            "parameters-scalar",
            lambda call: all(each is None or each.ndim <= 1 for each in call.inputs[2:]),
            "The limit and the thresholds are scalars.",
            lenient=True,
        ),
        Rule("iou_threshold-range", lambda call: 0 <= _parameter(call, 3, 0) <= 1, "iou_threshold lies in [0, 1]."),
        flags("center_point_box"),
        Refusable(
            "limit-non-negative",
            lambda call: _parameter(call, 2, 0) >= 0,
            "The spec does not say that the limit may be negative, which no box fits under.",
        ),
        Assumption(
            "sides-non-negative",
            lambda call: not call.attr("center_point_box") or not (call[0][..., 2:] < 0).any(),
            "A negative width or height has no meaning.",
        ),
    ],
    non_max_suppression,
)
