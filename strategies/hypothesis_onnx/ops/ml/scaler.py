"""Scaler."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, size, weights
from hypothesis_onnx.ops.ml.imputer import HAS_FEATURES
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule


def scaler_calls(draw: Draw) -> Call:
    shape = (101, 100) if draw.chance(0.02) else draw.shape(1, 3)
    count = draw.choice((1, shape[-1] or 1)) if len(shape) < 3 else 1
    return draw.call(draw.tensor(0, shape), offset=draw.tensor(FLOAT, (count,)), scale=draw.tensor(FLOAT, (count,)))


def scaler(call: Call) -> Close:
    data, offset, scale = wide(call[0]), weights(call, "offset"), weights(call, "scale")
    return Close((data - offset) * scale, FLOAT, scale=np.abs(data * scale))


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
        HAS_FEATURES,
        Assumption(
            "X-rows",
            lambda call: size(call, "scale") == 1 or call[0].ndim <= 2,
            "The spec gives a scale per feature a meaning only for [N, F].",
        ),
        Rule(
            "scale-length",
            lambda call: size(call, "scale") in (1, call[0].shape[-1]),
            "scale holds one value, or one per feature.",
        ),
        NO_EMPTY_LIST,
    ],
    scaler,
)
