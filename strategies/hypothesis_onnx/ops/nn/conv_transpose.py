"""ConvTranspose, with its pads as an attribute or as an input."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops._windows import Axis, borrowed, scatter, taps, window_attribute_rules
from hypothesis_onnx.ops.nn.conv import (
    CHANNELS_PRESENT,
    KERNEL_RULES,
    bias_rules,
    biased_sum,
    draw_layer,
    grouped_product,
    kernel_extents,
    spatial_extents,
)
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, is_empty


def _per_axis(attrs: dict[str, Any], name: str, default: int, count: int) -> list[int]:
    return attrs.get(name) or [default] * count


def unpadded_extents(attrs: dict[str, Any], spatial: Shape, kernel: Shape) -> list[int]:
    """The extents that windows at every input position cover, with output_padding."""
    rank = len(kernel)
    strides, dilations = _per_axis(attrs, "strides", 1, rank), _per_axis(attrs, "dilations", 1, rank)
    extras = _per_axis(attrs, "output_padding", 0, rank)
    return [
        (count - 1) * stride + (size - 1) * dilation + 1 + extra
        for count, size, stride, dilation, extra in zip(spatial, kernel, strides, dilations, extras)
    ]


def leave_room(pads: list[int] | None, extents: list[int]) -> None:
    """Shorten drawn pads so that they do not crop a whole axis away."""
    if pads is None:
        return
    for axis, extent in enumerate(extents):
        pads[axis] = min(pads[axis], extent - 1)
        pads[axis + len(extents)] = min(pads[axis + len(extents)], extent - 1 - pads[axis])


def conv_transpose_calls(draw: Draw) -> Call:
    layer = draw_layer(draw)
    attrs, rank = layer.attrs, len(layer.kernel)
    spatial = tuple((extent + 1) // 2 for extent in layer.spatial)
    strides = _per_axis(attrs, "strides", 1, rank)
    if draw.room:
        spatial = tuple(-(-extent // stride) for extent, stride in zip(spatial, strides))
    if draw.chance(0.35):
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    extents = unpadded_extents(attrs, spatial, layer.kernel)
    leave_room(attrs["pads"], extents)
    if draw.chance(0.2):
        attrs["output_shape"] = [max(extent - draw.choice((0, 2, 1, 3, 0)), 1) for extent in extents]
    # The first ConvTranspose contradicts itself on generated pads.
    if draw.opset < 11 and draw.has("pads") and not draw.chance(0.2):
        attrs.update(output_shape=None, auto_pad=None)
    x = draw.tensor(0, (*layer.x_shape[:2], *spatial))
    w = draw.tensor(0, (x.shape[1], layer.filters, *layer.kernel))
    bias = draw.tensor(0, (layer.maps,)) if draw.chance() else None
    if draw.has("pads"):
        return draw.call(x, w, bias, **attrs)
    # Pads cannot be used together with auto_pad. It is mostly given, so that the call runs where it is required.
    if attrs["auto_pad"] not in (None, "NOTSET") and draw.chance(0.2):
        return draw.call(x, w, None, bias, **attrs)
    attrs["auto_pad"] = draw.maybe("NOTSET", 0.1)
    return draw.call(x, w, draw.array(attrs["pads"] or [0] * 2 * rank), bias, **attrs)


def transposed_axes(call: Call, kernel: Shape) -> tuple[Axis, ...]:
    """The geometry of the forward operator, whose input is this call's output. A pad may come out negative."""
    attrs, spatial, rank = call.attrs, call[0].shape[2:], len(kernel)
    strides, pads = _per_axis(attrs, "strides", 1, rank), _per_axis(attrs, "pads", 0, 2 * rank)
    auto_pad, wanted = attrs.get("auto_pad", ""), attrs.get("output_shape")
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [count * stride for count, stride in zip(spatial, strides)]
    axes = []
    for at, extent in enumerate(unpadded_extents(attrs, spatial, kernel)):
        before, after = pads[at], pads[at + rank]
        if wanted:
            total = extent - wanted[at]
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        dilation = _per_axis(attrs, "dilations", 1, rank)[at]
        axes.append(Axis(extent - before - after, kernel[at], strides[at], dilation, before, after, spatial[at]))
    return tuple(axes)


def _output_channels(call: Call) -> int:
    return int(call[1].shape[1] * call.attrs.get("group", 1))


def is_ordinary(axes: tuple[Axis, ...]) -> bool:
    return all(axis.extent > 0 < axis.count and max(axis) < 2**31 for axis in axes)


def _output_padding_under(call: Call, *names: str) -> bool:
    """Whether each entry is less than that of some of the named attributes."""
    limits = zip(*[_per_axis(call.attrs, name, 1, call[0].ndim - 2) for name in names])
    return all(extra < max(limit) for extra, limit in zip(call.attrs.get("output_padding", ()), limits))


def one_per_axis(name: str) -> Rule:
    return Rule(
        f"{name}-length",
        lambda call: name not in call.attrs or len(call.attrs[name]) == call[0].ndim - 2,
        f"{name} has one entry per spatial axis.",
    )


