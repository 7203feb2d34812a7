"""The operators that spread windows back over an image: ConvTranspose, Col2Im and MaxUnpool."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Shape
from hypothesis_onnx.ops._windows import (
    Axis,
    borrowed,
    draw_windows,
    scatter,
    taps,
    window_attribute_rules,
    window_axes,
    window_rules,
)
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
from hypothesis_onnx.rules import Assumption, Rule, excused, has_rank, has_shape, is_empty, rank_between


def _per_axis(attrs: dict[str, Any], name: str, default: int, count: int) -> list[int]:
    return attrs.get(name) or [default] * count


def _unpadded_extents(attrs: dict[str, Any], spatial: Shape, kernel: Shape) -> list[int]:
    """The extents that windows at every input position cover, with output_padding."""
    rank = len(kernel)
    strides, dilations = _per_axis(attrs, "strides", 1, rank), _per_axis(attrs, "dilations", 1, rank)
    extras = _per_axis(attrs, "output_padding", 0, rank)
    return [
        (count - 1) * stride + (size - 1) * dilation + 1 + extra
        for count, size, stride, dilation, extra in zip(spatial, kernel, strides, dilations, extras)
    ]


def _leave_room(pads: list[int] | None, extents: list[int]) -> None:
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
    if draw.chance(0.35):
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    extents = _unpadded_extents(attrs, spatial, layer.kernel)
    _leave_room(attrs["pads"], extents)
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
    return draw.call(x, w, draw.array(attrs["pads"] or [0] * 2 * rank), bias, **attrs)


def _transposed_axes(call: Call, kernel: Shape) -> tuple[Axis, ...]:
    """The geometry of the forward operator, whose input is this call's output. A pad may come out negative."""
    attrs, spatial, rank = call.attrs, call[0].shape[2:], len(kernel)
    strides, pads = _per_axis(attrs, "strides", 1, rank), _per_axis(attrs, "pads", 0, 2 * rank)
    auto_pad, wanted = attrs.get("auto_pad", ""), attrs.get("output_shape")
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [count * stride for count, stride in zip(spatial, strides)]
    axes = []
    for at, extent in enumerate(_unpadded_extents(attrs, spatial, kernel)):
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


def _is_ordinary(axes: tuple[Axis, ...]) -> bool:
    return all(axis.extent > 0 < axis.count and max(axis) < 2**31 for axis in axes)


def _output_padding_under(call: Call, *names: str) -> bool:
    """Whether each entry is less than that of some of the named attributes."""
    limits = zip(*[_per_axis(call.attrs, name, 1, call[0].ndim - 2) for name in names])
    return all(extra < max(limit) for extra, limit in zip(call.attrs.get("output_padding", ()), limits))


def _length(name: str) -> Rule:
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
    Assumption(
        "output-lists-usual",
        lambda call: (
            call.attrs.get("output_padding") != [] and len(call.attrs.get("output_shape", [1])) not in (0, call[0].ndim)
        ),
        "Runtimes commonly take an empty list for the default, and an output_shape that starts with N and C.",
    ),
    Assumption(
        "output_shape-given",
        lambda call: -1 not in call.attrs.get("output_shape", ()),
        "Runtimes may read an extent of -1 as one to compute.",
    ),
    _length("output_padding"),
    _length("output_shape"),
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
        lambda call: _is_ordinary(_transposed_axes(call, call[1].shape[2:])),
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
    axes = _transposed_axes(call, call[1].shape[2:])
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
    return biased_sum(total, scale, call.optional(2), inputs * len(position), x.dtype)


def _with_static_pads(call: Call) -> Call:
    pads, attrs = call[2], call.attrs
    # The input is required, so zeros in it cannot count as using both pads and auto_pad.
    if pads.any() or pads.size != 2 * (call[0].ndim - 2):
        attrs = {**attrs, "pads": pads.tolist()}
    return Call(call.schema, call.opsets, [call[0], call[1], call.optional(3)], attrs)


declare("ConvTranspose", conv_transpose_calls, CONV_TRANSPOSE_RULES, conv_transpose)
declare(
    "com.microsoft::ConvTransposeWithDynamicPads",
    conv_transpose_calls,
    [
        Assumption(
            "pads-vector",
            lambda call: (pads := call.optional(2)) is not None and pads.ndim == 1,
            "Pads stands for a list. The schema lets it be left out, but the kernel requires it.",
        ),
        *borrowed(CONV_TRANSPOSE_RULES, _with_static_pads),
    ],
    lambda call: conv_transpose(_with_static_pads(call)),
)


def col2im_calls(draw: Draw) -> Call:
    rank = draw.choice((2, 2, 2, 3, 2, 3, 4))
    image, attrs = draw_windows(draw, rank, kernels=(1, 2) if rank > 3 else (1, 2, 3, 2, 3, 4, 5))
    block = attrs["kernel_shape"]
    call = draw.call(None, draw.array(image), draw.array(block), **attrs)
    channels = draw.integer(1, 3) * math.prod(block)
    call.inputs[0] = draw.tensor(0, (draw.extent(high=2), channels, _block_count(call)))
    return call


def _block_axes(call: Call) -> tuple[Axis, ...]:
    return window_axes(call, call[1].tolist(), call[2].tolist())


def _block_count(call: Call) -> int:
    return math.prod([axis.count for axis in _block_axes(call)])


