"""A case as ONNX's own tests store one: `model.onnx` and `test_data_set_0`. ONNX's backend runner can run it."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Map, Optional, Port, Sequence, Settings, Sparse, Value, arrays_in, type_of
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.written import written_file
from onnxfuzz.export.expected import (
    Bounds,
    bounds_of,
    deciding_stored_outputs,
    expected_results,
    right_answers,
    stand_in,
)
from onnxfuzz.export.python_source import numpy_lacks
from onnxfuzz.export.subject import Form, NotExportableError, Subject
from onnxfuzz.files import write_whole
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.in_place import in_place_feeds

MODEL, DATA_SET, TOLERANCES = "model.onnx", "test_data_set_0", "data.json"
FILES = (MODEL, TOLERANCES, f"{DATA_SET}/input_*.pb", f"{DATA_SET}/output_*.pb")
_RUNNERS_OWN = Bounds(absolute=1e-7, relative=1e-3)
_CANNOT_SAY = {
    Verdict.ACCEPTED_INVALID: "an ONNX test cannot say that a refusal is expected",
    Verdict.WRONG_ERROR: "an ONNX test cannot say which error is expected",
    Verdict.MEMORY: "an ONNX test cannot limit memory",
}
_NEEDS = {
    Verdict.OUT_OF_BOUNDS: "the defect may show only in a build with AddressSanitizer",
    Verdict.UNSTABLE: "the defect may show only when new memory is not zero, as with MALLOC_PERTURB_=165",
}


def onnx_folder(subject: Subject) -> Form:
    trial = subject.trial
    results = expected_results(subject)
    answers = right_answers(trial, results)
    if subject.harness.runtime.adapter:
        # It is the only form for another runtime, so the model is worth having even where it is no test.
        try:
            return _test(subject, results, answers)
        except NotExportableError as error:
            return Form(_files(trial.case, []), f"it holds only the model and its inputs: {error}")
    return _test(subject, results, answers)


def _test(subject: Subject, results: list[Any] | None, answers: list[Any]) -> Form:
    trial = subject.trial
    if reason := _CANNOT_SAY.get(trial.verdict):
        raise NotExportableError(reason)
    file = file_of(trial.case)
    if file and file.flaw:  # such a file could bring ONNX's checker down too
        return Form(_files(trial.case, []), f"it has no outputs, since the file is invalid: {file.flaw}")
    if trial.expectation.kind != "valid" and any(answer is None for answer in answers):
        return _without_outputs(subject)
    if any(answer is None for answer in answers):
        raise NotExportableError("an ONNX test needs a right value for each output, and none is known")
    if any(isinstance(value, Map | Sparse) for value in trial.case.feeds.values()):
        raise NotExportableError("ONNX's runner reads no map and no sparse tensor")
    if in_place_feeds(trial.case):
        raise NotExportableError("ONNX's runner cannot bind an output to the memory of an input")
    returned = trial.outcome.outputs or answers
    if not (_agree(answers, answers, _RUNNERS_OWN) and _agree(returned, returned, _RUNNERS_OWN)):
        raise NotExportableError("ONNX's runner cannot compare outputs of this kind")
    passed = [*trial.case.feeds.values(), *(each for each in answers if not isinstance(each, list))]
    if not subject.harness.runtime.adapter and any(
        numpy_lacks(each.dtype) for value in passed for each in arrays_in(value)
    ):
        raise NotExportableError("onnxruntime.backend cannot pass a type that NumPy lacks to ONNX's runner")
    error = ""
    for case in _with_shapes(trial.case, answers):
        files = _files(case, answers)
        if error := _checker_error(files):
            continue
        for bounds in _that_show(subject, case, answers, _tolerances(trial, results)):
            if bounds != _RUNNERS_OWN:
                files[TOLERANCES] = json.dumps({"rtol": bounds.relative, "atol": bounds.absolute}).encode()
            return Form(files, _note(trial))
    if error:
        raise NotExportableError(f"ONNX's checker refuses the model: {error}")
    raise NotExportableError("with declared shapes, default options and one tolerance, the defect does not show")


def _tolerances(trial: Trial, results: list[Any] | None) -> list[Bounds]:
    """Those that a right result meets, the runner's own first."""
    if stored := deciding_stored_outputs(trial):
        return [Bounds(stored.atol, stored.rtol)]
    own = Bounds.widest(map(bounds_of, results or ()))
    return [_RUNNERS_OWN, own] if Bounds.widest([own, _RUNNERS_OWN]) == _RUNNERS_OWN else [own]


def _without_outputs(subject: Subject) -> Form:
    """A model that brings the runtime down needs no outputs to show that."""
    trial = subject.trial
    if trial.judgement.is_finding and trial.verdict not in (*FATAL, Verdict.HANG):
        raise NotExportableError("an ONNX test needs a right value for each output, and the spec gives none")
    note = "; ".join(filter(None, [f"it has no outputs, since the case is {trial.expectation.kind}", _note(trial)]))
    stand_ins = [stand_in(subject, None, index) for index in range(len(trial.case.outputs))]
    if all(each is not None for each in stand_ins):
        # No output is right, so the rank that the checker asks for is made up. Runtimes only warn of a wrong one.
        for case in _with_shapes(trial.case, stand_ins, outputs_known=False):
            files = _files(case, [])
            if not _checker_error(files) and _that_show(subject, case, [], [_RUNNERS_OWN]):
                return Form(files, note)
    if trial.case.earlier:
        raise NotExportableError("an ONNX test cannot run the earlier cases that the defect needs")
    return Form(_files(trial.case, []), f"{note}; load it directly, as it fails ONNX's checker")


