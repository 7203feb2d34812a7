"""A `.onnx` file to a tree of messages and back. Fields that no runtime acts on, such as doc strings, are left out."""

import struct
from functools import lru_cache
from typing import Any

from hypothesis_onnx.generation.malformed.message import (
    DEEPEST,
    INTEGERS,
    MOST_MESSAGES,
    Field,
    Kind,
    Message,
    UndecodableError,
    bytes_of,
    kinds_of,
    text_of,
    wrapped,
)

ONNX = kinds_of(
    Model="ir_version:1:int64 opset_import:8:OperatorSetId* domain:4:text model_version:5:int64 graph:7:Graph"
    " metadata_props:14:Entry* functions:25:Function*",
    OperatorSetId="domain:1:text version:2:int64",
    Entry="key:1:text value:2:text",
    Graph="node:1:Node* name:2:text initializer:5:Tensor* sparse_initializer:15:SparseTensor* input:11:ValueInfo*"
    " output:12:ValueInfo* value_info:13:ValueInfo*",
    Node="input:1:text* output:2:text* name:3:text op_type:4:text domain:7:text overload:8:text"
    " attribute:5:Attribute* metadata_props:9:Entry*",
    Attribute="name:1:text ref_attr_name:21:text type:20:int32 f:2:float i:3:int64 s:4:text t:5:Tensor g:6:Graph"
    " sparse_tensor:22:SparseTensor tp:14:Type floats:7:float* ints:8:int64* strings:9:text* tensors:10:Tensor*"
    " graphs:11:Graph* sparse_tensors:23:SparseTensor* type_protos:15:Type*",
    Tensor="dims:1:int64* data_type:2:int32 segment:3:Segment float_data:4:float* int32_data:5:int32*"
    " string_data:6:text* int64_data:7:int64* name:8:text raw_data:9:bytes external_data:13:Entry*"
    " data_location:14:int32 double_data:10:double* uint64_data:11:uint64*",
    Segment="begin:1:int64 end:2:int64",
    SparseTensor="values:1:Tensor indices:2:Tensor dims:3:int64*",
    ValueInfo="name:1:text type:2:Type",
    Type="tensor_type:1:TensorType sequence_type:4:HolderType map_type:5:MapType optional_type:9:HolderType"
    " sparse_tensor_type:8:TensorType opaque_type:7:OpaqueType",
    TensorType="elem_type:1:int32 shape:2:Shape",
    HolderType="elem_type:1:Type",
    MapType="key_type:1:int32 value_type:2:Type",
    OpaqueType="domain:1:text name:2:text",
    Shape="dim:1:Dimension*",
    Dimension="dim_value:1:int64 dim_param:2:text denotation:3:text",
    Function="name:1:text input:4:text* output:5:text* attribute:6:text* attribute_proto:11:Attribute* node:7:Node*"
    " opset_import:9:OperatorSetId* domain:10:text overload:13:text value_info:12:ValueInfo*",
)
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FLOATS = {"float": ("f", _FIXED32), "double": ("d", _FIXED64)}
_WIDTHS = {_FIXED32: 4, _FIXED64: 8}
_LARGEST_SHARED = 96
_MOST_NUMBERS = 1 << 22


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    groups = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def encode(message: Message) -> bytes:
    if message.encoded is None:
        parts: list[bytes] = []
        for name, value in message.items():
            _, number, held, repeated, kind = message.kind.fields[name]
            sized = _varint(number << 3 | _SIZED)
            if kind or held in ("text", "bytes"):
                for each in value if repeated else (value,):
                    data = encode(each) if kind else bytes_of(each) if held == "text" else each
                    parts += (sized, _varint(len(data)), data)
            elif repeated:
                data = _numbers(value, held)
                parts += (sized, _varint(len(data)), data) if data else ()
            else:
                wire = _FLOATS[held][1] if held in _FLOATS else _VARINT
                parts += (_varint(number << 3 | wire), _numbers((value,), held))
        message.encoded = b"".join(parts)
    return message.encoded


