"""Judge what one node returned against its reference, on the values that really reached it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import FLOATS, Array, epsilon, smallest_normal
from hypothesis_onnx.expectation import Expectation, call_of, concrete, expect
from hypothesis_onnx.generation.graphs.exported import as_meant
from hypothesis_onnx.generation.sizes import bulk_of
from hypothesis_onnx.generation.slices import is_long_sum, is_recurrent, sliced
from hypothesis_onnx.results import Close, in_proportion_to, patiently, wide
from onnxfuzz.models.check.drift import drift
from onnxfuzz.models.check.model import Machine
from onnxfuzz.oracle.compare import is_checked
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Judgement, Verdict, judge, judge_outputs
from onnxfuzz.runtime.outcome import Outcome

DIFFERS_ANYWAY = "it differs from its reference, on a call that the spec does not quite allow"
_KEPT = 512
_SLIGHT_IN_8_BITS = 0.2  # the kernel quantises its state at each step, which moves an element by about 0.05
# A gain is an error of this share or more, with one sign in nearly all of this many different values.
_LEAST_GAIN, _LEAST_GAIN_ULPS, _NEARLY_ALL, _FEWEST_VALUES = 0.005, 4, 0.9, 64


class Ruling(NamedTuple):
    error: float = 0.0  # relative, in a sample of the elements
    suspect: Trial | None = None
    unjudged: str = ""  # why
    gain: float = 0.0  # by which a long sum is off throughout, though each element is within its tolerance


def ruling_on(case: Case, outputs: list[Any], machine: Machine, slight: float) -> Ruling:
    """`slight` is the relative error that another provider's own approximations of functions may have."""
    error, unjudged, samples = 0.0, "", []
    outputs = [getattr(each, "items", each) for each in outputs]
    for part, returned in _parts(as_meant(case), outputs):
        try:
            expectation, outcome = patiently(partial(expect, part, machine.runtime.catalogue)), Outcome(returned)
            trial = Trial(part, expectation, outcome, judge(part, expectation, outcome))
        except Exception as fault:
            return Ruling(unjudged=f"its reference failed with {type(fault).__name__}")
        if expectation.readings:
            trial = machine.harness.rejudged(trial, outcome)
        if sample := _sample(trial.expectation, returned[0]):
            samples.append(sample)
            error = max(error, drift(*sample).max_relative)
        if trial.judgement.detail == "values" and machine.runtime.precision and _is_near(trial, slight):
            continue
        if trial.verdict == Verdict.WRONG_RESULT:
            return Ruling(error, trial)
        if is_recurrent(part.nodes[0]) and trial.expectation.outputs:
            # The worst case of rounding grows with each step until it allows anything. Agreement is still proof.
            if not _is_near(trial, _SLIGHT_IN_8_BITS if part.nodes[0].op_type == "DynamicQuantizeLSTM" else slight):
                unjudged = "it drifts from its reference over the steps, as rounding might make it"
            continue
        if trial.verdict == Verdict.MATCH:
            if not all(map(is_checked, trial.expectation.outputs or ())):
                unjudged = "no reference gives the values of one of its outputs"
            continue
        # Outside its assumptions, a reference's tolerance for floats may allow anything.
        is_exact = all(isinstance(each, np.ndarray) and each.dtype not in FLOATS for each in returned)
        has_say = expectation.lenient or (expectation.assumption and is_exact)
        anyway = _verdict_anyway(part, outcome, machine) if has_say else Verdict.UNCHECKED
        if anyway == Verdict.WRONG_RESULT and expectation.lenient:
            return Ruling(error, unjudged=DIFFERS_ANYWAY)
        if anyway != Verdict.MATCH:
            unjudged = _why_unjudged(expectation, trial.judgement)
    return Ruling(error, None, unjudged, _gain(samples) if samples and is_long_sum(case.nodes[0]) else 0.0)


def _is_near(trial: Trial, slight: float) -> bool:
    return all(
        isinstance(due, Close | np.ndarray)
        and drift(concrete(due), returned).max_relative <= slight * (due.dtype in FLOATS)
        for due, returned in zip(trial.expectation.outputs or (), trial.outcome.outputs or ())
    )


def _gain(samples: list[tuple[Array, Array]]) -> float:
    """The tolerance of a sum of many terms, or of narrow ones, exceeds 1% of it. Rounding errs both ways, though."""
    due, returned = map(np.concatenate, zip(*samples))
    if due.dtype not in FLOATS:
        return 0.0
    sizes = np.abs(wide(due))
    large = (sizes >= max(float(np.median(sizes)), smallest_normal(due.dtype))) & np.isfinite(sizes)
    if len(np.unique(sizes[large])) < _FEWEST_VALUES:
        return 0.0
    errors = wide(returned[large]) / wide(due[large]) - 1
    gain = float(np.median(errors))
    is_large = abs(gain) >= max(_LEAST_GAIN, _LEAST_GAIN_ULPS * epsilon(due.dtype))
    return gain if is_large and np.mean(errors * gain > 0) >= _NEARLY_ALL else 0.0


def _verdict_anyway(case: Case, outcome: Outcome, machine: Machine) -> Verdict:
    """Exporters break harmless rules and assumptions. No reference is written for that, so only agreement is proof."""
    node = case.nodes[0]
    try:
        call = call_of(node, case.values, case.opsets, machine.runtime.catalogue)
        reference = declarations()[node.operator].reference
        results = in_proportion_to(partial(bulk_of, call), partial(reference, call)) if reference else ()
        named = zip(node.outputs, results if isinstance(results, tuple) else (results,))
        return judge_outputs(case, [each for name, each in named if name], outcome).verdict
    except Exception:
        return Verdict.UNCHECKED


def thinned(value: Any) -> Any:
    """Evenly spaced elements of a tensor."""
    if not isinstance(value, np.ndarray):
        return None
    return value.flat[:: value.size // _KEPT | 1]


def _parts(case: Case, outputs: list[Any]) -> Iterator[tuple[Case, list[Any]]]:
    node = case.nodes[0]
    inputs = [case.values.get(name) for name in node.inputs]
    if len(outputs) != 1 or not isinstance(outputs[0], np.ndarray) or node.subgraphs:
        yield case, outputs
        return
    # A value that is read twice may be cut in two ways.
    names = tuple(f"{name} {at}" if name and name in node.inputs[:at] else name for at, name in enumerate(node.inputs))
    delivery = {new: case.delivery[old] for new, old in zip(names, node.inputs) if new}
    for part, cut, output in sliced(node, case.opsets.get("", 0), inputs, outputs[0]):
        if cut is inputs:
            yield case, outputs
        else:
            values = {name: value for name, value in zip(names, cut) if name}
            yield replace(case, nodes=(replace(part, inputs=names),), values=values, delivery=delivery), [output]


def _sample(expectation: Expectation, returned: Any) -> tuple[Array, Array] | None:
    """The same elements of the reference's first output and of the runtime's."""
    due = (expectation.outputs or [None])[0]
    due = due.value if isinstance(due, Close) else due
    if not isinstance(due, np.ndarray) or not isinstance(returned, np.ndarray) or due.shape != returned.shape:
        return None
    return thinned(due).astype(returned.dtype), thinned(returned)


def _why_unjudged(expectation: Expectation, judgement: Judgement) -> str:
    if judgement.rule:
        return f"it breaks the rule {judgement.rule}, so no result is defined"
    if expectation.kind == "oversized":
        return "it is too large for its reference"
    return expectation.reason.rstrip(".") or "no reference gives its values"
