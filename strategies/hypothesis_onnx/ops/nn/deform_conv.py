"""DeformConv."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops._interpolation import magnitude, neighbours, weighted_reads, zero_padded
from hypothesis_onnx.ops.nn.conv import (
    GEOMETRY_RULES,
    bias_rules,
    biased_sum,
    conv_axes,
    conv_shape,
    draw_layer,
    grouped_product,
    layer_call,
)
from hypothesis_onnx.ops.tensor.grid_sample import draw_coordinates
from hypothesis_onnx.results import Close, fits, wide
from hypothesis_onnx.rules import Rule, has_shape


def deform_conv_calls(draw: Draw) -> Call:
    channels = draw.choice((1, 1, 2, 3)), draw.choice((1, 2, 3, 1, 2, 4)), draw.choice((1, 2, 3, 1, 2, 17))
    layer = draw_layer(draw, 1 if draw.chance(0.02) else 2, channels)
    total = layer.x_shape[1]
    offset_group = draw.choice([count for count in range(1, total + 1) if total % count == 0])
    layer.attrs["offset_group"] = offset_group if offset_group > 1 else draw.maybe(1, 0.2)
    # There is no auto_pad here, and every window has offsets of its own, so large images cost too much.
    spatial = tuple(min(extent, 17 if size > 3 else 9) for extent, size in zip(layer.spatial, layer.kernel))
    call = layer_call(draw, layer._replace(spatial=spatial))
    offsets = draw_coordinates(draw, draw.dtype(0), _per_tap_shape(call, len(spatial)))
    mask = draw.tensor(0, _per_tap_shape(call, 1)) if draw.chance() else None
    return draw.call(call[0], call[1], offsets, call.optional(2), mask, **layer.attrs)


def _per_tap_shape(call: Call, values: int) -> Shape:
    """The shape of a tensor with some `values` for every group, kernel position and window."""
    taps = call.attr("offset_group") * math.prod(call[1].shape[2:])
    return (len(call[0]), taps * values, *conv_shape(call)[2:])


def deform_conv(call: Call) -> Close:
    x, weights, axes = wide(call[0]), wide(call[1]), conv_axes(call)
    shape = fits(conv_shape(call), call[0].dtype)
    planes, kernel_size, windows = len(x) * call.attr("offset_group"), weights[0, 0].size, math.prod(shape[2:])
    fits((kernel_size, windows), x.dtype)
    offsets = wide(call[2]).reshape(planes, kernel_size, len(axes), windows)
    within = np.indices(weights.shape[2:]).reshape(len(axes), kernel_size, 1)
    window = np.indices(shape[2:]).reshape(len(axes), 1, windows)
    reads = []
    for at, axis in enumerate(axes):
        moved = within[at] * axis.dilation + (window[at] * axis.stride - axis.before) + offsets[:, :, at]
        reads.append(zero_padded(neighbours(moved.reshape(planes, kernel_size * windows)), axis.extent))
    channels = x.shape[1] // call.attr("offset_group")
    samples = weighted_reads(x.reshape(planes, channels, *x.shape[2:]), reads).sum(axis=2).transpose(0, 2, 1)
    mask = 1.0 if call.optional(4) is None else wide(call[4]).reshape(planes, 1, kernel_size * windows)
    # A coordinate's rounding may move a sample by a part of the largest element.
    drift = max(x.shape[2:]) / 4 * min(dtypes.epsilon(FLOAT) / dtypes.epsilon(call[0].dtype), 1)
    bounds = np.broadcast_to(np.abs(mask) * (magnitude(x) * (1 + drift)), samples.shape)
    total, scale = (
        grouped_product(factors, columns.reshape(*x.shape[:2], kernel_size, windows), call.attr("group")).reshape(shape)
        for factors, columns in ((weights, samples * mask), (np.abs(weights), bounds))
    )
    return biased_sum(total, scale, call.optional(3), weights[0].size, call[0].dtype)


declare(
    "DeformConv",
    deform_conv_calls,
    [
        *GEOMETRY_RULES,
        *bias_rules(3),
        Rule(
            "offset_group-divides",
            lambda call: call.attr("offset_group") > 0 and call[0].shape[1] % call.attr("offset_group") == 0,
            "C is divisible by offset_group.",
        ),
        has_shape(
            2,
            lambda call: _per_tap_shape(call, call[0].ndim - 2),
            name="offset",
            described="(N, offset_group * k1 * ... * kn * n, o1, ..., on)",
        ),
        has_shape(
            4, lambda call: _per_tap_shape(call, 1), name="mask", described="(N, offset_group * kH * kW, oH, oW)"
        ),
    ],
    deform_conv,
    nonfinite=Propagates(1, 3),
)
