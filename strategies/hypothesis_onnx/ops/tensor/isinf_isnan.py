"""IsInf and IsNaN."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops._element_wise import FLAG, exact, unary_calls
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import flags


def is_inf(call: Call) -> Array:
    x = wide(call[0])
    positive, negative = bool(call.attr("detect_positive")), bool(call.attr("detect_negative"))
    return np.asarray(((x == np.inf) & positive) | ((x == -np.inf) & negative))


exact("IsNaN", lambda x: np.isnan(wide(x)))
declare(
    "IsInf",
    unary_calls(detect_positive=FLAG, detect_negative=FLAG),
    [flags("detect_positive", "detect_negative")],
    is_inf,
    extremes=True,
)
