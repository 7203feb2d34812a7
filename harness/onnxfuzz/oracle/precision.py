"""Judge a wrong result again, for a runtime whose arithmetic is not that of the CPU's kernels."""

from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Case, Port, Value
from hypothesis_onnx.dtypes import DOUBLE, FLOAT16, FLOATS, INTEGERS, Array
from hypothesis_onnx.expectation import Expectation, concrete, expect
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.verdict import Judgement, Verdict, judge_outputs
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.targets.providers import Narrowed, Precision

_UNCHECKED = Judgement(Verdict.UNCHECKED)
# The default tolerances of ONNX's backend tests.
_ONNX_RELATIVE, _ONNX_ABSOLUTE = 1e-3, 1e-7


def at_precision(
    precision: Precision, judgement: Judgement, case: Case, outcome: Outcome, catalogue: Catalogue
) -> Judgement:
    """What is due is the result for inputs rounded to the narrow types, within those types' rounding."""
    narrowed = precision.narrowed
    given = [value for value in case.values.values() if isinstance(value, np.ndarray)]
    given += [each for node in case.nodes for each in node.attrs.values() if isinstance(each, np.ndarray)]
    tensors = [*given, *(each for each in outcome.outputs or () if isinstance(each, np.ndarray))]
    if judgement.detail != "type" and any(_overflows(each, narrowed) for each in given):
        return _UNCHECKED
    if judgement.detail != "values":
        return judgement
    if _saturates(case, outcome, catalogue):
        return _UNCHECKED
    rounded = replace(case, values={name: _rounded(value, narrowed) for name, value in case.values.items()})
    results = expect(rounded, catalogue).outputs
    if results is None:
        return _UNCHECKED if any(each.dtype in narrowed for each in tensors) else judgement
    if any(_overflows(each, narrowed) for each in results):
        return _UNCHECKED
    # Rounding passes through the nodes of a graph in ways that their tolerances do not describe.
    if len(case.nodes) > 1:
        return _UNCHECKED if any(each.dtype in narrowed and each.dtype in FLOATS for each in tensors) else judgement
    coarse = any(each.dtype in narrowed and each.dtype in FLOATS for each in given)
    results = [_widened(each, narrowed, coarse) for each in results]
    again = judge_outputs(case, results, outcome)
    if not again.is_finding:
        return again
    conforms = not judge_outputs(case, [_as_onnx_tests_allow(each, narrowed) for each in results], outcome).is_finding
    return _UNCHECKED if conforms else judgement


def flushing_float16(judgement: Judgement, case: Case, expectation: Expectation, outcome: Outcome) -> Judgement:
    """Arm computes in float16 itself. So a result or a step below its normal range may be zero, as in wider types."""
    if expectation.outputs is None:
        return judgement
    results = list(map(_free_where_flushed, expectation.outputs, outcome.outputs or ()))
    again = judge_outputs(case, results, outcome)
    return judgement if again.is_finding else again


def _free_where_flushed(result: Any, actual: Any) -> Any:
    if not (isinstance(result, Close) and isinstance(actual, np.ndarray)):
        return result
    if result.dtype != FLOAT16 or np.shape(result.value) != actual.shape:
        return result
    is_flushed = (actual == 0) & (np.abs(result.value) < dtypes.smallest_normal(FLOAT16))
    free = is_flushed if result.free is None else is_flushed | result.free
    return replace(result, slack=result.slack + result.underflow, free=free)


def _as_onnx_tests_allow(result: Any, narrowed: Narrowed) -> Any:
    """The spec sets no accuracy, and each runtime has its own approximations of functions such as Erf."""
    if (
        not isinstance(result, Close)
        or result.dtype not in FLOATS
        or narrowed.get(result.dtype, result.dtype) == DOUBLE
    ):
        return result
    return replace(result, slack=result.slack + _ONNX_ABSOLUTE + _ONNX_RELATIVE * np.abs(result.value))


def _saturates(case: Case, outcome: Outcome, catalogue: Catalogue) -> bool:
    """The references wrap round as the CPU's kernels do, but the spec leaves integer overflow open."""
    actual = outcome.outputs[0] if outcome.outputs else None
    if len(case.nodes) > 1 or not isinstance(actual, np.ndarray):
        return False
    if actual.dtype not in INTEGERS or any(
        getattr(each, "dtype", None) != actual.dtype for each in case.values.values()
    ):
        return False
    values: dict[str, Value] = {name: np.asarray(value).astype(DOUBLE) for name, value in case.values.items()}
    exact = expect(replace(case, values=values, outputs=(Port(case.outputs[0].name),)), catalogue).outputs
    if exact is None or type(exact[0]) not in (np.ndarray, Close):
        return False
    saturated = np.clip(concrete(exact[0]), *dtypes.integer_range(actual.dtype))
    return not np.array_equal(saturated, concrete(exact[0])) and np.array_equal(saturated, actual)


def _rounded(value: Value, narrowed: Narrowed) -> Value:
    if isinstance(value, np.ndarray) and value.dtype in narrowed and value.dtype in FLOATS:
        return value.astype(narrowed[value.dtype]).astype(value.dtype)
    return value


def _overflows(result: Any, narrowed: Narrowed) -> bool:
    if not isinstance(result, np.ndarray | Close) or result.dtype not in narrowed:
        return False
    narrow = narrowed[result.dtype]
    values: Array = np.asarray(result.value if isinstance(result, Close) else result, np.float64)
    low, high = (
        dtypes.integer_range(narrow) if narrow in INTEGERS else (-dtypes.largest(narrow), dtypes.largest(narrow))
    )
    return bool((np.isfinite(values) & ((values < low) | (values > high))).any())


def _widened(result: Any, narrowed: Narrowed, coarse_inputs: bool) -> Any:
    if isinstance(result, Satisfying):
        # Its check has a tolerance of its own.
        return replace(result, check=None) if coarse_inputs else result
    if not isinstance(result, np.ndarray | Close) or result.dtype not in narrowed or result.dtype not in FLOATS:
        return result
    close = result if isinstance(result, Close) else Close(result, result.dtype, ulps=1)
    narrow = narrowed[close.dtype]
    ulps = close.ulps * dtypes.epsilon(narrow) / dtypes.epsilon(close.dtype)
    return replace(close, ulps=ulps, slack=close.slack + dtypes.smallest_normal(narrow))
