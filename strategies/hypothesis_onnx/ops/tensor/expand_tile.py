"""Expand and Tile."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import data_shape, flat_list
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    excused,
    has_shape,
    is_empty,
)
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def expand_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=600)
    source = tuple(1 if draw.chance(0.45) else each for each in shape[draw.choice((0, 0, 1, 2)) :])
    return draw.call(draw.tensor(0, source), draw.array(broadcastable_to(draw, shape)))


def _target(call: Call) -> tuple[int, ...]:
    return tuple(call[1].tolist())


def expand(call: Call) -> Array:
    shape = fits(broadcast(call[0].shape, _target(call)) or (), call[0].dtype)
    return np.broadcast_to(call[0], shape).copy()


declare(
    "Expand",
    expand_calls,
    [
        flat_list(1, name="shape"),
        *excused(
            lambda call: is_empty(call) or 0 in _target(call),
            Rule("shape-non-negative", lambda call: min(_target(call), default=0) >= 0, "No dimension is negative."),
        ),
        Rule(
            "shape-broadcasts",
            lambda call: broadcast(call[0].shape, _target(call)) is not None,
            "Aligned from the right, two dimensions are equal or one of them is 1.",
        ),
    ],
    expand,
    extremes=True,
)


def tile_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 0 if draw.chance(0.1) else 1, limit=40)
    # Repeating only the leading axes is a plain copy, which has its own paths.
    repeated = draw.choice((4, 1, 2, 4))
    repeats = [draw.choice((1, 2, 1, 3, 2)) if axis < repeated else 1 for axis in range(len(shape))]
    if shape and draw.chance(0.15):
        repeats[draw.axis(len(shape))] = draw.choice((0, 17, 5))
    if max(shape, default=0) > 2 and draw.chance(0.02):  # an output so large that its extent wraps round to a small one
        repeats[shape.index(max(shape))] = 2**64 // max(shape) + 1
    return draw.call(draw.tensor(0, shape), draw.array(repeats))


def tile(call: Call) -> Array:
    shape = fits([extent * count for extent, count in zip(call[0].shape, _target(call))], call[0].dtype)
    return np.empty(shape, call[0].dtype) if 0 in shape else np.tile(call[0], _target(call))


declare(
    "Tile",
    tile_calls,
    [
        has_shape(1, lambda call: (call[0].ndim,), name="repeats", described="[rank of input]"),
        *excused(
            is_empty,
            Rule("repeats-non-negative", lambda call: min(_target(call), default=0) >= 0, "No count is negative."),
        ),
        Assumption("inputs-of-opset-6", lambda call: False, "The first version takes other inputs.", until=5),
    ],
    tile,
    extremes=True,
)
