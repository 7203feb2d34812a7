"""QAttention."""

from typing import Any

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._key_masks import draw_key_mask
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    activations,
    draw_head_size,
    draw_heads,
    has,
    shape_among,
    single_count,
)
from hypothesis_onnx.ops.bert.attention import (
    BIAS,
    draw_attributes,
    draw_context,
    projected_attention,
    projection_rules,
)
from hypothesis_onnx.ops.quantization._quantized import weights
from hypothesis_onnx.results import wide

_INPUT_SCALE, _WEIGHT_SCALE, _QUANTIZED_MASK, _INPUT_ZERO, _WEIGHT_ZERO, _QUANTIZED_PAST = range(3, 9)


def quantized_attention_calls(draw: Draw) -> Call:
    heads, size, cached = draw_heads(draw, draw.integer(1, 3)), draw_head_size(draw), draw.chance(0.35)
    shape, scores, past = draw_context(draw, heads, size, cached=cached)
    columns = (3 * heads * size,)
    return draw.call(
        draw.tensor(0, shape),
        weights(draw, draw.dtype(1), (shape[2], *columns)),
        activations(draw, BIAS, columns),
        draw.tensor(BIAS, draw.choice(((), (1,))), between=(0.002, 0.02)),
        draw.tensor(BIAS, draw.choice(((), (1,), columns)), between=(0.001, 0.006)),
        draw_key_mask(draw, scores, starts=True),
        draw.maybe(draw.tensor(0, ()), 0.7),
        draw.maybe(draw.tensor(1, draw.choice(((), (1,), columns))), 0.7),
        past,
        outputs=2 if cached or draw.chance(0.3) else 1,
        num_heads=heads,
        **draw_attributes(draw),
    )


def quantized_attention(call: Call) -> Any:
    x, projection = (
        (wide(call[index]) - (call[zero].ravel() if has(call, zero) else 0)) * call[scale].ravel()
        for index, scale, zero in ((0, _INPUT_SCALE, _INPUT_ZERO), (1, _WEIGHT_SCALE, _WEIGHT_ZERO))
    )
    return projected_attention(call, x, projection, _QUANTIZED_MASK, _QUANTIZED_PAST, 0.0)


declare(
    "com.microsoft::QAttention",
    quantized_attention_calls,
    projection_rules(
        _QUANTIZED_MASK,
        _QUANTIZED_PAST,
        *single_count(_INPUT_SCALE, name="input_scale"),
        *single_count(_INPUT_ZERO, name="input_zero_point"),
        *[
            shape_among(at, lambda call: ((), (1,), call[1].shape[1:]), name=name, described="() or (3 * hidden_size)")
            for at, name in ((_WEIGHT_SCALE, "weight_scale"), (_WEIGHT_ZERO, "weight_zero_point"))
        ],
    ),
    quantized_attention,
    nonfinite=Confined(),
)
