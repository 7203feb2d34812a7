"""TensorScatter."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.tensor._movement import data_shape, with_extent
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, excused, has_shape, one_of


def tensor_scatter_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 2)
    axis = draw.integer(1, len(shape) - 1)
    mode = draw.choice((None, "circular", "linear", "circular"))
    length = draw.integer(0 if draw.chance(0.1) else min(shape[axis], 1), shape[axis])
    last = 3 * shape[axis] if mode == "circular" else shape[axis] - length
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(0, with_extent(shape, axis, length)),
        draw.maybe(draw.tensor(INT64, shape[:1], between=(0, last)), 0.8),
        axis=None if axis == len(shape) - 2 and draw.chance() else axis - len(shape) * draw.chance(),
        mode=mode,
    )


def _write_indices(call: Call) -> list[int]:
    return [0] if call.optional(2) is None else call[2].tolist()


def _room(call: Call) -> int:
    """How much longer the cache is than the update."""
    return int(call[0].shape[call.attr("axis")] - call[1].shape[call.attr("axis")])


def _update_fits(call: Call) -> bool:
    cache, update, axis = call[0].shape, call[1].shape, call.attr("axis")
    return (
        len(cache) == len(update) and with_extent(cache, axis, 0) == with_extent(update, axis, 0) and _room(call) >= 0
    )


def tensor_scatter(call: Call) -> Array:
    result, axis = call[0].copy(), call.attr("axis")
    if call[1].size:
        cache, update = result.swapaxes(1, axis), call[1].swapaxes(1, axis)
        starts = np.array(_write_indices(call))[:, None] % cache.shape[1]
        cache[np.arange(len(cache))[:, None], (starts + np.arange(update.shape[1])) % cache.shape[1]] = update
    return result


declare(
    "TensorScatter",
    tensor_scatter_calls,
    [
        axis_in_range(),
        Rule("axis-not-batch", lambda call: call.attr("axis") % call[0].ndim, "axis is not the batch axis."),
        one_of("mode", "linear", "circular"),
        Rule("update-shape", _update_fits, "update has the shape of the cache, but may be shorter along the axis."),
        has_shape(2, lambda call: call[0].shape[:1], name="write_indices", described="[batch_size]"),
        Assumption(
            "write-indices-non-negative",
            lambda call: min(_write_indices(call), default=0) >= 0,
            "The spec gives no meaning to a negative write index.",
        ),
        *excused(
            lambda call: not call[1].size,
            Rule(
                "write-inside",
                lambda call: call.attr("mode") == "circular" or max(_write_indices(call), default=0) <= _room(call),
                "In linear mode, write_indices + sequence_length is at most max_sequence_length.",
            ),
        ),
    ],
    tensor_scatter,
    extremes=True,
)
