"""Judge the optimiser: a stage must return the same optimised as it did node by node."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import INTEGERS
from onnxfuzz.harness import PATIENT
from onnxfuzz.models.check.departure import Departure
from onnxfuzz.models.check.drift import combined, drift, drifts
from onnxfuzz.models.check.model import Scope, Values
from onnxfuzz.models.check.walk import Walk, is_feedable, jittered
from onnxfuzz.oracle.verdict import Verdict

# Of quantised values, the share that rounding may move by one step without more ado.
_TIES = 0.005
_MARGIN, _JITTERS = 4, 2
_LIMITS = PATIENT._replace(seconds=60, thorough=False)


class Doubt(NamedTuple):
    """Optimisation changes what these nodes return, and nothing could say whether that is rounding."""

    nodes: list[str]
    relative: float


class StageInquiry:
    def __init__(self, walk: Walk, start: int, scope: Scope) -> None:
        """The stage ends where the walk stands. `scope` holds the values at its start."""
        self._walk, self._machine, self._end = walk, walk.machine, walk.position
        self._scopes: dict[int, Scope | None] = {start: scope}
        self._start = start

    def departs(self) -> bool:
        expected = {name: self._walk.scope[name] for name in self._walk.schedule.results(self._start, self._end)}
        return self._departs(self._start, self._end, expected)

    def explanation(self) -> Departure | Doubt | None:
        """For a stage that departs. None is rounding, which some node has magnified."""
        start, doubt = self._start, None
        while True:
            end = start + 1 + bisect_left(range(start + 1, self._end), True, key=lambda at: self._departs(start, at))
            first = start + bisect_left(range(start + 1, end), True, key=lambda at: not self._departs(at, end))
            found = self._judged(first, end)
            if isinstance(found, Departure):
                return found
            start, doubt = end, doubt or found
            if start == self._end or not self._departs(start, self._end):
                return doubt

    def _judged(self, start: int, end: int) -> Departure | Doubt | None:
        """The fewest nodes that depart. The graph oracle knows what their rounding and each rewrite may do."""
        walk, scope = self._walk, self._scope_at(start)
        assert scope is not None
        case = walk.case(start, end, scope, self._machine.deployed)
        plain, optimized = self._run(start, end, scope), walk.run(case)[0]
        gap = _distance(plain, optimized) if plain and optimized else np.inf
        random = np.random.default_rng(0)
        for _ in range(_JITTERS if gap < np.inf else 0):
            moved = self._run(start, end, jittered(scope, random))
            if plain and moved and not _is_quantised(plain) and gap <= _MARGIN * _distance(plain, moved):
                return None
        trial = self._machine.harness.examine(case, _LIMITS)
        nodes = walk.schedule.main[start:end]
        if trial.judgement.is_finding and not trial.judgement.doubtful:
            return Departure.of(trial, walk.model, nodes)
        return None if trial.verdict == Verdict.MATCH else Doubt(list(map(walk.model.name_of, nodes)), gap)

    def _departs(self, start: int, end: int, expected: Values | None = None) -> bool:
        if (scope := self._scope_at(start)) is None:
            return False
        expected = expected or self._run(start, end, scope)
        if not expected:
            return False
        optimized = self._walk.run(self._walk.case(start, end, scope, self._machine.deployed))[0]
        return optimized is None or not all(self._agree(value, optimized[name]) for name, value in expected.items())

    def _agree(self, plain: Any, optimized: Any) -> bool:
        gap = drift(plain, optimized)
        if _is_quantised({"": plain}):
            return gap.max_error <= 1 and gap.differing <= 1 + _TIES * gap.elements
        return gap.max_relative <= self._walk.model.slight

    def _run(self, start: int, end: int, scope: Scope) -> Values | None:
        return self._walk.run(self._walk.case(start, end, scope, self._machine.plain))[0]

    def _scope_at(self, position: int) -> Scope | None:
        if position not in self._scopes:
            first = self._scopes[self._start]
            assert first is not None
            values = self._run(self._start, position, first)
            is_usable = values is not None and all(map(is_feedable, values.values()))
            self._scopes = {self._start: first, position: first.plus(values or {}) if is_usable else None}
        return self._scopes[position]


def _distance(first: Values, second: Values) -> float:
    return combined(drifts(first, second).values()).max_relative


def _is_quantised(values: Values) -> bool:
    """One step is then the least that jitter can do, and would excuse any error of a few steps."""
    return any(
        isinstance(each, np.ndarray) and each.dtype in INTEGERS and each.itemsize <= 2 for each in values.values()
    )
