"""From a file that onnx's own code cannot take to cases that run as its bytes."""

from contextlib import suppress
from pathlib import Path

import onnx

from hypothesis_onnx.case import Settings, Value
from hypothesis_onnx.dtypes import BY_CODE
from hypothesis_onnx.generation.malformed import external
from hypothesis_onnx.generation.malformed.flaws import constant_names
from hypothesis_onnx.generation.malformed.message import Message
from onnxfuzz.store.onnx_reading import ForeignModel
from onnxfuzz.store.onnx_reading.conversion import generated_feeds, input_shapes, needed_inputs
from onnxfuzz.store.onnx_reading.data_sets import DataSet, data_sets
from onnxfuzz.store.onnx_reading.external_data import read_files
from onnxfuzz.targets.malformed_file import (
    ADAPTER_NAME,
    MEMORY_MARKERS,
    ONNX_NAME,
    ORT_NAME,
    MalformedFile,
    is_text,
    malformed_case,
)


def load_unread(path: Path, content: bytes, name: str) -> ForeignModel:
    file = MalformedFile.of_bytes(content, name, {})
    if name == ONNX_NAME and file.tree is not None and file.needs_folder:
        named = [each for tensor in file.tree.all("Tensor") for each in external.locations(tensor)]
        made_up = (*external.PATHS_OUT, *MEMORY_MARKERS)
        own = [each for each in named if each not in made_up and Path(each).parts and is_text(each)]
        own = [each for each in own if each not in external.LINKS_OUT or (path.parent / each).exists()]
        file = MalformedFile.of_tree(file.tree, name, read_files(own, path.parent, path))
    ports = _ports(file)
    sets = data_sets(path, ports.graph) if ports.graph.output else []
    given = sets or [DataSet(_generated(ports.graph))]
    cases = [malformed_case(file, feeds, Settings(), outputs) for feeds, outputs in given]
    return ForeignModel(cases, any(each.feeds for each in sets), input_shapes(ports), False)


def _generated(graph: onnx.GraphProto) -> dict[str, Value]:
    """An input that cannot be generated is left out. The runtime still loads the file, and then refuses to run."""
    with suppress(ValueError):
        return generated_feeds(graph)
    feeds: dict[str, Value] = {}
    for port in needed_inputs(graph)[:8]:
        with suppress(ValueError):
            feeds |= generated_feeds(onnx.GraphProto(input=[port]))
    return feeds


def _ports(file: MalformedFile) -> onnx.ModelProto:
    """A well-formed model that has only the file's inputs and outputs."""
    model = onnx.ModelProto()
    if file.tree is None or file.name == ADAPTER_NAME:
        return model
    if file.name == ORT_NAME:
        graph = file.tree["model"]["graph"]
        declared = graph["node_args"]
        sparse = (each["values"] for each in graph["sparse_initializers"])
        constants = [tensor["name"] for tensor in (*graph["initializers"], *sparse)]
    else:
        graph = file.tree["graph"]
        declared, constants = (*graph["output"], *graph["input"]), constant_names(graph)
    types = {each["name"]: each["type"] for each in declared}
    for side, names in zip((model.graph.input, model.graph.output), file.ports):
        for name in filter(is_text, dict.fromkeys(names)):
            port = side.add(name=name)
            if name in types:
                _declare(port.type, types[name])
    model.graph.initializer.extend(onnx.TensorProto(name=name) for name in constants if is_text(name))
    return model


def _declare(proto: onnx.TypeProto, declared: Message) -> None:
    tensor = declared["tensor_type"]
    if tensor["elem_type"] in BY_CODE:
        proto.tensor_type.elem_type = tensor["elem_type"]
        if "shape" in tensor:
            proto.tensor_type.shape.SetInParent()
        for dimension in tensor["shape"]["dim"]:
            extent, added = dimension.get("value", dimension), proto.tensor_type.shape.dim.add()
            if "dim_value" in extent or extent.get("dim_type") == 1:
                added.dim_value = extent["dim_value"]
            elif is_text(symbol := extent.get("dim_param", "")):
                added.dim_param = symbol
    elif (items := declared["sequence_type"]["elem_type"])["tensor_type"]:
        _declare(proto.sequence_type.elem_type, items)
