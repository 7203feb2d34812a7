"""Faults planted in what the runtime or a reference returns, to see whether the verdict notices."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Map, Optional, Sequence, arrays_in
from hypothesis_onnx.dtypes import BOOL, INTEGERS, STRING
from hypothesis_onnx.results import Close, Satisfying
from onnxfuzz.oracle.verdict import judge


def tensors_in(outputs):
    found = []
    for output in outputs:
        if isinstance(output, list):
            found += tensors_in(output)
        elif isinstance(output, np.ndarray | Sequence | Optional | Map):
            found += arrays_in(output)
    return found


def changed(value, change):
    """A value or a result, or several, with `change` applied to each tensor in it."""
    if isinstance(value, list | tuple):
        return type(value)(changed(each, change) for each in value)
    if isinstance(value, Sequence):
        return replace(value, items=changed(value.items, change))
    if isinstance(value, Optional):
        return replace(value, value=changed(value.value, change))
    if isinstance(value, Map):
        return Map(change(value.keys), changed(value.values, change))
    return change(value) if isinstance(value, np.ndarray | np.generic | Close | Satisfying) else value


def spoiled(tensor, error):
    """Floats are scaled by 1 + `error`. Integers move by `error`, booleans flip and strings gain a letter."""
    if tensor.dtype == BOOL:
        return np.asarray(~tensor)
    if tensor.dtype == STRING:
        return np.asarray(tensor + "x", STRING)
    if tensor.dtype in INTEGERS:
        step, highest = max(int(error), 1), dtypes.integer_range(tensor.dtype)[1]
        whole = tensor if tensor.dtype.itemsize == 8 else tensor.astype(np.int64)
        return np.where(whole > highest - step, whole - step, whole + step).astype(tensor.dtype)
    return np.asarray(tensor.astype(np.float64) * (1 + error)).astype(tensor.dtype)


def is_caught(trial, error, dtype=None):
    """Whether a one-node case is a finding once its outputs, or those of one type, are spoiled."""
    with np.errstate(all="ignore"):
        outputs = changed(
            trial.outcome.outputs, lambda each: spoiled(each, error) if dtype is None or each.dtype == dtype else each
        )
        return judge(trial.case, trial.expectation, replace(trial.outcome, outputs=outputs)).is_finding


def reference_times(reference, factor, plus=0):
    """A wrong reference. Booleans are flipped, and strings repeated."""

    def forward(values):
        values = np.asarray(values)
        if values.dtype in (BOOL, STRING):
            return np.asarray(~values if values.dtype == BOOL else values * factor, values.dtype)
        return np.asarray(values.astype(np.float64) * factor + plus).astype(values.dtype)

    def backward(values):
        if values.dtype in (BOOL, STRING):
            return forward(values)
        return np.asarray((values.astype(np.float64) - plus) / factor).astype(values.dtype)

    def change(result):
        if isinstance(result, Close):
            return replace(result, value=forward(result.value))
        if not isinstance(result, Satisfying):
            return forward(result)
        check = result.check and (lambda actual, others: result.check(backward(actual), changed(others, backward)))
        return replace(result, check=check, example=changed(result.example, forward))

    return lambda call: changed(reference(call), change)
