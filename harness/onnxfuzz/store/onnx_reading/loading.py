"""From a model's file to cases that run as that file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from hypothesis_onnx.case import Case, Value
from hypothesis_onnx.generation.malformed import rules
from hypothesis_onnx.model_file import ModelFile, StoredOutputs, file_of, from_file
from onnxfuzz.store.forms import Form, form_of
from onnxfuzz.store.onnx_reading import LARGEST_MODEL, LARGEST_TEXT, ForeignModel
from onnxfuzz.store.onnx_reading.conversion import (
    NeedsInputsError,
    UndescribableError,
    case_from_proto,
    input_shapes,
    made_up_feeds,
    opaque_case,
)
from onnxfuzz.store.onnx_reading.data_sets import DataSet, checked_feeds, data_sets
from onnxfuzz.store.onnx_reading.external_data import embed, read_beside
from onnxfuzz.store.onnx_reading.functions import inlined
from onnxfuzz.store.onnx_reading.limits import within_limits
from onnxfuzz.store.onnx_reading.unread import load_unread
from onnxfuzz.store.onnx_reading.validity import flaw_in
from onnxfuzz.store.wiring import WiringError
from onnxfuzz.targets.formats.layouts import ORT_IDENTIFIER
from onnxfuzz.targets.malformed_file import ADAPTER_NAME, ONNX_NAME, ORT_NAME, MalformedFile

_TEXTS = (Form.ONNX_TEXT, Form.PROTOBUF_TEXT, Form.JSON)
# onnx's own code reads a file that breaks these as some other, valid model.
_MISREAD = {
    rule.name
    for rule in (
        *(rules.TENSOR_BOOL, rules.TENSOR_FIELD, rules.TENSOR_LONG, rules.SPARSE_RANGE, rules.ATTRIBUTE_UNIQUE),
        *(rules.SUBGRAPH_DEFAULT, rules.SHADOWING, rules.DEFINED_ONCE, rules.FUNCTION_ARITY, rules.FUNCTION_UNIQUE),
    )
}
_LARGEST_INSPECTED = 4 << 20
_LFS_POINTER = b"version https://git-lfs"


def load_or_pass(path: Path) -> ForeignModel | None:
    """None for a file that is better run as a malformed one. What its owner can put right stays an error."""
    try:
        model = load_model(path)
    except Exception as error:
        if isinstance(error, NeedsInputsError) or (isinstance(error, WiringError) and form_of(path) in _TEXTS):
            raise
        return None
    file = file_of(model.cases[0])
    assert file
    is_small = len(file.content) <= _LARGEST_INSPECTED
    broken = MalformedFile(file.content, file.beside).flaws(None).keys() if is_small else set()
    return None if _MISREAD & broken or (broken and file.flaw and not model.is_described) else model


def load_malformed(path: Path) -> ForeignModel:
    content = binary_form(path)
    name = ORT_NAME if content[4:8] == ORT_IDENTIFIER else ONNX_NAME
    return load_unread(path, content, {Form.ORT: ORT_NAME, Form.ADAPTER: ADAPTER_NAME}.get(form_of(path), name))


def load_model(path: Path) -> ForeignModel:
    if form_of(path) in (Form.ORT, Form.ADAPTER):
        raise ValueError("it is not in ONNX's format. `onnxfuzz replay` runs it as it is")
    content = binary_form(path)
    with within_limits(len(content)):
        model = parsed_model(content)
    sets = data_sets(path, model.graph)
    given = sets or [DataSet(made_up_feeds(model.graph))]
    file = ModelFile(content, read_beside(model, path.parent, path))
    with within_limits(file.size):
        cases, is_described = _cases(model, file, given)
    return ForeignModel(cases, any(each.feeds for each in sets), input_shapes(model), is_described)


def load_stored(file: ModelFile, feeds: Mapping[str, Value], outputs: StoredOutputs | None) -> Case:
    """A case file may come from a stranger, so its model gets the same checks as any other."""
    with within_limits(file.size):
        model = parsed_model(file.content)
        return _cases(model, file, [DataSet(checked_feeds(feeds, model.graph), outputs)])[0][0]


def binary_form(path: Path) -> bytes:
    """The runtime reads only the binary form. A text is written in it with nothing added or dropped."""
    form = form_of(path)
    is_text = form in _TEXTS
    limit = LARGEST_TEXT if is_text else LARGEST_MODEL
    if path.stat().st_size > limit:
        raise ValueError(f"it is over the limit of {limit >> 20} MB")
    if not is_text:
        if (content := path.read_bytes()).startswith(_LFS_POINTER):
            raise ValueError("it is a pointer of Git LFS, and not the file itself. Run `git lfs pull`")
        return content
    text = path.read_text("utf-8-sig")
    if form == Form.ONNX_TEXT:
        model = onnx.parser.parse_model(text)
    else:
        model = onnx.load_model_from_string(text, "json" if form == Form.JSON else "textproto")
    return bytes(model.SerializeToString())


def parsed_model(content: bytes) -> onnx.ModelProto:
    model = onnx.load_model_from_string(content)
    if not model.graph.output:
        raise ValueError("it has no outputs" if model.HasField("graph") else "it holds no graph")
    return model


def _cases(model: onnx.ModelProto, file: ModelFile, sets: list[DataSet]) -> tuple[list[Case], bool]:
    """Also says whether their nodes describe the file. Changes `model`."""
    embed(model, file.beside)
    try:
        flat = inlined(model) if model.functions else model
        cases, is_described = _for_each(sets, partial(case_from_proto, flat)), True
    except ValueError as error:
        # The inliner can leave a valid model's names unconnected.
        if not isinstance(error, UndescribableError) and not model.functions:
            raise
        cases, is_described = _for_each(sets, partial(opaque_case, model)), False
    file = replace(file, flaw=flaw_in(model, (each.feeds for each in sets)))
    return [from_file(case, file, each.outputs) for case, each in zip(cases, sets)], is_described


def _for_each(sets: list[DataSet], convert: Callable[[Mapping[str, Value]], Case]) -> list[Case]:
    """Data sets that feed the same inputs share one copy of the weights."""
    first, names = convert(sets[0].feeds), sets[0].feeds.keys()
    return [
        replace(first, values=first.values | feeds) if feeds.keys() == names else convert(feeds) for feeds, _ in sets
    ]
