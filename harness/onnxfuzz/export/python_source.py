"""A case's model and values as Python expressions that need only onnx and NumPy."""

import base64
import keyword
import math
import textwrap
import zlib
from collections.abc import Iterable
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
    Port,
    Sequence,
    Strings,
    TypeName,
    Value,
)
from hypothesis_onnx.dtypes import BOOL, CODE, FLOATS, NAME, STRING, Array, DType
from hypothesis_onnx.encoding import IR_VERSION, attribute_type
from hypothesis_onnx.model_file import ModelFile
from hypothesis_onnx.packaging import FUNCTION_DOMAIN, Function, Reference, spelled
from onnxfuzz.runtime.worker.values import NUMPY_TYPES

_WIDTH = 100
# Nobody reads a longer list of numbers.
_LARGEST_SPELLED = 256
_PARAMETERS_OF_MAKE_NODE = ("op_type", "inputs", "outputs", "name", "doc_string", "domain", "overload")


def numpy_lacks(dtype: DType) -> bool:
    return CODE[dtype] not in NUMPY_TYPES


def enclosed(opening: str, items: Iterable[str], closing: str) -> str:
    """On one line if that fits, and otherwise with a line for each item."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    body = textwrap.indent("".join(f"{item},\n" for item in items), "    ")
    return f"{opening}\n{body}{closing}"


def _call(function: str, *arguments: str) -> str:
    return enclosed(f"{function}(", arguments, ")")


def _list(items: Iterable[str]) -> str:
    return enclosed("[", items, "]")


def _numbers(numbers: Iterable[str]) -> str:
    lines = textwrap.wrap(", ".join(numbers), _WIDTH - 20, break_on_hyphens=False, break_long_words=False)
    return "[" + "\n ".join(lines) + "]"


def _float(number: Any) -> str:
    """The shortest decimal that gives the value back in its own type."""
    if math.isfinite(number):
        return repr(float(str(number) if isinstance(number, np.floating) else number))
    return "np.nan" if math.isnan(number) else "np.inf" if number > 0 else "-np.inf"


def dtype_source(dtype: DType) -> str:
    if numpy_lacks(dtype):
        return f"helper.tensor_dtype_to_np_dtype({_element_type(NAME[dtype])})"
    return "object" if dtype == STRING else "bool" if dtype == BOOL else f"np.{dtype.name}"


def array_source(array: Array) -> str:
    dtype, shape, flat = dtype_source(array.dtype), list(array.shape), array.ravel()
    if not array.size:
        return f"np.empty({shape}, {dtype})"
    if array.dtype == STRING:
        source = _call("np.array", _list(map(ascii, flat.tolist())), dtype)
    elif array.size > 1 and flat.tobytes() == flat[:1].tobytes() * array.size and (first := _spelled(flat[:1])):
        return f"np.full({shape}, {first[0]}, {dtype})"
    elif array.size <= _LARGEST_SPELLED and (numbers := _spelled(flat)):
        source = _call("np.array", _numbers(numbers), dtype)
    else:
        source = _packed(flat.tobytes(), dtype)
    return source if array.ndim == 1 else f"{source}.reshape({shape})"


def _packed(data: bytes, dtype: str) -> str:
    packed = base64.b64encode(zlib.compress(data)).decode()
    return _call("unpacked", "\n".join(f"'{packed[at : at + _WIDTH]}'" for at in range(0, len(packed), _WIDTH)), dtype)


def file_source(file: ModelFile) -> str:
    """A temporary folder that holds the file and its external data."""
    files = {**file.beside, file.name: file.content}
    return _call(
        "folder_of", enclosed("{", (f"{name!a}: {_packed(data, 'np.uint8')}" for name, data in files.items()), "}")
    )


def _spelled(flat: Array) -> list[str] | None:
    """None where numbers would lose something, such as a NaN's sign."""
    if flat.dtype.kind == "c":
        return None
    if flat.dtype not in FLOATS:
        return [repr(each) for each in (flat.astype(np.int64) if numpy_lacks(flat.dtype) else flat).tolist()]
    numbers = [_float(each) for each in (flat.astype(np.float32) if numpy_lacks(flat.dtype) else flat)]
    read_back = np.array([float(each.replace("np.", "")) for each in numbers]).astype(flat.dtype)
    return numbers if read_back.tobytes() == flat.tobytes() else None


def model_source(case: Case) -> str:
    model = spelled(case)
    opsets = _list(f"helper.make_opsetid({domain!a}, {version})" for domain, version in model.opsets.items())
    functions = [f"functions={_list(_function(each, opsets) for each in model.functions)}"] if model.functions else []
    graph = _graph("case", model.graph, model.value_info)
    return _call("helper.make_model", graph, f"opset_imports={opsets}", *functions, f"ir_version={IR_VERSION}")


def _function(function: Function, opsets: str) -> str:
    name, body, attributes = function
    ports = (_list(ascii(port.name) for port in ports) for ports in (body.inputs, body.outputs))
    parts = [ascii(FUNCTION_DOMAIN), ascii(name), *ports, _list(map(_node, body.nodes)), opsets]
    if required := [ascii(key) for key, default in attributes.items() if default is None]:
        parts.append(f"attributes={_list(required)}")
    if defaults := [_typed_attribute(key, default) for key, default in attributes.items() if default is not None]:
        parts.append(f"attribute_protos={_list(defaults)}")
    return _call("helper.make_function", *parts)


