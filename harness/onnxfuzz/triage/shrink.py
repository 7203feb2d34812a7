"""Shrink a concrete case for as long as it fails in the same way."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.harness import QUICK, Budget, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.triage.hangs import is_endless, is_never_just_slow
from onnxfuzz.triage.programs import shorter_program
from onnxfuzz.triage.pruning import fewer_nodes
from onnxfuzz.triage.reductions import (
    REDUCTIONS,
    Reduction,
    fewer_parts,
    halves,
    older_opsets,
    plain_settings,
    simpler_as_declared,
    smaller_extents,
    usual_type,
)
from onnxfuzz.triage.sizes import cut_to_smallest_sizes, has_long_axis

# Effort is counted in plain runs, not in time, so that a case shrinks alike on every machine.
CAMPAIGN_EFFORT, FULL_EFFORT = 700, 50_000
_COST_OF_DEATH, _COST_OF_TIME_OUT = 18, 120
_ELEMENTS_PER_RUN, _BYTES_PER_RUN = 4000, 1 << 24
# A piece of a real model costs no more than a case of this size, or no effort would be left to cut it down.
_LARGE, _SMALL = 32_000, 64
_ELEMENTS_PER_ENTRY, _BULK_PER_RUN = 8, 200_000
_EFFORT_FOR_SIZES = 800
# The repeated runs of a race stop early, once they differ or have taken a while.
_MOST_CHARGED_RUNS = 32
_SHORT_WAIT = QUICK._replace(seconds=0.03)


class _OutOfEffortError(Exception):
    """Ends a search from deep inside it."""


class Shrinker:
    def __init__(self, harness: Harness, trial: Trial, effort: int, *, thorough: bool = False) -> None:
        self._harness = harness
        self._effort: float = effort
        self.best, self._first = trial, harness.expectation(trial.case)
        self._is_endless = is_endless(trial)
        thorough = thorough or needs_thorough_runs(trial)
        budget = _SHORT_WAIT if trial.verdict == Verdict.HANG else QUICK._replace(thorough=thorough)
        self._budget: Budget = budget._replace(blaming=False)
        self._tried = {_key(trial.case)}

    def shrink(self) -> Trial:
        """The simplest failing trial that the effort allows. It has yet to be confirmed alone."""
        with np.errstate(all="ignore"):
            self._effort += _EFFORT_FOR_SIZES * (_size(self.best.case) > _LARGE // 16)
            while self._effort > 0:
                before = self.best
                self._apply(shorter_program)
                self._restarting(partial(fewer_nodes, harness=self._harness))
                if self._first.kind == "valid":
                    self._restarting(partial(simpler_as_declared, catalogue=self._harness.catalogue))
                if _size(self.best.case) > _SMALL and has_long_axis(self.best.case):
                    self._bisect_sizes()
                if self.best.case.elements > _LARGE:
                    self._apply(smaller_extents)
                self._apply(usual_type, moves_code=True)
                for reduction in REDUCTIONS:
                    self._apply(reduction)
                if self.best is before:
                    break
            self._lower_opset()
        return self.best

    def _bisect_sizes(self) -> None:
        """Each optional input that stays ties more extents together."""
        self._apply(plain_settings)
        self._apply(fewer_parts)
        self._restarting(halves)
        with suppress(_OutOfEffortError):
            cut_to_smallest_sizes(self.best.case, self._is_worth_trying, partial(self._keeps_failing, moves_code=False))

    def _is_worth_trying(self, case: Case) -> bool:
        if self._effort <= 0:
            raise _OutOfEffortError
        is_alike = self._is_expected_alike(case)
        self._effort -= _weight(case) if is_alike else _weight(case) / 8
        return is_alike

    def _lower_opset(self) -> None:
        """An older version may have a defect of its own, so it must do the very same."""
        best = self.best
        for case in older_opsets(best.case, self._harness.catalogue):
            if self._is_expected_alike(case):
                trial = self._harness.examine(case, self._budget, fresh=False)
                same = trial.fails_as(best) and trial.site == best.site
                if same and (best.verdict != Verdict.WRONG_RESULT or trial.happened == best.happened):
                    self.best = trial
                    return

    def _restarting(self, reduction: Reduction) -> None:
        """Positions mean nothing once a node or a half has gone, so each success starts again with the boldest."""
        while any(
            self._keeps_failing(candidate, moves_code=False)
            for candidate in takewhile(lambda _: self._effort > 0, reduction(self.best.case))
        ):
            pass

    def _apply(self, reduction: Reduction, *, moves_code: bool = False) -> None:
        """After a success, go on from the same position among the new case's candidates."""
        position = 0
        candidates: Iterator[Case] = reduction(self.best.case)
        while self._effort > 0 and (candidate := next(candidates, None)):
            if candidate is not self.best.case and self._keeps_failing(candidate, moves_code):
                candidates = islice(reduction(self.best.case), position, None)
            else:
                position += 1

    def _keeps_failing(self, case: Case, moves_code: bool) -> bool:
        key = _key(case)
        if key in self._tried or self._effort <= 0:
            return False
        self._tried.add(key)
        # A loop that is cut down to a few seconds would end in time on a faster machine.
        if self._is_endless and not is_never_just_slow(case):
            return False
        is_alike = self._is_expected_alike(case)
        # One node's rules take little time at any size.
        self._effort -= _weight(case) if is_alike or len(case.nodes) > 1 else 1
        if not is_alike:
            return False
        trial = self._harness.examine(case, self._budget, fresh=False)
        death = trial.outcome.death
        returned = sum(getattr(each, "size", 0) for each in trial.outcome.outputs or ())
        bulk = (case.elements + returned) * min(case.settings.runs, _MOST_CHARGED_RUNS)
        self._effort -= trial.outcome.peak_memory // _BYTES_PER_RUN + bulk // _BULK_PER_RUN
        self._effort -= _COST_OF_TIME_OUT // 2 * trial.outcome.denied_memory
        if death or case.earlier or trial.outcome.damage:
            self._effort -= _COST_OF_TIME_OUT if death and death.timed_out else _COST_OF_DEATH
        # Another place in the code is another defect, which must not take this one's place.
        alike = trial.fails_as(self.best) and (moves_code or trial.site == self.best.site)
        if trial.culprit or not (alike or self._is_root_cause(trial)):
            return False
        self.best = trial
        return True

    def _is_expected_alike(self, case: Case) -> bool:
        """A case that breaks another rule, or is no longer valid, cannot fail in the same way and need not run."""
        new, old = self._harness.expectation(case), self._first
        rule = new.rules[0].name if new.rules else None
        keeps_kind = new.may_be_valid or (not old.may_be_valid and new.reason == old.reason)
        return rule == self.best.judgement.rule and keeps_kind

    def _is_root_cause(self, trial: Trial) -> bool:
        """Whether fewer nodes show the wrong value that a later node only stumbles over, in words of its own."""
        best = self.best
        stumbles = best.verdict in (Verdict.REFUSED_VALID, Verdict.UNSTABLE) or best.judgement.detail == "values"
        if (
            not stumbles
            or trial.verdict != Verdict.WRONG_RESULT
            or not 1 < len(trial.case.nodes) < len(best.case.nodes)
        ):
            return False
        blamed = [self._harness.examine(each.case, QUICK, fresh=False).judgement.blamed for each in (best, trial)]
        return blamed[0] == blamed[1] != ""


def needs_thorough_runs(trial: Trial) -> bool:
    """Only those show unwritten memory, and the place of a write that does not fault."""
    return trial.verdict == Verdict.UNSTABLE or trial.outcome.access == "write"


def _size(case: Case) -> int:
    """An entry of a list attribute, such as a tree's node, takes a reference far longer than an element does."""
    entries = sum(len(value) for node in case.nodes for value in node.attrs.values() if isinstance(value, list))
    return case.elements + _ELEMENTS_PER_ENTRY * entries


def _weight(case: Case) -> int:
    return 1 + min(_size(case), _LARGE) // _ELEMENTS_PER_RUN


def _key(case: Case) -> object:
    return Encoded.of(case).fingerprint, case.settings, case.packaging
