"""Where."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops._element_wise import operand
from hypothesis_onnx.ops.math.element_wise_broadcast import broadcast_shapes, broadcasting


def where_calls(draw: Draw) -> Call:
    condition, *choices = broadcast_shapes(draw, 3)
    return draw.call(draw.tensor(0, condition), *(operand(draw, 1, shape) for shape in choices))


broadcasting("Where", lambda call: np.where(*call.inputs), where_calls)
