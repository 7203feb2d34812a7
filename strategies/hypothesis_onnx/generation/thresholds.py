"""Sizes on either side of the points where kernels start a new block or another thread.

Nearly all of those points are a power of two, or three times one: docs/sizes.md lists them. So these sizes suit any
runtime, and the kernels of later releases.
"""

import math

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import Shape

_BLOCKS = sorted(factor << bits for bits in range(3, 23) for factor in (2, 3))
_OFFSETS = (0, 1, -1, 0, 1, 2, 7, 15, 16, 17)
# How far below the limit a size may lie, in entries of `_BLOCKS`.
_REACH = 3


def threshold_extent(draw: Choices, most: int) -> int:
    """Not far below `most`: a whole number of blocks, that with a remainder, or any number."""
    blocks = [each for each in _BLOCKS if each <= most][-_REACH:]
    if not blocks or draw.chance(0.2):
        return draw.integer(most // 2 + 1, max(most, 1))
    return draw.choice(blocks) + draw.choice(_OFFSETS[: 5 if blocks[0] < 64 else None])


def threshold_shape(draw: Choices, rank: int, elements: int) -> Shape:
    """A shape of about so many elements. Kernels choose a loop by which axes are long, so any may be short."""
    parts = [draw.choice((1, 1, 2, 3, 0.3, 0)) for _ in range(rank)]
    parts[-1 - draw.integer(0, rank - 1)] += 1
    extents = [1] * rank
    # The longest axis comes last, and takes up what rounding has left over.
    for axis in sorted(range(rank), key=parts.__getitem__):
        left = elements / math.prod(extents)
        extents[axis] = threshold_extent(draw, max(round(left ** (parts[axis] / sum(parts))), 1))
        parts[axis] = 0
    return tuple(extents)
