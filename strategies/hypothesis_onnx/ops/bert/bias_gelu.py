"""BiasGelu and FastGelu."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops._element_wise import operand, operand_shape
from hypothesis_onnx.ops.activation.activations import gelu, gelu_with_bias, tanh_gelu
from hypothesis_onnx.rules import Rule, excused, has_shape
from hypothesis_onnx.shapes import broadcast


def biased_calls(draw: Draw) -> Call:
    shape = operand_shape(draw, 1)
    required = draw.schema.inputs[1].option == "single"
    if not required and draw.chance(0.02):
        return draw.call(operand(draw, 0, ()))
    return draw.call(operand(draw, 0, shape), draw.tensor(1, shape[-1:]) if required or draw.chance() else None)


_BIAS_RULES = excused(
    lambda call: broadcast(call[0].shape, call[1].shape) is not None,
    Rule("input-rank", lambda call: call[0].ndim or call.optional(1) is None, "With a bias, the input has an axis."),
    has_shape(1, lambda call: call[0].shape[-1:], name="bias", described="the last dimension of the input"),
)
declare("com.microsoft::BiasGelu", biased_calls, _BIAS_RULES, lambda call: gelu_with_bias(call, gelu), extremes=True)
declare(
    "com.microsoft::FastGelu", biased_calls, _BIAS_RULES, lambda call: gelu_with_bias(call, tanh_gelu), extremes=True
)
