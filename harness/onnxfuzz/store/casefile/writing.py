"""A case as text: one line for each node and each value."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import (
    Case,
    Floats,
    Graph,
    Map,
    Node,
    Optional,
    Packaging,
    Port,
    Sequence,
    Settings,
    Step,
    Strings,
    TypeName,
    Value,
)
from hypothesis_onnx.dtypes import DOUBLE, FLOATS, INTEGERS, NAME, STRING, Array
from hypothesis_onnx.model_file import ModelFile, file_of, stored_outputs_of
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.targets.malformed_file import MalformedFile
from onnxfuzz.targets.session_config import LATER_ENTRIES

# A file has the lowest format that can hold it.
# Format 2 adds a model's own bytes, compressed tensors, programs and more settings.
# Format 3 adds more steps and config entries.
FORMAT = 3
_WAYS_OF_FORMAT_3 = {"apart", "no-reuse", "priority", "max-shapes", "profile", "memory-stats", "streams"} | {
    *("external-in-memory", "ort-bytes", "ort-minimal"),
}
_SETTINGS_OF_FORMAT_1 = 6
# A model at protobuf's limit of 2 GB takes 2.7 GB as base64.
LARGEST_CASE = 3 << 30
# Nobody reads a longer list of numbers, and its bytes are shorter and faster.
_LARGEST_SPELLED = 256
# The tensors of a large case repeat themselves, and shrink to a hundredth or less.
_LARGEST_UNCOMPRESSED = 1 << 14
_dump = json.JSONEncoder(allow_nan=False).encode


class CaseFileError(OnnxfuzzError):
    pass


def case_text(case: Case, finding: dict[str, Any] | None = None, notes: dict[str, Any] | None = None) -> str:
    version = max(map(_lowest_format, (case, *case.earlier)))
    document = {"onnxfuzz_case": version, **(notes or {}), **({"finding": finding} if finding else {}), **_case(case)}
    sections = []
    for key, value in document.items():
        if key in ("finding", "values") and value:
            text = _block("{", [f"{_dump(name)}: {_dump(item)}" for name, item in value.items()], "}")
        elif key in ("text", "nodes", "program", "earlier"):
            text = _block("[", list(map(_dump, value)), "]")
        else:
            text = _dump(value)
        sections.append(f'  "{key}": {text}')
    whole = "{\n" + ",\n".join(sections) + "\n}\n"
    if len(whole) > LARGEST_CASE:
        raise CaseFileError(f"The case is over the limit of {LARGEST_CASE >> 20} MB for a case file.")
    return whole


def _lowest_format(case: Case) -> int:
    has_later_entry = any(key in LATER_ENTRIES for key, _ in case.settings.config)
    if has_later_entry or any(step.how in _WAYS_OF_FORMAT_3 for step in case.program):
        return 3
    return 2 if _needs_format_2(case) else 1


def _needs_format_2(case: Case) -> bool:
    has_newer_settings = case.settings[_SETTINGS_OF_FORMAT_1:] != Settings()[_SETTINGS_OF_FORMAT_1:]
    return bool(
        file_of(case) or case.program or has_newer_settings or case.packaging.features() or _has_compressed(case)
    )


def _has_compressed(case: Case) -> bool:
    return any(map(_is_compressed, case.values.values()))


def _is_compressed(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != STRING and value.size > _LARGEST_UNCOMPRESSED


def _input(value: Value) -> dict[str, Any]:
    if not isinstance(value, np.ndarray) or not _is_compressed(value):
        return _value(value)
    return {"type": NAME[value.dtype], "shape": value.shape, "zlib": _base64(zlib.compress(dtypes.to_bytes(value)))}


def _block(opening: str, lines: list[str], closing: str) -> str:
    return f"{opening}\n    " + ",\n    ".join(lines) + f"\n  {closing}"


def _case(case: Case) -> dict[str, Any]:
    file = file_of(case)
    document = _as_file(case, file) if file else _as_nodes(case)
    document["settings"] = {
        key: dict(case.settings.config) if key == "config" else new
        for key, new, old in zip(Settings._fields, case.settings, Settings())
        if new != old
    }
    if case.packaging.features():
        document["packaging"] = _packaging(case.packaging)
    fixed = {name: axes for name, axes in case.fixed_axes.items() if case.delivery.get(name) == "symbolic"}
    if fixed and not file:
        document["fixed_axes"] = fixed
    if case.program:
        document["program"] = [_step(step) for step in case.program]
    return {**document, "earlier": [_case(each) for each in case.earlier]} if case.earlier else document


def _packaging(packaging: Packaging) -> dict[str, Any]:
    changed = {key: new for key, new, old in zip(Packaging._fields, packaging, Packaging()) if new != old}
    return changed | {"declared": list(map(_port, packaging.declared))} if packaging.declared else changed


def _as_file(case: Case, file: ModelFile) -> dict[str, Any]:
    """The nodes are left out: the bytes alone say what runs, and an edit of a copy would change nothing."""
    document: dict[str, Any] = {"values": {name: _value(value) for name, value in case.feeds.items()}}
    if stored := stored_outputs_of(case):
        outputs = {name: _value(value) for name, value in stored.values.items()}
        document["stored_outputs"] = {"rtol": stored.rtol, "atol": stored.atol, "values": outputs}
    beside = {name: _base64(content) for name, content in file.beside.items()}
    entry = {"base64": _base64(file.content), **({"beside": beside} if beside else {})}
    if isinstance(file, MalformedFile):
        return {"text": file.lines(), **document, "file": {"malformed": file.name, **entry}}
    return {**document, "file": entry}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _as_nodes(case: Case) -> dict[str, Any]:
    return {
        "opsets": case.opsets,
        "nodes": [_node(node) for node in case.nodes],
        "values": {name: {"delivery": case.delivery[name], **_input(value)} for name, value in case.values.items()},
        "outputs": [_port(port) for port in case.outputs],
    }


def _step(step: Step) -> dict[str, Any]:
    values = {name: _value(value) for name, value in step.values.items()}
    parts = {"action": step.action, "how": step.how, "number": step.number, "values": values}
    return {key: part for key, part in parts.items() if part}


def _node(node: Node) -> dict[str, Any]:
    attrs = {name: _attribute(value) for name, value in node.attrs.items()}
    return {"op": node.operator, "inputs": node.inputs, "outputs": node.outputs, "attrs": attrs}


def _port(port: Port) -> Any:
    return port.name if port.type is None else port._asdict()


def _attribute(value: Any) -> Any:
    if isinstance(value, float):
        number = _floats(np.array([value], np.float32))[0]
        return number if math.isfinite(value) else {"float": number}
    if isinstance(value, Floats):
        return {"floats": _floats(np.array(value, np.float32))}
    if isinstance(value, Strings):
        return {"strings": value}
    if isinstance(value, TypeName):
        return {"type_name": value}
    if isinstance(value, np.ndarray):
        return {"tensor": _tensor(value)}
    if isinstance(value, Graph):
        graph = {
            "nodes": [_node(node) for node in value.nodes],
            "inputs": [_port(port) for port in value.inputs],
            "outputs": [_port(port) for port in value.outputs],
            "constants": {name: _tensor(constant) for name, constant in value.constants.items()},
        }
        return {"graph": graph}
    return value


def _value(value: Value) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return _tensor(value)
    if isinstance(value, Sequence):
        return {"sequence": NAME[value.dtype], "items": [_value(item) for item in value.items]}
    if isinstance(value, Optional):
        return {"optional": value.type, "value": None if value.value is None else _value(value.value)}
    if isinstance(value, Map):
        return {"map": _tensor(value.keys), "values": _tensor(value.values)}
    return {"sparse": value.shape, "values": _tensor(value.values), "indices": _tensor(value.indices)}


def _tensor(array: Array) -> dict[str, Any]:
    header = {"type": NAME[array.dtype], "shape": array.shape}
    flat = array.ravel()
    if array.dtype == STRING or (array.size <= _LARGEST_SPELLED and array.dtype.kind in "iub"):
        return {**header, "data": flat.tolist()}
    if array.size <= _LARGEST_SPELLED and (array.dtype in FLOATS or array.dtype in INTEGERS):
        data = _floats(flat) if array.dtype in FLOATS else flat.astype(np.int64).tolist()
        # Numbers cannot spell a NaN's sign and payload.
        if "nan" not in data or np.array(data, np.float64).astype(array.dtype).tobytes() == flat.tobytes():
            return {**header, "data": data}
    return {**header, "base64": _base64(dtypes.to_bytes(array))}


def _floats(flat: Array) -> list[float | str]:
    """The shortest decimals that give these values back. JSON has no NaN or infinity, so those are strings."""
    with np.errstate(invalid="ignore"):
        shortest = flat if flat.dtype == DOUBLE else flat.astype(np.float32).astype(str).astype(np.float64)
    return [number if math.isfinite(number) else str(number) for number in shortest.tolist()]
