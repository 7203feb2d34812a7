"""The same cases on two runtimes: what regressed, what was fixed, and what only changed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.harness import PATIENT, Budget, Harness
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.spread import loosely, ulps_after
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Judgement, Verdict, is_deterministic

REGRESSED, FIXED, CHANGED = KINDS = ("regressed", "fixed", "changed")
# The mildest first. Which verdict of a grade a defect gets can depend on what lies in memory.
_GRADES = (
    (Verdict.WRONG_ERROR,),
    (Verdict.ACCEPTED_INVALID, Verdict.REFUSED_VALID),
    (Verdict.WRONG_RESULT, Verdict.UNSTABLE),
    (Verdict.HANG, Verdict.MEMORY),
    FATAL,
)


class Change(NamedTuple):
    kind: str
    before: str  # the verdict on the runtime that `--against` names
    after: str
    detail: str = ""  # how outputs differ, where the verdicts do not


def is_worse(after: Trial, before: Trial) -> bool:
    """Whether a case fails now and did not, or fails in a graver way."""
    return gravity(after.verdict) > gravity(before.verdict)


def gravity(verdict: Verdict) -> int:
    return next((grade for grade, alike in enumerate(_GRADES, 1) if verdict in alike), 0)


def change_between(before: Trial, after: Trial) -> Change | None:
    old, new = before.verdict, after.verdict
    if is_worse(after, before) or (old, new) == (Verdict.MATCH, Verdict.UNSUPPORTED):
        return Change(REGRESSED, old, new, (after.judgement.gap and f"it lacks {after.judgement.gap}") or "")
    # A runtime that cannot run a case has not fixed it.
    if before.judgement.is_finding and not after.judgement.is_finding and new != Verdict.UNSUPPORTED:
        return Change(FIXED, old, new)
    if old != new:
        return Change(CHANGED, old, new)
    detail = _output_change(before, after)
    return Change(CHANGED, old, new, detail) if detail else None


def _output_change(before: Trial, after: Trial) -> str:
    """Two results that match one reference have not changed. Others are compared, allowing for rounding."""
    old, new = before.outcome.outputs, after.outcome.outputs
    judged = after.judgement.is_finding or (after.verdict == Verdict.MATCH and after.expectation.outputs is not None)
    if old is None or new is None or judged or before.case is not after.case or not is_deterministic(after.case):
        return ""
    ulps = ulps_after(len(after.case.nodes))
    with np.errstate(all="ignore"):
        for port, was, now in zip(after.case.outputs, old, new):
            if isinstance(was, np.ndarray) and (wrong := difference(loosely(was, ulps), now, new)):
                return f"{port.name} was {wrong.expected}, and is {wrong.actual}"
    return ""


class OnlyFailingOn(Harness):
    """A harness that sees a finding only where another runtime does better, so that shrinking keeps the contrast."""

    def __init__(self, failing: Harness, fine: Harness) -> None:
        self._failing, self._fine = failing, fine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._failing, name)

    def examine(self, case: Case, budget: Budget = PATIENT, *, fresh: bool = True) -> Trial:
        trial = self._failing.examine(case, budget, fresh=fresh)
        if trial.judgement.is_finding:
            other = self._fine.examine(case, budget._replace(blaming=False), fresh=fresh)
            if not is_worse(trial, other):
                return replace(trial, judgement=Judgement(Verdict.UNCHECKED), culprit=None)
        return trial
