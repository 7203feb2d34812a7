"""Turn a model that others wrote into a case."""

import math
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.case import (
    Case,
    Delivery,
    Floats,
    Graph,
    Map,
    Node,
    Optional,
    Port,
    Sequence,
    Sparse,
    Strings,
    TypeName,
    Value,
)
from hypothesis_onnx.dtypes import BY_CODE, FLOATS, NAME, STRING, Array, element_dtype
from hypothesis_onnx.generation import values as contents
from hypothesis_onnx.generation.plausible import PIPELINES, SIZES, Plausible
from hypothesis_onnx.model_file import OPAQUE
from onnxfuzz.store.wiring import well_wired

_SYMBOLIC_EXTENT = 2
_MOST_GENERATED = 1 << 26


class NeedsInputsError(ValueError):
    """A model has inputs that cannot be generated."""


class UndescribableError(ValueError):
    """A model has a part that a case's nodes and values cannot hold. Its own bytes can still be run."""


def case_from_proto(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Case:
    """Initializers become constants. An input that `feeds` lacks is generated from its declared type."""
    graph = model.graph
    if not graph.node:
        raise UndescribableError("the model has no nodes")
    return well_wired(_case(model, feeds, tuple(map(_node, graph.node)), _constants(graph)))


def opaque_case(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Case:
    """The whole model as one node that no reference knows."""
    outputs = tuple({port.name: None for port in model.graph.output if port.name not in feeds})
    return _case(model, feeds, (Node(OPAQUE, tuple(feeds), outputs),), {})


def _case(
    model: onnx.ModelProto, feeds: Mapping[str, Any], nodes: tuple[Node, ...], constants: dict[str, Array]
) -> Case:
    graph = model.graph
    feeds = {**generated_feeds(graph, feeds), **feeds}
    values: dict[str, Value] = dict(constants)
    delivery: dict[str, Delivery] = dict.fromkeys(values, "constant")
    fixed_axes = {}
    for port in (port for port in graph.input if port.name in feeds):
        values[port.name] = value_from_python(feeds[port.name], port.type)
        shape = declared_shape(port.type)
        fixed = shape is not None and all(isinstance(extent, int) for extent in shape)
        delivery[port.name] = "declared" if fixed else "symbolic" if shape else "undeclared"
        if shape and not fixed:
            fixed_axes[port.name] = tuple(axis for axis, extent in enumerate(shape) if isinstance(extent, int))
    opsets = {_domain(each.domain): each.version for each in model.opset_import}
    outputs = tuple(Port(port.name, _type_name(port.type)) for port in graph.output)
    return Case(nodes, opsets, values, delivery, outputs, fixed_axes=fixed_axes)


def needed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """An input with an initializer has a default."""
    constants = {tensor.name for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
    return [port for port in graph.input if port.name not in constants]


def generated_feeds(graph: onnx.GraphProto, given: Container[str] = ()) -> dict[str, Value]:
    ports = [port for port in needed_inputs(graph) if port.name not in given]
    elements = sum(math.prod(_generated_shape(port)) for port in ports)
    if elements > _MOST_GENERATED:
        raise NeedsInputsError(
            f"its inputs have {elements:,} elements in all, over the limit of {_MOST_GENERATED:,} for generated inputs."
            " Put real ones beside the model."
        )
    return {port.name: _generated(port) for port in ports}


def made_up_feeds(graph: onnx.GraphProto) -> dict[str, Value]:
    """A pipeline takes only the categories and keys that its own encoders list."""
    if any(node.domain == PIPELINES for node in graph.node):
        with suppress(ValueError):
            constants = {each.name: _array(each) for each in graph.initializer if not each.external_data}
            ends = _ports(needed_inputs(graph)), _ports(graph.output)
            return Plausible(Graph(tuple(map(_node, graph.node)), *ends, constants)).first(SIZES[0])
    return generated_feeds(graph)


def input_shapes(model: onnx.ModelProto) -> dict[str, tuple[int | str, ...]]:
    shapes = {port.name: declared_shape(port.type) for port in needed_inputs(model.graph)}
    return {name: shape for name, shape in shapes.items() if shape is not None}


def value_from_python(value: Any, declared: onnx.TypeProto) -> Value:
    """A value as test data and the runtime's Python API hold it: an array, a list, a dict or None."""
    kind = declared.WhichOneof("value")
    if isinstance(value, Sequence | Optional | Map | Sparse):
        return value
    if kind == "optional_type":
        inner = declared.optional_type.elem_type
        held = None if value is None else value_from_python(value, inner)
        assert held is None or isinstance(held, np.ndarray | Sequence)
        return Optional(_type_name(inner) or "", held)
    if kind == "sequence_type":
        inner = declared.sequence_type.elem_type
        items: list[Any] = [value_from_python(item, inner) for item in value]
        return Sequence(element_dtype(_type_name(declared) or ""), items)
    if kind == "map_type":
        keys = np.array(
            [key.decode() if type(key) is bytes else key for key in value], BY_CODE[declared.map_type.key_type]
        )
        return Map(keys, np.array(list(value.values()), element_dtype(_type_name(declared) or "")))
    return _array(value)


def _array(value: Any) -> Array:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.kind in "OSU":
        texts = [each.decode() if isinstance(each, bytes) else str(each) for each in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype not in NAME:
        raise ValueError(f"ONNX has no element type {array.dtype}")
    return array


def _constants(graph: onnx.GraphProto) -> dict[str, Array]:
    if graph.sparse_initializer:
        raise UndescribableError("sparse initializers are not supported")
    return {tensor.name: _array(tensor) for tensor in graph.initializer}


def _generated(port: onnx.ValueInfoProto) -> Value:
    kind = _type_name(port.type) or "untyped"
    if not kind.startswith("tensor"):
        error = NeedsInputsError if _type_name(port.type) else ValueError
        raise error(f"input {port.name} is {kind}, which cannot be generated; put its value in test_data_set_0")
    dtype = element_dtype(kind)
    # Integer inputs are mostly indices and masks, for which 0 and 1 are safe.
    style = "normal" if dtype in FLOATS else "whole" if dtype == STRING else "bits"
    return np.resize(contents.pool(dtype, style), _generated_shape(port))


def _generated_shape(port: onnx.ValueInfoProto) -> list[int]:
    declared = declared_shape(port.type)
    return [each if isinstance(each, int) else _SYMBOLIC_EXTENT for each in (("n",) if declared is None else declared)]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _type_name(declared: onnx.TypeProto) -> str | None:
    kind = declared.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        dtype = BY_CODE.get(getattr(declared, kind).elem_type)
        return None if dtype is None else f"{kind.removesuffix('_type')}({NAME[dtype]})"
    if kind in ("sequence_type", "optional_type"):
        inner = _type_name(getattr(declared, kind).elem_type)
        return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
    if kind == "map_type" and (inner := _type_name(declared.map_type.value_type)):
        return f"map({NAME[BY_CODE[declared.map_type.key_type]]},{NAME[element_dtype(inner)]})"
    return None


def declared_shape(declared: onnx.TypeProto) -> tuple[int | str, ...] | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    dimensions = declared.tensor_type.shape.dim
    return tuple(
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param for each in dimensions
    )


def _node(node: onnx.NodeProto) -> Node:
    try:
        attrs = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    except UnicodeDecodeError:
        raise UndescribableError(f"an attribute of {node.op_type} is not text") from None
    return Node(node.op_type, tuple(node.input), tuple(node.output), attrs, _domain(node.domain))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    kind = onnx.AttributeProto.AttributeType.Name(attribute.type)
    if kind in ("INT", "INTS", "FLOAT"):
        return value
    if kind == "FLOATS":
        return Floats(value)
    if kind == "STRING":
        return value.decode()
    if kind == "STRINGS":
        return Strings(each.decode() for each in value)
    if kind == "TENSOR":
        return _array(value)
    if kind == "TYPE_PROTO" and (name := _type_name(value)):
        return TypeName(name)
    if kind == "GRAPH":
        nodes = tuple(map(_node, value.node))
        return Graph(nodes, _ports(value.input), _ports(value.output), _constants(value))
    raise UndescribableError(f"attribute {attribute.name} is of type {kind}, which is not supported")


def _ports(declared: Iterable[onnx.ValueInfoProto]) -> tuple[Port, ...]:
    return tuple(Port(port.name, _type_name(port.type), declared_shape(port.type)) for port in declared)
