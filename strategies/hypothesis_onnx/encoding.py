"""Write a case as ModelProto bytes.

Building protobuf objects costs more than running a small model, and importing `onnx` costs more than a replay.
The field numbers are those of onnx.proto.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from hypothesis_onnx.case import PLAIN_PACKAGING, Case, Floats, Graph, Node, Packaging, Strings, TypeName, type_of
from hypothesis_onnx.dtypes import BY_NAME, CODE, NAME, STRING, Array, Shape, to_bytes
from hypothesis_onnx.packaging import FUNCTION_DOMAIN, Function, Reference, Spelled, declared_shape, node_name, spelled

# The newest IR version that every supported release loads. None of them ties element types to it.
IR_VERSION = 9
EXTERNAL_FILE = "model.data"
_FLOAT_FIELDS = {"float": b"\x22", "complex64": b"\x22", "double": b"\x52", "complex128": b"\x52"}
_WIDE_FIELDS = {"int64": b"\x3a", "uint32": b"\x5a", "uint64": b"\x5a"}
_SMALL = [bytes([number]) for number in range(128)]


def model_bytes(case: Case, external: bytearray | None = None) -> bytes:
    """The serialized ModelProto of a case.

    What belongs in `EXTERNAL_FILE` is added to `external`. Without that, the model holds all its data itself.
    """
    if case.packaging != PLAIN_PACKAGING:
        return _Writer(case.packaging, external).model(spelled(case))
    parts = [_node(node) for node in case.nodes]
    for name, value in case.values.items():
        delivery = case.delivery[name]
        if not isinstance(value, np.ndarray):
            parts.append(_port(b"\x5a", name, type_of(value), None))
        elif delivery == "constant":
            parts.append(_field(b"\x2a", _tensor(value, name)))
        else:
            shape = declared_shape(value.shape, delivery, case.fixed_axes.get(name, ()))
            parts.append(_port(b"\x5a", name, type_of(value), shape))
    parts += [_port(b"\x62", *port) for port in case.outputs]
    parts.append(b"\x12\x04case")
    return _header(tuple(case.opsets.items())) + _field(b"\x3a", b"".join(parts))


def differ_only_in_data(first: Case, second: Case) -> bool:
    """Whether one case is a copy of the other with other contents in the tensors that it feeds."""
    shared = ("nodes", "opsets", "delivery", "outputs", "fixed_axes", "packaging")
    if any(getattr(first, part) is not getattr(second, part) for part in shared):
        return False
    return list(first.values) == list(second.values) and all(
        old is new or (first.delivery[name] != "constant" and _same_form(old, new))
        for (name, old), new in zip(first.values.items(), second.values.values())
    )


def _same_form(old: Any, new: Any) -> bool:
    return type(old) is type(new) is np.ndarray and (old.dtype, old.shape) == (new.dtype, new.shape)


def _varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _SMALL[number]
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(tag: bytes, payload: bytes) -> bytes:
    size = len(payload)
    return tag + (_SMALL[size] if size < 128 else _varint(size)) + payload


def _texts(tag: bytes, texts: Iterable[str]) -> bytes:
    return b"".join([_field(tag, text.encode()) for text in texts])


@lru_cache(maxsize=1024)
def _header(opsets: tuple[tuple[str, int], ...]) -> bytes:
    return b"\x08" + _varint(IR_VERSION) + _imports(b"\x42", opsets)


def _imports(tag: bytes, opsets: Iterable[tuple[str, int]]) -> bytes:
    return b"".join(_field(tag, _texts(b"\x0a", [domain]) + b"\x10" + _varint(version)) for domain, version in opsets)


@lru_cache(maxsize=8192)
def _port(tag: bytes, name: str, type_name: str | None, shape: tuple[int | str, ...] | None) -> bytes:
    declared = b"" if type_name is None else _field(b"\x12", _type(type_name, shape))
    return _field(tag, _field(b"\x0a", name.encode()) + declared)


def _type(type_name: str, shape: tuple[int | str, ...] | None = None) -> bytes:
    kind, _, inner = type_name[:-1].partition("(")
    if kind in ("seq", "optional"):
        return _field(b"\x22" if kind == "seq" else b"\x4a", _field(b"\x0a", _type(inner, shape)))
    if kind == "map":
        key, _, element = inner.partition(",")
        return _field(b"\x2a", b"\x08" + _SMALL[CODE[BY_NAME[key]]] + _field(b"\x12", _type(f"tensor({element})")))
    tensor = b"\x08" + _SMALL[CODE[BY_NAME[inner]]]
    if shape is not None:
        tensor += _field(b"\x12", b"".join(map(_dimension, shape)))
    return _field(b"\x0a" if kind == "tensor" else b"\x42", tensor)


@lru_cache(maxsize=1024)
def _dimension(extent: int | str) -> bytes:
    return _field(b"\x0a", _texts(b"\x12", [extent]) if isinstance(extent, str) else b"\x08" + _varint(extent))


@lru_cache(maxsize=8192)
def _tensor_header(name: str, code: int, shape: Shape) -> bytes:
    return _field(b"\x0a", b"".join(map(_varint, shape))) + b"\x10" + _SMALL[code] + _texts(b"\x42", [name])


def _tensor(array: Array, name: str = "") -> bytes:
    header = _tensor_header(name, CODE[array.dtype], array.shape)
    return header + (_texts(b"\x32", array.flat) if array.dtype == STRING else _field(b"\x4a", to_bytes(array)))


@lru_cache(maxsize=4096)
def _node_header(op_type: str, domain: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> bytes:
    return _texts(b"\x0a", inputs) + _texts(b"\x12", outputs) + _texts(b"\x22", [op_type]) + _texts(b"\x3a", [domain])


def _node(node: Node) -> bytes:
    encoded = _node_header(node.op_type, node.domain, node.inputs, node.outputs)
    for name, value in node.attrs.items():
        kind = type(value)
        if kind is list:
            encoded += _hashable_attribute(name, tuple(value))
        elif kind is int or kind is str:
            encoded += _hashable_attribute(name, value)
        else:
            encoded += _attribute(name, value)
    return _field(b"\x0a", encoded)


def _attribute(name: str, value: Any) -> bytes:
    return _field(b"\x2a", _named(name, *_payload(name, value)))


def _named(name: str, kind: int, payload: bytes) -> bytes:
    return _field(b"\x0a", name.encode()) + payload + b"\xa0\x01" + _SMALL[kind]


def _payload(name: str, value: Any) -> tuple[int, bytes]:
    """An attribute's type, and the field with its value."""
    if isinstance(value, int):
        kind, payload = 2, b"\x18" + _varint(value)
    elif isinstance(value, float):
        kind, payload = 1, b"\x15" + struct.pack("<f", value)
    elif isinstance(value, TypeName):
        kind, payload = 13, _field(b"\x72", _type(value))
    elif isinstance(value, str):
        kind, payload = 3, _texts(b"\x22", [value])
    elif isinstance(value, Floats):
        kind, payload = 6, _field(b"\x3a", struct.pack(f"<{len(value)}f", *value))
    elif isinstance(value, Strings):
        kind, payload = 8, _texts(b"\x4a", value)
    elif isinstance(value, np.ndarray):
        kind, payload = 4, _field(b"\x2a", _tensor(value))
    elif isinstance(value, Graph):
        kind, payload = 5, _field(b"\x32", _PLAIN.graph(name, value))
    else:
        kind, payload = 7, _field(b"\x42", b"".join(map(_varint, value)))
    return kind, payload


