"""The verdict on one case."""

import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.generation.huge_outputs import Coordinates
from hypothesis_onnx.results import Close
from onnxfuzz.oracle.compare import Difference, difference, is_checked
from onnxfuzz.runtime.outcome import Death, Outcome, Unread
from onnxfuzz.runtime.worker.protocol import IN_LATER_RUN, UNFEEDABLE, UNREADABLE
from onnxfuzz.targets import refusals
from onnxfuzz.targets.refusals import Refusal


class Verdict(StrEnum):
    """The worst first."""

    OUT_OF_BOUNDS = "out-of-bounds"
    CRASH = "crash"
    HANG = "hang"
    MEMORY = "memory"
    UNSTABLE = "unstable"
    WRONG_RESULT = "wrong-result"
    ACCEPTED_INVALID = "accepted-invalid"
    REFUSED_VALID = "refused-valid"
    WRONG_ERROR = "wrong-error"
    UNCHECKED = "unchecked"
    REJECTED = "rejected"
    MATCH = "match"
    UNSUPPORTED = "unsupported"


VERDICTS = tuple(Verdict)
FINDINGS = VERDICTS[: VERDICTS.index(Verdict.UNCHECKED)]
# These may be vulnerabilities.
FATAL = (Verdict.OUT_OF_BOUNDS, Verdict.CRASH)

# Memory is out of proportion beyond this many times the inputs and outputs, and beyond the floor.
_MEMORY_FACTOR, _MEMORY_FLOOR = 1000, 1 << 24
_SANITIZER_BOUNDS = re.compile(r"Sanitizer: (\S+-(over|under)flow|heap-use-after-free|use-after-poison|unknown-crash)")


class Judgement(NamedTuple):
    verdict: Verdict
    rule: str | None = None  # the first rule that the case breaks
    detail: str = ""  # tells findings with no rule apart, in the same words on every build
    difference: Difference | None = None
    blamed: str = ""  # the optimiser pass at fault
    gap: str | None = None  # the stated limit of the runtime that kept a valid case from running
    lenient: bool = False  # the runtime took a call that breaks a rule harmlessly
    doubtful: bool = False  # the spec does not settle the point on which runtime and reference differ

    @property
    def is_finding(self) -> bool:
        return self.verdict in FINDINGS


_MATCH, _UNCHECKED, _REJECTED, _UNSUPPORTED = map(
    Judgement, (Verdict.MATCH, Verdict.UNCHECKED, Verdict.REJECTED, Verdict.UNSUPPORTED)
)


def judge(case: Case, expectation: Expectation, outcome: Outcome, *, own_words: bool = False) -> Judgement:
    """With `own_words`, the runtime is not one whose messages the rules name, so any clean refusal will do."""
    rule = expectation.rules[0].name if expectation.rules else None
    if outcome.death:
        verdict = _death_verdict(case, expectation, outcome.death)
        return Judgement(verdict, rule, "" if rule else "deadlock" if outcome.death.deadlocked else expectation.kind)
    if outcome.damage:
        return Judgement(Verdict.OUT_OF_BOUNDS, rule, "" if rule else outcome.damage)
    if outcome.refusal:
        return _judge_refusal(case, expectation, outcome, outcome.refusal, own_words)
    if rule:
        return Judgement(Verdict.ACCEPTED_INVALID, rule, lenient=expectation.lenient)
    if outcome.unstable and is_deterministic(case):
        return Judgement(Verdict.UNSTABLE, None, IN_LATER_RUN if outcome.from_later_run else expectation.kind)
    assert outcome.outputs is not None
    if expectation.outputs is not None:
        return judge_outputs(case, expectation.outputs, outcome)
    if expectation.shape is not None:
        shapes = [output.shape for output in outcome.outputs if isinstance(output, np.ndarray | Unread)]
        if len(shapes) == len(case.nodes[0].outputs) == 1 and shapes[0] != expectation.shape:
            wrong = Difference("shape", f"shape {list(expectation.shape)}, or an error", f"shape {list(shapes[0])}")
            return Judgement(Verdict.WRONG_RESULT, None, "oversized shape", wrong)
        if expectation.elements_at and type(outcome.outputs[0]) is Unread:
            return _judge_sample(expectation.elements_at, outcome.outputs[0])
    return _UNCHECKED


def _judge_sample(elements_at: Callable[[Coordinates], Array | None], output: Unread) -> Judgement:
    if output.positions is None or output.elements is None:
        return _UNCHECKED
    expected = elements_at(np.unravel_index(output.positions, output.shape))
    if expected is None:
        return _UNCHECKED
    wrong = np.flatnonzero((expected != output.elements) & (expected == expected))
    if not wrong.size:
        return _MATCH
    at = wrong[0]
    words = Difference("values", f"{expected[at]} at flat position {output.positions[at]}", f"{output.elements[at]}")
    return Judgement(Verdict.WRONG_RESULT, None, "oversized values", words)


