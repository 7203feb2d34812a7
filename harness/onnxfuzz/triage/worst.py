"""The worst verdict of the ways in which one file is tried."""

from collections.abc import Iterable

from hypothesis_onnx.case import Case
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import VERDICTS, Verdict


def worst_trial(harness: Harness, cases: Iterable[Case]) -> Trial:
    worst: Trial | None = None
    for case in cases:
        # Cases share a process until one fails, which must then fail alone too.
        trial = harness.examine(case, PATIENT, fresh=False)
        if trial.judgement.is_finding and trial.verdict != Verdict.HANG:
            trial = harness.examine(case)
        if worst is None or VERDICTS.index(trial.verdict) < VERDICTS.index(worst.verdict):
            worst = trial
    assert worst is not None
    return worst
