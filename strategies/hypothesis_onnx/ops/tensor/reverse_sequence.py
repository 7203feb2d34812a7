"""ReverseSequence."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.rules import (
    Rule,
    excused,
    has_shape,
    is_empty,
    rank_between,
)


def reverse_sequence_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 2)
    time = draw.integer(0, 1)
    lengths = draw.tensor(INT64, (shape[1 - time],), between=(min(draw.choice((1, 0)), shape[time]), shape[time]))
    if not time and not draw.chance():
        return draw.call(draw.tensor(0, shape), lengths)
    return draw.call(draw.tensor(0, shape), lengths, time_axis=time, batch_axis=1 - time)


def reverse_sequence(call: Call) -> Array:
    time = call.attr("time_axis")
    data, lengths = call[0].swapaxes(0, time), call[1]
    steps = np.arange(len(data))[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return data[sources, np.arange(len(lengths))].swapaxes(0, time)


declare(
    "ReverseSequence",
    reverse_sequence_calls,
    [
        rank_between(0, 2, name="input"),
        Rule(
            "axes-pair",
            lambda call: {call.attr("time_axis"), call.attr("batch_axis")} == {0, 1},
            "One of time_axis and batch_axis is 0 and the other is 1.",
        ),
        has_shape(1, lambda call: (call[0].shape[call.attr("batch_axis")],), name="sequence_lens", described="[batch]"),
        *excused(
            is_empty,
            Rule(
                "lengths-range",
                lambda call: ((call[1] >= 0) & (call[1] <= call[0].shape[call.attr("time_axis")])).all(),
                "Each length lies between 0 and the extent of the time axis.",
            ),
        ),
    ],
    reverse_sequence,
    extremes=True,
)
