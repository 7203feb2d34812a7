"""The statements with which a script recognises a wrong result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hypothesis_onnx.case import Map, Optional, Sequence
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.results import Close, Satisfying
from onnxfuzz.export.expected import by_position, expected_results, tolerances
from onnxfuzz.export.python_source import array_source, dtype_source, enclosed
from onnxfuzz.export.subject import Subject
from onnxfuzz.oracle.compare import difference


def wrong_result_checks(subject: Subject) -> list[str]:
    """They look at `outputs`, and only at those that were wrong."""
    trial = subject.trial
    actual = trial.outcome.outputs or []
    results = expected_results(subject)
    if results is None:
        shape = trial.expectation.shape
        return [] if shape is None else [f"check('the shape', outputs[0].shape, {shape})"]
    return [
        statement
        for index, (port, wanted, got) in enumerate(zip(trial.case.outputs, results, actual))
        for statement in _checks(port.name, f"outputs[{index}]", wanted, got, by_position(trial))
    ]


def _checks(label: str, source: str, wanted: Any, got: Any, outputs: list[Any]) -> Iterator[str]:
    wrong = difference(wanted, got, outputs)
    if wrong is None:
        return
    wanted = wanted.value if isinstance(wanted, Optional) else wanted
    wanted = wanted.items if isinstance(wanted, Sequence) else wanted
    kind = _python_type(wanted)
    if kind != _python_type(got):
        yield _check(f"the kind of {label}", f"type({source}).__name__", ascii(kind))
    elif isinstance(wanted, list):
        yield _check(f"the length of {label}", f"len({source})", str(len(wanted)))
        for index, pair in enumerate(zip(wanted, got)):
            yield from _checks(f"{label}[{index}]", f"{source}[{index}]", *pair, outputs)
    elif isinstance(wanted, Map):
        order = np.argsort(wanted.keys)
        yield _check(f"the keys of {label}", f"sorted({source})", ascii(wanted.keys[order].tolist()))
        values = f"np.array([{source}[key] for key in sorted({source})], np.float32)"
        yield enclosed("check_values(", (ascii(label), values, array_source(wanted.values[order])), ")")
    elif wrong.aspect == "type":
        yield _check(f"the type of {label}", f"{source}.dtype", f"np.dtype({dtype_source(wanted.dtype)})")
    else:
        shape = np.shape(wanted.value) if isinstance(wanted, Close) else wanted.shape
        if -1 not in shape:
            yield _check(f"the shape of {label}", f"{source}.shape", str(tuple(shape)))
        if isinstance(wanted, Satisfying):
            if isinstance(got, np.ndarray) and (wrong.aspect == "values" or -1 in shape):
                yield enclosed("check_is_not(", (ascii(label), source, array_source(got)), ")")
        else:
            yield enclosed("check_values(", (ascii(label), source, *_expected_values(wanted)), ")")


def _check(what: str, actual: str, expected: str) -> str:
    return enclosed("check(", (ascii(what), actual, expected), ")")


def _python_type(value: Any) -> str:
    if value is None or isinstance(value, list):
        return type(value).__name__
    return "dict" if isinstance(value, Map) else "ndarray"


def _expected_values(wanted: Array | Close) -> list[str]:
    if not isinstance(wanted, Close):
        return [array_source(wanted)]
    tolerance = tolerances(wanted)
    # Three digits keep the list readable; rounding up keeps right answers right.
    rounded = np.array([float(f"{each * 1.005:.3g}") for each in tolerance.flat]).reshape(tolerance.shape)
    return [f"expected={array_source(np.asarray(wanted.value))}", f"tolerance={array_source(rounded)}"]