_hashable_attribute = lru_cache(maxsize=8192)(_attribute)


class _Writer:
    """Writes whole graphs, with their tensors where a packaging wants them."""

    def __init__(self, packaging: Packaging, external: bytearray | None = None) -> None:
        self._packaging, self._external = packaging, external

    def model(self, model: Spelled) -> bytes:
        graph = self.graph("case", model.graph) + b"".join(_port(b"\x6a", *port) for port in model.value_info)
        functions = (_field(b"\xca\x01", self._function(each, model.opsets)) for each in model.functions)
        return _header(tuple(model.opsets.items())) + _field(b"\x3a", graph) + b"".join(functions)

    def graph(self, name: str, graph: Graph) -> bytes:
        parts = [*(self._node(b"\x0a", node) for node in graph.nodes), _texts(b"\x12", [name])]
        parts += [_field(b"\x2a", self._initializer(value, key)) for key, value in graph.constants.items()]
        parts += [_port(b"\x5a", *port) for port in graph.inputs] + [_port(b"\x62", *port) for port in graph.outputs]
        return b"".join(parts)

    def _function(self, function: Function, opsets: dict[str, int]) -> bytes:
        name, body, attributes = function
        parts = [_texts(b"\x0a", [name]), _texts(b"\x22", (port.name for port in body.inputs))]
        parts.append(_texts(b"\x2a", (port.name for port in body.outputs)))
        for key, default in attributes.items():
            parts.append(_texts(b"\x32", [key]) if default is None else _field(b"\x5a", self._attribute(key, default)))
        parts += [self._node(b"\x3a", node) for node in body.nodes]
        return b"".join([*parts, _imports(b"\x4a", opsets.items()), _texts(b"\x52", [FUNCTION_DOMAIN])])

    def _node(self, tag: bytes, node: Node) -> bytes:
        attributes = (_field(b"\x2a", self._attribute(*each)) for each in node.attrs.items())
        header = _node_header(node.op_type, node.domain, node.inputs, node.outputs)
        name = _texts(b"\x1a", [node_name(node)]) if self._packaging.named_nodes else b""
        return _field(tag, header + name + b"".join(attributes))

    def _attribute(self, name: str, value: Any) -> bytes:
        if type(value) is Reference:
            return _named(name, attribute_type(value), _texts(b"\xaa\x01", [value.name]))
        if type(value) is Graph:
            return _named(name, 5, _field(b"\x32", self.graph(name, value)))
        if isinstance(value, np.ndarray):
            return _named(name, 4, _field(b"\x2a", self._tensor(value)))
        return _named(name, *_payload(name, value))

    def _initializer(self, array: Array, name: str) -> bytes:
        external, fewest = self._external, self._packaging.external_from
        if external is None or not fewest or array.dtype == STRING or len(content := to_bytes(array)) < fewest:
            return self._tensor(array, name)
        place = {"location": EXTERNAL_FILE, "offset": str(len(external)), "length": str(len(content))}
        external += content
        entries = (_field(b"\x6a", _texts(b"\x0a", [key]) + _texts(b"\x12", [text])) for key, text in place.items())
        return _tensor_header(name, CODE[array.dtype], array.shape) + b"".join(entries) + b"\x70\x01"

    def _tensor(self, array: Array, name: str = "") -> bytes:
        if not self._packaging.typed_fields or array.dtype == STRING:
            return _tensor(array, name)
        return _tensor_header(name, CODE[array.dtype], array.shape) + _typed_field(array)


def attribute_type(value: Any) -> int:
    """As AttributeProto numbers it."""
    return attribute_type(value.value) if type(value) is Reference else _payload("", value)[0]


def _typed_field(array: Array) -> bytes:
    """Narrow floats are stored as their bits, and types under 8 bits as their packed bytes."""
    content, name = to_bytes(array), NAME[array.dtype]
    if tag := _FLOAT_FIELDS.get(name):
        return _field(tag, content)
    numbers = np.frombuffer(content, array.dtype if array.dtype.kind == "i" else f"<u{array.itemsize}")
    return _field(_WIDE_FIELDS.get(name, b"\x2a"), b"".join(map(_varint, numbers.tolist())))


_PLAIN = _Writer(PLAIN_PACKAGING)
