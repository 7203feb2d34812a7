"""The inputs and expected outputs that lie beside a model."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper

from hypothesis_onnx.case import Sparse, Value
from hypothesis_onnx.model_file import StoredOutputs
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.store.forms import DATA_FILE, archive_of, data_sets_beside, nearest, owns_data_sets, suggestion
from onnxfuzz.store.onnx_reading import LARGEST_MODEL
from onnxfuzz.store.onnx_reading.conversion import needed_inputs, value_from_python
from onnxfuzz.store.onnx_reading.external_data import embed, inside, read_beside
from onnxfuzz.store.onnx_reading.fitting import fitted

_PROTOS: dict[str | None, Any] = {
    "sequence_type": onnx.SequenceProto,
    "optional_type": onnx.OptionalProto,
    "map_type": onnx.MapProto,
    "sparse_tensor_type": onnx.SparseTensorProto,
}

Ports = Sequence[onnx.ValueInfoProto]


class DataSet(NamedTuple):
    feeds: dict[str, Value]
    outputs: StoredOutputs | None = None


def data_sets(path: Path, graph: onnx.GraphProto) -> list[DataSet]:
    """Of `NAME.inputs.npz` and each `test_data_set_N`. Data that does not fit the model is an error."""
    sets = []
    archive, is_owner = archive_of(path), owns_data_sets(path)
    for source in [*filter(None, [archive]), *data_sets_beside(path)]:
        try:
            found = (
                inputs_from_archive(source, path, graph)
                if source == archive
                else inputs_from_folder(source, path, graph)
            )
        except Exception as error:
            if source == archive or is_owner:
                raise OnnxfuzzError(f"{source.name}: {error}") from None
        else:
            sets.append(found if is_owner else DataSet(found.feeds))
    return sets


def checked_feeds(given: Mapping[str, Any], graph: onnx.GraphProto) -> dict[str, Value]:
    ports = {port.name: port for port in graph.input}
    for name in given:
        if name not in ports:
            raise ValueError(f"the model has no input {name!r}.{suggestion(name, ports) or _inputs_text(graph)}")
    left_out = [port for port in needed_inputs(graph) if port.name not in given]
    if missing := [port.name for port in left_out if not port.type.HasField("optional_type")]:
        raise ValueError(f"it has no value for the input {missing[0]!r}.{_inputs_text(graph)}")
    whole = {**given, **{port.name: None for port in left_out}}
    return {name: fitted(value, ports[name]) for name, value in whole.items()}


def _inputs_text(graph: onnx.GraphProto) -> str:
    return f" The inputs are: {', '.join(port.name for port in needed_inputs(graph)) or 'none'}."


def inputs_from_archive(archive: Path, model: Path, graph: onnx.GraphProto) -> DataSet:
    if not zipfile.is_zipfile(inside(archive, model)):
        raise ValueError("it is not an archive as np.savez writes one")
    with np.load(archive, allow_pickle=False) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > LARGEST_MODEL:
            raise ValueError(f"it unpacks to over {LARGEST_MODEL >> 20} MB")
        given = dict(arrays)
    if "arr_0" in given and all(port.name != "arr_0" for port in graph.input):
        names = [port.name for port in needed_inputs(graph)]
        if len(given) != 1 or len(names) != 1:
            raise ValueError(
                f"arr_0 is an array without a name. Give np.savez each input by keyword.{_inputs_text(graph)}"
            )
        given = {names[0]: given["arr_0"]}
    return DataSet(checked_feeds(given, graph))


def inputs_from_folder(folder: Path, model: Path, graph: onnx.GraphProto) -> DataSet:
    files: dict[str, dict[int, Path]] = {"input": {}, "output": {}}
    for file in sorted(folder.iterdir()):
        if parts := DATA_FILE.fullmatch(file.name):
            if files[parts[1].lower()].setdefault(int(parts[2]), inside(file, model)) != file:
                raise ValueError(f"{file.name} has the number of another file")
        elif file.suffix.lower() == ".pb" and not file.name.startswith("."):
            raise ValueError(f"{file.name} is named neither input_N.pb nor output_N.pb")
    if sum(file.stat().st_size for each in files.values() for file in each.values()) > LARGEST_MODEL:
        raise ValueError(f"it is over the limit of {LARGEST_MODEL >> 20} MB")
    feeds = checked_feeds(_by_port(files["input"], needed_inputs(graph), graph.input, model), graph)
    ports = {port.name: port for port in graph.output}
    stored = _by_port(files["output"], graph.output, graph.output, model)
    outputs = {name: fitted(value, ports[name], is_input=False) for name, value in stored.items()}
    return DataSet(feeds, StoredOutputs(outputs, **_tolerances(model)) if outputs else None)


def _tolerances(model: Path) -> dict[str, float]:
    """ONNX's runner takes them from `data.json`."""
    file = model.with_name("data.json")
    given = json.loads(inside(file, model).read_bytes()) if file.exists() else {}
    tolerances = {key: float(given[key]) for key in ("rtol", "atol") if key in given}
    if not all(0 <= each < np.inf for each in tolerances.values()):
        raise ValueError("rtol and atol in data.json must be finite and not negative")
    return tolerances


