"""Share a campaign's time among its targets."""

import heapq
import sys
from collections.abc import Mapping
from typing import NamedTuple

_FIRST_CASES, _GROWTH, _REPEATABLE_CASES = 64, 3, 512
_MOST_CASES_PER_SECOND = 5000
# A target that gains nothing still gets this part of an average target's time, and none gets more than the cap.
_IDLE_WEIGHT, _WEIGHT_CAP = 0.2, 8.0
# Graphs gain blocks fastest, but they start with a large share, and more would cost the operators their findings.
_LARGE_SHARE, _CAP_OF_LARGE_SHARES = 4.0, 1.2
_BLOCKS_PER_SYMPTOM = 300
_MEMORY = 0.6  # of a target's earlier gains, at each new slice


class Gain(NamedTuple):
    """What a slice gained, and what is left to gain near it."""

    blocks: int = 0
    symptoms: int = 0
    unfired_checks: int = 0


class Schedule:
    """The next slice goes to the target that is furthest behind its share.

    A share is time, so an operator that is slow or hangs starves no other. In a repeatable campaign it is cases.
    Shares grow with the native blocks and the kinds of failure that a target has lately gained per second. Triage
    is not charged: the ledger bounds it, and charging it would starve the operators that have the most defects.
    """

    def __init__(self, targets: Mapping[str, float], total_cases: int | None, repeatable: bool) -> None:
        self._shares, self._repeatable = targets, repeatable
        self._queue = [(0.0, position, target) for position, target in enumerate(targets)]
        self._debt = dict.fromkeys(targets, 0.0)
        self._gain: dict[str, float] = {}
        self._total_gain = 0.0
        self._unfired: dict[str, int] = {}
        self._total_unfired = 0
        self._last_cases: dict[str, int] = {}
        # Every target should get its turn before the total is reached.
        self._most_cases = sys.maxsize if total_cases is None else max(4, total_cases // (2 * len(targets)))
        self.seconds = dict.fromkeys(targets, 0.0)

    @property
    def has_tried_all(self) -> bool:
        return len(self._last_cases) == len(self._shares)

    def next(self, seconds: float) -> tuple[str, int, float | None]:
        """A target, and how many cases and seconds it may take in a slice of about this length."""
        clock, position, target = heapq.heappop(self._queue)
        while debt := self._debt[target]:
            self._debt[target] = 0.0
            clock, position, target = heapq.heappushpop(self._queue, (clock + debt, position, target))
        # Short first rounds reach every target early, so that a short campaign keeps the shares too.
        usual = _REPEATABLE_CASES if self._repeatable else int(seconds * _MOST_CASES_PER_SECOND)
        last = self._last_cases.get(target)
        cases = _FIRST_CASES if last is None else usual if self._repeatable else min(usual, _GROWTH * last)
        cases = self._last_cases[target] = min(cases, self._most_cases)
        # The usual time is charged in advance, so that idle jobs take other targets; `spent` corrects it.
        charge = 1.0 if self._repeatable else cases / _MOST_CASES_PER_SECOND
        heapq.heappush(self._queue, (clock + charge / self._weight(target), position, target))
        return target, cases, None if self._repeatable else seconds

    def spent(self, target: str, seconds: float, cases: int, gain: Gain) -> None:
        """Account for a slice that was allowed this many cases."""
        first = not self.seconds[target]
        self.seconds[target] += seconds
        self._total_unfired += gain.unfired_checks - self._unfired.get(target, 0)
        self._unfired[target] = gain.unfired_checks
        # The first slice reaches what any case would, which says nothing of its cost or of what is left to gain.
        if self._repeatable or first:
            return
        old = self._gain.get(target)
        rate = (gain.blocks + _BLOCKS_PER_SYMPTOM * gain.symptoms) / max(seconds, 0.01)
        self._gain[target] = rate if old is None else _MEMORY * old + (1 - _MEMORY) * rate
        self._total_gain += self._gain[target] - (old or 0.0)
        self._debt[target] += max(seconds - cases / _MOST_CASES_PER_SECOND, 0.0) / self._weight(target)

    def _weight(self, target: str) -> float:
        share = self._shares[target]
        if target not in self._unfired or not (self._total_unfired or self._total_gain > 1e-6):
            return share
        # Each is 1 for an average target.
        gain = self._gain[target] * len(self._gain) / (self._total_gain + 1e-6) if target in self._gain else 1.0
        unfired = self._unfired[target] * len(self._unfired) / self._total_unfired if self._total_unfired else gain
        weight = _IDLE_WEIGHT + (gain if share > _LARGE_SHARE else (gain + unfired) / 2)
        return share * min(weight, _CAP_OF_LARGE_SHARES if share > _LARGE_SHARE else _WEIGHT_CAP)
