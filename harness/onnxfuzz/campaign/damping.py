"""Stop paying for deaths that are already known. One costs as much as thirty cases, and a time-out hundreds."""

from collections import Counter
from random import Random

from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.expectation import Expectation
from onnxfuzz.oracle.trial import Trial

_FREE_DEATHS = 5
_DEATHS_PER_TIME_OUT = 3
# A kind of case that dies less often than this is cheap enough.
_DEADLY = 0.04

_Kind = tuple[str, str, bool]


class Damper:
    """Lets through ever fewer cases of a kind that keeps killing the worker, but never none."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._deaths: Counter[_Kind] = Counter()
        self._runs: Counter[_Kind] = Counter()  # since the operator's first death
        self._operators: set[str] = set()

    def admits(self, case: Case, expectation: Expectation) -> bool:
        if case.nodes[0].op_type not in self._operators or len(case.nodes) > 1:
            return True
        kind = _kind(case, expectation)
        deaths = self._deaths[kind]
        deadly = deaths > _FREE_DEATHS and deaths > _DEADLY * self._runs[kind]
        if deadly and self._rng.random() > (_FREE_DEATHS / deaths) ** 2:
            return False
        self._runs[kind] += 1
        return True

    def note_death(self, trial: Trial) -> None:
        if len(trial.case.nodes) == 1:
            self._operators.add(trial.case.nodes[0].op_type)
            self._deaths[_kind(trial.case, trial.expectation)] += _DEATHS_PER_TIME_OUT if trial.timed_out else 1


def _kind(case: Case, expectation: Expectation) -> _Kind:
    cause = expectation.rules[0].name if expectation.rules else expectation.reason or expectation.kind
    empty = any(not array.size for value in case.values.values() for array in arrays_in(value))
    return case.nodes[0].operator, cause, empty
