"""Read a case file. It may come from a stranger, so every part is checked and nothing in it is run."""

import base64
import json
import math
import re
import zlib
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import (
    DELIVERIES,
    FUNCTION_ATTRIBUTES,
    OPTIMIZATIONS,
    Case,
    Delivery,
    Floats,
    Graph,
    Map,
    Node,
    Optional,
    Packaging,
    Port,
    Sequence,
    Settings,
    Sparse,
    Step,
    Strings,
    TypeName,
    Value,
)
from hypothesis_onnx.dtypes import BOOL, BY_NAME, FLOAT, FLOATS, INT64_MAX, INT64_MIN, INTEGERS, STRING, Array, DType
from hypothesis_onnx.model_file import ModelFile, StoredOutputs
from hypothesis_onnx.program import ACTIONS
from onnxfuzz.store.casefile.writing import FORMAT, LARGEST_CASE, CaseFileError
from onnxfuzz.store.forms import check_relative, suggestion
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.wiring import well_wired
from onnxfuzz.targets.malformed_file import FILE_NAMES, MalformedFile, malformed_case
from onnxfuzz.targets.session_config import ENTRIES

LARGEST_FILE = 256 << 20  # of JSON that holds no weights, such as a result
NOTE_KEYS = ("note", "notes", "comment")
DEEPEST_SUBGRAPH = 16
MOST_THREADS = 64
MOST_RUNS = 10_000
MOST_STEPS = 64
_ELEMENT = f"(?:{'|'.join(BY_NAME)})"
_TYPE_NAME = re.compile(rf"((?:(?:seq|optional)\(){{0,3}})(?:(?:sparse_)?tensor\(|map\({_ELEMENT},){_ELEMENT}\)(\)*)")
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}

T = TypeVar("T")
_TENSOR_FORMS = ("data", "base64", "zlib")


class StoredCase(NamedTuple):
    case: Case
    finding: dict[str, Any]  # what was recorded when it was found, or empty
    notes: dict[str, Any]  # what a user added under one of `NOTE_KEYS`


def read_case(path: Path, models: ModelReader | None = None) -> StoredCase:
    try:
        if path.stat().st_size > LARGEST_CASE:
            raise CaseFileError(f"{path} is over the limit of {LARGEST_CASE >> 20} MB for a case file.")
        return parse_case(path.read_bytes(), str(path), models)
    except OSError as error:
        raise CaseFileError(f"Cannot read {path}: {error.strerror}.") from None


def parse_case(text: str | bytes, origin: str = "the text", models: ModelReader | None = None) -> StoredCase:
    """`models` spares starting a process for each case that holds a model's own bytes."""
    try:
        document = _typed(json.loads(text, object_pairs_hook=_without_repeats), dict, "the file")
        version = _int64(document.pop("onnxfuzz_case"), "onnxfuzz_case", 1)
        if version > FORMAT:
            raise CaseFileError(f"{origin} has format {version}, and this onnxfuzz reads up to {FORMAT}. Upgrade it.")
        finding = _typed(_writable(document.pop("finding", {}), "finding"), dict, "finding")
        notes = {key: _writable(document.pop(key), key) for key in NOTE_KEYS if key in document}
        earlier = _list_of(document.pop("earlier", []), dict, "earlier")
        with np.errstate(all="ignore"), ExitStack() as stack:
            reader = models or stack.enter_context(closing(ModelReader()))
            case, *before = (
                _file_case(each, reader) if "file" in each else _case(each) for each in (document, *earlier)
            )
        return StoredCase(replace(case, earlier=tuple(before)), finding, notes)
    except KeyError as missing:
        cause = f"{missing} is missing"
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, OverflowError) as error:
        cause = str(error)
    raise CaseFileError(f"{origin} is not a valid case file: {cause}{'' if cause.endswith(('.', '?')) else '.'}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0][:40]!r} occurs twice")
    return entries


