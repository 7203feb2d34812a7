"""The outputs that an exported case should give, as data that needs none of our references."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Optional, Sequence, type_of
from hypothesis_onnx.dtypes import FLOATS, Array, element_dtype, epsilon
from hypothesis_onnx.generation.graphs.parts import is_composite, unoptimized
from hypothesis_onnx.model_file import StoredOutputs, stored_outputs_of
from hypothesis_onnx.results import Close, Satisfying, wide
from onnxfuzz.export.subject import Subject
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.spread import loosely
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.outcome import Unread
from onnxfuzz.targets import refusals

# A graph's tolerance is a multiple of this many ulps, and of at most `_WIDEST` times as many.
_GRAPH_ULPS, _WIDEST = 16, 1024.0
_NEGLIGIBLE = 1e-37


def expected_results(subject: Subject) -> list[Any] | None:
    """A result for each output, or None if nothing says what they are."""
    trial = subject.trial
    if stored := deciding_stored_outputs(trial):
        returned = trial.outcome.outputs or [None] * len(trial.case.outputs)
        return [
            _near(stored.values[port.name], stored) if port.name in stored.values else actual
            for port, actual in zip(trial.case.outputs, returned)
        ]
    results = trial.expectation.outputs
    if not is_composite(trial.case):
        return results and [_exact_if_possible(each) for each in results]
    if results is None and trial.expectation.may_be_valid and trial.case.settings.optimization != "none":
        results = subject.harness.outcome(unoptimized(trial.case)).outputs
    if results is None:
        return None
    results = [loosely(each, _GRAPH_ULPS) if (each := one_answer(result)) is not None else result for result in results]
    wrong = trial.outcome.outputs if trial.verdict == Verdict.WRONG_RESULT else None
    # Rounding adds up along a graph. Half of the defect's own error tells the two apart.
    factor = max([_error_in_tolerances(*pair) / 2 for pair in zip(results, wrong)]) if wrong else 4.0
    for result in results:
        if isinstance(result, Close):
            result.ulps *= min(max(factor, 1.0), _WIDEST)
    return results


def deciding_stored_outputs(trial: Trial) -> StoredOutputs | None:
    """The outputs that came with a user's model, unless it is a reference that the runtime differs from."""
    by_reference = trial.verdict == Verdict.WRONG_RESULT and not trial.judgement.detail.startswith("stored")
    return None if by_reference else stored_outputs_of(trial.case)


def _near(value: Any, stored: StoredOutputs) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype not in FLOATS:
        return value
    return Close(wide(value), value.dtype, stored.rtol / epsilon(value.dtype), slack=stored.atol)


def _exact_if_possible(result: Any) -> Any:
    """A tolerance that allows only for flushed subnormals says nothing where there are none."""
    if isinstance(result, Close) and result.dtype in FLOATS and np.all(tolerances(result) < _NEGLIGIBLE):
        rounded = result.rounded()
        if np.all((rounded == 0) | ~(np.abs(rounded.astype(np.float64)) < _NEGLIGIBLE * 1e17)):
            return rounded
    return result


def _error_in_tolerances(result: Any, actual: Any) -> float:
    if not isinstance(result, Close) or not isinstance(actual, np.ndarray) or actual.shape != np.shape(result.value):
        return 0.0
    errors = np.abs(actual.astype(np.float64) - result.value) / result.tolerance()
    return float(np.max(errors, initial=0.0, where=~np.isnan(errors)))


def one_answer(result: Any) -> Any:
    """One right value, or None where a reference knows only properties of it."""
    if isinstance(result, Close):
        return result.rounded()
    if isinstance(result, Satisfying):
        return result.example
    if isinstance(result, Sequence | list):
        items = [one_answer(item) for item in (result.items if isinstance(result, Sequence) else result)]
        if any(item is None for item in items):
            return None
        return Sequence(result.dtype, items) if isinstance(result, Sequence) else items
    if isinstance(result, Optional) and result.value is not None:
        value = one_answer(result.value)
        return None if value is None else Optional(result.type, value)
    return result


