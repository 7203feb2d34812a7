"""Shrink."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.dtypes import FLOATS
from hypothesis_onnx.ops._element_wise import representable, unary_calls
from hypothesis_onnx.ops.activation.activations import OPTIONAL_COEFFICIENTS
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption


def shrink(call: Call) -> Close:
    dtype, x = call[0].dtype, wide(call[0])
    bias, threshold = call.attr("bias"), call.attr("lambd")
    offset = np.where(x < -threshold, bias, -bias)
    kept = (x < -threshold) | (x > threshold)
    value = np.where(kept, x + offset, 0)
    if dtype in FLOATS:
        return Close(value, dtype, 2, abs(bias), free=np.isnan(x))
    low, high = dtypes.integer_range(dtype)
    whole = np.where(kept, call[0] + np.trunc(offset).astype(np.int64).astype(dtype), 0).astype(dtype)
    # The spec does not say how a fraction is rounded to an integer.
    return Close(whole, dtype, slack=int(bias % 1 != 0), free=(offset != 0) & ((value < low + 1) | (value > high - 1)))


declare(
    "Shrink",
    unary_calls(bias=OPTIONAL_COEFFICIENTS, lambd=(None, 0.0, 1.0, 1.5, 3.0, 100.0)),
    [
        representable("bias", "lambd"),
        Assumption("lambd-non-negative", lambda call: call.attr("lambd") >= 0, "The formula's cases do not overlap."),
    ],
    shrink,
    extremes=True,
)
