"""Ask another runtime whether it has a failure too."""

from collections.abc import Iterator
from itertools import islice

from hypothesis_onnx.case import Case
from hypothesis_onnx.program import may_race
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.comparison import is_worse

WORKERS = 3
# Equal runtimes have about one chance in 2 ** n that the first n failures all fall to the new one.
_CONVINCING_FAILURES, _MOST_TURNS = 12, 60
_FEW_FOOTPRINTS = 12
_NO_BLAME = PATIENT._replace(blaming=False)


class Witness:
    """One runtime in several workers.

    What a stray access meets depends on addresses, which stay the same for as long as a worker lives. So one worker
    can pass a case every time, and the next fail it every time.
    """

    def __init__(self, runtime: Runtime, memory: int) -> None:
        self.runtime, self._memory = runtime, memory
        self.harnesses: list[Harness] = []  # started on first use
        self._footprints = 0

    @property
    def first(self) -> Harness:
        return self._harness(0)

    @property
    def several(self) -> Iterator[Harness]:
        return map(self._harness, range(WORKERS))

    def _harness(self, index: int) -> Harness:
        if index == len(self.harnesses):
            self.harnesses.append(Harness(self.runtime, memory=self._memory))
        return self.harnesses[index]

    def footprint(self, case: Case) -> frozenset[int]:
        """The first one in a process copies all the runtime's code. So many are taken where few processes die."""
        self._footprints += 1
        return self._harness(min(int(self._footprints > _FEW_FOOTPRINTS), len(self.harnesses))).footprint(case)

    def trials(self, case: Case) -> Iterator[Trial]:
        """Without end, and each from a worker that has not had the case."""
        for harness in self.several:
            yield harness.examine(case, _NO_BLAME)
        while True:
            self.harnesses[-1].close()
            yield self.harnesses[-1].examine(case, _NO_BLAME)

    def close(self) -> None:
        for harness in self.harnesses:
            harness.close()


def is_regression(case: Case, old: Witness, new: Witness) -> bool:
    """Whether the new runtime fails in a way that the old one never does."""
    earlier, later = old.trials(case), new.trials(case)
    before, after = next(earlier), next(later)
    if after.judgement.is_finding and not is_worse(after, before):
        return False
    is_slow = after.verdict == Verdict.HANG and not after.deadlocked
    trials = [after, *islice(later, 0 if is_slow else WORKERS - 1)]
    failing = [trial for trial in trials if is_worse(trial, before)]
    if not failing:
        return False
    # A race can fall the same way a few times in a row.
    if is_slow or (len(failing) == len(trials) and not may_race(case)):
        return all(is_worse(failing[0], each) for each in islice(earlier, WORKERS - 1))
    return _only_new_fails(failing[0], earlier, later)


def _only_new_fails(failure: Trial, earlier: Iterator[Trial], later: Iterator[Trial]) -> bool:
    """The runtimes take turns, so that both meet the same load on the machine."""
    failures = 0
    for before, after in islice(zip(earlier, later), _MOST_TURNS):
        if not is_worse(failure, before):
            return False
        failures += is_worse(after, before)
        if failures == _CONVINCING_FAILURES:
            break
    return True