def _writable(value: Any, what: str) -> Any:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        raise ValueError(f"{what} holds NaN or Infinity, which JSON does not allow") from None
    return value


def _only(entry: dict[str, Any], what: str, *allowed: str) -> dict[str, Any]:
    """A misspelt key would leave out what it holds, and another case would run."""
    for key in entry:
        if key not in allowed:
            hint = suggestion(key, allowed) or f" It may have {', '.join(allowed)}."
            raise ValueError(f"{what} has the unknown key {key[:40]!r}.{hint}")
    return entry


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


def _file_case(document: dict[str, Any], models: ModelReader) -> Case:
    _only(document, "a case with a file", "file", "values", "stored_outputs", "settings", "program", "text")
    entry = _only(_typed(document["file"], dict, "file"), "file", "base64", "beside", "malformed")
    beside = {check_relative(name): _bytes(each) for name, each in _named(entry.get("beside", {}), "beside").items()}
    outputs = None
    if "stored_outputs" in document:
        stored = _only(
            _typed(document["stored_outputs"], dict, "stored_outputs"), "stored_outputs", *StoredOutputs._fields
        )
        tolerances = {key: _tolerance(stored[key], key) for key in ("rtol", "atol") if key in stored}
        outputs = StoredOutputs(_values(stored["values"]), **tolerances)
    settings = _settings(_typed(document.get("settings", {}), dict, "settings"))
    if "malformed" in entry:
        if "program" in document:
            raise ValueError("a malformed file takes no program")
        file = MalformedFile.of_bytes(
            _bytes(entry["base64"]), _one_of(entry["malformed"], FILE_NAMES, "malformed"), beside
        )
        return malformed_case(file, _values(document["values"]), settings, outputs)
    case = models.read_stored(ModelFile(_bytes(entry["base64"]), beside), _values(document["values"]), outputs)
    for name in outputs.values if outputs else ():
        _one_of(name, [port.name for port in case.outputs], "a stored output")
    return _with_program(replace(case, settings=settings), document)


def _values(entries: Any) -> dict[str, Value]:
    return {name: _value(_typed(entry, dict, f"value {name}")) for name, entry in _named(entries, "values").items()}


def _bytes(text: Any) -> bytes:
    return base64.b64decode(_typed(text, str, "base64"), validate=True)


def _tolerance(value: Any, what: str) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} must be a number, and not negative")
    return float(value)


def _case(document: dict[str, Any]) -> Case:
    _only(
        document, "the case", "opsets", "nodes", "values", "outputs", "settings", "packaging", "program", "fixed_axes"
    )
    imports = _named(document["opsets"], "opsets")
    opsets = {_domain(domain): _int64(number, "an opset", 0) for domain, number in imports.items()}
    values: dict[str, Value] = {}
    delivery: dict[str, Delivery] = {}
    for name, entry in _named(document["values"], "values").items():
        way = _typed(entry, dict, f"value {name}").pop("delivery", "undeclared")
        values[name] = _value(entry)
        ways = DELIVERIES if isinstance(values[name], np.ndarray) else DELIVERIES[:1]
        delivery[name] = _one_of(way, ways, f"the delivery of {name}")
    nodes = _nodes(document["nodes"], 0)
    if not nodes:
        raise ValueError("it has no nodes")
    if lacking := [node for node in nodes if node.domain not in opsets]:
        raise ValueError(f"its opsets lack the domain {lacking[0].domain!r} of {lacking[0].operator}")
    settings = _settings(_typed(document.get("settings", {}), dict, "settings"))
    axes = _named(document.get("fixed_axes", {}), "fixed_axes")
    fixed = {name: tuple(_list_of(each, int, "fixed_axes")) for name, each in axes.items()}
    packaging = _packaging(_typed(document.get("packaging", {}), dict, "packaging"))
    case = Case(nodes, opsets, values, delivery, _ports(document["outputs"]), settings, fixed_axes=fixed)
    return _with_program(well_wired(replace(case, packaging=packaging)), document)


