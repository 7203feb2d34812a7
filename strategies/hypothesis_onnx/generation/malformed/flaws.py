"""The rules that a model's file breaks. They follow from the file alone, never from how it was made."""

import graphlib
from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from hypothesis_onnx.case import operator_name
from hypothesis_onnx.dtypes import BY_CODE
from hypothesis_onnx.generation.malformed import rules
from hypothesis_onnx.generation.malformed.message import Message
from hypothesis_onnx.generation.malformed.tensor_flaws import is_vast, sparse_flaw, tensor_flaw
from hypothesis_onnx.rules import Rule
from hypothesis_onnx.schemas.catalogue import Catalogue, Schema

# By the number of an attribute's type, from 1: its name, and the field for its value.
ATTRIBUTE_TYPES = dict(
    enumerate(
        zip(
            "FLOAT INT STRING TENSOR GRAPH FLOATS INTS STRINGS TENSORS GRAPHS SPARSE_TENSOR SPARSE_TENSORS"  # noqa: SIM905
            " TYPE_PROTO TYPE_PROTOS".split(),
            "f i s t g floats ints strings tensors graphs sparse_tensor sparse_tensors tp type_protos".split(),  # noqa: SIM905
        ),
        start=1,
    )
)
_VALUE_FIELDS = {field for _, field in ATTRIBUTE_TYPES.values()}
_DEEPEST, _MOST_INLINED = 24, 20_000


def flaws_in(model: Message, beside: Mapping[str, bytes], catalogue: Catalogue | None) -> rules.Flaws:
    return _Inspection(model, beside, catalogue).found


def domain_of(message: Message) -> str:
    return "" if message["domain"] == "ai.onnx" else str(message["domain"])


def bodies_of(node: Message) -> list[Message]:
    return [attribute["g"] for attribute in node["attribute"] if "g" in attribute]


def constant_names(graph: Message) -> list[str]:
    sparse = (each["values"] for each in graph["sparse_initializer"])
    return [tensor["name"] for tensor in (*graph["initializer"], *sparse)]


def _identity(message: Message, name: str) -> tuple[str, str, str]:
    return domain_of(message), message[name], message["overload"]


def _repeats(names: list[Any]) -> bool:
    return len(set(names)) < len(names)


