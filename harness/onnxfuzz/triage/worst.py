"""The worst verdict of the ways in which one file is tried."""

from collections.abc import Iterable

from hypothesis_onnx.case import Case
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.schemas.signature import ATTRIBUTES
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import VERDICTS, Verdict
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.triage.spelling import check_spelling, with_typed_numbers


def worst_trial(harness: Harness, cases: Iterable[Case], *, check_names: bool = True) -> Trial:
    """The first case is the file as given. If that is refused, no other case can make the file a match."""
    trials = (_confirmed(harness, case) for case in cases)
    first = next(trials)
    if check_names and first.outcome.refusal and not malformed_file_of(first.case):
        check_spelling(first.case, harness.catalogue)
    if first.judgement.rule == ATTRIBUTES.name and not file_of(first.case):
        first = _confirmed(harness, with_typed_numbers(first.case, harness.catalogue))
    worst = first
    for trial in trials:
        if VERDICTS.index(trial.verdict) < VERDICTS.index(worst.verdict) or _needs_no_file(trial, worst):
            worst = trial
    return first if first.outcome.refusal and not worst.judgement.is_finding else worst


def _confirmed(harness: Harness, case: Case) -> Trial:
    """Cases share a process until one fails, which must then fail alone too."""
    trial = harness.examine(case, PATIENT, fresh=False)
    return harness.examine(case) if trial.judgement.is_finding and trial.verdict != Verdict.HANG else trial


def _needs_no_file(trial: Trial, worst: Trial) -> bool:
    """Nodes and values make the better finding, since they can be read and shrunk."""
    is_same = trial.judgement.is_finding and trial.verdict == worst.verdict
    return is_same and bool(file_of(worst.case)) and not file_of(trial.case)
