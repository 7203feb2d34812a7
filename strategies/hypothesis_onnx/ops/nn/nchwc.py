"""The operators that ONNX Runtime's optimiser inserts, over tensors whose channels are interleaved in blocks.

The block size depends on the processor, and a case must mean the same everywhere. So calls are drawn to suit every
size, and a result is right if it is right for one of them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._alternatives import either
from hypothesis_onnx.ops._interpolation import magnitude, neighbours
from hypothesis_onnx.ops._windows import (
    borrowed,
    channels_last,
    draw_windows,
    in_either_layout,
    large_image,
    rearranged,
)
from hypothesis_onnx.ops.nn.conv import FUSED_RULES, draw_layer, fused_conv, fused_layer_call
from hypothesis_onnx.ops.nn.global_pool import GLOBAL_POOL_RULES, global_average_pool, global_max_pool
from hypothesis_onnx.ops.nn.pool import POOL_RULES, average_pool, max_pool
from hypothesis_onnx.ops.tensor._resize_reference import Stretch, interpolate, source_coordinates
from hypothesis_onnx.results import Close, Satisfying, fits, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, flags, has_rank, one_of

_BLOCK_SIZES = _LARGEST, _SMALLEST = (16, 8)
_TRANSFORMATIONS = ("asymmetric", "half_pixel", "align_corners")

BlockReference = Callable[[Call, int], Close]


def _blocked(x: Array, block: int) -> Array:
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels // block, block, height * width).transpose(0, 1, 3, 2).reshape(x.shape)


def _plain(x: Array, block: int) -> Array:
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels // block, height * width, block).transpose(0, 1, 3, 2).reshape(x.shape)


def _blocked_result(result: Close, block: int) -> Close:
    return rearranged(result, partial(_blocked, block=block))


class _ConfinedInBlocks(Confined):
    """Which outputs read an element depends on the block size too."""

    def __init__(self, reference: BlockReference) -> None:
        super().__init__()
        self._reference = reference

    def results(self, call: Call, untame: list[int], reference: object) -> tuple[Satisfying]:
        def confined(block: int) -> Any:
            return Confined().results(call, untame, lambda each: (self._reference(each, block),))[0]

        return (either(*[partial(confined, block) for block in _BLOCK_SIZES]),)


def _on_plain_layout(reference: Callable[[Call], Close]) -> BlockReference:
    def blocked(call: Call, block: int) -> Close:
        return _blocked_result(reference(replace(call, inputs=[_plain(call[0], block)])), block)

    return blocked


def _declare(
    name: str, strategy: Callable[[Draw], Call], rules: list[Rule], reference: BlockReference, *, extremes: bool = False
) -> None:
    declare(
        f"com.microsoft.nchwc::{name}",
        strategy,
        [has_rank(0, 4, name="input"), *rules],
        lambda call: either(*[partial(reference, call, block) for block in _BLOCK_SIZES]),
        extremes=extremes,
        nonfinite=_ConfinedInBlocks(reference),
    )


_WHOLE_BLOCKS = Assumption(
    "whole-blocks",
    lambda call: call[0].shape[1] % _LARGEST == 0,
    "The schema does not give the size of a block, so only channels that fill blocks of every size have a meaning.",
)


def _draw_blocks(draw: Draw, spatial: Shape | None = None) -> Array:
    spatial = spatial or (draw.integer(1, 4), draw.extent(low=1, high=17))
    if draw.room:
        channels = draw.choice((1, 2, 4, 9)) * _LARGEST
        return draw.tensor(0, (draw.choice((1, 1, 2)), channels, *large_image(draw, spatial, 4 * channels)))
    return draw.tensor(0, (draw.choice((1,) * 20 + (2,) * 8 + (0,)), draw.choice((1, 1, 1, 2)) * _LARGEST, *spatial))


def pool_calls(draw: Draw) -> Call:
    spatial, attrs = draw_windows(draw, 2)
    return draw.call(
        _draw_blocks(draw, spatial),
        ceil_mode=draw.maybe(1, 0.3) if attrs["auto_pad"] in (None, "NOTSET") else None,
        count_include_pad=draw.maybe(draw.choice((1, 1, 0))),
        **attrs,
    )


def global_pool_calls(draw: Draw) -> Call:
    return draw.call(_draw_blocks(draw))


_POOL_RULES, _GLOBAL_RULES = [_WHOLE_BLOCKS, *borrowed(POOL_RULES)], [_WHOLE_BLOCKS, *GLOBAL_POOL_RULES]
_declare("MaxPool", pool_calls, _POOL_RULES, _on_plain_layout(max_pool), extremes=True)
_declare("AveragePool", pool_calls, _POOL_RULES, _on_plain_layout(average_pool))
_declare("GlobalMaxPool", global_pool_calls, _GLOBAL_RULES, _on_plain_layout(global_max_pool), extremes=True)
_declare("GlobalAveragePool", global_pool_calls, _GLOBAL_RULES, _on_plain_layout(global_average_pool))


def conv_calls(draw: Draw) -> Call:
    # Kernels work on up to four blocks of filters at once.
    filters = draw.choice((1, 1, 1, 2, 2, 3, 4, 5)) * _LARGEST
    from_image = (1, draw.choice((1, 3, 3, 7)), filters)
    depthwise = (draw.choice((1, 1, 2)) * _LARGEST, 1, 1)
    dense = (draw.choice((1, 1, 1, 2)), 144 if draw.chance(0.03) else draw.choice((1, 1, 1, 2)) * _LARGEST, filters)
    return fused_layer_call(draw, draw_layer(draw, 2, draw.choice((from_image, depthwise, dense, dense))))


def _has_blocked_channels(call: Call) -> object:
    (maps, inputs), groups = call[1].shape[:2], call.attr("group")
    if inputs == 1 and maps == groups:
        return maps % _LARGEST == 0
    return maps // groups % _LARGEST == 0 and (inputs % _LARGEST == 0 or (groups == 1 and inputs < _SMALLEST))


def _has_plain_windows(call: Call) -> bool:
    """Lists that are too short stay invalid: a kernel that accepts one reads beyond it."""
    strides, dilations, pads = (call.attrs.get(name, ()) for name in ("strides", "dilations", "pads"))
    return len(strides) <= 2 and len(dilations) <= 2 and len(pads) <= 4 and min(pads, default=0) >= 0


def conv(call: Call, block: int) -> Close:
    x, packed, addend = call[0], call[1], call.optional(3)
    maps, inputs, height, width = packed.shape
    # Filters are interleaved in blocks, and so are their inputs when there are enough of those.
    inner = block if inputs >= block else 1
    weights = packed.reshape(maps // block, inputs // inner, height * width, inner, block).transpose(0, 4, 1, 3, 2)
    operands = [x if x.shape[1] < block else _plain(x, block), weights.reshape(packed.shape), call.optional(2)]
    operands.append(None if addend is None else _plain(addend, block))
    return _blocked_result(fused_conv(replace(call, inputs=operands)), block)


_declare(
    "Conv",
    conv_calls,
    [
        Assumption(
            "plain-windows",
            _has_plain_windows,
            "No documentation forbids surplus entries in strides, dilations and pads, or negative pads.",
        ),
        *FUSED_RULES[1:],
        Assumption(
            "blocked-channels",
            _has_blocked_channels,
            "The schema gives no layout for a group that has only part of a block.",
        ),
    ],
    conv,
)


def reorder_input_calls(draw: Draw) -> Call:
    batch, channels, *spatial = _draw_blocks(draw).shape
    channels -= draw.choice((0, 4) * 30 + (8, 12, 1))
    last = draw.maybe(draw.choice((1, 1, 0)))
    return draw.call(
        draw.tensor(0, (batch, *spatial, channels) if last else (batch, channels, *spatial)), channels_last=last
    )


def _padded_channels(call: Call, block: int) -> int:
    return int(-(-in_either_layout(call)[0].shape[1] // block) * block)


def reorder_input(call: Call, block: int) -> Close:
    x = in_either_layout(call)[0]
    padded = np.zeros(fits((len(x), _padded_channels(call, block), *x.shape[2:]), FLOAT))
    padded[:, : x.shape[1]] = x
    return Close(_blocked(padded, block), FLOAT, ulps=0)


_declare(
    "ReorderInput",
    reorder_input_calls,
    [
        flags("channels_last"),
        Assumption(
            "channels-portable",
            lambda call: _padded_channels(call, _LARGEST) == _padded_channels(call, _SMALLEST),
            "The schema does not give the size of a block, so it leaves open how far the channels are padded.",
        ),
    ],
    reorder_input,
)


def reorder_output_calls(draw: Draw) -> Call:
    x = _draw_blocks(draw)
    channels = x.shape[1] - draw.choice((0, 0, *range(_SMALLEST)))
    return draw.call(x, channels=channels, channels_last=draw.maybe(draw.choice((1, 1, 0))))


def reorder_output(call: Call, block: int) -> Close:
    y = _plain(wide(call[0]), block)[:, : call.attr("channels")]
    return Close(channels_last(y) if call.attr("channels_last") else y, FLOAT, ulps=0)


_declare(
    "ReorderOutput",
    reorder_output_calls,
    [
        flags("channels_last"),
        Rule(
            "channels-range",
            lambda call: 0 < call.attr("channels") <= call[0].shape[1],
            "channels is at least 1 and at most the input's.",
        ),
        _WHOLE_BLOCKS,
        Refusable(
            "last-block-used",
            lambda call: call[0].shape[1] - call.attr("channels") < _SMALLEST,
            "The schema does not say that the input may have blocks beyond the last one used.",
        ),
    ],
    reorder_output,
)


def upsample_calls(draw: Draw) -> Call:
    mode = draw.choice((None, "nearest", "linear", "linear"))
    return draw.call(
        _draw_blocks(draw, (draw.integer(1, 3), draw.extent(low=1, high=9))),
        scales=(1, 1, *draw.integers(2, 1, 4)),
        mode=mode,
        coordinate_transformation_mode=draw.maybe(draw.choice(_TRANSFORMATIONS), 0.8) if mode == "linear" else None,
    )


def upsample(call: Call) -> Close:
    y, scales = wide(call[0]), call.attrs["scales"]
    shape = fits([extent * scale for extent, scale in zip(y.shape, scales)], FLOAT)
    if 0 in shape:
        return Close(np.empty(shape), FLOAT)
    if call.attr("mode") == "nearest":
        return Close(y.repeat(scales[2], axis=2).repeat(scales[3], axis=3), FLOAT, ulps=0)
    for axis in (2, 3):
        stretch = Stretch(y.shape[axis], shape[axis], scales[axis])
        coordinates, _ = source_coordinates(stretch, call.attr("coordinate_transformation_mode"))
        y = interpolate(y, axis, *neighbours(coordinates))
    return Close(y, FLOAT, ulps=8 + 2 * sum(call[0].shape[2:]), scale=magnitude(call[0]))


_declare(
    "Upsample",
    upsample_calls,
    [
        Rule(
            "scales-spatial",
            lambda call: len(scales := call.attr("scales", [])) == 4 and scales[:2] == [1, 1] and min(scales) >= 1,
            "scales is 1 for the batch and the channels, and at least 1 for the height and the width.",
        ),
        one_of("mode", "nearest", "linear"),
        one_of("coordinate_transformation_mode", *_TRANSFORMATIONS),
        Rule(
            "nearest-asymmetric",
            lambda call: call.attr("mode") == "linear" or call.attr("coordinate_transformation_mode") == "asymmetric",
            "Nearest upsampling has asymmetric coordinates only.",
        ),
        _WHOLE_BLOCKS,
    ],
    _on_plain_layout(upsample),
)
