"""Make any operator's own strategy draw another rank, or large tensors."""

import math
from typing import NamedTuple

from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.generation.ordered import Below, OrderedChoices
from hypothesis_onnx.schemas.catalogue import Variant

# The number of elements in the largest input of a large case.
LARGE = range(2_000, 1_000_000)
HIGHEST_RANK = 8
# A strategy that allows less than this is drawing a batch, a kernel or the like, and not its bulk.
_BULK_EXTENT, _BULK_ELEMENTS = 9, 30
_MOST_GROWTH_OF_EXTENT = 16
_ANY_RANK = 4  # as a `max_rank`, it is the default and no limit of the operator


class Steering(NamedTuple):
    first_rank: int | None = None  # of the first shape that the strategy draws
    growth: int = 1  # by how much the strategy's budgets may be exceeded, all together


class TooLargeError(Exception):
    """A strategy multiplied its grown extents by each other."""


class SizedDraw(OrderedChoices, Draw):
    def __init__(self, below: Below, variant: Variant, extremes: bool, steering: Steering) -> None:
        OrderedChoices.__init__(self, below)
        Draw.__init__(self, self.fraction, variant, extremes)
        self._rank, self._growth = steering

    def extent(self, *, low: int = 0, high: int = 65) -> int:
        if self._growth == 1 or high < _BULK_EXTENT:
            return super().extent(low=low, high=high)
        factor = min(self._growth, _MOST_GROWTH_OF_EXTENT)
        self._growth //= factor
        return self.integer(max(low, 3 * factor), high * factor)

    def shape(self, min_rank: int = 0, max_rank: int = 4, *, low: int = 0, limit: int = 600) -> Shape:
        rank, growth = self._rank, self._growth
        if rank is not None and min_rank <= rank <= (HIGHEST_RANK if max_rank == _ANY_RANK else max_rank):
            min_rank = max_rank = rank
        self._rank, self._growth = None, 1
        if growth > 1 and max_rank and limit >= _BULK_ELEMENTS:
            return self._large_shape(self.integer(max(min_rank, 1), max_rank), max(low, 1), limit * growth)
        shape = super().shape(min_rank, max_rank, low=low, limit=limit)
        self._growth = growth
        return shape

    def _large_shape(self, rank: int, low: int, limit: int) -> Shape:
        leading = self.integers(rank - 1, low, int(limit ** (1 / rank)))
        rows = math.prod(leading)
        fewest = math.ceil(min(LARGE.start, limit / 2) / rows)
        # A drawn bound first, or nearly every tensor would be near the limit.
        return (*leading, self.integer(max(low, fewest), (limit // rows) >> (4 - self.integer(0, 4))))

    def window(self, elements: Array, shape: Shape) -> Array:
        if math.prod(shape) >= LARGE.stop:
            raise TooLargeError
        return super().window(elements, shape)
