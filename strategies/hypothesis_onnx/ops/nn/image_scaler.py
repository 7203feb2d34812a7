"""ImageScaler."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, has_rank, is_empty


def image_scaler_calls(draw: Draw) -> Call:
    shape = (draw.extent(high=2), draw.integer(1, 4), *draw.shape(2, 2, limit=200))
    scale = draw.maybe(draw.choice((2, 0.5, 1 / 255, -1, 0)), 0.8)
    return draw.call(draw.tensor(0, shape), scale=scale, bias=draw.tensor(0, shape[1:2]))


def image_scaler(call: Call) -> Close:
    scaled, bias = wide(call[0]) * call.attr("scale"), np.reshape(call.attrs["bias"], (-1, 1, 1))
    overflows = np.isfinite(scaled) & (np.abs(scaled) > dtypes.largest(call[0].dtype))
    return Close(scaled + bias, call[0].dtype, scale=np.abs(bias), free=overflows)


declare(
    "ImageScaler",
    image_scaler_calls,
    [
        *excused(is_empty, has_rank(0, 4, name="input")),
        Assumption("bias-given", lambda call: call.attrs.get("bias"), "The schema gives no default for bias."),
        Rule(
            "bias-length", lambda call: len(call.attrs["bias"]) == call[0].shape[1], "bias has one entry per channel."
        ),
    ],
    image_scaler,
    nonfinite=Propagates(),
)
