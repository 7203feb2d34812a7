"""Reading a tensor between its elements: the filters that resizing and sampling operators share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hypothesis_onnx.dtypes import FLOAT, Array, DType
from hypothesis_onnx.results import Close, affordable

Neighbours = tuple[Array, Array]  # positions and their weights, along one more axis than the coordinates have
# How far float32 arithmetic may move a coordinate, relative to the extent that it spans.
COORDINATE_ERROR = 1e-6


def neighbours(coordinates: Array, cubic_a: float | None = None, shrink: float = 1.0) -> Neighbours:
    """The elements that a linear or cubic filter reads. A `shrink` under 1 widens the filter, to antialias."""
    reach = math.ceil((1 if cubic_a is None else 2) / shrink)
    affordable(coordinates.size * reach * 2)
    positions = np.floor(coordinates)[..., None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(positions - coordinates[..., None]) * shrink
    if cubic_a is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((cubic_a + 2) * distance - (cubic_a + 3)) * distance**2 + 1
        weights = np.where(distance <= 1, near, cubic_a * (distance - 1) * np.minimum(distance - 2, 0) ** 2)
    return positions.astype(np.intp), weights


def clamped(positions: Array, extent: int) -> Array:
    """Positions with those outside an axis moved to its ends."""
    return np.minimum(np.maximum(positions, 0), extent - 1)


def zero_padded(reads: Neighbours, extent: int) -> Neighbours:
    """The same reads from an axis that has zeros beyond its ends."""
    inside = clamped(reads[0], extent)
    return inside, reads[1] * (inside == reads[0])


def weighted_reads(planes: Array, reads: Sequence[Neighbours]) -> Array:
    """The terms that add up to samples of (B, C, spatial...) planes, as (B, points, terms, C).

    `reads` has an entry per spatial axis, shaped (B, points, neighbours) and within bounds.
    """
    batch, channels, *spatial = planes.shape
    points = reads[0][0].shape[1]
    affordable(batch * points * max(channels, 1) * math.prod([each.shape[2] for each, _ in reads]))
    position, weight = np.arange(batch)[:, None, None], np.ones((1, 1, 1))
    for extent, (positions, weights) in zip(spatial, reads):
        shape = (batch, points, position.shape[2] * positions.shape[2])
        position = (position[..., None] * extent + positions[:, :, None]).reshape(shape)
        weight = (weight[..., None] * weights[:, :, None]).reshape(shape)
    cells = planes.reshape(batch, channels, math.prod(spatial)).transpose(0, 2, 1)
    return cells.reshape(batch * math.prod(spatial), channels).take(position, axis=0) * weight[..., None]


def is_dyadic(numbers: Any) -> bool:
    """Whether numbers are small multiples of 1/64, with which float32 arithmetic stays exact."""
    scaled = np.asarray(numbers, np.float64) * 64
    return bool(((scaled == np.rint(scaled)) & (np.abs(scaled) <= 4096)).all())


def in_doubt(gap: Array, extent: Any, *, exact: bool) -> Array:
    """Where rounding decides on which side of a threshold a coordinate falls, given its `gap` from it.

    When the coordinates are `exact`, one that lies right on the threshold is not in doubt: the spec decides it.
    """
    near = np.abs(gap) < COORDINATE_ERROR * (extent + 1)
    return near & (gap != 0) if exact else near  # type: ignore[no-any-return]


def interpolated(value: Array, dtype: DType, ulps: float, scale: Any, free: Any = None) -> Close:
    """Samples whose coordinates and weights are off by `ulps` steps of float32 or wider, even for a 16-bit type."""
    if dtype.itemsize > 2:
        return Close(value, dtype, ulps, scale, free=free)
    return Close(value, dtype, 1, scale, Close(value, FLOAT, ulps, scale).tolerance(), free)


def magnitude(tensor: Array) -> float:
    """The largest absolute value. It bounds what an error in a coordinate does to a sample."""
    return float(np.abs(tensor).max(initial=0))
