"""The same cases on two runtimes: what regressed, what was fixed, and what only changed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.harness import PATIENT, Budget, Harness
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.spread import loosely, ulps_after
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Judgement, Verdict, is_deterministic

REGRESSED, FIXED, CHANGED = KINDS = ("regressed", "fixed", "changed")


class Change(NamedTuple):
    kind: str
    before: str  # the verdict on the runtime that `--against` names
    after: str
    detail: str = ""  # how outputs differ, where the verdicts do not


def change_between(before: Trial, after: Trial) -> Change | None:
    old, new = before.verdict, after.verdict
    if Verdict.UNSUPPORTED in (old, new):
        # What one runtime cannot run says nothing of the other's defects, but losing a kernel breaks models.
        return None if old == new else Change(REGRESSED if old == Verdict.MATCH else CHANGED, old, new)
    if before.judgement.is_finding != after.judgement.is_finding:
        return Change(REGRESSED if after.judgement.is_finding else FIXED, old, new)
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
    """A harness that sees a finding only where another runtime is fine, so that shrinking keeps the contrast."""

    def __init__(self, failing: Harness, fine: Harness) -> None:
        self._failing, self._fine = failing, fine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._failing, name)

    def examine(self, case: Case, budget: Budget = PATIENT, *, fresh: bool = True) -> Trial:
        trial = self._failing.examine(case, budget, fresh=fresh)
        if trial.judgement.is_finding:
            other = self._fine.examine(case, budget._replace(blaming=False), fresh=fresh)
            if other.judgement.is_finding or other.verdict == Verdict.UNSUPPORTED:
                return replace(trial, judgement=Judgement(Verdict.UNCHECKED), culprit=None)
        return trial
