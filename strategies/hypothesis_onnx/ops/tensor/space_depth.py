"""DepthToSpace and SpaceToDepth."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    excused,
    has_rank,
    is_empty,
    one_of,
)


def _block_call(draw: Draw, block: int, channels: int, spatial: int) -> Call:
    batch, depth, height, width = data_shape(draw, 4, 4, limit=60)[:4]
    data = draw.tensor(0, (batch, depth * channels, height * spatial, width * spatial))
    return draw.call(data, blocksize=block, mode=draw.choice((None, "CRD", "DCR")))


def depth_to_space_calls(draw: Draw) -> Call:
    block = draw.choice((1, 2, 2, 3, 4))
    return _block_call(draw, block, block * block, 1)


def space_to_depth_calls(draw: Draw) -> Call:
    block = draw.choice((1, 2, 2, 3, 4))
    return _block_call(draw, block, 1, block)


def depth_to_space(call: Call) -> Array:
    (batch, channels, height, width), block = call[0].shape, call.attr("blocksize")
    depth = channels // block**2
    shape = fits((batch, depth, height * block, width * block), call[0].dtype)
    if not call[0].size:
        return call[0].reshape(shape)
    if call.attr("mode") == "CRD":
        return call[0].reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3).reshape(shape)
    return call[0].reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2).reshape(shape)


def space_to_depth(call: Call) -> Array:
    (batch, channels, height, width), block = call[0].shape, call.attr("blocksize")
    shape = fits((batch, channels * block**2, height // block, width // block), call[0].dtype)
    if not call[0].size:
        return call[0].reshape(shape)
    order = (0, 1, 3, 5, 2, 4) if call.attr("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return call[0].reshape(batch, channels, shape[2], block, shape[3], block).transpose(order).reshape(shape)


_BLOCK_RULES = (
    *excused(is_empty, has_rank(0, 4, name="input")),
    Rule("blocksize-positive", lambda call: call.attr("blocksize") > 0, "blocksize is at least 1."),
    one_of("mode", "DCR", "CRD"),
    Assumption(
        "blocksize-squares",
        lambda call: call.attr("blocksize") < 2**31 or call[0].size,
        "The spec does not bound the dimensions of an empty tensor, and blocksize² may not fit int64.",
    ),
)
declare(
    "DepthToSpace",
    depth_to_space_calls,
    [
        *_BLOCK_RULES,
        *excused(
            is_empty,
            Rule(
                "channels-divisible",
                lambda call: call[0].shape[1] % call.attr("blocksize") ** 2 == 0,
                "The number of channels is a multiple of blocksize².",
            ),
        ),
    ],
    depth_to_space,
    extremes=True,
)
declare(
    "SpaceToDepth",
    space_to_depth_calls,
    [
        *_BLOCK_RULES,
        *excused(
            is_empty,
            Rule(
                "image-divisible",
                lambda call: not any(extent % call.attr("blocksize") for extent in call[0].shape[2:]),
                "The height and the width are multiples of blocksize.",
            ),
        ),
    ],
    space_to_depth,
    extremes=True,
)
