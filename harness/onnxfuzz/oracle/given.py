"""What a user's own file adds to a verdict: the outputs stored with it, and whether the file itself is valid."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Map, Optional, Sequence
from hypothesis_onnx.dtypes import BY_NAME, FLOATS
from hypothesis_onnx.model_file import StoredOutputs, file_of, plain, stored_outputs_of
from hypothesis_onnx.results import Satisfying
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Outcome, Unread
from onnxfuzz.targets import refusals

# ONNX's runner allows two steps of this type, whose steps are wider than its usual tolerance.
_BFLOAT16, _BFLOAT16_RTOL = BY_NAME["bfloat16"], 2**-6


def as_given(case: Case, outcome: Outcome, judgement: Judgement, run: Callable[[Case], Outcome]) -> Judgement:
    """`judgement` is that of the references, which see only the nodes and values."""
    file = file_of(case)
    if file is None:
        return judgement
    if file.flaw and judgement.verdict == Verdict.REFUSED_VALID:
        return Judgement(Verdict.REJECTED)
    if file.flaw and judgement.verdict == Verdict.WRONG_RESULT:
        # The optimiser may trust a false declaration. The variations have none, and still judge the kernels.
        judgement = Judgement(Verdict.UNCHECKED)
    stored = stored_outputs_of(case)
    if stored and outcome.outputs is not None and not judgement.is_finding:
        return _against_stored(case, stored, outcome.outputs, judgement)
    refusal = outcome.refusal
    if not refusal or judgement.verdict != Verdict.REJECTED or judgement.rule or file.flaw:
        return judgement
    if outcome.denied_memory or refusals.is_out_of_memory(refusal):
        return judgement
    # No reference knows the case. But its author has seen it run, or the runtime runs the same nodes written anew.
    if stored or run(plain(case)).outputs is not None:
        return Judgement(Verdict.REFUSED_VALID, None, refusals.gist(refusal))
    return judgement


def _against_stored(case: Case, stored: StoredOutputs, outputs: list[Any], judgement: Judgement) -> Judgement:
    compared = [(port.name, actual) for port, actual in zip(case.outputs, outputs) if port.name in stored.values]
    for name, actual in compared:
        if wrong := difference(_allowing(stored, _unpacked(stored.values[name])), _unpacked(actual), outputs):
            named = wrong._replace(expected=f"{name} = {wrong.expected}, as stored with the model")
            return Judgement(Verdict.WRONG_RESULT, None, f"stored {wrong.aspect}", named)
    is_whole = len(compared) == len(outputs) and not any(type(actual) is Unread for _, actual in compared)
    return Judgement(Verdict.MATCH) if is_whole else judgement


def differs_from_stored(stored: StoredOutputs, outputs: dict[str, Any]) -> bool:
    pairs = ((value, outputs[name]) for name, value in stored.values.items() if name in outputs)
    return any(difference(_allowing(stored, _unpacked(due)), _unpacked(actual), []) for due, actual in pairs)


def _unpacked(value: Any) -> Any:
    """As lists of tensors, so that a map's values get a tolerance too."""
    if isinstance(value, Optional):
        return _unpacked(value.value)
    if isinstance(value, Map):
        order = np.argsort(value.keys)
        return [value.keys[order], value.values[order]] if order.size else []
    items = value.items if isinstance(value, Sequence) else value
    return list(map(_unpacked, items)) if isinstance(items, list) else value


def _allowing(stored: StoredOutputs, value: Any) -> Any:
    if isinstance(value, list):
        return [_allowing(stored, item) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype not in FLOATS:
        return value
    rtol = max(stored.rtol, _BFLOAT16_RTOL) if value.dtype == _BFLOAT16 else stored.rtol

    def is_close(actual: Any, _: Any) -> Any:
        return np.isclose(actual.astype(np.float64), value.astype(np.float64), rtol, stored.atol, equal_nan=True)

    return Satisfying(value.dtype, value.shape, is_close, value)
