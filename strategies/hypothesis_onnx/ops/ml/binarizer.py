"""Binarizer."""

import math

import numpy as np

from hypothesis_onnx.declaration import declare
from hypothesis_onnx.generation.values import TAME_FLOAT_STYLES
from hypothesis_onnx.ops.ml._attributes import ML

declare(
    ML + "Binarizer",
    lambda draw: draw.call(
        draw.tensor(
            0, draw.shape(), style="special" if draw.chance(0.03) else draw.choice((*TAME_FLOAT_STYLES, "vast"))
        ),
        threshold=draw.choice((None, 1.0, 0.0, -0.5, 1000.0, math.inf, -math.inf)),
    ),
    [],
    lambda call: np.asarray(call[0] > call.attr("threshold")).astype(call[0].dtype),
    extremes=True,
)
