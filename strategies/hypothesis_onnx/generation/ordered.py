"""Choices that a shrinker can follow: each is one whole number, and a lower number gives a simpler outcome."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from hypothesis_onnx.draw import EDGE_EXTENTS, Choices, T

# Given a count of at least 2, gives any of the numbers from 0 up to it, all equally likely.
Below = Callable[[int], int]

_FRACTIONS, _CHANCES = 1 << 16, 1 << 8
# Every extent has some weight, so that shrinking can stop exactly where a failure does.
_EXTENT_WEIGHTS = dict.fromkeys(EDGE_EXTENTS, 32) | {1: 660, 2: 990, 3: 660, 4: 330, 5: 330, 6: 330}
_UP_TO_EXTENT = list(accumulate((_EXTENT_WEIGHTS.get(extent, 1) for extent in range(1, 258)), initial=0))
_LOWEST_EXTENT_WEIGHT = 120


class OrderedChoices(Choices):
    def __init__(self, below: Below) -> None:
        self.below = below
        self.fraction = lambda: below(_FRACTIONS) / _FRACTIONS

    def integer(self, low: int, high: int) -> int:
        return low + self.below(int(high - low) + 1) if high > low else low

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float = 0.5) -> bool:
        return self.below(_CHANCES) >= int(_CHANCES * (1 - probability))

    def maybe(self, value: T, probability: float = 0.5) -> T | None:
        return value if self.chance(probability) else None

    def extent(self, *, low: int = 0, high: int = 65) -> int:
        weight = _UP_TO_EXTENT[max(min(high, len(_UP_TO_EXTENT) - 1), 0)]
        pick = self.below(weight + _LOWEST_EXTENT_WEIGHT)
        return max(bisect_right(_UP_TO_EXTENT, pick), low) if pick < weight else low
