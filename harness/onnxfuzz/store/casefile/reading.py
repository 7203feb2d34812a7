"""Read a case file. It may come from a stranger, so every part is checked and nothing in it is run."""

import base64
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import (
    DELIVERIES,
    OPTIMIZATIONS,
    Case,
    Delivery,
    Floats,
    Graph,
    Map,
    Node,
    Optional,
    Port,
    Sequence,
    Settings,
    Sparse,
    Strings,
    TypeName,
    Value,
)
from hypothesis_onnx.dtypes import BOOL, BY_NAME, FLOAT, FLOATS, INT64_MAX, INT64_MIN, INTEGERS, STRING, Array, DType
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.store.casefile.writing import FORMAT

LARGEST_FILE = 256 << 20
DEEPEST_SUBGRAPH = 16
MOST_THREADS = 64
_ELEMENT = f"(?:{'|'.join(BY_NAME)})"
_TYPE_NAME = re.compile(rf"((?:(?:seq|optional)\(){{0,3}})(?:(?:sparse_)?tensor\(|map\({_ELEMENT},){_ELEMENT}\)(\)*)")
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}

T = TypeVar("T")


class CaseFileError(OnnxfuzzError):
    pass


class StoredCase(NamedTuple):
    case: Case
    finding: dict[str, Any]  # what was recorded when it was found, or empty


def read_case(path: Path) -> StoredCase:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise CaseFileError(f"{path} is over the limit of {LARGEST_FILE >> 20} MB for a case file.")
        return parse_case(path.read_bytes(), str(path))
    except OSError as error:
        raise CaseFileError(f"Cannot read {path}: {error.strerror}.") from None


def parse_case(text: str | bytes, origin: str = "the text") -> StoredCase:
    try:
        document = _typed(json.loads(text), dict, "the file")
        version = _typed(document["onnxfuzz_case"], int, "onnxfuzz_case")
        if version > FORMAT:
            raise CaseFileError(f"{origin} has format {version}, and this onnxfuzz reads up to {FORMAT}. Upgrade it.")
        with np.errstate(all="ignore"):
            case = _case(document)
            case.earlier = tuple(map(_case, _list_of(document.get("earlier", []), dict, "earlier")))
        return StoredCase(case, _typed(document.get("finding", {}), dict, "finding"))
    except KeyError as missing:
        cause = f"{missing} is missing"
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, OverflowError) as error:
        cause = str(error)
    raise CaseFileError(f"{origin} is not a valid case file: {cause}.")


def _typed(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} must be {_JSON_NAMES[kind]}, not {json.dumps(value)[:40]}")
    if isinstance(value, str):
        value.encode()  # JSON can spell half a surrogate pair, which ONNX's UTF-8 cannot
    return value


def _list_of(value: Any, kind: type[T], what: str) -> list[T]:
    return [_typed(item, kind, f"each entry of {what}") for item in _typed(value, list, what)]


def _named(value: Any, what: str) -> dict[str, Any]:
    return {_typed(name, str, what): item for name, item in _typed(value, dict, what).items()}


def _one_of(value: Any, allowed: Any, what: str) -> Any:
    if _typed(value, str, what) not in allowed:
        raise ValueError(f"{what} must be one of {', '.join(allowed)}, not {value[:40]!r}")
    return value


def _int64(value: Any, what: str, low: int = INT64_MIN, high: int = INT64_MAX) -> int:
    if not low <= _typed(value, int, what) <= high:
        raise ValueError(f"{what} must lie from {low} to {high}")
    return int(value)


def _case(document: dict[str, Any]) -> Case:
    opsets = {domain: _int64(number, "an opset", 0) for domain, number in _named(document["opsets"], "opsets").items()}
    values: dict[str, Value] = {}
    delivery: dict[str, Delivery] = {}
    for name, entry in _named(document["values"], "values").items():
        values[name] = _value(_typed(entry, dict, f"value {name}"))
        ways = DELIVERIES if isinstance(values[name], np.ndarray) else DELIVERIES[:1]
        delivery[name] = _one_of(entry.get("delivery", "undeclared"), ways, f"the delivery of {name}")
    nodes = _nodes(document["nodes"], 0)
    if not nodes:
        raise ValueError("it has no nodes")
    settings = _settings(_typed(document.get("settings", {}), dict, "settings"))
    axes = _named(document.get("fixed_axes", {}), "fixed_axes")
    fixed = {name: tuple(_list_of(each, int, "fixed_axes")) for name, each in axes.items()}
    return Case(nodes, opsets, values, delivery, _ports(document["outputs"]), settings, fixed_axes=fixed)


def _settings(given: dict[str, Any]) -> Settings:
    for key in given:
        _one_of(key, Settings._fields, "a setting")
    merged = {**Settings()._asdict(), "disabled_passes": [], **given}
    return Settings(
        _one_of(merged["optimization"], OPTIMIZATIONS, "optimization"),
        _int64(merged["threads"], "threads", 1, MOST_THREADS),
        _typed(merged["arena"], bool, "arena"),
        _typed(merged["prepack"], bool, "prepack"),
        _one_of(merged["guard"], ("after", "before", "padded"), "guard"),
        tuple(_list_of(merged["disabled_passes"], str, "disabled_passes")),
    )


