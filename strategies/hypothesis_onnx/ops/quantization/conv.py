"""ConvInteger and QLinearConv."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array
from hypothesis_onnx.ops._windows import borrowed, channels_last, in_either_layout, with_channels_last
from hypothesis_onnx.ops.nn.conv import GEOMETRY_RULES, bias_rules, draw_layer, grouped_product, over_windows
from hypothesis_onnx.ops.quantization import _quantized as quantization
from hypothesis_onnx.ops.quantization._quantized import (
    centered,
    per_tensor_rules,
    scale_rules,
    scales,
    zero_points,
)
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import (
    Rule,
    flags,
)

# Weights with a zero point for each channel are valid, but runtimes that refuse them should not cost many cases.
_PER_CHANNEL_CHANCE = 0.02


def conv_integer_calls(draw: Draw) -> Call:
    layer = draw_layer(draw)
    return draw.call(
        draw.tensor(0, layer.x_shape),
        quantization.weights(draw, draw.dtype(1), layer.w_shape),
        draw.maybe(zero_points(draw, draw.dtype(0), draw.choice(((), (), (1,)))), 0.7),
        draw.maybe(zero_points(draw, draw.dtype(1), (layer.maps,) if draw.chance(_PER_CHANNEL_CHANCE) else ()), 0.6),
        **layer.attrs,
    )


def _per_map(values: Array, rank: int) -> Array:
    """One value, or one per feature map, shaped to broadcast along the first of `rank` axes."""
    return values.reshape(-1, *[1] * (rank - 1))


def _accumulate(call: Call, x_zero_point: Array | None, w_zero_point: Array | None) -> Array:
    """The exact convolution of the call's first two inputs, each less its zero point."""
    x, w = call[0], call[1]
    weights = centered(w, None if w_zero_point is None else _per_map(w_zero_point, w.ndim))
    groups = call.attrs.get("group", 1)
    return over_windows(call, centered(x, x_zero_point), lambda columns: grouped_product(weights, columns, groups))


def _within_int32(total: Array) -> Array:
    if np.abs(total).max(initial=0) > dtypes.integer_range(INT32)[1]:
        raise UnspecifiedError("the accumulation may overflow in 32 bits")
    return total


def conv_integer(call: Call) -> Array:
    return _within_int32(_accumulate(call, call.optional(2), call.optional(3))).astype(INT32)


def _per_channel_rules(weights: int, *indices: int) -> tuple[Rule, Rule]:
    def present(call: Call) -> list[Array]:
        return [tensor for index in indices if (tensor := call.optional(index)) is not None]

    return (
        Rule(
            "weight-parameters-size",
            lambda call: all(each.size in (1, len(call[weights])) for each in present(call)),
            "A scale or zero point of the weights holds one value, or one per output channel.",
        ),
        Rule(
            "weight-parameters-rank",
            lambda call: all(each.ndim <= 1 for each in present(call)),
            "A scale or zero point of the weights is a scalar or a vector.",
            lenient=True,
        ),
    )


declare(
    "ConvInteger", conv_integer_calls, [*GEOMETRY_RULES, *per_tensor_rules(2), *_per_channel_rules(1, 3)], conv_integer
)


def qlinear_conv_calls(draw: Draw) -> Call:
    layer = draw_layer(draw)
    x = draw.tensor(0, layer.x_shape)
    last = draw.maybe(draw.choice((1, 1, 1, 0)), 0.7) if draw.has("channels_last") else None
    w_scale = scales(draw, draw.choice(((), (), (layer.maps,), (1,))))
    # Weights without an offset select the kernels that pack them.
    w_zero_point = np.full(w_scale.shape, zero_points(draw, draw.dtype(3)) if draw.chance() else 0, draw.dtype(3))
    if draw.chance(_PER_CHANNEL_CHANCE):
        w_zero_point = zero_points(draw, draw.dtype(3), w_scale.shape)
    x_scale = scales(draw)
    # The sums of full-range bytes grow like this, and the output should not saturate everywhere.
    spread = draw.choice((1, 8, 64, 256)) * 2 ** round(math.log2(layer.inputs * math.prod(layer.kernel)) / 2)
    return draw.call(
        np.ascontiguousarray(channels_last(x)) if last else x,
        x_scale,
        zero_points(draw, x.dtype),
        quantization.weights(draw, draw.dtype(3), layer.w_shape),
        w_scale,
        w_zero_point,
        scales(draw, near=float(x_scale * w_scale.flat[0]) * spread),
        zero_points(draw, draw.dtype(7)),
        draw.maybe(draw.tensor(INT32, (layer.maps,), between=draw.choice(((-9, 9), (-5000, 5000), (-(2**26), 2**26))))),
        channels_last=last,
        **layer.attrs,
    )


def _as_convolution(call: Call) -> Call:
    return Call(call.schema, call.opsets, [in_either_layout(call)[0], call[3]], call.attrs)


def qlinear_conv(call: Call) -> Any:
    total = _accumulate(_as_convolution(call), call[2], call[5])
    if (bias := call.optional(8)) is not None:
        total = total + _per_map(bias, total.ndim - 1)
    step = _per_map(wide(call[4]), total.ndim - 1) * (call[1].item() / call[6].item())
    result: Close = quantization.quantized(_within_int32(total) * step, call[7], call[7].dtype)
    return with_channels_last(result) if call.attrs.get("channels_last") else result


QLINEAR_RULES = [
    flags("channels_last"),
    *borrowed(GEOMETRY_RULES, _as_convolution),
    *bias_rules(8, lambda call: len(call[3])),
    *per_tensor_rules(1, 2, 6, 7),
    *_per_channel_rules(3, 4, 5),
    *scale_rules(1, 4, divisor=6),
]
declare("QLinearConv", qlinear_conv_calls, QLINEAR_RULES, qlinear_conv, extremes=True)
declare("com.microsoft::QLinearConv", qlinear_conv_calls, QLINEAR_RULES, qlinear_conv, extremes=True)
