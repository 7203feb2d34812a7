"""The outputs that an exported case should give, as data that needs none of our references."""

from typing import Any

import numpy as np

from hypothesis_onnx.case import Optional, Sequence
from hypothesis_onnx.dtypes import FLOATS
from hypothesis_onnx.generation.graphs.parts import is_composite, unoptimized
from hypothesis_onnx.results import Close, Satisfying
from onnxfuzz.export.subject import Subject
from onnxfuzz.oracle.spread import loosely
from onnxfuzz.oracle.verdict import Verdict

# A graph's tolerance is a multiple of this many ulps, and of at most `_WIDEST` times as many.
_GRAPH_ULPS, _WIDEST = 16, 1024.0
_NEGLIGIBLE = 1e-37


def expected_results(subject: Subject) -> list[Any] | None:
    """A result for each output, or None if nothing says what they are."""
    trial = subject.trial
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


def tolerances(result: Close) -> Any:
    """How far each element may lie from the unrounded value. Where any value is right, that is infinite."""
    value = np.asarray(result.value)
    tolerance = np.broadcast_to(np.asarray(result.tolerance(), np.float64), value.shape)
    if result.dtype in FLOATS:
        tolerance = np.where(np.isfinite(value.astype(np.float64)) & ~np.isnan(tolerance), tolerance, 0.0)
    return tolerance if result.free is None else np.where(result.free, np.inf, tolerance)
