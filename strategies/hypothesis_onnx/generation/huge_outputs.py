"""Small calls whose output has just over 2**31 elements, where 32-bit indexing breaks.

No reference can afford such an output, so it is checked at sampled positions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import INT64, UINT8, Array, Shape
from hypothesis_onnx.schemas.catalogue import Catalogue

BOUNDARY = 2**31
Coordinates = tuple[Array, ...]


class Huge(NamedTuple):
    strategy: Callable[[Draw], Call]
    elements: Callable[[Call, Shape, Coordinates], Array | None]  # of a valid call's output, if they are known
    type: str  # the narrowest that has a kernel
    itemsize: int


def _over(divisor: int) -> int:
    return BOUNDARY // divisor + 2


def _block(draw: Draw, shape: Shape) -> Array:
    return draw.tensor(UINT8, shape, between=(1, 255))


def _expand_calls(draw: Draw) -> Call:
    extent = draw.choice((3, 64, 4099))
    if draw.chance():
        return draw.call(_block(draw, (extent, 1)), draw.array([1, _over(extent)]))
    return draw.call(_block(draw, (1, extent)), draw.array([_over(extent), 1]))


def _tile_calls(draw: Draw) -> Call:
    shape = (draw.integer(1, 3), draw.choice((61, 64, 1021)))
    count = _over(shape[0] * shape[1])
    return draw.call(_block(draw, shape), draw.array(draw.choice(([count, 1], [1, count], [1024, count // 1024 + 1]))))


def _pad_calls(draw: Draw) -> Call:
    shape = (draw.integer(1, 3), draw.choice((5, 64)))
    position = draw.integer(0, 3)
    pads = [0] * 4
    pads[position] = _over(shape[1 - position % 2])
    return draw.call(_block(draw, shape), draw.array(pads), draw.array(draw.choice((0, 7)), UINT8))


def _one_hot_calls(draw: Draw) -> Call:
    trailing = draw.choice((1, 3, 1024))
    depth = _over(trailing)
    indices = depth - 1 - np.arange(trailing) % 3
    return draw.call(draw.array(indices, 0), draw.array(depth, 1), draw.array([3, 5], 2), axis=draw.choice((0, -1)))


def _padded(call: Call, shape: Shape, at: Coordinates) -> Array | None:
    if call.opset < 11 or call.attr("mode") != "constant" or call.optional(3) is not None or not call[0].size:
        return None
    inner = [each - before for each, before in zip(at, call[1].tolist())]
    inside = np.all([(each >= 0) & (each < extent) for each, extent in zip(inner, call[0].shape)], axis=0)
    fill = call.optional(2)
    copied = call[0][tuple(each * inside for each in inner)]
    return np.asarray(np.where(inside, copied, 0 if fill is None else fill.ravel()[0]))


def _one_hot(call: Call, shape: Shape, at: Coordinates) -> Array:
    axis = call.attr("axis") % len(shape)
    indices = call[0].astype(INT64)[at[:axis] + at[axis + 1 :]]
    hot = np.where(indices < 0, indices + shape[axis], indices) == at[axis]
    return np.asarray(call[2][hot.astype(np.intp)])


HUGE = {
    "Expand": Huge(_expand_calls, lambda call, shape, at: np.broadcast_to(call[0], shape)[at], "uint8", 1),
    "Tile": Huge(_tile_calls, lambda call, _, at: call[0][tuple(map(np.mod, at, call[0].shape))], "uint8", 1),
    "Pad": Huge(_pad_calls, _padded, "uint8", 1),
    "OneHot": Huge(_one_hot_calls, _one_hot, "float", 4),
}


def huge_operators(memory: int) -> list[str]:
    """The operators whose huge output fits this many bytes."""
    return [operator for operator, huge in HUGE.items() if 1.01 * BOUNDARY * huge.itemsize <= memory]


def draw_huge_call(choices: Choices, operator: str, catalogue: Catalogue) -> Call:
    huge = HUGE[operator]
    # Whatever is not the output's type is an index or a depth, which only int64 can hold.
    for variant in catalogue.variants(operator):
        output = variant.schema.outputs[0].type
        wanted = {key: f"tensor({huge.type if key == output else 'int64'})" for key in variant.types}
        if all(wanted[key] in types for key, types in variant.types.items()):
            draw = Draw(choices.fraction, variant)
            draw.bound = wanted
            return huge.strategy(draw)
    raise LookupError(f"{operator} has no kernel for {huge.type}")
