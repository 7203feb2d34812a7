"""Pools over bytes: NhwcMaxPool, QLinearAveragePool and QLinearGlobalAveragePool."""

import math
from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Shape
from hypothesis_onnx.ops._windows import as_channels_first, borrowed, in_either_layout, with_channels_last
from hypothesis_onnx.ops.nn.global_pool import (
    GLOBAL_POOL_RULES,
    draw_image_shape,
    global_average_pool,
)
from hypothesis_onnx.ops.nn.pool import POOL_RULES, average_pool, max_pool, pool_calls
from hypothesis_onnx.ops.quantization._quantized import (
    dequantized,
    per_tensor,
    per_tensor_rules,
    requantized,
    scale_rules,
)
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import (
    Rule,
    flags,
)

_VECTOR_CHANNELS = (8, 15, 16, 17, 24, 32, 33, 47, 64)


def _channels_last_shape(draw: Draw, shape: Shape) -> Shape:
    """Kernels vectorise over the last axis, so it gets more channels where the image is small."""
    roomy = math.prod(shape[2:]) <= 60 and draw.chance(0.4)
    return (shape[0], *shape[2:], draw.choice(_VECTOR_CHANNELS) if roomy else shape[1])


def nhwc_max_pool_calls(draw: Draw) -> Call:
    call = pool_calls(draw)
    call.inputs[0] = draw.tensor(0, _channels_last_shape(draw, call[0].shape))
    return call


declare(
    "com.microsoft::NhwcMaxPool",
    nhwc_max_pool_calls,
    borrowed(POOL_RULES, as_channels_first),
    lambda call: with_channels_last(max_pool(as_channels_first(call))),
)


def _quantized_call(draw: Draw, shape: Shape, attrs: dict[str, object], *, optional: bool) -> Call:
    last = draw.maybe(draw.choice((1, 1, 1, 0)), 0.6)
    x = draw.tensor(0, _channels_last_shape(draw, shape) if last else shape)
    x_scale, x_zero_point = per_tensor(draw, x.dtype, optional=optional)
    y_scale, y_zero_point = per_tensor(
        draw, x.dtype, near=float(x_scale) / (1024 if draw.chance(0.02) else 1), optional=optional
    )
    if draw.chance(0.3):
        y_scale = x_scale
    parameters = (x_scale, x_zero_point, y_scale, y_zero_point)
    return draw.call(x, *parameters, outputs=1, output_types=(), channels_last=last, **attrs)


def average_pool_calls(draw: Draw) -> Call:
    plain = pool_calls(draw)
    shape = plain[0].shape
    # A window as large as the image takes the global pool's code.
    if draw.chance(0.1):
        shape = (*shape[:2], *plain.attrs["kernel_shape"])
    return _quantized_call(draw, shape, plain.attrs, optional=draw.chance(0.1))


def _quantized(pool: Callable[[Call], Close]) -> Callable[[Call], Close]:
    def reference(call: Call) -> Close:
        real = Call(call.schema, call.opsets, [dequantized(in_either_layout(call), 0)], call.attrs)
        mean = pool(real)
        result = requantized(call, mean.value, 3, call[0].dtype, terms=mean.scale * np.sqrt(mean.ulps))
        return with_channels_last(result) if call.attrs.get("channels_last") else result

    return reference


_PARAMETER_RULES = [
    *per_tensor_rules(1, 2, 3, 4),
    *scale_rules(1, divisor=3),
]
declare(
    "com.microsoft::QLinearAveragePool",
    average_pool_calls,
    [
        flags("channels_last"),
        *borrowed(POOL_RULES, in_either_layout),
        *_PARAMETER_RULES,
        Rule(
            "parameters-rank",
            lambda call: all(each is None or not each.ndim for each in call.inputs[1:]),
            "Scales and zero points are scalars.",
            lenient=True,
        ),
    ],
    _quantized(average_pool),
    extremes=True,
)
declare(
    "com.microsoft::QLinearGlobalAveragePool",
    lambda draw: _quantized_call(draw, draw_image_shape(draw), {}, optional=False),
    [flags("channels_last"), *borrowed(GLOBAL_POOL_RULES, in_either_layout), *_PARAMETER_RULES],
    _quantized(global_average_pool),
    extremes=True,
)
