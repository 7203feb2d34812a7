"""ONNX element types and the NumPy types that hold them."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# In the order of TensorProto.DataType, which starts at 1.
_ELEMENT_TYPES: dict[str, Any] = {
    "float": np.float32,
    "uint8": np.uint8,
    "int8": np.int8,
    "uint16": np.uint16,
    "int16": np.int16,
    "int32": np.int32,
    "int64": np.int64,
    "string": object,
    "bool": np.bool_,
    "float16": np.float16,
    "double": np.float64,
    "uint32": np.uint32,
    "uint64": np.uint64,
    "complex64": np.complex64,
    "complex128": np.complex128,
    "bfloat16": ml_dtypes.bfloat16,
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8e5m2": ml_dtypes.float8_e5m2,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "uint4": ml_dtypes.uint4,
    "int4": ml_dtypes.int4,
    "float4e2m1": ml_dtypes.float4_e2m1fn,
    "float8e8m0": ml_dtypes.float8_e8m0fnu,
    "uint2": ml_dtypes.uint2,
    "int2": ml_dtypes.int2,
}

BY_NAME: dict[str, DType] = {name: np.dtype(scalar) for name, scalar in _ELEMENT_TYPES.items()}
BY_CODE: dict[int, DType] = dict(enumerate(BY_NAME.values(), start=1))
NAME: dict[DType, str] = {dtype: name for name, dtype in BY_NAME.items()}
CODE: dict[DType, int] = {dtype: code for code, dtype in BY_CODE.items()}
TENSOR_TYPE: dict[DType, str] = {dtype: f"tensor({name})" for dtype, name in NAME.items()}

FLOAT, DOUBLE, FLOAT16, BFLOAT16 = (BY_NAME[name] for name in ("float", "double", "float16", "bfloat16"))
INT8, UINT8, INT32, INT64 = (BY_NAME[name] for name in ("int8", "uint8", "int32", "int64"))
BOOL, STRING = BY_NAME["bool"], BY_NAME["string"]

FLOATS = frozenset(dtype for name, dtype in BY_NAME.items() if "float" in name or name == "double")
INTEGERS = frozenset(dtype for name, dtype in BY_NAME.items() if "int" in name)
PACKED_BITS = {BY_NAME[name]: 4 for name in ("uint4", "int4", "float4e2m1")} | {
    BY_NAME[name]: 2 for name in ("uint2", "int2")
}

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The lowest and highest value of an integer type."""
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next value of a float type."""
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def largest(dtype: DType) -> float:
    """The largest finite value of a float type."""
    return float(ml_dtypes.finfo(dtype).max)


@cache
def smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def element_dtype(type_name: str) -> DType:
    """The innermost element type of a name such as `seq(tensor(float))` or `map(int64,float)`."""
    return BY_NAME[type_name.rstrip(")").replace(",", "(").rpartition("(")[2]]


def to_bytes(array: Array) -> bytes:
    """The bytes of a tensor as ONNX stores them: types under 8 bits are packed, low bits first."""
    bits = PACKED_BITS.get(array.dtype)
    if bits is None:
        return array.tobytes()
    fields = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(fields, bitorder="little").tobytes()


def from_bytes(data: bytes, dtype: DType, shape: Shape) -> Array:
    """The inverse of `to_bytes`."""
    bits = PACKED_BITS.get(dtype)
    if bits is None:
        return np.ndarray(shape, dtype, data)
    count = int(np.prod(shape))
    fields = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return np.packbits(fields.reshape(count, bits), axis=1, bitorder="little").view(dtype).reshape(shape)
