"""A model's bytes without its large tensors, which protobuf's parser would copy twice."""

from collections.abc import Iterator

import onnx

# A tensor that was left out keeps its place in the model's own file under these keys of `external_data`.
START, SIZE = "onnxfuzz start", "onnxfuzz size"
LARGE = 1 << 12
# By message, the fields that lead to tensors. The numbers are those of onnx.proto.
_LEADS_TO = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_RAW_DATA, _FLOAT_DATA = 9, 4  # packed floats are laid out as raw ones are
_LISTS = (7, 8, 9)  # of an attribute. Each entry is a field, and a forest has millions
_FIXED_SIZES = {1: 8, 5: 4}


def skeleton(data: memoryview) -> bytes:
    try:
        return _stripped(data, 0, len(data), "model")
    except (IndexError, KeyError, RecursionError):
        raise ValueError("it is cut short, or is not an ONNX model") from None


def _stripped(data: memoryview, start: int, end: int, message: str) -> bytes:
    parts = []
    for number, first, payload, last in _fields(data, start, end):
        if last - payload >= LARGE and number in _LEADS_TO[message]:
            inner = _stripped(data, payload, last, _LEADS_TO[message][number])
            parts += [bytes([number << 3 | 2]), _encoded(len(inner)), inner]
        elif last - payload >= LARGE and message == "tensor" and number in (_RAW_DATA, _FLOAT_DATA):
            place = {START: payload, SIZE: last - payload}
            entries = [onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()]
            parts.append(onnx.TensorProto(external_data=entries).SerializeToString())
        elif message == "attribute" and number in _LISTS:
            parts.append(bytes(data[first:end]))
            break
        else:
            parts.append(bytes(data[first:last]))
    return b"".join(parts)


def _fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number of each field, and where it begins, where its payload begins, and where it ends."""
    while at < end:
        tag, payload = _varint(data, at)
        if tag & 7 == 2:
            size, payload = _varint(data, payload)
            last = payload + size
        else:
            last = payload + _FIXED_SIZES[tag & 7] if tag & 7 else _varint(data, payload)[1]
        if last > end or tag < 8:
            raise IndexError
        yield tag >> 3, at, payload, last
        at = last


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return number, at + count + 1
    raise IndexError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
