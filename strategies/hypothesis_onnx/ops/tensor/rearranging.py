"""Operators that permute or repeat elements."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.tensor._movement import data_shape, flat_list, output_shape, with_extent
from hypothesis_onnx.results import affordable, fits
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    axis_in_range,
    excused,
    has_rank,
    has_shape,
    is_empty,
    one_of,
    rank_between,
)
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def transpose_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 0, 5, limit=600)
    if draw.chance(0.2):  # matrices that fill the tiles of the vectorised kernels, with and without a remainder
        shape = (*draw.shape(0, 2, limit=4), draw.integer(4, 35), draw.integer(4, 35), *draw.shape(0, 1, limit=4))
    perm = list(range(len(shape)))
    if shape and draw.chance(0.4):  # moving a single axis has its own kernels
        perm.insert(draw.axis(len(shape), negative=False), perm.pop(draw.axis(len(shape))))
    else:
        perm = draw.permutation(perm)
    return draw.call(draw.tensor(0, shape), perm=draw.maybe(perm or None, 0.85))


declare(
    "Transpose",
    transpose_calls,
    [
        Assumption("perm-given", lambda call: call.attrs.get("perm") != [], "An empty perm may count as none."),
        Rule(
            "perm-permutation",
            lambda call: "perm" not in call.attrs or sorted(call.attrs["perm"]) == list(range(call[0].ndim)),
            "perm holds each axis in [0, r - 1] exactly once.",
        ),
    ],
    lambda call: call[0].transpose(call.attr("perm")).copy(),
    extremes=True,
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
    Assumption("blocksize-squares", lambda call: call.attr("blocksize") < 2**31 or call[0].size, "blocksize² fits."),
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


def expand_calls(draw: Draw) -> Call:
    shape = data_shape(draw, limit=600)
    source = tuple(1 if draw.chance(0.45) else each for each in shape[draw.choice((0, 0, 1, 2)) :])
    return draw.call(draw.tensor(0, source), draw.array(broadcastable_to(draw, shape)))


def _target(call: Call) -> tuple[int, ...]:
    return tuple(call[1].tolist())


def expand(call: Call) -> Array:
    shape = output_shape(broadcast(call[0].shape, _target(call)) or (), call[0].dtype)
    return np.broadcast_to(call[0], shape).copy()


declare(
    "Expand",
    expand_calls,
    [
        flat_list(1, name="shape"),
        *excused(
            lambda call: is_empty(call) or 0 in _target(call),
            Rule("shape-non-negative", lambda call: min(_target(call), default=0) >= 0, "No dimension is negative."),
        ),
        Rule(
            "shape-broadcasts",
            lambda call: broadcast(call[0].shape, _target(call)) is not None,
            "Aligned from the right, two dimensions are equal or one of them is 1.",
        ),
    ],
    expand,
    extremes=True,
)


def tile_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 0 if draw.chance(0.1) else 1, limit=40)
    # Repeating only the leading axes is a plain copy, which has its own paths.
    repeated = draw.choice((4, 1, 2, 4))
    repeats = [draw.choice((1, 2, 1, 3, 2)) if axis < repeated else 1 for axis in range(len(shape))]
    if shape and draw.chance(0.15):
        repeats[draw.axis(len(shape))] = draw.choice((0, 17, 5))
    if max(shape, default=0) > 2 and draw.chance(0.02):  # an output so large that its extent wraps round to a small one
        repeats[shape.index(max(shape))] = 2**64 // max(shape) + 1
    return draw.call(draw.tensor(0, shape), draw.array(repeats))


def tile(call: Call) -> Array:
    shape = fits([extent * count for extent, count in zip(call[0].shape, _target(call))], call[0].dtype)
    return np.empty(shape, call[0].dtype) if 0 in shape else np.tile(call[0], _target(call))


declare(
    "Tile",
    tile_calls,
    [
        has_shape(1, lambda call: (call[0].ndim,), name="repeats", described="[rank of input]"),
        *excused(
            is_empty,
            Rule("repeats-non-negative", lambda call: min(_target(call), default=0) >= 0, "No count is negative."),
        ),
        Assumption("inputs-of-opset-6", lambda call: False, "The first version takes other inputs.", until=5),
    ],
    tile,
    extremes=True,
)


def reverse_sequence_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 2)
    time = draw.integer(0, 1)
    lengths = draw.tensor(INT64, (shape[1 - time],), between=(min(draw.choice((1, 0)), shape[time]), shape[time]))
    if not time and not draw.chance():
        return draw.call(draw.tensor(0, shape), lengths)
    return draw.call(draw.tensor(0, shape), lengths, time_axis=time, batch_axis=1 - time)


def reverse_sequence(call: Call) -> Array:
    time = call.attr("time_axis")
    data, lengths = call[0].swapaxes(0, time), call[1]
    steps = np.arange(len(data))[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return data[sources, np.arange(len(lengths))].swapaxes(0, time)


declare(
    "ReverseSequence",
    reverse_sequence_calls,
    [
        rank_between(0, 2, name="input"),
        Rule(
            "axes-pair",
            lambda call: {call.attr("time_axis"), call.attr("batch_axis")} == {0, 1},
            "One of time_axis and batch_axis is 0 and the other is 1.",
        ),
        has_shape(1, lambda call: (call[0].shape[call.attr("batch_axis")],), name="sequence_lens", described="[batch]"),
        *excused(
            is_empty,
            Rule(
                "lengths-range",
                lambda call: ((call[1] >= 0) & (call[1] <= call[0].shape[call.attr("time_axis")])).all(),
                "Each length lies between 0 and the extent of the time axis.",
            ),
        ),
    ],
    reverse_sequence,
    extremes=True,
)

_UNFOLDED_TYPES = ("tensor(float)", "tensor(double)", "tensor(int32)", "tensor(int64)")


def unfold_calls(draw: Draw) -> Call:
    if not draw.chance(0.02):
        draw.bound["T"] = draw.choice(_UNFOLDED_TYPES)
    shape = data_shape(draw, 1, limit=100)
    axis = draw.maybe(draw.axis(len(shape)), 0.7)
    at = -1 if axis is None else axis
    shape = with_extent(shape, at, shape[at] or 1)
    size = draw.integer(1, min(shape[at], 9))
    return draw.call(draw.tensor(0, shape), dim=axis, size=size, step=draw.choice((None, 2, 1, 3, size, 100)))


def unfold(call: Call) -> Array:
    axis, size = call.attr("dim") % call[0].ndim, call.attr("size")
    starts = np.array(range(0, call[0].shape[axis] - size + 1, call.attr("step")), INT64)
    affordable(len(starts) * size)
    fits((*with_extent(call[0].shape, axis, len(starts)), size), call[0].dtype)
    windows: Array = call[0].take(starts[:, None] + np.arange(size), axis)
    return np.moveaxis(windows, axis + 1, -1)


declare(
    "com.microsoft::UnfoldTensor",
    unfold_calls,
    [
        axis_in_range("dim"),
        Rule("step-positive", lambda call: call.attr("step") > 0, "step is at least 1."),
        Rule(
            "size-range",
            lambda call: 0 <= call.attr("size") <= call[0].shape[call.attr("dim")],
            "A slice is no longer than the unfolded dimension.",
        ),
        Assumption("size-positive", lambda call: call.attr("size"), "The contract does not mention empty slices."),
        Assumption("step-small", lambda call: call.attr("step") < 2**31, "The kernel checks that step fits int32."),
        Assumption(
            "type-implemented",
            lambda call: call[0].dtype.kind in "if" and call[0].dtype.itemsize >= 4,
            "The kernel supports only float, double, int32 and int64.",
        ),
    ],
    unfold,
    extremes=True,
)