CONV_TRANSPOSE_RULES = [
    *KERNEL_RULES,
    Rule("input-channels", lambda call: call[0].shape[1] == len(call[1]), "X.shape[1] == W.shape[0]."),
    Rule(
        "channels-per-group",
        lambda call: len(call[1]) % call.attrs.get("group", 1) == 0,
        "The number of input channels is a multiple of group.",
    ),
    CHANNELS_PRESENT,
    *bias_rules(2, _output_channels),
    *excused(is_empty, *borrowed(window_attribute_rules(spatial_extents, kernel_extents))),
    Rule(
        "output-lists-usual",
        lambda call: (
            call.attrs.get("output_padding") != [] and len(call.attrs.get("output_shape", [1])) not in (0, call[0].ndim)
        ),
        "output_padding and output_shape have an entry for each spatial axis, and none for N and C.",
        lenient=True,
    ),
    Rule(
        "output_shape-given",
        lambda call: -1 not in call.attrs.get("output_shape", ()),
        "output_shape counts elements, so -1 does not stand for an extent to compute.",
        lenient=True,
    ),
    one_per_axis("output_padding"),
    one_per_axis("output_shape"),
    Rule(
        "output-lists-non-negative",
        lambda call: min([0, *call.attrs.get("output_padding", ()), *call.attrs.get("output_shape", ())]) >= 0,
        "output_padding and output_shape count elements, so no entry is negative.",
    ),
    Rule(
        "output_padding-small",
        lambda call: _output_padding_under(call, "strides", "dilations"),
        "Each entry of output_padding is less than the corresponding stride or dilation.",
        since=11,
    ),
    Assumption(
        "output_padding-under-stride",
        lambda call: _output_padding_under(call, "strides"),
        "The spec's bound of stride/dilation may or may not allow an entry that is under the dilation only.",
    ),
    Assumption(
        "output-present",
        lambda call: is_ordinary(transposed_axes(call, call[1].shape[2:])),
        "The spec's output size has a meaning only when it and the input's are positive, at ordinary sizes.",
    ),
]


def _generated_pads_are_settled(call: Call, axes: tuple[Axis, ...]) -> bool:
    """Whether the spec says where the output lies, when its size comes from output_shape or auto_pad."""
    shaped, same = "output_shape" in call.attrs, call.attrs.get("auto_pad", "").startswith("SAME")
    if shaped and any(axis.before + axis.after <= -axis.stride for axis in axes):
        raise UnspecifiedError("output_shape is larger than any input of the forward convolution")
    if call.schema.op_type == "ConvTranspose" and call.opset < 11 and (shaped or same):
        if not shaped and any(axis.stride > 1 for axis in axes):
            raise UnspecifiedError("before opset 11 SAME keeps the input's size, whatever the stride")
        # That version's formula and its description of auto_pad put an odd pad at opposite ends.
        return all(axis.before == axis.after >= 0 for axis in axes)
    return all(axis.before >= 0 for axis in axes)


def conv_transpose(call: Call) -> Close | Satisfying:
    x, groups = call[0], call.attrs.get("group", 1)
    axes = transposed_axes(call, call[1].shape[2:])
    settled = _generated_pads_are_settled(call, axes)
    shape = fits((len(x), _output_channels(call), *[axis.extent for axis in axes]), x.dtype)
    if not settled:
        return Satisfying(x.dtype, shape)
    position = taps(axes, shape[0] * shape[1]).position.T
    inputs = x.shape[1] // groups
    weights = wide(call[1]).reshape(groups, inputs, -1).transpose(0, 2, 1).reshape(-1, inputs)
    columns = wide(x).reshape(*x.shape[:2], 1, position.shape[1])
    total, scale = (
        scatter(grouped_product(*factors, groups).reshape(*shape[:2], *position.shape), position, shape[2:])
        for factors in ((weights, columns), (np.abs(weights), np.abs(columns)))
    )
    overlap = math.prod([min(axis.kernel, axis.count, -(-axis.span // axis.stride)) for axis in axes])
    return biased_sum(total, scale, call.optional(2), inputs * overlap, x.dtype)


def _with_static_pads(call: Call) -> Call:
    attrs = call.attrs if (pads := call.optional(2)) is None else {**call.attrs, "pads": pads.tolist()}
    return Call(call.schema, call.opsets, [call[0], call[1], call.optional(3)], attrs)


declare("ConvTranspose", conv_transpose_calls, CONV_TRANSPOSE_RULES, conv_transpose, nonfinite=Propagates())
declare(
    "com.microsoft::ConvTransposeWithDynamicPads",
    conv_transpose_calls,
    [
        Assumption(
            "pads-vector",
            lambda call: (pads := call.optional(2)) is None or pads.ndim == 1,
            "The schema does not describe Pads, which stands for the list in ConvTranspose.",
        ),
        *borrowed(CONV_TRANSPOSE_RULES, _with_static_pads),
    ],
    lambda call: conv_transpose(_with_static_pads(call)),
    nonfinite=Propagates(),
)
