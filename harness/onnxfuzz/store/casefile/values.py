"""Read the tensors, sequences, maps and types of a case file."""

import math
import re
import zlib
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Map, Optional, Sequence, Sparse, TypeName, Value
from hypothesis_onnx.dtypes import BOOL, BY_NAME, FLOATS, INTEGERS, STRING, Array, DType
from onnxfuzz.store.casefile.fields import decoded_bytes, int64, list_of, named, one_of, only, typed
from onnxfuzz.store.casefile.writing import LARGEST_CASE

_ELEMENT = f"(?:{'|'.join(BY_NAME)})"
_TYPE_NAME = re.compile(rf"((?:(?:seq|optional)\(){{0,3}})(?:(?:sparse_)?tensor\(|map\({_ELEMENT},){_ELEMENT}\)(\)*)")
_TENSOR_FORMS = ("data", "base64", "zlib")


def read_values(entries: Any) -> dict[str, Value]:
    return {name: read_value(typed(entry, dict, f"value {name}")) for name, entry in named(entries, "values").items()}


def read_type_name(value: Any) -> TypeName:
    parts = _TYPE_NAME.fullmatch(typed(value, str, "a type"))
    if not parts or parts[1].count("(") != len(parts[2]):
        raise ValueError(f"{value[:40]!r} is not a type such as tensor(float)")
    return TypeName(value)


def read_value(entry: dict[str, Any]) -> Value:
    if "optional" in entry:
        only(entry, "an optional", "optional", "value")
        held = None if entry["value"] is None else _plain_value(typed(entry["value"], dict, "an optional's value"))
        return Optional(str(read_type_name(entry["optional"])), held)
    if "map" in entry:
        return _map(entry)
    if "sparse" in entry:
        only(entry, "a sparse tensor", "sparse", "values", "indices")
        return Sparse(_shape(entry["sparse"]), read_tensor(entry["values"]), read_tensor(entry["indices"]))
    return _plain_value(entry)


def _map(entry: dict[str, Any]) -> Map:
    only(entry, "a map", "map", "values")
    return Map(read_tensor(entry["map"]), read_tensor(entry["values"]))


def _plain_value(entry: dict[str, Any]) -> Array | Sequence:
    if "sequence" not in entry:
        return read_tensor(entry)
    only(entry, "a sequence", "sequence", "items")
    # Only a stored output, such as a classifier's, is a sequence of maps.
    items: list[Any] = [
        _map(each) if "map" in each else read_tensor(each) for each in list_of(entry["items"], dict, "items")
    ]
    return Sequence(BY_NAME[one_of(entry["sequence"], BY_NAME, "a sequence's type")], items)


def _shape(value: Any) -> tuple[int, ...]:
    if len(typed(value, list, "a shape")) > 64:
        raise ValueError("a shape has over 64 dimensions")
    return tuple(int64(extent, "a dimension", 0) for extent in value)


def _inflated(compressed: bytes, length: int) -> bytes:
    """At most one byte more than is due, however much the stream holds."""
    if length > LARGEST_CASE:
        raise ValueError(f"a tensor is over the limit of {LARGEST_CASE >> 20} MB")
    try:
        return zlib.decompressobj().decompress(compressed, length + 1)
    except zlib.error as error:
        raise ValueError(f"a tensor's zlib data is damaged ({error})") from None


def read_tensor(entry: Any) -> Array:
    only(typed(entry, dict, "a tensor"), "a tensor", "type", "shape", *_TENSOR_FORMS)
    if len(forms := [each for each in _TENSOR_FORMS if each in entry]) > 1:
        raise ValueError(f"a tensor has both {forms[0]} and {forms[1]}")
    dtype = BY_NAME[one_of(entry["type"], BY_NAME, "a tensor's type")]
    shape = _shape(entry["shape"])
    count = math.prod(shape)
    if ("base64" in entry or "zlib" in entry) and dtype != STRING:
        length = (count * dtypes.PACKED_BITS.get(dtype, 8 * dtype.itemsize) + 7) // 8
        data = _inflated(decoded_bytes(entry["zlib"]), length) if "zlib" in entry else decoded_bytes(entry["base64"])
        if len(data) != length:
            raise ValueError(f"a tensor of shape {list(shape)} has {len(data)} bytes")
        return dtypes.from_bytes(data, dtype, shape)
    if len(typed(entry["data"], list, "data")) != count:
        raise ValueError(f"a tensor of shape {list(shape)} has {len(entry['data'])} elements")
    return read_elements(entry["data"], dtype).reshape(shape)


def read_elements(data: list[Any], dtype: DType) -> Array:
    kinds = set(map(type, data))
    if dtype == STRING:
        return np.array(list_of(data, str, "a tensor of strings"), object)
    if dtype in FLOATS and kinds <= {float, int, str}:
        return np.array(list(map(float, data)), np.float64).astype(dtype)
    if dtype == BOOL and kinds <= {bool, int} and set(data) <= {0, 1}:
        return np.array(data, BOOL)
    if dtype in INTEGERS and kinds <= {int}:
        low, high = dtypes.integer_range(dtype)
        if not data or low <= min(data) <= max(data) <= high:
            return np.array(data, dtype)
    raise ValueError(f"a tensor of {dtypes.NAME[dtype]} holds a value that the type cannot")
