"""Shape and Size."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, INT64_MAX, INT64_MIN
from hypothesis_onnx.ops.tensor._movement import (
    data_shape,
)


def shape_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=40)
    bounds = (*range(len(shape) + 2), *range(-len(shape) - 2, 0), INT64_MAX, INT64_MIN)
    return draw.call(draw.tensor(0, shape), start=draw.maybe(draw.choice(bounds)), end=draw.maybe(draw.choice(bounds)))


declare(
    "Shape",
    shape_calls,
    reference=lambda call: np.array(call[0].shape[call.attr("start") : call.attr("end")], INT64),
    extremes=True,
)
declare("Size", shape_calls, reference=lambda call: np.array(call[0].size, INT64), extremes=True)
