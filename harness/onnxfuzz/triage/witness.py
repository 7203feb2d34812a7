"""Ask another runtime whether it has a failure too."""

from collections.abc import Iterator
from itertools import islice

from hypothesis_onnx.case import Case
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.comparison import is_worse

WORKERS, _RUNS_IF_UNSTEADY = 3, 15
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
    others = [] if after.verdict == Verdict.HANG and not after.deadlocked else list(islice(later, WORKERS - 1))
    failing = [trial for trial in (after, *others) if is_worse(trial, before)]
    # A failure that comes and goes on the new runtime may do so on the old one too.
    runs = WORKERS - 1 if len(failing) > len(others) else _RUNS_IF_UNSTEADY
    return bool(failing) and all(is_worse(failing[0], each) for each in islice(earlier, runs))
