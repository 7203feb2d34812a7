"""Write a case as ModelProto bytes.

Building protobuf objects costs more than running a small model, and importing `onnx` costs more than a replay.
The field numbers are those of onnx.proto.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Floats, Graph, Node, Port, Strings, TypeName, type_of
from hypothesis_onnx.dtypes import BY_NAME, CODE, STRING, Array, Shape, to_bytes

# The newest IR version that every supported release loads. None of them ties element types to it.
IR_VERSION = 9
_SMALL = [bytes([number]) for number in range(128)]


def model_bytes(case: Case) -> bytes:
    """The serialized ModelProto of a case."""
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
    shared = ("nodes", "opsets", "delivery", "outputs", "fixed_axes")
    if any(getattr(first, part) is not getattr(second, part) for part in shared):
        return False
    return list(first.values) == list(second.values) and all(
        old is new or (first.delivery[name] != "constant" and _same_form(old, new))
        for (name, old), new in zip(first.values.items(), second.values.values())
    )


def _same_form(old: Any, new: Any) -> bool:
    return type(old) is type(new) is np.ndarray and (old.dtype, old.shape) == (new.dtype, new.shape)


def declared_shape(shape: Shape, delivery: str, fixed: tuple[int, ...] = ()) -> tuple[int | str, ...] | None:
    if delivery == "undeclared":
        return None
    if delivery == "declared":
        return shape
    return tuple(extent if axis in fixed else f"n{extent}" for axis, extent in enumerate(shape))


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
    imports = (_field(b"\x42", _texts(b"\x0a", [domain]) + b"\x10" + _varint(version)) for domain, version in opsets)
    return b"\x08" + _varint(IR_VERSION) + b"".join(imports)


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
        kind, payload = 5, _field(b"\x32", _subgraph(name, value))
    else:
        kind, payload = 7, _field(b"\x42", b"".join(map(_varint, value)))
    return _field(b"\x2a", _field(b"\x0a", name.encode()) + payload + b"\xa0\x01" + _SMALL[kind])


_hashable_attribute = lru_cache(maxsize=8192)(_attribute)


def _subgraph(name: str, graph: Graph) -> bytes:
    def ports(tag: bytes, declared: tuple[Port, ...]) -> bytes:
        return b"".join(_port(tag, *port) for port in declared)

    nodes = b"".join(map(_node, graph.nodes))
    constants = b"".join(_field(b"\x2a", _tensor(value, key)) for key, value in graph.constants.items())
    return nodes + _texts(b"\x12", [name]) + constants + ports(b"\x5a", graph.inputs) + ports(b"\x62", graph.outputs)
