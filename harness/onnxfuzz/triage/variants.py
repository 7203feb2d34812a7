"""Run a failure's near kin: to check that a known defect explains it, and to see its worst form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.generation.graphs.parts import is_composite
from hypothesis_onnx.generation.values import pool
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.reductions import fewer_parts, plain_settings, rounder_values, usual_type
from onnxfuzz.triage.traits import traits

_MOST_RUNS = 12
_GROWTH, _LARGEST_GROWN = 67, 1 << 16
_MILD = (Verdict.ACCEPTED_INVALID, Verdict.WRONG_ERROR, Verdict.UNSTABLE)


def failing_without(harness: Harness, case: Case, known: Sequence[frozenset[str]]) -> Trial | None:
    """A simpler case that still fails, although it lacks something that each of the known findings needs."""
    if is_composite(case) or case.program:
        return None
    with np.errstate(all="ignore"):
        simpler = chain(plain_settings(case), fewer_parts(case), usual_type(case), rounder_values(case))
        lacking = (each for each in simpler if not any(needs <= traits(each) for needs in known))
        for each in islice(lacking, _MOST_RUNS):
            trial = harness.examine(each, QUICK, fresh=False) if harness.expectation(each).kind == "valid" else None
            if trial and trial.judgement.is_finding:
                return trial
    return None


def worse_form(harness: Harness, finding: Finding) -> Trial | None:
    """The worst that a mild finding does with more to work on. A shrunk case is too small to do much harm."""
    if finding.verdict not in _MILD or is_composite(finding.case):
        return None
    expectations = ((each, harness.expectation(each)) for each in _larger(finding.case))
    alike = (each for each, due in expectations if (due.rules[0].name if due.rules else None) == finding.rule)
    trials = [harness.examine(each, QUICK, fresh=False) for each in islice(alike, _MOST_RUNS)]
    worse = [trial for trial in trials if trial.verdict in FINDINGS[: FINDINGS.index(Verdict.UNSTABLE)]]
    return min(worse, key=lambda trial: (trial.outcome.access != "write", FINDINGS.index(trial.verdict)), default=None)


def _larger(case: Case) -> Iterator[Case]:
    """Fed, so that guard pages touch its tensors; with its empty axes filled; and with each axis grown in turn."""
    fed = replace(case, delivery=dict.fromkeys(case.delivery, "undeclared"))
    for side in ("after", "before"):
        yield replace(fed, settings=case.settings._replace(guard=side))
    tensors = {name: value for name, value in case.values.items() if isinstance(value, np.ndarray)}
    shapes = {name: tuple(extent or 1 for extent in tensor.shape) for name, tensor in tensors.items()}
    options = [shapes]
    for name, shape in shapes.items():
        options += [shapes | {name: _grown(shape, {axis})} for axis in range(len(shape))][-3:]
    for extent in sorted({extent for shape in shapes.values() for extent in shape}):
        grown = {
            name: _grown(shape, {at for at, each in enumerate(shape) if each == extent})
            for name, shape in shapes.items()
        }
        options.insert(1, grown)
    for option in options:
        if all(math.prod(shape) <= _LARGEST_GROWN for shape in option.values()):
            yield replace(fed, values=case.values | {name: _filled(tensors[name], option[name]) for name in option})


def _grown(shape: Shape, axes: set[int]) -> Shape:
    return tuple(extent * _GROWTH if axis in axes else extent for axis, extent in enumerate(shape))


def _filled(tensor: Array, shape: Shape) -> Array:
    return np.resize(tensor if tensor.size else pool(tensor.dtype, "whole"), shape)