def _note(trial: Trial) -> str:
    if trial.verdict == Verdict.UNCHECKED and trial.expectation.kind == "valid":
        return "no reference checked its outputs, which are those that the runtime gave"
    return _NEEDS.get(trial.verdict, "")


def _with_shapes(case: Case, answers: list[Any], *, outputs_known: bool = True) -> Iterator[Case]:
    """The checker wants a rank for each input and output. Extents too may let an optimiser step round the defect."""
    if file_of(case):
        yield case
    for delivery in ("declared", "symbolic"):
        known = outputs_known and delivery == "declared"
        outputs = tuple(_port(*pair, known=known) for pair in zip(case.outputs, answers))
        deliveries: Any = {name: delivery if how == "undeclared" else how for name, how in case.delivery.items()}
        yield replace(case, outputs=outputs, delivery=deliveries, earlier=())


def _port(port: Port, answer: Any, *, known: bool) -> Port:
    """Runners read an output's file by its declared type."""
    if not isinstance(answer, np.ndarray):
        sequence = f"seq({type_of(answer[0])})" if isinstance(answer, list) and answer else None
        return Port(port.name, port.type or (sequence if isinstance(answer, list) else type_of(answer)))
    shape = answer.shape if known else tuple(f"{port.name}_{axis}" for axis in range(answer.ndim))
    return Port(port.name, port.type or type_of(answer), shape)


def _that_show(subject: Subject, case: Case, answers: list[Any], choices: list[Bounds]) -> list[Bounds]:
    """The tolerances with which the test fails on this runtime, under the options that a runner uses."""
    verdict = subject.trial.verdict
    if not subject.trial.judgement.is_finding:
        return choices
    rerun = subject.harness.examine(replace(case, program=(), settings=Settings("all", guard=case.settings.guard)))
    if verdict == Verdict.WRONG_RESULT and rerun.outcome.outputs is not None:
        return [bounds for bounds in choices if not _agree(answers, rerun.outcome.outputs, bounds)]
    return choices if rerun.verdict == verdict or {rerun.verdict, verdict} <= set(FATAL) else []


def _agree(answers: list[Any], outputs: list[Any], bounds: Bounds) -> bool:
    from onnx.backend.test.runner import Runner

    try:
        Runner.assert_similar_outputs(_plain(answers), _plain(outputs), bounds.relative, bounds.absolute)
    except (AssertionError, AttributeError, TypeError, IndexError):
        return False
    return True


def _plain(value: Any) -> Any:
    """As ONNX's runner holds a value."""
    if isinstance(value, Optional):
        return _plain(value.value)
    if isinstance(value, Sequence | list):
        return [_plain(item) for item in (value.items if isinstance(value, Sequence) else value)]
    return value


def _checker_error(files: dict[str, bytes]) -> str:
    """Without shape inference, which a case could bring down. From a folder, where external data can be found."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            write_whole(Path(folder, name), content)
        try:
            onnx.checker.check_model(Path(folder, MODEL))
        except onnx.checker.ValidationError as error:
            return str(error).splitlines()[0][:200]
    return ""


def _files(case: Case, answers: list[Any]) -> dict[str, bytes]:
    file = written_file(case)
    files = {**file.beside, MODEL: file.content if file_of(case) else _with_fitting_ir(file.content)}
    outputs = zip((port.name for port in case.outputs), answers)
    for side, named in (("input", case.feeds.items()), ("output", outputs)):
        for at, (name, value) in enumerate(named):
            files[f"{DATA_SET}/{side}_{at}.pb"] = _proto(value, name).SerializeToString()
    return files


def _with_fitting_ir(content: bytes) -> bytes:
    import onnx

    model = onnx.load_from_string(content)
    model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for(model.opset_import, True))
    return bytes(model.SerializeToString())


def _proto(value: Value | list[Any], name: str = "") -> Any:
    import onnx
    from onnx import helper, numpy_helper

    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value, name)
    if isinstance(value, Sparse):
        return helper.make_sparse_tensor(_proto(value.values, name), _proto(value.indices), value.shape)
    if isinstance(value, Map):
        keys = [key.encode() if isinstance(key, str) else key for key in value.keys.tolist()]
        key_type = helper.np_dtype_to_tensor_dtype(value.keys.dtype)
        return helper.make_map(name, key_type, keys, _proto([value.values[at, ...] for at in range(len(keys))]))
    if isinstance(value, Optional):
        kind = onnx.OptionalProto.SEQUENCE if value.type.startswith("seq") else onnx.OptionalProto.TENSOR
        if value.value is None:
            return onnx.OptionalProto(name=name, elem_type=kind)
        return helper.make_optional(name, kind, _proto(value.value))
    items: list[Any] = value.items if isinstance(value, Sequence) else value
    element = onnx.SequenceProto.MAP if items and isinstance(items[0], Map) else onnx.SequenceProto.TENSOR
    return helper.make_sequence(name, element, [_proto(item) for item in items])
