"""From a model's file to cases that run as that file."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx
from onnx.inliner import inline_local_functions

from hypothesis_onnx.case import Case, Value
from hypothesis_onnx.model_file import ModelFile, StoredOutputs, from_file
from onnxfuzz.store.forms import Form, form_of
from onnxfuzz.store.onnx_reading import LARGEST_MODEL, LARGEST_TEXT, ForeignModel
from onnxfuzz.store.onnx_reading.conversion import (
    UndescribableError,
    case_from_proto,
    declared_shape,
    generated_feeds,
    input_shapes,
    opaque_case,
)
from onnxfuzz.store.onnx_reading.data_sets import DataSet, checked_feeds, data_sets
from onnxfuzz.store.onnx_reading.external_data import embed, read_beside
from onnxfuzz.store.wiring import in_running_order

_INLINING_SECONDS, _INLINING_SECONDS_PER_BYTE = 2.0, 5e-8


def load_model(path: Path) -> ForeignModel:
    content = _binary(path)
    model = _parsed(content)
    sets = data_sets(path, model.graph)
    given = sets or [DataSet(generated_feeds(model.graph))]
    cases, is_described = _cases(model, ModelFile(content, read_beside(model, path.parent, path)), given)
    return ForeignModel(cases, any(each.feeds for each in sets), input_shapes(model), is_described)


def load_stored(file: ModelFile, feeds: Mapping[str, Value], outputs: StoredOutputs | None) -> Case:
    """A case file may come from a stranger, so its model gets the same checks as any other."""
    model = _parsed(file.content)
    return _cases(model, file, [DataSet(checked_feeds(feeds, model.graph), outputs)])[0][0]


def _binary(path: Path) -> bytes:
    """The runtime reads only the binary form. A text is written in it with nothing added or dropped."""
    form = form_of(path)
    limit = LARGEST_MODEL if form == Form.BINARY else LARGEST_TEXT
    if path.stat().st_size > limit:
        raise ValueError(f"it is over the limit of {limit >> 20} MB")
    if form == Form.BINARY:
        return path.read_bytes()
    text = path.read_text("utf-8-sig")
    if form == Form.ONNX_TEXT:
        model = onnx.parser.parse_model(text)
    else:
        model = onnx.load_model_from_string(text, "json" if form == Form.JSON else "textproto")
    return bytes(model.SerializeToString())


def _parsed(content: bytes) -> onnx.ModelProto:
    model = onnx.load_model_from_string(content)
    if not model.graph.output:
        raise ValueError("it has no outputs" if model.HasField("graph") else "it holds no graph")
    return model


def _cases(model: onnx.ModelProto, file: ModelFile, sets: list[DataSet]) -> tuple[list[Case], bool]:
    """Also says whether their nodes describe the file. Changes `model`."""
    embed(model, file.beside)
    flat = _inlined(model) if model.functions else model
    try:
        first, is_described = case_from_proto(flat, sets[0].feeds), True
    except UndescribableError:
        first, is_described = opaque_case(flat, sets[0].feeds), False
    flaw = _flaw(model) or next(filter(None, (_clash_of_extents(model.graph, each.feeds) for each in sets)), "")
    file = replace(file, flaw=flaw)
    cases = []
    for feeds, outputs in sets:
        if feeds.keys() == sets[0].feeds.keys():
            case = replace(first, values=first.values | feeds)
        else:
            case = (case_from_proto if is_described else opaque_case)(flat, feeds)
        cases.append(from_file(case, file, outputs))
    return cases, is_described


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Forty functions that each call the next twice would never finish, so this process dies at a limit of CPU time."""
    if not hasattr(signal, "setitimer"):
        return inline_local_functions(model)
    signal.setitimer(signal.ITIMER_PROF, _INLINING_SECONDS + model.ByteSize() * _INLINING_SECONDS_PER_BYTE)
    try:
        return inline_local_functions(model)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _flaw(model: onnx.ModelProto) -> str:
    """What ONNX's checker and shape inference object to, other than what every runtime allows. Changes `model`."""
    try:
        order = in_running_order([(node.input, node.output) for node in model.graph.node])
        if order != sorted(order):
            nodes = [onnx.NodeProto.FromString(model.graph.node[at].SerializeToString()) for at in order]
            model.graph.ClearField("node")
            model.graph.node.extend(nodes)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        model.graph.name = model.graph.name or "graph"
        for port in (*model.graph.input, *model.graph.output):
            if not port.type.WhichOneof("value"):
                port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return " ".join(str(error).split())[:300]
    return ""


def _clash_of_extents(graph: onnx.GraphProto, feeds: Mapping[str, Value]) -> str:
    """The runtime plans its memory on the promise that extents with one name are equal."""
    extents: dict[str, int] = {}
    for port in graph.input:
        for name, extent in zip(declared_shape(port.type) or (), getattr(feeds.get(port.name), "shape", ())):
            if name and isinstance(name, str) and extents.setdefault(name, extent) != extent:
                return f"its inputs give the extent {name} two sizes"
    return ""
