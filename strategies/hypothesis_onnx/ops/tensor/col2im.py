"""Col2Im."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops._windows import (
    Axis,
    borrowed,
    draw_windows,
    large_image,
    scatter,
    taps,
    window_axes,
    window_rules,
)
from hypothesis_onnx.ops.nn.conv import (
    biased_sum,
)
from hypothesis_onnx.results import Close, fits, wide
from hypothesis_onnx.rules import Refusable, Rule, has_rank


def col2im_calls(draw: Draw) -> Call:
    rank = draw.choice((2, 2, 2, 3, 2, 3, 4))
    image, attrs = draw_windows(draw, rank, kernels=(1, 2) if rank > 3 else (1, 2, 3, 2, 3, 4, 5))
    block = attrs["kernel_shape"]
    if draw.room:
        image = large_image(draw, image, 4 * math.prod(block))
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
        Rule(
            "shapes-vectors",
            lambda call: call[1].ndim == call[2].ndim == 1 < call[1].size,
            "image_shape and block_shape are vectors of at least 2 entries.",
            lenient=True,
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
        Refusable("channels-present", lambda call: call[0].shape[1], "The spec does not say that C may be 0."),
    ],
    col2im,
    nonfinite=Propagates(),
)
