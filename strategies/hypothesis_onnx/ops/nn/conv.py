"""Conv and FusedConv, with the shapes, rules and arithmetic that other convolutions build on."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import FLOAT, Array, DType, Shape
from hypothesis_onnx.generation.workloads import Convolution, real_convolution
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops._windows import (
    Axis,
    borrowed,
    draw_windows,
    gather,
    large_image,
    taps,
    window_axes,
    window_rules,
)
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, has_shape, is_empty, rank_between

_BLOCKED_CHANNELS = (4, 8, 16, 12, 17, 20, 24, 32, 33, 48, 64)
_DEPTHWISE_GROUPS = (2, 3, 8, 16, 16, 17, 24, 32, 48, 64, 80)
# How many multiply-adds of a matrix product cost as much as one element of other work.
_PRODUCT_DISCOUNT = 512
_LONGEST_SPAN = 13  # of a drawn window
_BAND_ELEMENTS, _MOST_BANDS = 1 << 21, 8


class Layer(NamedTuple):
    """The sizes of a convolution. `inputs` and `filters` count the channels of one group."""

    batch: int
    groups: int
    inputs: int
    filters: int
    spatial: Shape
    kernel: Shape
    attrs: dict[str, Any]

    @property
    def x_shape(self) -> Shape:
        return (self.batch, self.groups * self.inputs, *self.spatial)

    @property
    def w_shape(self) -> Shape:
        return (self.maps, self.inputs, *self.kernel)

    @property
    def maps(self) -> int:
        return self.groups * self.filters


def _draw_channels(draw: Choices) -> tuple[int, int, int]:
    """Groups, and inputs and filters per group: few, depthwise, or around the sizes of packed blocks."""
    pick = draw.fraction()
    if pick < 0.6:
        return draw.choice((1, 1, 1, 2, 3)), draw.integer(1, 3), draw.integer(1, 4)
    if pick < 0.78:
        return draw.choice(_DEPTHWISE_GROUPS), 1, draw.choice((1, 1, 1, 1, 2))
    if pick < 0.985:
        return draw.choice((1, 1, 1, 2)), draw.choice((1, 3, *_BLOCKED_CHANNELS)), draw.choice(_BLOCKED_CHANNELS)
    return 1, draw.choice((130, 260)), draw.choice((2, 16, 130))


def _draw_common_windows(draw: Choices, rank: int, longest: int) -> tuple[Shape, dict[str, Any]]:
    """The square kernels of real networks, for which runtimes keep special code."""
    size = draw.choice((1, 3, 3, 5, 7) if rank < 3 else (1, 3))
    pad = draw.choice((0, size // 2, size // 2))
    least = size - 2 * pad
    spatial = (*draw.integers(rank - 1, least, least + longest // 8), least + draw.extent(high=longest))
    strides = draw.maybe([2] * rank, 0.3)
    return spatial, {"kernel_shape": [size] * rank, "pads": [pad] * 2 * rank, "strides": strides, "auto_pad": None}


def _real_layer(real: Convolution, batch: int, channels: tuple[int, int, int] | None) -> Layer:
    rank = len(real.spatial)
    attrs = {
        "kernel_shape": [real.kernel] * rank,
        "pads": [0 if real.stride == real.kernel else real.kernel // 2 * real.dilation] * 2 * rank,
        "strides": [real.stride] * rank,
        "dilations": [real.dilation] * rank,
        "auto_pad": None,
        "group": (channels or real)[0],
    }
    return Layer(batch, *(channels or real[:3]), real.spatial, (real.kernel,) * rank, attrs)


def _draw_large_channels(draw: Choices) -> tuple[int, int, int]:
    if draw.chance(0.25):
        return draw.size(8, 32, 96, 144, 384), 1, draw.choice((1, 1, 1, 2))
    return draw.choice((1, 1, 1, 2, 4)), draw.size(3, 3, 32, 64, 256), draw.size(16, 16, 64, 128)


def draw_layer(draw: Choices, rank: int | None = None, channels: tuple[int, int, int] | None = None) -> Layer:
    real = real_convolution(draw) if draw.room and draw.chance(0.7) else None
    if real and rank in (None, len(real.spatial)):
        return _real_layer(real, 1 + (draw.chance(0.4) and 2 * real.elements <= draw.room), channels)
    groups, inputs, filters = channels or (_draw_large_channels(draw) if draw.room else _draw_channels(draw))
    many = groups * max(inputs, filters) > 12
    rank = rank or draw.choice((1, 2, 2, 2, 2, 2, 2, 3) if many else (1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4))
    pick = draw.fraction()
    if pick < (0.35 if many else 0.75) or rank > 3:
        spatial, attrs = draw_windows(draw, rank, kernels=(1, 2) if rank > 3 else (1, 2, 3, 2, 3, 4, 5)[: 7 - 2 * many])
    elif pick < 0.98 or rank != 2 or inputs * groups > 64:
        spatial, attrs = _draw_common_windows(draw, rank, 17 if many or rank == 3 else 33)
    else:
        spatial, attrs = _draw_common_windows(draw, rank, 0)
        spatial = (spatial[0] + draw.integer(8, 15), spatial[1] + draw.integer(16, 20 if many else 65))
    kernel = tuple(attrs["kernel_shape"])
    if attrs.get("pads") and draw.chance(0.1):
        # Unlike a pool's, these windows may lie wholly in the padding.
        attrs["pads"][draw.integer(0, 2 * rank - 1)] += draw.integer(1, 4)
    # SAME with dilation is valid, but runtimes that refuse it should not cost many cases.
    if attrs["auto_pad"] in ("SAME_UPPER", "SAME_LOWER") and not draw.chance(0.8):
        attrs["dilations"] = None
    attrs["kernel_shape"] = draw.maybe(kernel)
    attrs["group"] = groups if groups > 1 else draw.maybe(1, 0.2)
    batch = draw.choice((1,) * 20 + (2,) * 8 + (3, 0))
    if draw.room:
        batch = max(batch, 1)
        planes = batch * groups * max(inputs * math.prod(kernel) // 4, inputs, filters)
        spatial = large_image(draw, tuple(min(extent, _LONGEST_SPAN) for extent in spatial), planes)
    return Layer(batch, groups, inputs, filters, spatial, kernel, attrs)


def conv_calls(draw: Draw) -> Call:
    return layer_call(draw, draw_layer(draw))


def layer_call(draw: Draw, layer: Layer) -> Call:
    bias = draw.tensor(0, (layer.maps,)) if draw.chance() else None
    return draw.call(draw.tensor(0, layer.x_shape), draw.tensor(0, layer.w_shape), bias, **layer.attrs)


def spatial_extents(call: Call) -> Shape:
    return tuple(call[0].shape[2:])


def kernel_extents(call: Call) -> Shape:
    return tuple(call[1].shape[2:])


def conv_axes(call: Call) -> tuple[Axis, ...]:
    return window_axes(call, call[0].shape[2:], call[1].shape[2:])


def conv_shape(call: Call) -> Shape:
    return (len(call[0]), len(call[1]), *[axis.count for axis in conv_axes(call)])


KERNEL_RULES = [
    rank_between(0, 3, name="input"),
    Rule("weight-rank", lambda call: call[1].ndim == call[0].ndim, "The weights have the rank of the input."),
    Rule(
        "kernel_shape-not-empty",
        lambda call: call.attrs.get("kernel_shape") != [],
        "kernel_shape, if present, is the shape of the kernel.",
        lenient=True,
    ),
    Rule(
        "kernel_shape-of-weights",
        lambda call: "kernel_shape" not in call.attrs or tuple(call.attrs["kernel_shape"]) == call[1].shape[2:],
        "kernel_shape equals the spatial dimensions of the weights.",
    ),
    Rule("group-positive", lambda call: call.attrs.get("group", 1) > 0, "There is at least one group."),
]
CHANNELS_PRESENT = Assumption(
    "channels-present",
    lambda call: 0 not in call[1].shape[:2],
    "The spec does not say that a convolution may have no channels.",
)
# For calls whose first two inputs are the data, channels first, and the weights.
GEOMETRY_RULES = [
    *KERNEL_RULES,
    Rule(
        "input-channels",
        lambda call: call[0].shape[1] == call[1].shape[1] * call.attrs.get("group", 1),
        "X.shape[1] == W.shape[1] * group.",
    ),
    Rule(
        "maps-per-group",
        lambda call: len(call[1]) % call.attrs.get("group", 1) == 0,
        "The number of feature maps is a multiple of group.",
    ),
    CHANNELS_PRESENT,
    *excused(is_empty, *borrowed(window_rules(spatial_extents, kernel_extents))),
]


def bias_rules(index: int, maps: Callable[[Call], int] = lambda call: len(call[1])) -> tuple[Rule, Rule]:
    return (
        Rule(
            "bias-size",
            lambda call: (bias := call.optional(index)) is None or bias.size == maps(call),
            "The bias has one value per output channel.",
        ),
        Rule(
            "bias-vector",
            lambda call: (bias := call.optional(index)) is None or bias.ndim == 1,
            "The bias is 1-D.",
            lenient=True,
        ),
    )


def over_windows(call: Call, x: Array, product: Callable[[Array], Array]) -> Array:
    """Apply a product to the windows of `x`, given as (N, C, kernel positions, windows), and shape it as the output.

    The windows of a large image are many times its size, so they are taken in bands. The product may stack results.
    """
    axes, planes = conv_axes(call), x.shape[0] * x.shape[1]
    shape = fits((len(x), len(call[1]), *[axis.count for axis in axes]), x.dtype)
    affordable(call[1].size * len(x) * math.prod(shape[2:]) / _PRODUCT_DISCOUNT)
    position = taps(axes, planes // _MOST_BANDS).position.T
    if (bands := position.size * planes // _BAND_ELEMENTS) > 1:
        result = np.concatenate([product(gather(x, each, 0)) for each in np.array_split(position, bands, 1)], -1)
    else:
        result = product(gather(x, position, 0))
    return result.reshape(*result.shape[:-3], *shape)


def grouped_product(weights: Array, columns: Array, groups: int) -> Array:
    """Apply (M, C / groups, kernel...) weights to (N, C, kernel positions, windows) columns, giving (N, M, windows)."""
    batch, windows, depth = len(columns), columns.shape[-1], weights[0].size
    affordable(weights.size * batch * windows / _PRODUCT_DISCOUNT)
    product = weights.reshape(groups, -1, depth) @ columns.reshape(batch, groups, depth, windows)
    return np.reshape(product, (batch, len(weights), windows))


def biased_sum(total: Array, scale: Array, bias: Array | None, terms: int, dtype: DType) -> Close:
    """An (N, M, ...) sum of `terms` products, whose magnitudes add up to `scale`, plus a bias per channel."""
    if bias is not None:
        bias = bias.reshape(-1, *[1] * (total.ndim - 2))
        total, scale = total + bias, scale + np.abs(bias)
    # Each step rounds by at most half a unit. In a long sum the errors mostly cancel.
    return Close(total, dtype, ulps=min(2 + terms / 2, 4 + math.sqrt(terms)), scale=scale)


def conv(call: Call) -> Close:
    weights, groups = wide(call[1]), call.attrs.get("group", 1)

    def sums(columns: Array) -> Array:
        total = grouped_product(weights, columns, groups)
        return np.array((total, grouped_product(np.abs(weights), np.abs(columns), groups)))

    total, scale = over_windows(call, wide(call[0]), sums)
    return biased_sum(total, scale, call.optional(2), weights[0].size, call[0].dtype)


CONV_RULES = [*GEOMETRY_RULES, *bias_rules(2)]
declare("Conv", conv_calls, CONV_RULES, conv, nonfinite=Propagates())


class _Activation(NamedTuple):
    apply: Callable[..., Any]
    parameters: tuple[tuple[float, ...], ...] = ((),)  # examples


_ACTIVATIONS = {
    "Relu": _Activation(lambda x: np.maximum(x, 0)),
    "Tanh": _Activation(np.tanh),
    "Sigmoid": _Activation(lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
    "LeakyRelu": _Activation(lambda x, alpha: np.where(x < 0, alpha * x, x), ((0.01,), (0,), (2,), (-0.5,))),
    "Clip": _Activation(lambda x, low, high: np.minimum(np.maximum(x, low), high), ((0, 6), (-1, 1), (2, 2), (-9, -1))),
    "HardSigmoid": _Activation(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), ((0.2, 0.5), (-1, 0), (2, -3))),
    "HardSwish": _Activation(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
}
_PORTABLE_ACTIVATIONS = (None, *list(_ACTIVATIONS)[:-1])


def fused_layer_call(draw: Draw, layer: Layer) -> Call:
    """A convolution, perhaps with a tensor to add to it and an activation."""
    activation = draw.choice(_PORTABLE_ACTIVATIONS)
    parameters = draw.choice(_ACTIVATIONS[activation].parameters) if activation else ()
    layer.attrs.update(activation=activation, activation_params=parameters or None)
    call = layer_call(draw, layer)
    if draw.chance(0.35):
        call.inputs[2:] = [call.optional(2), draw.tensor(0, conv_shape(call))]
    return call


def _parameters(call: Call) -> list[float]:
    """The activation's parameters. One that takes none ignores the attribute."""
    name = call.attrs.get("activation")
    return call.attrs.get("activation_params", []) if name and _ACTIVATIONS[name].parameters[0] else []


