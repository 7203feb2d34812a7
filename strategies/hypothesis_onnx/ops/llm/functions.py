"""SwiGLU, CausalConvWithState and LinearAttention of ONNX's own domain, which run as the spec's functions.

The last two are narrower forms of the operators of `com.microsoft`, and share their references.
"""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops._element_wise import approximation_ulps, representable
from hypothesis_onnx.ops.activation.activations import OPTIONAL_COEFFICIENTS, sigmoid
from hypothesis_onnx.ops.bert import causal_conv_with_state, linear_attention
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Rule, has_shape


def swiglu_calls(draw: Draw) -> Call:
    shape = draw.shape()
    return draw.call(draw.tensor(0, shape), draw.tensor(0, shape), alpha=draw.choice(OPTIONAL_COEFFICIENTS))


def swiglu(call: Call) -> Close:
    gate, dtype = wide(call[0]), call[0].dtype
    product = gate * wide(call[1])
    return Close(product * sigmoid(call.attr("alpha") * gate), dtype, approximation_ulps(dtype), abs(product))


declare(
    "SwiGLU",
    swiglu_calls,
    [has_shape(1, lambda call: call[0].shape, name="B", described="that of A"), representable("alpha")],
    swiglu,
)


def causal_conv_calls(draw: Draw) -> Call:
    batch, channels, length = draw.extent(low=1, high=3), draw.extent(low=1, high=33), draw.extent(low=1, high=9)
    weight, bias, attrs = causal_conv_with_state.draw_filter(draw, channels)
    kept = (weight.shape[2] - 1) * ((draw.has("dilation") and attrs["dilation"]) or 1)
    state = draw.maybe(draw.tensor(0, (batch, channels, kept)), 0.7)
    return draw.call(draw.tensor(0, (batch, channels, length)), weight, bias, state, outputs=2, **attrs)


declare("CausalConvWithState", causal_conv_calls, causal_conv_with_state.RULES, causal_conv_with_state.causal_conv)
declare(
    "LinearAttention",
    lambda draw: linear_attention.linear_attention_calls(draw, ((1, 1, 1), (2, 2, 2), (2, 1, 1), (6, 2, 2))),
    [
        *linear_attention.RULES,
        Rule(
            "heads-grouped",
            lambda call: (
                call.attrs["q_num_heads"] >= call.attrs["kv_num_heads"]
                and call[1].shape[2] * call.attrs["q_num_heads"] == call[0].shape[2] * call.attrs["kv_num_heads"]
            ),
            "q_num_heads is a multiple of kv_num_heads, and key has kv_num_heads heads.",
        ),
    ],
    linear_attention.linear_attention,
)