def _death_verdict(case: Case, expectation: Expectation, death: Death) -> Verdict:
    if death.deadlocked:
        return Verdict.HANG
    if death.timed_out:
        # Where no reference could run, the work may really be large, unless there is nothing to work on.
        idle = expectation.kind == "unspecified" and case.values and not case.elements
        return (
            Verdict.HANG
            if idle or expectation.kind == "invalid" or expectation.outputs is not None
            else Verdict.UNCHECKED
        )
    if death.in_guard or _SANITIZER_BOUNDS.search(death.log):
        return Verdict.OUT_OF_BOUNDS
    # The worker's own Python can run into the memory cap too.
    return Verdict.UNCHECKED if not death.signal and "MemoryError" in death.log else Verdict.CRASH


def _judge_refusal(
    case: Case, expectation: Expectation, outcome: Outcome, refusal: Refusal, own_words: bool
) -> Judgement:
    if refusal.status == UNFEEDABLE or refusals.is_unsupported(refusal):
        return _UNSUPPORTED
    starved = outcome.denied_memory or refusals.is_out_of_memory(refusal)
    if expectation.kind == "valid":
        if starved:
            small = expectation.outputs is not None and _in_proportion(case, expectation.outputs) == _MEMORY_FLOOR
            return Judgement(Verdict.MEMORY, None, "valid") if small else _UNCHECKED
        if refusal.status == UNREADABLE and not refusal.message.startswith("Unicode"):
            return _UNCHECKED
        return Judgement(Verdict.REFUSED_VALID, None, refusals.gist(refusal))
    if refusal.status == UNREADABLE:
        return _UNCHECKED
    rules = expectation.rules
    rule = rules[0].name if rules else None
    if refusals.is_leaked_exception(refusal, size_is_legitimate=not rules):
        return Judgement(Verdict.WRONG_ERROR, rule, "" if rule else refusals.gist(refusal))
    names_error = rules and not own_words and not expectation.lenient and all(each.errors for each in rules)
    if names_error and not _is_named_error(case, refusal):
        return Judgement(Verdict.WRONG_ERROR, rule)
    # A call whose breach is harmless may ask for a large output in earnest.
    greedy = refusals.is_out_of_memory(refusal) or outcome.peak_memory > _MEMORY_FLOOR
    if rules and greedy and not expectation.lenient and 8 * _MEMORY_FACTOR * case.elements <= _MEMORY_FLOOR:
        return Judgement(Verdict.MEMORY, rule)
    return Judgement(Verdict.REJECTED, rule) if rule else _REJECTED


def _is_named_error(case: Case, refusal: Refusal) -> bool:
    """A runtime checks in its own order, so the error of any of the operator's rules is a deliberate one."""
    declared = [declarations().get(operator) for operator in case.operators]
    errors = [error for each in declared if each for rule in each.rules for error in rule.errors]
    return refusals.is_graph_check(refusal) or any(error.matches(refusal.status, refusal.message) for error in errors)


def judge_outputs(case: Case, expected: list[Any], outcome: Outcome) -> Judgement:
    actual = outcome.outputs or []
    by_position = actual
    if len(case.nodes) == 1 and len(case.nodes[0].outputs) != len(actual):
        named = dict(zip((port.name for port in case.outputs), actual))
        by_position = [named.get(name) for name in case.nodes[0].outputs]
    checked = False
    for port, wanted, got in zip(case.outputs, expected, actual):
        if wrong := difference(wanted, got, by_position):
            named_wrong = wrong._replace(expected=f"{port.name} = {wrong.expected}")
            return Judgement(Verdict.WRONG_RESULT, None, wrong.aspect, named_wrong, doubtful=wrong.doubtful)
        checked = checked or (is_checked(wanted) and type(got) is not Unread)
    if outcome.peak_memory > _MEMORY_FLOOR and outcome.peak_memory > _in_proportion(case, expected):
        return Judgement(Verdict.MEMORY, None, "valid")
    return _MATCH if checked else _UNCHECKED


def _in_proportion(case: Case, expected: list[Any]) -> int:
    """The most memory that is in proportion to a case's inputs and outputs."""
    shapes = [np.shape(each.value) if isinstance(each, Close) else getattr(each, "shape", ()) for each in expected]
    elements = case.elements + sum(int(np.prod(shape)) for shape in shapes)
    # A graph's intermediate values may be far larger than its ends.
    return max(_MEMORY_FLOOR, 8 * _MEMORY_FACTOR * elements) if len(case.nodes) == 1 else 1 << 62


def is_deterministic(case: Case) -> bool:
    declared = [declarations().get(operator) for operator in case.operators]
    return all(each and each.deterministic for each in declared)
