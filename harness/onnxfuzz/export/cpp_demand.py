"""What a C++ test demands of a run. It must be something that the runtime fails for as long as it has the defect."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import FLOATS
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.results import wide
from hypothesis_onnx.written import written_file
from onnxfuzz.export.expected import Bounds, bounds_of, expected_results, right_answers, telling_fragment
from onnxfuzz.export.script import CHILD, Script
from onnxfuzz.export.subject import NotExportableError, Subject
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.in_place import in_place_feeds
from onnxfuzz.triage.programs import session_needs


class Demand(NamedTuple):
    results: list[Any] | None
    answers: list[Any]  # a right value for each output, or None
    error: str | None = None  # a part of the message, if the run must fail
    is_proposal: bool = False  # no release gives that message yet
    needs_sanitizer: bool = False


def demand_of(subject: Subject, script: Callable[[], Script]) -> Demand:
    """`script` says whether a crash needs guards, which only a sanitizer gives a C++ test."""
    trial = subject.trial
    _require_one_plain_run(subject)
    results = expected_results(subject)
    answers = right_answers(trial, results)
    if _must_fail(subject, results):
        return Demand(results, [None] * len(answers), *_error(subject))
    verdict = trial.verdict
    if verdict == Verdict.MEMORY:
        raise NotExportableError("OpTester cannot limit memory, so the test would pass with no fix")
    if verdict in (Verdict.WRONG_RESULT, Verdict.UNSTABLE):
        if any(answer is None for answer in answers):
            raise NotExportableError("no one right value is known for an output, so the test would pass with no fix")
        compared = zip(answers, trial.outcome.outputs or (), results or [None] * len(answers))
        if all(_passes(answer, actual, bounds_of(result)) for answer, actual, result in compared):
            raise NotExportableError("the error is within OpTester's one tolerance, so the test would pass with no fix")
    unaided = verdict == Verdict.CRASH and script().shows and script().aid == CHILD
    hidden = verdict in (*FATAL, Verdict.UNSTABLE) and not unaided
    return Demand(results, answers, needs_sanitizer=hidden)


def _require_one_plain_run(subject: Subject) -> None:
    trial, case = subject.trial, subject.trial.case
    if trial.judgement.is_finding and file_of(case):
        raise NotExportableError("the defect needs the model's own file, which OpTester would write anew")
    if trial.judgement.is_finding and written_file(case).beside:
        raise NotExportableError("the defect needs external data, which the test does not carry")
    if in_place_feeds(case):
        raise NotExportableError("OpTester cannot bind an output to the memory of an input")
    if any(port.name in case.values for port in case.outputs):
        raise NotExportableError("OpTester cannot return an input as an output")
    if trial.judgement.is_finding and (case.program or case.settings.parallel or trial.outcome.from_later_run):
        needs = ", ".join(session_needs(case)) or "a second run"
        raise NotExportableError(f"the defect needs {needs}, so the test would pass with no fix")
    if trial.judgement.is_finding and 0 < trial.outcome.times < trial.outcome.runs:
        raise NotExportableError("the defect shows only in some runs, so the test would often pass with no fix")
    if trial.judgement.is_finding and (case.earlier or case.settings.disabled_passes):
        alone = replace(case, earlier=(), settings=case.settings._replace(disabled_passes=()))
        if subject.harness.examine(alone).verdict != trial.verdict:
            needs = "earlier runs in the same process" if case.earlier else "some optimiser passes turned off"
            raise NotExportableError(f"the defect needs {needs}, so the test would pass with no fix")


def _must_fail(subject: Subject, results: list[Any] | None) -> bool:
    """Where a refusal and a result are both right, a test has to choose. It follows a runtime without the defect."""
    trial = subject.trial
    if trial.expectation.kind == "invalid":
        return True
    if trial.expectation.kind == "valid" or results is not None:
        return False
    sound = subject.fixed if trial.judgement.is_finding else trial
    return not (sound and sound.outcome.outputs and trial.verdict != Verdict.WRONG_RESULT)


def _error(subject: Subject) -> tuple[str, bool]:
    """A message is always named: with none, a test passes on any refusal, even of a mistake in the test itself."""
    trial, expectation = subject.trial, subject.trial.expectation
    sound = subject.fixed if trial.judgement.is_finding else trial
    refusal = sound.outcome.refusal if sound and sound.verdict != Verdict.UNSUPPORTED else None
    named = [error.fragment for rule in expectation.rules[:1] for error in rule.errors if error.fragment]
    if refusal:
        error = next((each for each in named if each in refusal.message), telling_fragment(refusal))
    else:
        error = named[0] if named else expectation.rules[0].source if expectation.rules else expectation.reason
    error = error or "The output is too large."
    if trial.judgement.is_finding and trial.outcome.refusal and error in trial.outcome.refusal.message:
        raise NotExportableError("OpTester checks only the words of an error, so the test would pass with no fix")
    return error, not (refusal or named)


def _passes(answer: Any, actual: Any, bounds: Bounds) -> bool:
    """As OpTester compares."""
    both = isinstance(answer, np.ndarray) and isinstance(actual, np.ndarray)
    if not both or (answer.dtype, answer.shape) != (actual.dtype, actual.shape) or not any(bounds):
        return difference(answer, actual, []) is None
    relative = bounds.relative if answer.dtype in FLOATS else 0.0
    return np.allclose(wide(actual), wide(answer), relative, bounds.absolute, equal_nan=True)
