"""LpNormalization."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.math._products import running_sum_ulps
from hypothesis_onnx.ops.nn._standardizing import VANISHING
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    axis_in_range,
    one_of,
)


def lp_normalization_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    return draw.call(draw.tensor(0, shape), axis=draw.maybe(draw.axis(len(shape)), 0.7), p=draw.choice((None, 1, 2, 1)))


def lp_normalization(call: Call) -> Close:
    x, axis, power = wide(call[0]), call.attr("axis"), call.attr("p")
    total = (np.abs(x) ** power).sum(axis, keepdims=True)
    y = np.where(total == 0, 0, x / total ** (1 / power))
    ulps = 2 + running_sum_ulps(x.shape[axis], call[0].dtype)
    return Close(y, call[0].dtype, ulps, free=(total > 0) & (total < VANISHING))


declare(
    "LpNormalization",
    lp_normalization_calls,
    [axis_in_range(default=-1), one_of("p", 1, 2)],
    lp_normalization,
    nonfinite=Confined(),
)