def _packaging(given: dict[str, Any]) -> Packaging:
    _only(given, "packaging", *Packaging._fields)
    flags: Any = {key: _typed(given[key], bool, key) for key in given if type(getattr(Packaging(), key)) is bool}
    return Packaging(
        declared=_ports(given.get("declared", [])),
        external_from=_int64(given.get("external_from", 0), "external_from", 0),
        function=tuple(_list_of(given.get("function", []), str, "function")),
        function_attributes=_one_of(
            given.get("function_attributes", "own"), FUNCTION_ATTRIBUTES, "function_attributes"
        ),
        **flags,
    )


def _with_program(case: Case, document: dict[str, Any]) -> Case:
    entries = _list_of(document.get("program", []), dict, "program")
    if len(entries) > MOST_STEPS:
        raise ValueError(f"its program has over {MOST_STEPS} steps")
    return replace(case, program=tuple(_step(each) for each in entries)) if entries else case


def _step(entry: dict[str, Any]) -> Step:
    action = _one_of(_only(entry, "a step", "action", "how", "number", "values")["action"], ACTIONS, "a step's action")
    ways, numbers = ACTIONS[action]
    how = entry.get("how", "")
    if _typed(how, str, "how") not in ways:
        raise ValueError(f"the how of {action} must be one of {', '.join(map(repr, ways))}, not {how[:40]!r}")
    if ("values" in entry) > (action == "other"):
        raise ValueError(f"the step {action} takes no values")
    number = _int64(entry.get("number", 0), f"the number of {action}", numbers[0], numbers[-1])
    return Step(action, how, number, _values(entry.get("values", {})))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _settings(given: dict[str, Any]) -> Settings:
    for key in given:
        _one_of(key, Settings._fields, "a setting")
    merged = {**Settings()._asdict(), "disabled_passes": [], "config": {}, **given}
    return Settings(
        _one_of(merged["optimization"], OPTIMIZATIONS, "optimization"),
        _int64(merged["threads"], "threads", 1, MOST_THREADS),
        _typed(merged["arena"], bool, "arena"),
        _typed(merged["prepack"], bool, "prepack"),
        _one_of(merged["guard"], ("after", "before", "padded"), "guard"),
        tuple(_list_of(merged["disabled_passes"], str, "disabled_passes")),
        tuple(_config_entry(key, value) for key, value in _named(merged["config"], "config").items()),
        _int64(merged["runs"], "runs", 1, MOST_RUNS),
        _cpu(merged["cpu"]),
        _typed(merged["parallel"], bool, "parallel"),
    )


def _config_entry(key: str, value: Any) -> tuple[str, str]:
    """Other entries may name files or devices."""
    _only({key: value}, "config", *ENTRIES)
    if not re.fullmatch(r"-?[0-9]{1,10}", _typed(value, str, key)):
        raise ValueError(f'{key} must be a number in quotes, such as "1"')
    return key, value


def _cpu(name: Any) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]{0,39}", _typed(name, str, "cpu")):
        raise ValueError(f"{name[:40]!r} is not the name of a cpu")
    return str(name)


def _nodes(entries: Any, depth: int) -> tuple[Node, ...]:
    if depth > DEEPEST_SUBGRAPH:
        raise ValueError(f"its subgraphs are nested over {DEEPEST_SUBGRAPH} deep")
    nodes = []
    for entry in _list_of(entries, dict, "nodes"):
        _only(entry, "a node", "op", "inputs", "outputs", "attrs")
        domain, _, op_type = _typed(entry["op"], str, "op").rpartition("::")
        inputs, outputs = (tuple(_list_of(entry[side], str, side)) for side in ("inputs", "outputs"))
        attrs = {
            name: _attribute(name, value, depth) for name, value in _named(entry.get("attrs", {}), "attrs").items()
        }
        nodes.append(Node(op_type, inputs, outputs, attrs, _domain(domain)))
    return tuple(nodes)


