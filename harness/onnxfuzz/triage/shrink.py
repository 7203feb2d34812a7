"""Shrink a concrete case for as long as it fails in the same way."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.harness import QUICK, Encoded, Harness, Limits, Trial
from onnxfuzz.triage.reductions import REDUCTIONS, Reduction, usual_kernel

# Effort is counted in plain runs, not in time, so that a case shrinks alike on every machine.
CAMPAIGN_EFFORT, FULL_EFFORT = 700, 50_000
_COST_OF_DEATH, _COST_OF_TIME_OUT = 18, 120
_ELEMENTS_PER_RUN = 4000
_SHORT_WAIT = QUICK._replace(seconds=0.03)


class Shrinker:
    def __init__(self, harness: Harness, trial: Trial, effort: int) -> None:
        self._harness = harness
        self._effort = effort
        self.best = trial
        self._limits: Limits = (
            _SHORT_WAIT if trial.verdict == "hang" else QUICK._replace(thorough=trial.verdict == "unstable")
        )
        self._tried = {_key(trial.case)}

    def shrink(self) -> Trial:
        """The simplest failing trial that the effort allows. It has yet to be confirmed alone."""
        retyping = partial(usual_kernel, catalogue=self._harness.catalogue)
        with np.errstate(all="ignore"):
            while self._effort > 0:
                before = self.best
                self._apply(retyping, moves_code=True)
                for reduction in REDUCTIONS:
                    self._apply(reduction)
                if self.best is before:
                    break
        return self.best

    def _apply(self, reduction: Reduction, *, moves_code: bool = False) -> None:
        """After a success, go on from the same position among the new case's candidates."""
        position = 0
        candidates: Iterator[Case] = reduction(self.best.case)
        while self._effort > 0 and (candidate := next(candidates, None)):
            if self._keeps_failing(candidate, moves_code):
                candidates = islice(reduction(self.best.case), position, None)
            else:
                position += 1

    def _keeps_failing(self, case: Case, moves_code: bool) -> bool:
        key = _key(case)
        if key in self._tried:
            return False
        self._tried.add(key)
        trial = self._harness.examine(case, self._limits, fresh=False)
        death = trial.outcome.death
        self._effort -= 1 + case.elements // _ELEMENTS_PER_RUN
        if death or case.earlier:
            self._effort -= _COST_OF_TIME_OUT if death and death.timed_out else _COST_OF_DEATH
        # Another place in the code is another defect, which must not take this one's place.
        if trial.judgement[:3] != self.best.judgement[:3] or not (moves_code or trial.site == self.best.site):
            return False
        self.best = trial
        return True


def _key(case: Case) -> object:
    return Encoded.of(case).fingerprint, case.settings
