"""ConcatFromSequence."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Sequence
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.ops.tensor.concat import join_rules, joinable_parts
from hypothesis_onnx.ops.tensor.split import PART_COUNTS
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import flags


def concat_from_sequence_calls(draw: Draw) -> Call:
    if not draw.chance():
        parts, axis = joinable_parts(draw)
        return draw.call(Sequence(draw.dtype(0), parts), axis=axis, new_axis=draw.maybe(0))
    shape = data_shape(draw, limit=100)
    parts = [draw.tensor(0, shape) for _ in range(draw.choice(PART_COUNTS))]
    return draw.call(Sequence(draw.dtype(0), parts), axis=draw.axis(len(shape) + 1), new_axis=1)


def concat_from_sequence(call: Call) -> Array:
    parts, axis = call.inputs[0].items, call.attr("axis")
    for part in parts:
        affordable(max(part.shape, default=0))
    return np.stack(parts, axis) if call.attr("new_axis") else np.concatenate(parts, axis)


declare(
    "ConcatFromSequence",
    concat_from_sequence_calls,
    [flags("new_axis"), *join_rules(lambda call: call.inputs[0].items)],
    concat_from_sequence,
    extremes=True,
)