FUSED_RULES = [
    *CONV_RULES,
    *excused(is_empty, has_shape(3, conv_shape, name="addend", described="that of the output")),
    Rule(
        "activation-known",
        lambda call: call.attrs.get("activation", "Relu") in _ACTIVATIONS,
        f"activation is one of {', '.join(_ACTIVATIONS)}.",
    ),
    Rule(
        "activation_params-length",
        lambda call: len(_parameters(call)) == len(_ACTIVATIONS[call.attrs.get("activation", "Relu")].parameters[0]),
        "activation_params has one entry for LeakyRelu, and two for Clip and HardSigmoid.",
    ),
    Assumption(
        "activation_params-ordinary",
        lambda call: all(abs(each) <= 1e9 for each in _parameters(call)),
        "The schema gives no meaning to parameters that are not finite or that overflow.",
    ),
]


def fused_conv(call: Call) -> Close:
    result = conv(call)
    if (addend := call.optional(3)) is not None:
        result.value, result.scale = result.value + addend, result.scale + np.abs(addend)
    if name := call.attrs.get("activation"):
        parameters = _parameters(call)
        activate, error = _ACTIVATIONS[name].apply, result.tolerance()
        low, value, high = (activate(result.value + shift, *parameters) for shift in (-error, 0, error))
        # Curves are approximated to an absolute error, and an offset leaves its rounding behind.
        own_error = 4 * dtypes.epsilon(FLOAT) * (name in ("Tanh", "Sigmoid"))
        offset = abs(parameters[1]) if name == "HardSigmoid" else np.abs(result.value) * (name == "HardSwish")
        slack = np.maximum(np.abs(low - value), np.abs(high - value)) + own_error
        return Close(value, result.dtype, ulps=2, scale=offset, slack=slack)
    return result


declare(
    "com.microsoft::FusedConv",
    lambda draw: fused_layer_call(draw, draw_layer(draw)),
    FUSED_RULES,
    fused_conv,
    nonfinite=Confined(),
)