def right_answers(trial: Trial, results: list[Any] | None) -> list[Any]:
    """A right value for each output, or None. Where a reference names none, the runtime's own serves if it is right."""
    returned = trial.outcome.outputs or [None] * len(trial.case.outputs)
    returned = [None if isinstance(each, Unread) else each for each in returned]
    if results is None:
        return [None] * len(returned) if trial.judgement.is_finding else returned
    answers = [one_answer(result) for result in results]
    if trial.verdict == Verdict.UNSTABLE:
        return answers
    return [
        actual if answer is None and difference(result, actual, by_position(trial)) is None else answer
        for answer, result, actual in zip(answers, results, returned)
    ]


def stand_in(subject: Subject, results: list[Any] | None, index: int) -> Array | None:
    """An empty tensor of an output's type, for a test that never looks at it."""
    case, node = subject.trial.case, subject.trial.case.nodes[0]
    port, returned = case.outputs[index], (subject.trial.outcome.outputs or [None] * len(case.outputs))[index]
    for known in (results and results[index], returned):
        if hasattr(known, "shape") and hasattr(known, "dtype"):
            return np.empty(0, known.dtype)  # type: ignore[union-attr]
    name = port.type
    schema = subject.harness.catalogue.schema(node.operator, case.opsets.get(node.domain, 0))
    if not name and schema and schema.inputs and schema.outputs and port.name in node.outputs:
        parameter = schema.output(node.outputs.index(port.name)).type
        alike = [each for at, each in enumerate(node.inputs) if schema.input(at).type == parameter]
        types = [type_of(case.values[each]) for each in alike if each in case.values][:1] or schema.types[parameter]
        name = types[0] if len(types) == 1 else None
    return np.empty(0, element_dtype(name)) if name and name.startswith("tensor") else None


def by_position(trial: Trial) -> list[Any]:
    """The outputs as a reference's own check is given them."""
    actual, nodes = trial.outcome.outputs or [], trial.case.nodes
    named = dict(zip((port.name for port in trial.case.outputs), actual))
    return [named.get(name) for name in nodes[0].outputs] if len(nodes) == 1 else actual


class Bounds(NamedTuple):
    """One tolerance for a whole output: `absolute + relative * |expected|`."""

    absolute: float = 0.0
    relative: float = 0.0

    @classmethod
    def widest(cls, several: Iterable["Bounds"]) -> "Bounds":
        return cls(*map(max, zip(*several)))


def bounds_of(result: Any) -> Bounds:
    """They hold every right answer."""
    if isinstance(result, Sequence | list):
        return Bounds.widest(map(bounds_of, result.items if isinstance(result, Sequence) else result))
    if isinstance(result, Satisfying) and result.dtype in FLOATS:
        return bounds_of(None if result.example is None else loosely(result.example, _GRAPH_ULPS))
    if not isinstance(result, Close):
        return Bounds()
    relative = result.ulps * epsilon(result.dtype) if result.dtype in FLOATS else 0.0
    rest = tolerances(result) - relative * np.abs(np.asarray(result.value, np.float64))
    absolute = float(np.max(rest, initial=0.0, where=np.isfinite(rest)))
    return Bounds(_rounded_up(absolute), _rounded_up(relative))


def _rounded_up(error: float) -> float:
    """To two digits, within the range of a float."""
    return float(f"{min(max(error, _NEGLIGIBLE), 1e38) * 1.05:.2g}") if error else 0.0


def telling_fragment(refusal: refusals.Refusal) -> str:
    """The longest part of an error that holds no number and no source location."""
    message = " ".join(refusal.message.split())
    parts = [part.strip() for part in re.split(r"-?\d+|\. ", refusals.plain(refusal))]
    return max((part for part in parts if part in refusal.message), key=len, default="") or message


def tolerances(result: Close) -> Any:
    """How far each element may lie from the unrounded value. Where any value is right, that is infinite."""
    value = np.asarray(result.value)
    tolerance = np.broadcast_to(np.asarray(result.tolerance(), np.float64), value.shape)
    if result.dtype in FLOATS:
        tolerance = np.where(np.isfinite(value.astype(np.float64)) & ~np.isnan(tolerance), tolerance, 0.0)
    return tolerance if result.free is None else np.where(result.free, np.inf, tolerance)