def _numbers(values: tuple[Any, ...], held: str) -> bytes:
    if held in _FLOATS:
        return struct.pack(f"<{len(values)}{_FLOATS[held][0]}", *values)
    return b"".join(map(_varint, values))


def decode(content: bytes) -> Message:
    """Raises UndecodableError."""
    try:
        return _Decoder().message(ONNX["Model"], content, 0)
    except (IndexError, struct.error):
        raise UndecodableError("it ends within a field") from None


@lru_cache(maxsize=8192)
def _shared(kind: Kind, data: bytes) -> Message:
    """Most small messages occur again and again."""
    return _Decoder().message(kind, data, 0)


class _Decoder:
    def __init__(self) -> None:
        self._messages = self._numbers = 0

    def message(self, kind: Kind, data: bytes, depth: int) -> Message:
        if depth > DEEPEST:
            raise UndecodableError("it is nested too deeply")
        found: dict[Field, list[Any]] = {}
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            wire, field = tag & 7, kind.by_number.get(tag >> 3)
            value: Any
            if tag < 8 or wire not in (_VARINT, _SIZED, *_WIDTHS):
                raise UndecodableError("it has a field of no known form")
            if wire == _VARINT:
                value, at = _read_varint(data, at)
            else:
                size, at = _read_varint(data, at) if wire == _SIZED else (_WIDTHS[wire], at)
                value, at = data[at : at + size], at + size
                if at > len(data):
                    raise IndexError
            self._numbers += 1
            if self._numbers > _MOST_NUMBERS:
                raise UndecodableError("it has too many parts")
            if field and (values := self._values(field, wire, value)):
                found.setdefault(field, []).extend(values)
        message = kind()
        for field, values in found.items():
            if field.kind:
                # Protobuf merges the occurrences of a single message.
                chunks = values if field.repeated else [b"".join(values)]
                values = [self._inner(field.kind, chunk, depth + 1) for chunk in chunks]
            message[field.name] = tuple(values) if field.repeated else values[-1]
        return message

    def _inner(self, kind: Kind, data: bytes, depth: int) -> Message:
        self._messages += 1 + min(len(data), _LARGEST_SHARED) // 16
        if self._messages > MOST_MESSAGES:
            raise UndecodableError("it has too many parts")
        is_shared = len(data) <= _LARGEST_SHARED and depth + len(data) // 2 <= DEEPEST
        return _shared(kind, data) if is_shared else self.message(kind, data, depth)

    def _values(self, field: Field, wire: int, value: Any) -> list[Any]:
        """Nothing, if the value has another form than the field. Protobuf passes over such a one."""
        is_packed = field.repeated and wire == _SIZED
        if field.type in INTEGERS:
            numbers, at = [value] if wire == _VARINT else [], 0
            while is_packed and at < len(value) and self._numbers + len(numbers) <= _MOST_NUMBERS:
                number, at = _read_varint(value, at)
                numbers.append(number)
            self._count(len(numbers))
            return [wrapped(number, field.type) for number in numbers]
        if field.type in _FLOATS:
            letter, own = _FLOATS[field.type]
            if not is_packed and wire != own:
                return []
            self._count(len(value) // _WIDTHS[own])
            return list(struct.unpack(f"<{len(value) // _WIDTHS[own]}{letter}", value))
        return [] if wire != _SIZED else [text_of(value) if field.type == "text" else value]

    def _count(self, numbers: int) -> None:
        self._numbers += numbers
        if self._numbers > _MOST_NUMBERS:
            raise UndecodableError("it has too many parts")


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = data[at]
    if number < 128:
        return number, at + 1
    number = 0
    for position in range(10):
        byte = data[at + position]
        number |= (byte & 127) << 7 * position
        if byte < 128:
            return number, at + position + 1
    raise UndecodableError("it has a number of over 64 bits")
