"""NonZero."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64
from hypothesis_onnx.ops.tensor._movement import data_shape, zeros_like


def non_zero_calls(draw: Draw) -> Call:
    data = draw.tensor(0, data_shape(draw, 0 if draw.chance(0.1) else 1))
    if draw.chance(0.6):
        data = np.where(draw.tensor(np.dtype(bool), data.shape), data, zeros_like(data))
    return draw.call(data)


declare(
    "NonZero",
    non_zero_calls,
    reference=lambda call: np.argwhere(call[0] != zeros_like(call[0])).T.astype(INT64),
    extremes=True,
)
