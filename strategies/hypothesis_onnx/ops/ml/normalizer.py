"""Normalizer."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.ops.ml._attributes import ML, draw_rows
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import one_of, rank_between


def normalizer_calls(draw: Draw) -> Call:
    return draw.call(draw.tensor(0, draw_rows(draw, draw.extent())), norm=draw.choice((None, "L1", "L2", "MAX")))


def normalizer(call: Call) -> Close:
    data = wide(call[0])
    if call.attr("norm") == "MAX":
        divisor = data.max(-1, keepdims=True, initial=-np.inf)
    else:
        divisor = np.linalg.norm(data, 1 if call.attr("norm") == "L1" else 2, axis=-1, keepdims=True)
    # The output type is float, in which squares beyond these bounds overflow or vanish.
    largest = np.abs(data).max(-1, keepdims=True, initial=0)
    free = ~(largest < 1e17) | ((largest > 0) & (np.minimum(largest, np.abs(divisor) + (divisor == 0)) < 1e-9))
    return Close(data / np.where(divisor == 0, 1, divisor), FLOAT, ulps=4 + data.shape[-1], slack=1e-9, free=free)


declare(
    ML + "Normalizer",
    normalizer_calls,
    [rank_between(0, 1, 2, name="X"), one_of("norm", "MAX", "L1", "L2")],
    normalizer,
    extremes=True,
)