class _Inspection:
    def __init__(self, model: Message, beside: Mapping[str, bytes], catalogue: Catalogue | None) -> None:
        self.found: rules.Flaws = {}
        self._beside, self._catalogue = beside, catalogue
        self._functions = {_identity(each, "name"): each for each in model["functions"]}
        self._function: Message | None = None
        self._calls: list[Any] = []
        self._nodes = 0
        self._has_plain_inputs = model["ir_version"] > 3  # until then, each initializer was an input
        self._note(len(self._functions) < len(model["functions"]) and rules.FUNCTION_UNIQUE)
        self._note(model["ir_version"] < 1 and rules.IR_VERSION)
        self._note(not model["graph"]["output"] and rules.MODEL_GRAPH)
        self._note(not all(port["type"] for port in model["graph"]["input"]) and rules.INPUT_TYPE)
        self._opsets = self._imported(model)
        self._graph(model["graph"], ChainMap(), 0)
        if self._functions:
            self._of_functions()

    def _note(self, rule: Rule | bool | None) -> None:
        if isinstance(rule, Rule):
            self.found[rule.name] = rule

    def _imported(self, holder: Message) -> dict[str, int]:
        opsets: dict[str, int] = {}
        for each in holder["opset_import"]:
            opsets[domain_of(each)] = max(each["version"], opsets.get(domain_of(each), 0))
        return opsets

    def _of_functions(self) -> None:
        calls: dict[Any, list[Any]] = {None: self._calls}
        sizes: dict[Any, int] = {None: 0}
        for key, function in self._functions.items():
            self._function, self._opsets, self._calls, self._nodes = function, self._imported(function), [], 0
            self._wiring(function["node"], list(function["input"]), function["output"], ChainMap(), 0)
            self._attributes(function["attribute_proto"])
            calls[key], sizes[key] = self._calls, self._nodes
        depths: dict[Any, int] = {}
        try:
            for key in graphlib.TopologicalSorter(calls).static_order():
                sizes[key] = min(sizes[key] + sum(sizes[each] for each in calls[key]), 2 * _MOST_INLINED)
                depths[key] = 1 + max((depths[each] for each in calls[key]), default=0)
        except graphlib.CycleError:
            self._note(rules.FUNCTION_RECURSION)
        else:
            self._note(sizes[None] > _MOST_INLINED and rules.FUNCTION_EXPANSION)
            self._note(depths[None] > _DEEPEST and rules.NESTING)

    def _graph(self, graph: Message, outer: ChainMap[str, None], depth: int) -> None:
        inputs, outputs = ([port["name"] for port in graph[side]] for side in ("input", "output"))
        constants = constant_names(graph)
        if not graph["name"]:
            self._note(rules.GRAPH_NAME)
        if "" in inputs or "" in outputs or "" in constants:
            self._note(rules.NAMED)
        if _repeats(inputs) or _repeats(constants):
            self._note(rules.DEFINED_ONCE)
        if depth:
            self._note(self._has_plain_inputs and not set(inputs).isdisjoint(constants) and rules.SUBGRAPH_DEFAULT)
            self._note(depth > _DEEPEST and rules.NESTING)
        for tensor in graph["initializer"]:
            self._tensor(tensor)
        for sparse in graph["sparse_initializer"]:
            self._sparse(sparse)
        self._declarations(graph)
        self._wiring(graph["node"], inputs + constants, outputs, outer, depth)

    def _tensor(self, tensor: Message) -> None:
        if tensor.flaws is None or "data_location" in tensor:
            tensor.flaws = tensor_flaw(tensor, self._beside) or False
        if tensor.flaws:
            self._note(tensor.flaws)

    def _sparse(self, sparse: Message) -> None:
        self._note(sparse_flaw(sparse))
        self._note(is_vast(sparse) and rules.SPARSE_VAST)
        for part in sparse.keys() & {"values", "indices"}:
            self._tensor(sparse[part])

    def _declarations(self, graph: Message) -> None:
        known = {tensor["name"]: tensor for tensor in graph["initializer"]}
        for port in (*graph["input"], *graph["output"], *graph["value_info"]):
            if port.flaws is None:
                port.flaws = tuple(_type_flaws(port["type"])) if port["type"] else ()
            for rule in port.flaws:
                self._note(rule)
            if port["type"] and (other := known.setdefault(port["name"], port)) is not port:
                self._note(_disagree(_form(port), _form(other)) and rules.DECLARED_ALIKE)

    def _wiring(
        self, nodes: Iterable[Message], given: list[str], outputs: Iterable[str], outer: ChainMap[str, None], depth: int
    ) -> None:
        defined = dict.fromkeys(given)
        made = {name for node in nodes for name in node["output"]}
        scope, is_sorted = outer.new_child(defined), True
        for node in nodes:
            self._node(node)
            for name in node["input"]:
                if name not in defined and name and name not in outer:
                    is_sorted = is_sorted and name not in made
                    self._note(name not in made and rules.DEFINED)
            for body in bodies_of(node) if "attribute" in node else ():
                self._graph(body, scope, depth + 1)
            for name in node["output"]:
                if name and (name in defined or (depth and name in outer)):
                    self._note(rules.DEFINED_ONCE if name in defined else rules.SHADOWING)
                defined[name] = None
        if any(name not in defined and name not in outer for name in outputs):
            self._note(rules.DEFINED)
        if not is_sorted:
            self._note(rules.CYCLE if _has_cycle(nodes) else rules.IN_ORDER)
        if _repeats([node["name"] for node in nodes if node.get("name")]):
            self._note(rules.NODE_NAMES)

    def _node(self, node: Message) -> None:
        self._nodes += 1
        domain = domain_of(node)
        opset = self._opsets.get(domain, 0)
        if opset < 1:
            self._note(rules.OPSET_IMPORT)
        if "attribute" in node:
            self._attributes(node["attribute"])
        if self._functions and (function := self._functions.get(key := _identity(node, "op_type"))) is not None:
            self._calls.append(key)
            too_many = any(len(node[side]) > len(function[side]) for side in ("input", "output"))
            self._note(too_many and rules.FUNCTION_ARITY)
        elif not node["op_type"]:
            self._note(rules.NODE_OPERATOR)
        elif self._catalogue:
            # Each release has schemas of its own.
            if node.flaws is None or node.flaws[0] != (self._catalogue, opset):
                schema = self._catalogue.schema(operator_name(domain, node["op_type"]), opset)
                node.flaws = (self._catalogue, opset), tuple(_schema_flaws(node, schema)) if schema else ()
            for rule in node.flaws[1]:
                self._note(rule)

    def _attributes(self, attributes: Iterable[Message]) -> None:
        names = [attribute["name"] for attribute in attributes]
        if "" in names or _repeats(names):
            self._note(rules.ATTRIBUTE_UNIQUE)
        for attribute in attributes:
            if attribute.get("ref_attr_name"):
                self._note(attribute["ref_attr_name"] not in _parameters(self._function) and rules.FUNCTION_REFERENCE)
                continue
            if attribute.flaws is None:
                attribute.flaws = not _holds_its_value(attribute) and rules.ATTRIBUTE_VALUE
            if attribute.flaws:
                self._note(attribute.flaws)
            if "t" in attribute:
                self._tensor(attribute["t"])
            if "sparse_tensor" in attribute:
                self._sparse(attribute["sparse_tensor"])
            for rule in _type_flaws(attribute["tp"]) if "tp" in attribute else ():
                self._note(rule)


