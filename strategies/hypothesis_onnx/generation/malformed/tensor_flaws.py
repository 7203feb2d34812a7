"""The rules that a tensor breaks."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from hypothesis_onnx.dtypes import BOOL, BY_CODE, CODE, INT64, NAME, PACKED_BITS, STRING
from hypothesis_onnx.generation.malformed import rules
from hypothesis_onnx.generation.malformed.external import EXTERNAL, LINKS_OUT, leaves_folder, locations
from hypothesis_onnx.generation.malformed.message import Message
from hypothesis_onnx.rules import Rule

TYPED_FIELDS = ("float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")
_FIELDS = {
    **dict.fromkeys(("float", "complex64"), "float_data"),
    **dict.fromkeys(("double", "complex128"), "double_data"),
    **dict.fromkeys(("uint32", "uint64"), "uint64_data"),
    "int64": "int64_data",
    "string": "string_data",
}
_TOO_MANY = 1 << 63
_VAST_DENSE = 1 << 20


def typed_field(code: int) -> str:
    return _FIELDS.get(NAME[BY_CODE[code]], "int32_data")


def element_count(dims: tuple[int, ...]) -> int:
    """It stops growing once it is too large, since a file may hold a million dimensions."""
    count = 1
    for extent in dims:
        count = min(count * abs(extent), _TOO_MANY)
    return count


def byte_count(tensor: Message) -> int:
    dtype = BY_CODE.get(tensor["data_type"], BOOL)
    return (element_count(tensor["dims"]) * PACKED_BITS.get(dtype, 8 * dtype.itemsize) + 7) // 8


def tensor_flaw(tensor: Message, beside: Mapping[str, bytes]) -> Rule | None:
    is_external = tensor.get("data_location") == EXTERNAL
    if is_external and (way_out := _way_out(tensor, beside)):
        return way_out
    dtype = BY_CODE.get(tensor["data_type"])
    if dtype is None:
        return rules.TENSOR_TYPE
    if min(tensor["dims"], default=0) < 0:
        return rules.TENSOR_DIMS
    size, own = byte_count(tensor), typed_field(tensor["data_type"])
    if size >= _TOO_MANY:
        return rules.TENSOR_SIZE
    used = [name for name in ("raw_data", *TYPED_FIELDS) if tensor.get(name)]
    if used not in ([], [own], ["raw_data"] * (dtype != STRING)) or (is_external and (used or dtype == STRING)):
        return rules.TENSOR_FIELD
    if is_external:
        return _external_flaw(tensor, size, beside)
    is_by_bytes = used != [own] or dtype in PACKED_BITS
    due = size if is_by_bytes else element_count(tensor["dims"]) * (1 + (dtype.kind == "c"))
    held = len(tensor[used[0]]) if used else 0
    if held != due:
        return rules.TENSOR_SHORT if held < due else rules.TENSOR_LONG
    return rules.TENSOR_BOOL if dtype == BOOL and tensor["raw_data"].translate(None, b"\0\1") else None


def _way_out(tensor: Message, beside: Mapping[str, bytes]) -> Rule | None:
    names = locations(tensor)
    if any(map(leaves_folder, names)):
        return rules.EXTERNAL_PATH
    return rules.EXTERNAL_LINK if any(name in LINKS_OUT and name not in beside for name in names) else None


def _external_flaw(tensor: Message, size: int, beside: Mapping[str, bytes]) -> Rule | None:
    names = locations(tensor)
    if len(names) != 1 or names[0] not in beside:
        return rules.EXTERNAL_LOCATION
    entries = {entry["key"]: entry["value"] for entry in tensor["external_data"]}
    numbers = [entries.get(key, "0") for key in ("offset", "length")]
    if not all(each.isascii() and each.isdigit() and len(each) < 20 for each in numbers):
        return rules.EXTERNAL_RANGE
    offset, length = map(int, numbers)
    return rules.EXTERNAL_RANGE if length not in (0, size) or offset + size > len(beside[names[0]]) else None


def sparse_flaw(sparse: Message) -> Rule | None:
    """Its two tensors are looked at by themselves."""
    dims, values, indices = sparse["dims"], sparse["values"], sparse["indices"]
    if min(dims, default=0) < 0:
        return rules.TENSOR_DIMS
    dense = element_count(dims)
    if dense >= _TOO_MANY:
        return rules.TENSOR_SIZE
    count = values["dims"][:1]
    if len(values["dims"]) != 1 or indices["dims"] not in (count, (*count, len(dims))):
        return rules.SPARSE_PARTS
    if indices["data_type"] != CODE[INT64]:
        return rules.SPARSE_PARTS
    data = indices["raw_data"]
    flat = indices.get("int64_data") or np.frombuffer(data, np.int64, len(data) // 8).tolist()
    bounds = dims if len(indices["dims"]) == 2 else (dense,)
    rows = list(zip(*[iter(flat)] * len(bounds))) if len(flat) == math.prod(indices["dims"]) else []
    if not all(0 <= index < bound for row in rows for index, bound in zip(row, bounds)):
        return rules.SPARSE_RANGE
    return rules.SPARSE_ORDER if any(first >= second for first, second in pairwise(rows)) else None


def is_vast(sparse: Message) -> bool:
    return element_count(sparse["dims"]) > _VAST_DENSE