def _nodes(entries: Any, depth: int) -> tuple[Node, ...]:
    if depth > DEEPEST_SUBGRAPH:
        raise ValueError(f"its subgraphs are nested over {DEEPEST_SUBGRAPH} deep")
    nodes = []
    for entry in _list_of(entries, dict, "nodes"):
        domain, _, op_type = _typed(entry["op"], str, "op").rpartition("::")
        inputs, outputs = (tuple(_list_of(entry[side], str, side)) for side in ("inputs", "outputs"))
        attrs = {
            name: _attribute(name, value, depth) for name, value in _named(entry.get("attrs", {}), "attrs").items()
        }
        nodes.append(Node(op_type, inputs, outputs, attrs, domain))
    return tuple(nodes)


def _ports(entries: Any) -> tuple[Port, ...]:
    return tuple(_port(each if type(each) is dict else {"name": each}) for each in _typed(entries, list, "ports"))


def _port(entry: dict[str, Any]) -> Port:
    kind, shape = entry.get("type"), entry.get("shape")
    if shape is not None:
        extents = _typed(shape, list, "a shape")
        shape = tuple(_typed(each, str, "") if type(each) is str else _int64(each, "a dimension") for each in extents)
    return Port(_typed(entry["name"], str, "a port's name"), kind if kind is None else _type_name(kind), shape)


def _type_name(value: Any) -> TypeName:
    parts = _TYPE_NAME.fullmatch(_typed(value, str, "a type"))
    if not parts or parts[1].count("(") != len(parts[2]):
        raise ValueError(f"{value[:40]!r} is not a type such as tensor(float)")
    return TypeName(value)


def _attribute(name: str, value: Any, depth: int) -> Any:
    if type(value) is list:
        return [_int64(each, f"each entry of {name}") for each in value]
    if type(value) is str:
        return _typed(value, str, name)
    if type(value) is float:
        value = {"float": value}
    if type(value) is not dict:
        return _int64(value, name)
    kind = _one_of(
        "+".join(value), ("float", "floats", "strings", "type_name", "tensor", "graph"), f"the form of {name}"
    )
    content = value[kind]
    if kind == "float":
        return float(_elements([content], FLOAT)[0])
    if kind == "floats":
        return Floats(_elements(_typed(content, list, name), FLOAT).tolist())
    if kind == "strings":
        return Strings(_list_of(content, str, name))
    if kind == "type_name":
        return _type_name(content)
    if kind == "tensor":
        return _tensor(content)
    graph = _typed(content, dict, name)
    constants = {key: _tensor(each) for key, each in _named(graph.get("constants", {}), "constants").items()}
    return Graph(_nodes(graph["nodes"], depth + 1), _ports(graph["inputs"]), _ports(graph["outputs"]), constants)


def _value(entry: dict[str, Any]) -> Value:
    if "optional" in entry:
        held = None if entry["value"] is None else _plain_value(_typed(entry["value"], dict, "an optional's value"))
        return Optional(str(_type_name(entry["optional"])), held)
    if "map" in entry:
        return Map(_tensor(entry["map"]), _tensor(entry["values"]))
    if "sparse" in entry:
        return Sparse(_shape(entry["sparse"]), _tensor(entry["values"]), _tensor(entry["indices"]))
    return _plain_value(entry)


def _plain_value(entry: dict[str, Any]) -> Array | Sequence:
    if "sequence" not in entry:
        return _tensor(entry)
    items = [_tensor(item) for item in _typed(entry["items"], list, "items")]
    return Sequence(BY_NAME[_one_of(entry["sequence"], BY_NAME, "a sequence's type")], items)


def _shape(value: Any) -> tuple[int, ...]:
    if len(_typed(value, list, "a shape")) > 64:
        raise ValueError("a shape has over 64 dimensions")
    return tuple(_int64(extent, "a dimension", 0) for extent in value)


def _tensor(entry: Any) -> Array:
    dtype = BY_NAME[_one_of(_typed(entry, dict, "a tensor")["type"], BY_NAME, "a tensor's type")]
    shape = _shape(entry["shape"])
    count = math.prod(shape)
    if "base64" in entry and dtype != STRING:
        data = base64.b64decode(_typed(entry["base64"], str, "base64"), validate=True)
        if len(data) != (count * dtypes.PACKED_BITS.get(dtype, 8 * dtype.itemsize) + 7) // 8:
            raise ValueError(f"a tensor of shape {list(shape)} has {len(data)} bytes")
        return dtypes.from_bytes(data, dtype, shape)
    if len(_typed(entry["data"], list, "data")) != count:
        raise ValueError(f"a tensor of shape {list(shape)} has {len(entry['data'])} elements")
    return _elements(entry["data"], dtype).reshape(shape)


def _elements(data: list[Any], dtype: DType) -> Array:
    kinds = set(map(type, data))
    if dtype == STRING:
        return np.array(_list_of(data, str, "a tensor of strings"), object)
    if dtype in FLOATS and kinds <= {float, int, str}:
        return np.array(list(map(float, data)), np.float64).astype(dtype)
    if dtype == BOOL and kinds <= {bool, int} and set(data) <= {0, 1}:
        return np.array(data, BOOL)
    if dtype in INTEGERS and kinds <= {int}:
        low, high = dtypes.integer_range(dtype)
        if not data or low <= min(data) <= max(data) <= high:
            return np.array(data, dtype)
    raise ValueError(f"a tensor of {dtypes.NAME[dtype]} holds a value that the type cannot")