def col2im(call: Call) -> Close:
    x, block_size = call[0], math.prod(call[2].tolist())
    shape = fits((len(x), x.shape[1] // block_size, *call[1].tolist()), x.dtype)
    position = taps(_block_axes(call), shape[0] * shape[1]).position.T
    cells = wide(x).reshape(*shape[:2], *position.shape)
    total, scale = (scatter(each, position, shape[2:]) for each in (cells, np.abs(cells)))
    return biased_sum(total, scale, None, block_size, x.dtype)


declare(
    "Col2Im",
    col2im_calls,
    [
        has_rank(0, 3, name="input"),
        Rule(
            "shapes-agree",
            lambda call: call[1].size == call[2].size > 0,
            "image_shape and block_shape have one entry per spatial axis.",
        ),
        Assumption(
            "shapes-vectors",
            lambda call: call[1].ndim == call[2].ndim == 1 < call[1].size,
            "image_shape and block_shape are vectors of at least 2 entries.",
        ),
        Rule("image_shape-non-negative", lambda call: call[1].min() >= 0, "No dimension of an image is negative."),
        *borrowed(window_rules(lambda call: call[1].tolist(), lambda call: call[2].tolist())),
        Rule(
            "whole-channels",
            lambda call: call[0].shape[1] % math.prod(call[2].tolist()) == 0,
            "The input's second dimension is C times the size of a block.",
        ),
        Rule(
            "block-count",
            lambda call: call[0].shape[2] == _block_count(call),
            "The input's last dimension is the number of blocks.",
        ),
        Assumption("channels-present", lambda call: call[0].shape[1], "The spec does not say that C may be 0."),
    ],
    col2im,
)


def max_unpool_calls(draw: Draw) -> Call:
    spatial, attrs = draw_windows(draw, draw.choice((1, 2, 2, 3)), dilated=False)
    spatial = tuple((extent + 1) // 2 for extent in spatial)
    _leave_room(attrs["pads"], _unpadded_extents(attrs, spatial, attrs["kernel_shape"]))
    x = draw.tensor(0, (draw.extent(high=2), draw.integer(1, 3), *spatial))
    call = draw.call(x, **attrs)
    shape = _inferred_shape(call)
    explicit = draw.chance(0.4)
    if explicit:
        shape = (*shape[:2], *[extent + draw.integer(0, 2) for extent in shape[2:]])
    last = math.prod(shape) - 1
    indices = np.linspace(0, last, x.size).astype(INT64).reshape(x.shape)
    if x.size and draw.chance():
        indices = draw.tensor(INT64, x.shape, between=(0, last))
    return draw.call(x, indices, draw.array(shape) if explicit else None, **attrs)


def _unpooled_axes(call: Call) -> tuple[Axis, ...]:
    return _transposed_axes(call, call.attrs["kernel_shape"])


def _inferred_shape(call: Call) -> Shape:
    return (*call[0].shape[:2], *[axis.extent for axis in _unpooled_axes(call)])


def _unpooled_shape(call: Call) -> Shape:
    return _inferred_shape(call) if call.optional(2) is None else tuple(call[2].ravel().tolist())


def _extends_inferred_shape(call: Call) -> bool:
    shape, least = _unpooled_shape(call), _inferred_shape(call)
    return shape[:2] == least[:2] and all(map(int.__ge__, shape, least))


def max_unpool(call: Call) -> Close:
    shape = fits(_unpooled_shape(call), call[0].dtype)
    values, indices = wide(call[0]).ravel(), call[1].ravel()
    y, contested = np.zeros(math.prod(shape)), np.zeros(math.prod(shape), bool)
    y[indices] = values
    # The spec does not say which of several values with one index stays.
    contested[indices[y[indices] != values]] = True
    return Close(y.reshape(shape), call[0].dtype, ulps=0, free=contested.reshape(shape))


declare(
    "MaxUnpool",
    max_unpool_calls,
    [
        rank_between(0, 3, name="input"),
        has_shape(1, lambda call: call[0].shape, name="indices", described="that of the input"),
        _length("kernel_shape"),
        *excused(is_empty, *borrowed(window_attribute_rules(spatial_extents, lambda call: call.attrs["kernel_shape"]))),
        Rule(
            "output_shape-valid",
            lambda call: (shape := call.optional(2)) is None or (shape.size == call[0].ndim and shape.min() >= 0),
            "output_shape has one entry per axis of the input, and none is negative.",
        ),
        Assumption(
            "pool-invertible",
            lambda call: (
                call[0].ndim <= 5
                and _is_ordinary(_unpooled_axes(call))
                and all(max(axis.before, axis.after) < axis.kernel for axis in _unpooled_axes(call))
            ),
            "The attributes are those of a pool of 1 to 3 axes that could have given the input.",
        ),
        Assumption(
            "output_shape-usual",
            lambda call: call.optional(2) is None or (call[2].ndim == 1 and _extends_inferred_shape(call)),
            "output_shape is that of a pool's input, which is no smaller than the inferred one.",
        ),
        Rule(
            "indices-range",
            lambda call: (
                not call[1].size or 0 <= call[1].min() <= int(call[1].max()) < math.prod(_unpooled_shape(call))
            ),
            "Every index lies in [0, N x C x D1 x ... x Dn) of the output.",
        ),
    ],
    max_unpool,
    extremes=True,
)
