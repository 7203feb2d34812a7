"""Gelu."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.ops._element_wise import unary_calls
from hypothesis_onnx.ops.activation.activations import gelu, gelu_with_bias, tanh_gelu
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import one_of


def gelu_by_attribute(call: Call) -> Close:
    return gelu_with_bias(call, tanh_gelu if call.attr("approximate") == "tanh" else gelu)


declare(
    "Gelu",
    unary_calls(approximate=(None, "tanh", "none", "tanh")),
    [one_of("approximate", "none", "tanh")],
    gelu_by_attribute,
    extremes=True,
)
