"""Make any operator's own strategy draw another rank, or a large call."""

import math
from functools import cache
from itertools import count
from random import Random
from typing import NamedTuple

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array, Shape
from hypothesis_onnx.generation.ordered import Below, OrderedChoices
from hypothesis_onnx.generation.thresholds import threshold_extent
from hypothesis_onnx.generation.workloads import activation_shape
from hypothesis_onnx.schemas.catalogue import Variant

# The number of elements in the largest input, or list attribute, of a large case.
LARGE = range(2_000, 4_000_000)
HIGHEST_RANK = 8
# Most thresholds lie below 2**17 elements, and a case costs in proportion to its size.
_ROOMS = tuple(1 << bits for bits in (13, 14, 14, 15, 15, 15, 16, 16, 16, 16, 17, 17, 17, 18, 18, 19, 19, 20))
_ROOMS += (5 << 19,)
_MOST_STRINGS = 20_000
_DRAWN_CHOICES = 100
# A strategy may square an extent with NumPy, where no limit of ours can stop it.
_LONGEST_EXTENT = 1 << 11
# A strategy that allows less than this is drawing a batch, a kernel or the like, and not its bulk.
_BULK_EXTENT, _BULK_ELEMENTS = 9, 30
_USUAL_EXTENT, _LEAST_GROWN = 3, 12
_ANY_RANK = 4  # as a `max_rank`, it is the default and no limit of the operator


class Steering(NamedTuple):
    first_rank: int | None = None  # of the first shape that the strategy draws
    large: bool = False


class TooLargeError(Exception):
    """A strategy multiplied its grown extents by each other."""


def bulk_of(call: Call | Case) -> int:
    """The number of elements in the largest input or attribute."""
    values, nodes = (call.inputs, [call]) if isinstance(call, Call) else (call.values.values(), call.nodes)
    attributes = [value for node in nodes for value in node.attrs.values()]
    sizes = [len(each) if isinstance(each, list) else getattr(each, "size", 0) for each in attributes]
    return max(sizes + [array.size for value in values for array in arrays_in(value)], default=0)


def is_large(case: Case) -> bool:
    return bulk_of(case) >= LARGE.start


def _later_from_seed(below: Below) -> Below:
    """A forest or a long list takes more choices than Hypothesis has room for."""
    seeded = cache(lambda: Random(below(1 << 16)))
    made = count()
    return lambda options: below(options) if next(made) < _DRAWN_CHOICES else int(seeded().random() * options)


class SizedDraw(OrderedChoices, Draw):
    """In a large call, each size that grows takes a part of the room, and leaves the rest to those drawn later."""

    def __init__(self, below: Below, variant: Variant, extremes: bool, steering: Steering) -> None:
        OrderedChoices.__init__(self, _later_from_seed(below) if steering.large else below)
        Draw.__init__(self, self.fraction, variant, extremes)
        self._rank = steering.first_rank
        if steering.large:
            self.room = self.choice(_ROOMS)
            # One NaN in a long sum hides every other term.
            self.extremes = extremes and self.chance(0.15)
        self._left = self.room

    def _part(self, *powers: float) -> int:
        """A root of the room that is left, or 0 if that is too little to matter."""
        part = int(self._left ** self.choice(powers)) if self._left else 0
        return part if part >= _LEAST_GROWN else 0

    def _spend(self, elements: int) -> None:
        self._left //= max(elements // _USUAL_EXTENT, 1)

    def extent(self, *, low: int = 0, high: int = 65) -> int:
        if not self.room:
            return super().extent(low=low, high=high)
        most = self._part(0.5, 0.35, 0.5, 0.65, 0.85, 0) if high >= _BULK_EXTENT else self._part(0, 0, 0, 0.3)
        grown = threshold_extent(self, min(most, _LONGEST_EXTENT)) if most else super().extent(low=low, high=high)
        extent = max(low, 1, grown)
        self._spend(extent)
        return extent

    def size(self, small: int, *real: int, axes: int = 1) -> int:
        if not self.room:
            return small
        most = int(self._left ** (1 / axes))
        fitting = [each for each in real if each <= most]
        if fitting and not self.chance(0.3):
            size = self.choice(fitting)
        else:
            most = min(int(self._part(0.5, 0.35, 0.65, 0.85, 0)), most, 2 * max(real, default=most))
            size = max(threshold_extent(self, most), small) if most else small
        self._spend(size**axes)
        return size

    def shape(self, min_rank: int = 0, max_rank: int = 4, *, low: int = 0, limit: int = 600) -> Shape:
        rank, self._rank, left = self._rank, None, self._left
        if rank is not None and min_rank <= rank <= (HIGHEST_RANK if max_rank == _ANY_RANK else max_rank):
            min_rank = max_rank = rank
        elements = self._part(1, 1, 1, 1, 1, 0.6) if limit >= _BULK_ELEMENTS else self._part(0.5, 0.3, 0.7, 0)
        if elements and max_rank:
            grown = activation_shape(self, self.integer(max(min_rank, 1), max_rank), elements)
            shape = tuple(max(extent, low) for extent in grown)
        else:
            self._left = 0
            shape = super().shape(min_rank, max_rank, low=low, limit=limit)
        self._left = left
        self._spend(math.prod(shape))
        return shape

    def window(self, elements: Array, shape: Shape) -> Array:
        most = _MOST_STRINGS if elements.dtype == STRING else min(4 * self.room, LARGE.stop - 1)
        if self.room and math.prod(shape) > most:
            raise TooLargeError
        return super().window(elements, shape)