def feeds_source(case: Case, *, guarded: bool) -> str:
    return values_source(case.feeds, guarded=guarded)


def values_source(values: dict[str, Value], *, guarded: bool) -> str:
    return enclosed("{", (f"{name!a}: {_feed(value, guarded)}" for name, value in values.items()), "}")


def initializers_source(values: dict[str, Array]) -> str:
    """The bytes of a model that holds nothing else."""
    graph = _call("onnx.GraphProto", f"initializer={_list(_initializers(values))}")
    return _call("onnx.ModelProto", f"graph={graph}") + ".SerializeToString()"


def _initializers(values: dict[str, Array]) -> list[str]:
    return [_call("numpy_helper.from_array", array_source(value), ascii(key)) for key, value in values.items()]


def _feed(value: Value | None, guarded: bool) -> str:
    if isinstance(value, np.ndarray):
        if numpy_lacks(value.dtype):
            return _call("ort_value", array_source(value))
        return _call("guarded", array_source(value)) if guarded and value.dtype != STRING else array_source(value)
    if value is None:
        return "None"
    if isinstance(value, Sequence):
        return _list(_feed(item, guarded) for item in value.items)
    if isinstance(value, Optional):
        return _feed(value.value, guarded)
    if isinstance(value, Map):
        values = map(_float, value.values) if value.values.dtype in FLOATS else map(ascii, value.values.tolist())
        return enclosed("{", (f"{key!a}: {each}" for key, each in zip(value.keys.tolist(), values)), "}")
    return _call("sparse", str(list(value.shape)), _feed(value.values, guarded), _feed(value.indices, guarded))


def _graph(name: str, graph: Graph, value_info: tuple[Port, ...] = ()) -> str:
    parts = [
        _list(map(_node, graph.nodes)),
        ascii(name),
        *(_list(map(_port, ports)) for ports in (graph.inputs, graph.outputs)),
    ]
    optional = {"initializer": _initializers(graph.constants), "value_info": list(map(_port, value_info))}
    return _call("helper.make_graph", *parts, *(f"{key}={_list(items)}" for key, items in optional.items() if items))


def _node(node: Node) -> str:
    inputs, outputs = (_list(map(ascii, names)) for names in (node.inputs, node.outputs))
    domain = [f"domain={node.domain!a}"] if node.domain else []
    if all(_fits_a_keyword(*each) for each in node.attrs.items()):
        attrs = (f"{name}={_attribute(name, value)}" for name, value in node.attrs.items())
        return _call("helper.make_node", ascii(node.op_type), inputs, outputs, *domain, *attrs)
    attributes = _list(_typed_attribute(*each) for each in node.attrs.items())
    fields = (f"op_type={node.op_type!a}", f"input={inputs}", f"output={outputs}", *domain, f"attribute={attributes}")
    return _call("onnx.NodeProto", *fields)


def _fits_a_keyword(name: str, value: Any) -> bool:
    plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    needs_type = type(value) is Reference or (isinstance(value, list) and not value)
    return plain and name not in _PARAMETERS_OF_MAKE_NODE and not needs_type


def _typed_attribute(name: str, value: Any) -> str:
    if type(value) is Reference:
        kind = f"type={attribute_type(value)}"
        return _call("onnx.AttributeProto", f"name={name!a}", f"ref_attr_name={value.name!a}", kind)
    kind = "FLOATS" if isinstance(value, Floats) else "STRINGS" if isinstance(value, Strings) else "INTS"
    typed = [f"attr_type=onnx.AttributeProto.{kind}"] if isinstance(value, list) else []
    return _call("helper.make_attribute", ascii(name), _attribute(name, value), *typed)


def _attribute(name: str, value: Any) -> str:
    if isinstance(value, float):
        return _float(np.float32(value))
    if isinstance(value, TypeName):
        return _type(value, None)
    if isinstance(value, Strings):
        return _list(map(ascii, value))
    if isinstance(value, list):
        return _numbers(map(_float, np.array(value, np.float32)) if isinstance(value, Floats) else map(str, value))
    if isinstance(value, np.ndarray):
        return _call("numpy_helper.from_array", array_source(value))
    return _graph(name, value) if isinstance(value, Graph) else ascii(value)


def _port(port: Port) -> str:
    if port.type is None:
        return f"helper.make_empty_tensor_value_info({port.name!a})"
    if port.type.startswith("tensor"):
        element = _element_type(NAME[dtypes.element_dtype(port.type)])
        return _call("helper.make_tensor_value_info", ascii(port.name), element, _shape(port.shape))
    return _call("helper.make_value_info", ascii(port.name), _type(port.type, port.shape))


def _type(name: str, shape: tuple[int | str, ...] | None) -> str:
    kind, _, inner = name[:-1].partition("(")
    if kind in ("seq", "optional"):
        return _call(f"helper.make_{'sequence' if kind == 'seq' else kind}_type_proto", _type(inner, shape))
    if kind == "map":
        key, _, element = inner.partition(",")
        return _call("helper.make_map_type_proto", _element_type(key), _type(f"tensor({element})", None))
    return f"helper.make_{kind}_type_proto({_element_type(inner)}, {_shape(shape)})"


def _shape(shape: tuple[int | str, ...] | None) -> str:
    return "None" if shape is None else ascii(list(shape))


def _element_type(name: str) -> str:
    return f"TensorProto.{name.upper()}"