def _by_port(files: dict[int, Path], in_order: Ports, every: Ports, model: Path) -> dict[str, Any]:
    """A file belongs to the port that it names. One without such a name belongs to the port at its position."""
    ports = {port.name: port for port in every}
    values: dict[str, Any] = {}
    for position, file in sorted(files.items()):
        content = file.read_bytes()
        usual = in_order[position] if position < len(in_order) else None
        port = _port_named_in(content, ports) or usual
        if port is None:
            raise ValueError(f"{file.name} is one too many: the model has {len(in_order)}")
        proto = _parsed(content, _proto_for(port))
        if proto is None or not content:
            raise ValueError(f"{file.name} is not a {_proto_for(port).__name__}")
        name = _name(proto)
        if name and name != port.name and nearest(name, ports) not in (None, port.name):
            raise ValueError(f"{file.name} is named {name!r}, which the model lacks.{suggestion(name, ports)}")
        if port.name in values:
            raise ValueError(f"{file.name} and another file are both for {port.name!r}")
        embed(proto, read_beside(proto, file.parent, model))
        values[port.name] = _contents(proto, port)
    return values


def _port_named_in(content: bytes, ports: dict[str, onnx.ValueInfoProto]) -> onnx.ValueInfoProto | None:
    """A file does not say what kind of value it holds, so each kind that the model has is tried."""
    for kind in dict.fromkeys(map(_proto_for, ports.values())):
        proto = _parsed(content, kind)
        if proto is not None and (port := ports.get(_name(proto))) and _proto_for(port) is kind:
            return port
    return None


def _proto_for(port: onnx.ValueInfoProto) -> Any:
    return _PROTOS.get(port.type.WhichOneof("value"), onnx.TensorProto)


def _parsed(content: bytes, kind: Any) -> Any:
    try:
        return kind.FromString(content)
    except DecodeError:
        return None


def _name(proto: Any) -> str:
    return str(proto.values.name if isinstance(proto, onnx.SparseTensorProto) else proto.name)


def _contents(proto: Any, port: onnx.ValueInfoProto) -> Any:
    if isinstance(proto, onnx.TensorProto):
        return numpy_helper.to_array(proto)
    if isinstance(proto, onnx.SparseTensorProto):
        return Sparse(tuple(proto.dims), numpy_helper.to_array(proto.values), numpy_helper.to_array(proto.indices))
    if isinstance(proto, onnx.SequenceProto):
        return value_from_python(numpy_helper.to_list(proto), port.type)
    if isinstance(proto, onnx.MapProto):
        return value_from_python(numpy_helper.to_dict(proto), port.type)
    if not any(proto.HasField(each) for each in ("tensor_value", "sequence_value")):
        return None
    return value_from_python(numpy_helper.to_optional(proto), port.type)
