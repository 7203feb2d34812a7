"""The `.ort` form of a model. The runtime would write only a valid one."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Sequence, operator_name
from hypothesis_onnx.dtypes import CODE, FLOAT
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, evaluate, evaluated_calls
from hypothesis_onnx.generation.malformed.flaws import bodies_of, constant_names, domain_of
from hypothesis_onnx.generation.malformed.message import Message
from hypothesis_onnx.results import OversizedError, UnspecifiedError
from hypothesis_onnx.schemas.catalogue import Catalogue, Schema
from onnxfuzz.targets.formats.layouts import ORT

_VERSION = "6"  # every supported release reads it
_PLAIN_VALUES = ("name", "type", "f", "i", "s", "floats", "ints", "strings")


def computed_types(case: Case, catalogue: Catalogue) -> dict[str, Message]:
    """The format has a type for every value. The references give those that the case does not declare."""
    results: dict[str, Any] = {}
    if any(node.subgraphs for node in case.nodes):
        for _, call in evaluated_calls(case, catalogue):
            results |= call.scope
    with suppress(InvalidError, UnspecifiedError, OversizedError, NoReferenceError):
        results |= evaluate(case.nodes, case.values, case.opsets, catalogue)
    return {name: _type_of(each) for name, each in results.items()}


def _type_of(result: Any) -> Message:
    if isinstance(result, list | Sequence):
        items = result if isinstance(result, list) else [np.empty(0, result.dtype)]
        return ORT["TypeInfo"](sequence_type=ORT["SequenceType"](elem_type=_type_of(next(iter(items), None))))
    return _shapeless(CODE.get(getattr(result, "dtype", FLOAT), CODE[FLOAT]))


@cache
def _shapeless(code: int) -> Message:
    return ORT["TypeInfo"](tensor_type=ORT["TensorTypeAndShape"](elem_type=code))


def as_ort(model: Message, types: Mapping[str, Message], catalogue: Catalogue) -> Message:
    """A value that neither the model nor `types` has a type for is taken to be a tensor of floats."""
    converter = _Converter(model, types, catalogue)
    imports = tuple(ORT["OperatorSetId"](domain=name, version=each) for name, each in converter.opsets.items())
    held = ORT["Model"](ir_version=model["ir_version"], opset_import=imports, graph=converter.graph(model["graph"]))
    entries = tuple(sorted(map(_type_arguments, converter.schemas), key=lambda each: each["op_id"]))
    resolver = ORT["KernelTypeStrResolver"](op_kernel_type_str_args=entries)
    return ORT["InferenceSession"](ort_version=_VERSION, model=held, kernel_type_str_resolver=resolver)


class _Converter:
    def __init__(self, model: Message, types: Mapping[str, Message], catalogue: Catalogue) -> None:
        self.opsets = {domain_of(each): each["version"] for each in model["opset_import"]}
        self.schemas: dict[Schema, None] = {}
        self._types, self._catalogue = types, catalogue

    def graph(self, graph: Message) -> Message:
        nodes = tuple(self._node(node, index) for index, node in enumerate(graph["node"]))
        used = (name for node in nodes for side in ("inputs", "outputs", "implicit_inputs") for name in node[side])
        ports = (*graph["value_info"], *graph["output"], *graph["input"])
        names = (*used, *(port["name"] for port in ports))
        values = {name: ORT["ValueInfo"](name=name, type=self._types.get(name) or _type_of(None)) for name in names}
        if "" in values:
            values[""] = ORT["ValueInfo"](name="")
        for tensor in graph["initializer"]:
            values[tensor["name"]] = _of_tensor(tensor["name"], tensor["data_type"], tensor["dims"])
        for sparse in graph["sparse_initializer"]:
            name = sparse["values"]["name"]
            values[name] = _of_tensor(name, sparse["values"]["data_type"], sparse["dims"])
        for port in ports:
            if port["type"]:
                values[port["name"]] = ORT["ValueInfo"](name=port["name"], type=_type(port["type"]))
        return ORT["Graph"](
            initializers=tuple(map(_tensor, graph["initializer"])),
            sparse_initializers=tuple(map(_sparse, graph["sparse_initializer"])),
            node_args=tuple(values.values()),
            nodes=nodes,
            max_node_index=len(nodes),
            node_edges=_edges(nodes),
            inputs=tuple(port["name"] for port in graph["input"]),
            outputs=tuple(port["name"] for port in graph["output"]),
        )

    def _node(self, node: Message, index: int) -> Message:
        domain, inputs = domain_of(node), node["input"]
        schema = self._catalogue.schema(operator_name(domain, node["op_type"]), self.opsets.get(domain, 0))
        counts = (1,) * len(inputs)
        if schema:
            self.schemas[schema] = None
            formal = len(schema.inputs)
            if formal and schema.inputs[-1].option == "variadic" and len(inputs) >= formal:
                counts = (*counts[: formal - 1], len(inputs) - formal + 1)
        return ORT["Node"](
            name=node["name"],
            domain=domain,
            since_version=schema.version if schema else 1,
            index=index,
            op_type=node["op_type"],
            inputs=inputs,
            outputs=node["output"],
            attributes=tuple(map(self._attribute, node["attribute"])),
            input_arg_counts=counts,
            implicit_inputs=tuple(dict.fromkeys(name for body in bodies_of(node) for name in _outer_names(body))),
        )

    def _attribute(self, attribute: Message) -> Message:
        converted = ORT["Attribute"](**{name: attribute[name] for name in _PLAIN_VALUES if name in attribute})
        if "t" in attribute:
            converted["t"] = _tensor(attribute["t"])
        if "g" in attribute:
            converted["g"] = self.graph(attribute["g"])
        return converted


def _outer_names(graph: Message) -> list[str]:
    own = {"", *constant_names(graph), *(port["name"] for port in graph["input"])}
    own.update(name for node in graph["node"] for name in node["output"])
    read = [name for node in graph["node"] for name in node["input"]]
    read += [name for node in graph["node"] for body in bodies_of(node) for name in _outer_names(body)]
    return [name for name in read if name not in own]


def _edges(nodes: tuple[Message, ...]) -> tuple[Message, ...]:
    makers = {name: (node["index"], at) for node in nodes for at, name in enumerate(node["outputs"]) if name}
    into: list[tuple[int, ...]] = [()] * len(nodes)
    out_of = into.copy()
    for reader, node in enumerate(nodes):
        for position, name in enumerate((*node["inputs"], *node["implicit_inputs"])):
            if name in makers:
                source, output = makers[name]
                into[reader] += (source, output, position)
                out_of[source] += (reader, output, position)
    sides = enumerate(zip(into, out_of))
    return tuple(ORT["NodeEdge"](node_index=at, input_edges=ins, output_edges=outs) for at, (ins, outs) in sides)


def _tensor(tensor: Message) -> Message:
    data = "string_data" if tensor["string_data"] else "raw_data"
    return ORT["Tensor"](**{name: tensor[name] for name in ("name", "dims", "data_type", data)})


def _sparse(sparse: Message) -> Message:
    parts = {name: _tensor(sparse[name]) for name in ("values", "indices") if name in sparse}
    return ORT["SparseTensor"](dims=sparse["dims"], **parts)


def _dimension(extent: int | None, symbol: str = "") -> Message:
    value = {"dim_type": 2, "dim_param": symbol} if extent is None else {"dim_type": 1, "dim_value": extent}
    return ORT["Dimension"](value=ORT["DimensionValue"](**value))


def _of_tensor(name: str, code: int, dims: tuple[int, ...]) -> Message:
    held = ORT["TensorTypeAndShape"](elem_type=code, shape=ORT["Shape"](dim=tuple(map(_dimension, dims))))
    return ORT["ValueInfo"](name=name, type=ORT["TypeInfo"](tensor_type=held))


def _type(declared: Message) -> Message:
    if "sequence_type" in declared:
        return ORT["TypeInfo"](
            sequence_type=ORT["SequenceType"](elem_type=_type(declared["sequence_type"]["elem_type"]))
        )
    if "map_type" in declared:
        held = declared["map_type"]
        return ORT["TypeInfo"](map_type=ORT["MapType"](key_type=held["key_type"], value_type=_type(held["value_type"])))
    held = declared["tensor_type"]
    converted = ORT["TensorTypeAndShape"](elem_type=held["elem_type"])
    if "shape" in held:
        dims = tuple(_dimension(each.get("dim_value"), each["dim_param"]) for each in held["shape"]["dim"])
        converted["shape"] = ORT["Shape"](dim=dims)
    return ORT["TypeInfo"](tensor_type=converted)


@cache
def _type_arguments(schema: Schema) -> Message:
    """A kernel names the arguments that it constrains by their type parameter, or by their own name."""
    arguments: dict[str, list[Message]] = {}
    for side, parameters in enumerate((schema.inputs, schema.outputs)):
        for index, parameter in enumerate(parameters):
            for key in dict.fromkeys((parameter.type, parameter.name)):
                arguments.setdefault(key, []).append(ORT["ArgTypeAndIndex"](arg_type=side, index=index))
    entries = (
        ORT["KernelTypeStrArgsEntry"](kernel_type_str=key, args=tuple(arguments[key])) for key in sorted(arguments)
    )
    name = f"{schema.domain}:{schema.op_type}:{schema.version}"
    return ORT["OpIdKernelTypeStrArgsEntry"](op_id=name, kernel_type_str_args=tuple(entries))
