"""One thread against several, where the reference says too little.

A reference must allow for every right kernel, and some of those quantise or drift. Threads only share out the work
of one kernel, so they may change no more than the order of its sums.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, FLOATS, Array
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.results import Close, wide
from onnxfuzz.oracle.answers import FEWEST_ELEMENTS_SHARED
from onnxfuzz.oracle.compare import difference, is_checked
from onnxfuzz.oracle.verdict import Judgement, Verdict, is_deterministic
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.targets.thread_rounding import ROUNDED_BY_THREAD

_DETAIL = "values with threads"
# A reference that allows this part of a value is loose. Another order of adding moves a value by far less.
_LOOSE, _REORDERED = 2.0**-8, 2.0**-10
_ULPS, _ULPS_OF_TERMS = 2, 16


def difference_of_threads(
    case: Case, expectation: Expectation, outcome: Outcome, run: Callable[[Case], Outcome]
) -> Judgement | None:
    """The finding of a one-node case whose threads give another result than one thread does."""
    if len(case.nodes) > 1 or case.program or case.nodes[0].subgraphs or case.elements < FEWEST_ELEMENTS_SHARED:
        return None
    if outcome.outputs is None or not expectation.may_be_valid or case.operators[0] in ROUNDED_BY_THREAD:
        return None
    results = expectation.outputs or [None] * len(outcome.outputs)
    loose = [at for at, each in enumerate(outcome.outputs) if _is_float(each) and _is_loose(results[at])]
    if not loose or not is_deterministic(case):
        return None
    single = run(replace(case, earlier=(), settings=case.settings._replace(threads=1, runs=1)))
    for outputs in (outcome.outputs, *(each.outputs for each in outcome.others)):
        for at in loose if outputs and single.outputs and not single.unstable else ():
            assert outputs and single.outputs
            alone, shared = single.outputs[at], outputs[at]
            if alone.shape != shared.shape or alone.tobytes() == shared.tobytes():
                continue
            if wrong := difference(_excused(alone, shared, results[at]), shared, []):
                wrong = wrong._replace(expected=f"as with one thread, {case.outputs[at].name} = {wrong.expected}")
                return Judgement(Verdict.WRONG_RESULT, None, _DETAIL, wrong)
    return None


def _is_float(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype in FLOATS and value.size > 0


def _is_loose(result: Any) -> bool:
    if type(result) is not Close:
        return result is None or not is_checked(result)
    return result.free is not None or bool(np.mean(result.tolerance() > _LOOSE * np.abs(result.value)) > 0.1)


def _excused(alone: Array, shared: Array, result: Any) -> Array:
    """`shared`, with the element of `alone` wherever the two lie too far apart."""
    differ = (alone != shared) & np.isfinite(alone) & np.isfinite(shared)

    def there(values: Any) -> Any:
        return np.broadcast_to(values, alone.shape)[differ]

    one, several, sizes = wide(alone[differ]), wide(shared[differ]), np.abs(alone[np.isfinite(alone)])
    if not one.size:
        return shared
    if type(result) is Close:
        step = dtypes.epsilon(DOUBLE if alone.dtype == DOUBLE else FLOAT)
        slack = _REORDERED * (np.abs(one) + float(np.median(sizes))) + _ULPS_OF_TERMS * step * there(result.scale)
        right = np.abs(several - one) <= Close(one, alone.dtype, _ULPS, slack=slack).tolerance()
        # Shorter sums drift less, so threads may well come closer to the truth.
        right |= np.abs(several - there(result.value)) <= np.abs(one - there(result.value))
        right |= result.free is not None and there(result.free)
    else:
        largest = float(sizes.max())
        right = np.abs(several - one) <= Close(one, alone.dtype, _ULPS, largest, _LOOSE * largest).tolerance()
    expected = shared.copy()
    expected[differ] = np.where(right, shared[differ], alone[differ])
    return expected
