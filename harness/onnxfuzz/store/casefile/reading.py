"""Read a case file. It may come from a stranger, so every part is checked and nothing in it is run."""

import json
import math
import re
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import (
    DELIVERIES,
    FUNCTION_ATTRIBUTES,
    OPTIMIZATIONS,
    Case,
    Delivery,
    Floats,
    Graph,
    Node,
    Packaging,
    Port,
    Settings,
    Step,
    Strings,
    Value,
)
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.model_file import ModelFile, StoredOutputs
from hypothesis_onnx.program import ACTIONS
from onnxfuzz.store.casefile.fields import decoded_bytes, int64, list_of, named, one_of, only, typed
from onnxfuzz.store.casefile.values import read_elements, read_tensor, read_type_name, read_value, read_values
from onnxfuzz.store.casefile.writing import FORMAT, LARGEST_CASE, CaseFileError
from onnxfuzz.store.forms import check_relative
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
        document = typed(json.loads(text, object_pairs_hook=_without_repeats), dict, "the file")
        version = int64(document.pop("onnxfuzz_case"), "onnxfuzz_case", 1)
        if version > FORMAT:
            raise CaseFileError(f"{origin} has format {version}, and this onnxfuzz reads up to {FORMAT}. Upgrade it.")
        finding = typed(_writable(document.pop("finding", {}), "finding"), dict, "finding")
        notes = {key: _writable(document.pop(key), key) for key in NOTE_KEYS if key in document}
        earlier = list_of(document.pop("earlier", []), dict, "earlier")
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


def _file_case(document: dict[str, Any], models: ModelReader) -> Case:
    only(document, "a case with a file", "file", "values", "stored_outputs", "settings", "program", "text")
    entry = only(typed(document["file"], dict, "file"), "file", "base64", "beside", "malformed")
    beside = {
        check_relative(name): decoded_bytes(each) for name, each in named(entry.get("beside", {}), "beside").items()
    }
    outputs = None
    if "stored_outputs" in document:
        stored = only(
            typed(document["stored_outputs"], dict, "stored_outputs"), "stored_outputs", *StoredOutputs._fields
        )
        tolerances = {key: _tolerance(stored[key], key) for key in ("rtol", "atol") if key in stored}
        outputs = StoredOutputs(read_values(stored["values"]), **tolerances)
    settings = _settings(typed(document.get("settings", {}), dict, "settings"))
    if "malformed" in entry:
        if "program" in document:
            raise ValueError("a malformed file takes no program")
        file = MalformedFile.of_bytes(
            decoded_bytes(entry["base64"]), one_of(entry["malformed"], FILE_NAMES, "malformed"), beside
        )
        return malformed_case(file, read_values(document["values"]), settings, outputs)
    case = models.read_stored(
        ModelFile(decoded_bytes(entry["base64"]), beside), read_values(document["values"]), outputs
    )
    for name in outputs.values if outputs else ():
        one_of(name, [port.name for port in case.outputs], "a stored output")
    return _with_program(replace(case, settings=settings), document)


def _tolerance(value: Any, what: str) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{what} must be a number, and not negative")
    return float(value)


def _case(document: dict[str, Any]) -> Case:
    only(document, "the case", "opsets", "nodes", "values", "outputs", "settings", "packaging", "program", "fixed_axes")
    imports = named(document["opsets"], "opsets")
    opsets = {_domain(domain): int64(number, "an opset", 0) for domain, number in imports.items()}
    values: dict[str, Value] = {}
    delivery: dict[str, Delivery] = {}
    for name, entry in named(document["values"], "values").items():
        way = typed(entry, dict, f"value {name}").pop("delivery", "undeclared")
        values[name] = read_value(entry)
        ways = DELIVERIES if isinstance(values[name], np.ndarray) else DELIVERIES[:1]
        delivery[name] = one_of(way, ways, f"the delivery of {name}")
    nodes = _nodes(document["nodes"], 0)
    if not nodes:
        raise ValueError("it has no nodes")
    if lacking := [node for node in nodes if node.domain not in opsets]:
        raise ValueError(f"its opsets lack the domain {lacking[0].domain!r} of {lacking[0].operator}")
    settings = _settings(typed(document.get("settings", {}), dict, "settings"))
    axes = named(document.get("fixed_axes", {}), "fixed_axes")
    fixed = {name: tuple(list_of(each, int, "fixed_axes")) for name, each in axes.items()}
    packaging = _packaging(typed(document.get("packaging", {}), dict, "packaging"))
    case = Case(nodes, opsets, values, delivery, _ports(document["outputs"]), settings, fixed_axes=fixed)
    return _with_program(well_wired(replace(case, packaging=packaging)), document)


def _packaging(given: dict[str, Any]) -> Packaging:
    only(given, "packaging", *Packaging._fields)
    flags: Any = {key: typed(given[key], bool, key) for key in given if type(getattr(Packaging(), key)) is bool}
    return Packaging(
        declared=_ports(given.get("declared", [])),
        external_from=int64(given.get("external_from", 0), "external_from", 0),
        function=tuple(list_of(given.get("function", []), str, "function")),
        function_attributes=one_of(given.get("function_attributes", "own"), FUNCTION_ATTRIBUTES, "function_attributes"),
        **flags,
    )