def _ports(entries: Any) -> tuple[Port, ...]:
    return tuple(_port(each if type(each) is dict else {"name": each}) for each in _typed(entries, list, "ports"))


def _port(entry: dict[str, Any]) -> Port:
    _only(entry, "a port", *Port._fields)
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
    if type(value) is list and (kinds := set(map(type, value))) & {float, str}:
        value = {"floats" if float in kinds else "strings": value}
    if type(value) is list:
        return [_int64(each, f"each entry of {name}") for each in value]
    if type(value) is str:
        return _typed(value, str, name)
    if type(value) is float:
        value = {"float": value}
    if value is None or type(value) is bool:
        raise ValueError(
            f"the attribute {name} must be a number, a string, a list or an object, not {json.dumps(value)}"
        )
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
    graph = _only(_typed(content, dict, name), name, "nodes", "inputs", "outputs", "constants")
    constants = {key: _tensor(each) for key, each in _named(graph.get("constants", {}), "constants").items()}
    return Graph(_nodes(graph["nodes"], depth + 1), _ports(graph["inputs"]), _ports(graph["outputs"]), constants)


def _value(entry: dict[str, Any]) -> Value:
    if "optional" in entry:
        _only(entry, "an optional", "optional", "value")
        held = None if entry["value"] is None else _plain_value(_typed(entry["value"], dict, "an optional's value"))
        return Optional(str(_type_name(entry["optional"])), held)
    if "map" in entry:
        return _map(entry)
    if "sparse" in entry:
        _only(entry, "a sparse tensor", "sparse", "values", "indices")
        return Sparse(_shape(entry["sparse"]), _tensor(entry["values"]), _tensor(entry["indices"]))
    return _plain_value(entry)


def _map(entry: dict[str, Any]) -> Map:
    _only(entry, "a map", "map", "values")
    return Map(_tensor(entry["map"]), _tensor(entry["values"]))


def _plain_value(entry: dict[str, Any]) -> Array | Sequence:
    if "sequence" not in entry:
        return _tensor(entry)
    _only(entry, "a sequence", "sequence", "items")
    # Only a stored output, such as a classifier's, is a sequence of maps.
    items: list[Any] = [
        _map(each) if "map" in each else _tensor(each) for each in _list_of(entry["items"], dict, "items")
    ]
    return Sequence(BY_NAME[_one_of(entry["sequence"], BY_NAME, "a sequence's type")], items)


def _shape(value: Any) -> tuple[int, ...]:
    if len(_typed(value, list, "a shape")) > 64:
        raise ValueError("a shape has over 64 dimensions")
    return tuple(_int64(extent, "a dimension", 0) for extent in value)


def _inflated(compressed: bytes, length: int) -> bytes:
    """At most one byte more than is due, however much the stream holds."""
    if length > LARGEST_CASE:
        raise ValueError(f"a tensor is over the limit of {LARGEST_CASE >> 20} MB")
    try:
        return zlib.decompressobj().decompress(compressed, length + 1)
    except zlib.error as error:
        raise ValueError(f"a tensor's zlib data is damaged ({error})") from None


def _tensor(entry: Any) -> Array:
    _only(_typed(entry, dict, "a tensor"), "a tensor", "type", "shape", *_TENSOR_FORMS)
    if len(forms := [each for each in _TENSOR_FORMS if each in entry]) > 1:
        raise ValueError(f"a tensor has both {forms[0]} and {forms[1]}")
    dtype = BY_NAME[_one_of(entry["type"], BY_NAME, "a tensor's type")]
    shape = _shape(entry["shape"])
    count = math.prod(shape)
    if ("base64" in entry or "zlib" in entry) and dtype != STRING:
        length = (count * dtypes.PACKED_BITS.get(dtype, 8 * dtype.itemsize) + 7) // 8
        data = _inflated(_bytes(entry["zlib"]), length) if "zlib" in entry else _bytes(entry["base64"])
        if len(data) != length:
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
