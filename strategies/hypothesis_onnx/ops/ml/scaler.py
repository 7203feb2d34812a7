"""Scaler."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, elements, size
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule


def scaler_calls(draw: Draw) -> Call:
    shape = (101, 100) if draw.chance(0.02) else () if draw.chance(0.01) else draw.shape(1, 3)
    count = draw.choice((1, shape[-1] or 1)) if len(shape) in (1, 2) else 1
    return draw.call(draw.tensor(0, shape), offset=draw.tensor(FLOAT, (count,)), scale=draw.tensor(FLOAT, (count,)))


def scaler(call: Call) -> Close:
    data, shape = wide(call[0]), (-1,)[: call[0].ndim]
    offset, scale = (wide(elements(call, name)).reshape(shape) for name in ("offset", "scale"))
    # Rounding X to float can decide whether the difference is 0, and so whether an infinite scale gives NaN.
    undecided = np.isinf(scale) & (np.abs(data - offset) <= dtypes.epsilon(FLOAT) * np.abs(data))
    return Close((data - offset) * scale, FLOAT, scale=np.abs(data * scale), free=undecided)


declare(
    ML + "Scaler",
    scaler_calls,
    [
        Rule(
            "scale-offset-length",
            lambda call: size(call, "scale") == size(call, "offset"),
            "scale has the same length as offset.",
        ),
        Assumption("scale-given", lambda call: size(call, "scale"), "scale and offset have no defaults."),
        Assumption(
            "X-rows",
            lambda call: size(call, "scale") == 1 or call[0].ndim in (1, 2),
            "The spec gives a scale per feature a meaning only for [N, F].",
        ),
        Rule(
            "scale-length",
            lambda call: size(call, "scale") in (1, *call[0].shape[-1:]),
            "scale holds one value, or one per feature.",
        ),
        NO_EMPTY_LIST,
    ],
    scaler,
    nonfinite=Propagates(),
)