def _with_program(case: Case, document: dict[str, Any]) -> Case:
    entries = list_of(document.get("program", []), dict, "program")
    if len(entries) > MOST_STEPS:
        raise ValueError(f"its program has over {MOST_STEPS} steps")
    return replace(case, program=tuple(_step(each) for each in entries)) if entries else case


def _step(entry: dict[str, Any]) -> Step:
    action = one_of(only(entry, "a step", "action", "how", "number", "values")["action"], ACTIONS, "a step's action")
    ways, numbers = ACTIONS[action]
    how = entry.get("how", "")
    if typed(how, str, "how") not in ways:
        raise ValueError(f"the how of {action} must be one of {', '.join(map(repr, ways))}, not {how[:40]!r}")
    if ("values" in entry) > (action == "other"):
        raise ValueError(f"the step {action} takes no values")
    number = int64(entry.get("number", 0), f"the number of {action}", numbers[0], numbers[-1])
    return Step(action, how, number, read_values(entry.get("values", {})))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _settings(given: dict[str, Any]) -> Settings:
    for key in given:
        one_of(key, Settings._fields, "a setting")
    merged = {**Settings()._asdict(), "disabled_passes": [], "config": {}, **given}
    return Settings(
        one_of(merged["optimization"], OPTIMIZATIONS, "optimization"),
        int64(merged["threads"], "threads", 1, MOST_THREADS),
        typed(merged["arena"], bool, "arena"),
        typed(merged["prepack"], bool, "prepack"),
        one_of(merged["guard"], ("after", "before", "padded"), "guard"),
        tuple(list_of(merged["disabled_passes"], str, "disabled_passes")),
        tuple(_config_entry(key, value) for key, value in named(merged["config"], "config").items()),
        int64(merged["runs"], "runs", 1, MOST_RUNS),
        _cpu(merged["cpu"]),
        typed(merged["parallel"], bool, "parallel"),
    )


def _config_entry(key: str, value: Any) -> tuple[str, str]:
    """Other entries may name files or devices."""
    only({key: value}, "config", *ENTRIES)
    listed = ENTRIES[key].values
    if typed(value, str, key) not in listed and not re.fullmatch(r"-?[0-9]{1,10}", value):
        raise ValueError(f'{key} must be a number in quotes, or a listed value such as "{listed[0]}"')
    return key, value


def _cpu(name: Any) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]{0,39}", typed(name, str, "cpu")):
        raise ValueError(f"{name[:40]!r} is not the name of a cpu")
    return str(name)


def _nodes(entries: Any, depth: int) -> tuple[Node, ...]:
    if depth > DEEPEST_SUBGRAPH:
        raise ValueError(f"its subgraphs are nested over {DEEPEST_SUBGRAPH} deep")
    nodes = []
    for entry in list_of(entries, dict, "nodes"):
        only(entry, "a node", "op", "inputs", "outputs", "attrs")
        domain, _, op_type = typed(entry["op"], str, "op").rpartition("::")
        inputs, outputs = (tuple(list_of(entry[side], str, side)) for side in ("inputs", "outputs"))
        attrs = {name: _attribute(name, value, depth) for name, value in named(entry.get("attrs", {}), "attrs").items()}
        nodes.append(Node(op_type, inputs, outputs, attrs, _domain(domain)))
    return tuple(nodes)


def _ports(entries: Any) -> tuple[Port, ...]:
    return tuple(_port(each if type(each) is dict else {"name": each}) for each in typed(entries, list, "ports"))


def _port(entry: dict[str, Any]) -> Port:
    only(entry, "a port", *Port._fields)
    kind, shape = entry.get("type"), entry.get("shape")
    if shape is not None:
        extents = typed(shape, list, "a shape")
        shape = tuple(typed(each, str, "") if type(each) is str else int64(each, "a dimension") for each in extents)
    return Port(typed(entry["name"], str, "a port's name"), kind if kind is None else read_type_name(kind), shape)


def _attribute(name: str, value: Any, depth: int) -> Any:
    if type(value) is list and (kinds := set(map(type, value))) & {float, str}:
        value = {"floats" if float in kinds else "strings": value}
    if type(value) is list:
        return [int64(each, f"each entry of {name}") for each in value]
    if type(value) is str:
        return typed(value, str, name)
    if type(value) is float:
        value = {"float": value}
    if value is None or type(value) is bool:
        raise ValueError(
            f"the attribute {name} must be a number, a string, a list or an object, not {json.dumps(value)}"
        )
    if type(value) is not dict:
        return int64(value, name)
    kind = one_of(
        "+".join(value), ("float", "floats", "strings", "type_name", "tensor", "graph"), f"the form of {name}"
    )
    content = value[kind]
    if kind == "float":
        return float(read_elements([content], FLOAT)[0])
    if kind == "floats":
        return Floats(read_elements(typed(content, list, name), FLOAT).tolist())
    if kind == "strings":
        return Strings(list_of(content, str, name))
    if kind == "type_name":
        return read_type_name(content)
    if kind == "tensor":
        return read_tensor(content)
    graph = only(typed(content, dict, name), name, "nodes", "inputs", "outputs", "constants")
    constants = {key: read_tensor(each) for key, each in named(graph.get("constants", {}), "constants").items()}
    return Graph(_nodes(graph["nodes"], depth + 1), _ports(graph["inputs"]), _ports(graph["outputs"]), constants)