def _parameters(function: Message | None) -> Container[str]:
    return () if function is None else [*function["attribute"], *(each["name"] for each in function["attribute_proto"])]


def _holds_its_value(attribute: Message) -> bool:
    """A list may be empty."""
    if attribute["type"] not in ATTRIBUTE_TYPES:
        return False
    own = ATTRIBUTE_TYPES[attribute["type"]][1]
    held = [name for name, value in attribute.items() if name in _VALUE_FIELDS and value != ()]
    return held == [own] or (not held and attribute.kind.fields[own].repeated)


def _schema_flaws(node: Message, schema: Schema) -> Iterator[Rule]:
    types = {each["name"]: each["type"] for each in node["attribute"]}
    for name, declared in schema.attributes.items():
        if name not in types:
            yield from [rules.ATTRIBUTE_REQUIRED] * declared.required
        elif types[name] in ATTRIBUTE_TYPES and ATTRIBUTE_TYPES[types[name]][0] != declared.type:
            yield rules.ATTRIBUTE_TYPE
    sides = ((node["input"], schema.inputs, schema.input_count), (node["output"], schema.outputs, schema.output_count))
    for names, formal, (fewest, most) in sides:
        lacks = any(not name and parameter.option == "single" for name, parameter in zip(names, formal))
        if lacks or not fewest <= len(names) <= most:
            yield rules.NODE_ARITY
    if not schema.domain and not all(_fits(body, node, schema) for body in bodies_of(node)):
        yield rules.SUBGRAPH_ARITY


def _fits(body: Message, node: Message, schema: Schema) -> bool:
    inputs, outputs = len(node["input"]), len(node["output"])
    due = {
        "If": (0, outputs),
        "Loop": (max(inputs, 2), outputs + 1),
        "Scan": (inputs - (schema.version == 8), outputs),
        "SequenceMap": (inputs, outputs),
    }
    return due.get(schema.op_type) in (None, (len(body["input"]), len(body["output"])))


def _type_flaws(declared: Message) -> Iterator[Rule]:
    if len(declared) != 1:
        yield rules.TYPE_COMPLETE
    for held in declared.values():
        if held.kind.name == "TensorType":
            yield from [rules.TYPE_COMPLETE] * (held["elem_type"] not in BY_CODE)
            yield from [rules.DECLARED_DIMS] * any(each["dim_value"] < 0 for each in held["shape"]["dim"])
        elif held.kind.name == "MapType":
            yield from [rules.TYPE_COMPLETE] * (held["key_type"] not in BY_CODE)
            yield from _type_flaws(held["value_type"])
        elif held.kind.name == "HolderType":
            yield from _type_flaws(held["elem_type"])


_Form = tuple[int, list[int | None] | None]


def _form(message: Message) -> _Form:
    """The element type and the extents of a tensor or a declaration, as far as they are given."""
    if message.kind.name == "Tensor":
        return message["data_type"], list(message["dims"])
    held = message["type"]["tensor_type"]
    return held["elem_type"], [each.get("dim_value") for each in held["shape"]["dim"]] if "shape" in held else None


def _disagree(first: _Form, second: _Form) -> bool:
    if first[0] != second[0] or first[1] is None or second[1] is None:
        return first[0] != second[0]
    return len(first[1]) != len(second[1]) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(first[1], second[1])
    )


def _has_cycle(nodes: Iterable[Message]) -> bool:
    sorter: graphlib.TopologicalSorter[str | int] = graphlib.TopologicalSorter()
    for position, node in enumerate(nodes):
        sorter.add(position, *filter(None, node["input"]))
        for name in node["output"]:
            sorter.add(name, position)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return True
    return False
