"""Convolutions and pools with what gets folded into them, and the chains that change their memory layout."""

from typing import Any

import numpy as np

from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.motif import (
    CHANNELS,
    IMAGE,
    PICTURE,
    batch_normalization,
    commuted,
    inverse,
    maybe_activation,
    motif,
    permuted,
)
from hypothesis_onnx.generation.graphs.steering import join
from hypothesis_onnx.ops._windows import channels_last


def window_attributes(graph: Builder, x: str, *, keep_size: bool = False) -> dict[str, Any]:
    spatial = graph[x].shape[2:]
    graph.require(spatial and all(spatial))
    if keep_size or graph.chance(0.4):
        size = graph.choice((1, 3))
        return {"kernel_shape": [size] * len(spatial), "pads": [size // 2] * 2 * len(spatial)}
    kernel = [graph.integer(1, min(extent, 3)) for extent in spatial]
    auto_pad = graph.choice((None,) * 6 + ("VALID", "SAME_UPPER", "SAME_LOWER"))
    pads = None if auto_pad or graph.chance() else [graph.integer(0, extent - 1) for extent in kernel * 2]
    strides = graph.maybe(graph.integers(len(spatial), 1, 2), 0.4)
    dilations = graph.maybe(graph.integers(len(spatial), 1, 2), 0.0 if auto_pad else 0.12)
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "auto_pad": auto_pad, "dilations": dilations}


def filters(graph: Builder, x: str, *, keep_shape: bool = False) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The shape of a convolution's weights, and its attributes."""
    attrs = window_attributes(graph, x, keep_size=keep_shape)
    channels = graph[x].shape[1]
    graph.require(channels)
    group = graph.choice((1, 1, 1, 1, channels, 1 if channels % 2 else 2))
    maps = (
        channels if keep_shape or group == channels > 1 else group * graph.choice(CHANNELS[: 11 if group == 1 else 6])
    )
    return (maps, channels // group, *attrs["kernel_shape"]), attrs | {"group": group}


def conv(graph: Builder, x: str, *, keep_shape: bool = False) -> str:
    shape, attrs = filters(graph, x, keep_shape=keep_shape)
    return graph.add("Conv", x, graph.like(x, shape, "normal"), graph.maybe(graph.like(x, shape[:1])), **attrs)


def pool(graph: Builder, x: str) -> str:
    operator = graph.choice(("MaxPool", "AveragePool") * 3 + ("GlobalAveragePool", "GlobalMaxPool", "LpPool"))
    modes = {"ceil_mode": graph.choice((None, None, 1)), "count_include_pad": graph.choice((None, 1))}
    indexed = operator == "MaxPool" and graph.chance(0.1)
    return graph.add(operator, x, outputs=1 + indexed, **window_attributes(graph, x), **modes)


def _per_channel(graph: Builder, y: str) -> str:
    shape = graph[y].shape
    graph.require(len(shape) > 1)
    ones = (1,) * (len(shape) - 2)
    usual = (shape[1], *ones)
    operand = graph.like(y, graph.choice((usual, usual, (1, *usual), (), (1, *ones), shape[-1:], (1, 1, *usual))))
    return commuted(graph, graph.choice(("Add", "Mul")), y, operand)


@motif(IMAGE, 5)
def padded_window(graph: Builder, x: str) -> str:
    rank = graph[x].ndim
    outer, (fewest, most) = int(graph.chance(0.07)), graph.choice(((0, 1), (0, 1), (1, 1), (1, 1), (0, 2), (-1, 2)))
    pads = [each for _ in range(2) for each in (0, outer, *graph.integers(rank - 2, fewest, most))]
    mode = graph.choice((None, "constant") * 4 + ("edge", "reflect"))
    fill = graph.choice((None, 0) * 4 + (1,))
    axes = None
    if graph.opset >= 18 and graph.chance(0.2):
        axes = graph.permutation(range(rank)) if graph.chance() else list(range(2, rank))
        pads = [pads[side + axis] for side in (0, rank) for axis in axes]
    y = graph.add("Pad", x, pads=pads, mode=mode, value=fill, constant_value=fill, axes=axes)
    if graph.chance(0.15):
        y = graph.add("Cast", y, to=1)
    if graph.chance():
        # A pool's pads must stay below its kernel, also after it has taken these over.
        operator, counted = graph.choice(("MaxPool", "AveragePool")), graph.choice((None, 1))
        kernel = graph.integers(graph[y].ndim - 2, most + 1, 3)
        return graph.add(operator, y, kernel_shape=kernel, count_include_pad=counted)
    return conv(graph, y) if graph.chance() else pool(graph, y)


@motif(IMAGE, 5)
def conv_block(graph: Builder, x: str) -> str:
    residual = graph.chance(0.35)
    y = conv(graph, x, keep_shape=residual)
    for _ in range(graph.integer(0, 2 - residual)):
        y = batch_normalization(graph, y) if graph.chance(0.4) else _per_channel(graph, y)
    if residual:
        y = commuted(graph, graph.choice(("Add", "Add", "Sum")), y, x if graph.chance() else graph.peer(y))
    return maybe_activation(graph, y, 0.7)


def upsampled(graph: Builder, x: str) -> str:
    factors = [1, 1, *(graph.choice((2, 1, 2, 3, 1.5)) for _ in graph[x].shape[2:])]
    scales, mode = np.array(factors, FLOAT), graph.choice(("nearest", "linear"))
    if graph.opset < 11:
        return graph.add("Upsample" if graph.opset < 10 else "Resize", x, scales=scales, mode=mode)
    attrs = {
        "mode": mode,
        "coordinate_transformation_mode": graph.choice(("asymmetric", "asymmetric", None, "align_corners")),
        "nearest_mode": graph.choice(("floor", "floor", None, "ceil")),
    }
    nothing = np.zeros(0, FLOAT) if graph.opset < 13 else None
    if graph.chance(0.7):
        return graph.add("Resize", x, nothing, scales, **attrs)
    sizes = [int(extent * factor) for extent, factor in zip(graph[x].shape, factors)]
    return graph.add("Resize", x, nothing, nothing, sizes, **attrs)


@motif(PICTURE, 6)
def blocked_layout(graph: Builder, x: str) -> str:
    """After a convolution, tensors stay in blocks of channels for as long as the operators allow."""
    to_last = [0, 2, 3, 1]
    if x in graph.inputs and graph.chance(0.2):
        x = permuted(graph, graph.input(channels_last(graph[x]).copy()), inverse(to_last))
    y = conv(graph, x) if graph.chance(0.8) else pool(graph, x)
    for _ in range(graph.integer(1, 3)):
        pick = graph.integer(0, 8)
        if pick < 5:
            y = (pool, conv, upsampled, batch_normalization, _per_channel)[pick](graph, y)
        elif pick == 5:
            y = maybe_activation(graph, y, 1)
        elif pick == 6:
            y = graph.add("Concat", y, conv(graph, y, keep_shape=True), axis=graph.choice((1, 1, 1, -3, 0, 2)))
        else:
            squeezed = graph.add("GlobalAveragePool", y) if graph.chance(0.4) else y
            other = maybe_activation(graph, conv(graph, squeezed, keep_shape=True), 0.3)
            y = commuted(graph, graph.choice(("Add", "Add", "Mul", "Sum")), y, other)
    return permuted(graph, y, to_last) if graph.chance(0.2) else y


@motif(IMAGE, 1, large=True)
def any_convolution(graph: Builder, _: str) -> str:
    y = join(graph, graph.choice(("Conv", "Conv", "ConvTranspose", "com.microsoft::FusedConv")))
    return maybe_activation(graph, batch_normalization(graph, y) if graph.chance() else _per_channel(graph, y))
