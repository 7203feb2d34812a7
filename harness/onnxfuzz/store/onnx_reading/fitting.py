"""Give a user's value the type that the model declares for it, or say why it cannot have it."""

from typing import Any

import numpy as np
import onnx

from hypothesis_onnx.case import Value
from hypothesis_onnx.dtypes import BOOL, BY_CODE, FLOATS, INTEGERS, NAME, Array, DType
from onnxfuzz.store.onnx_reading.conversion import declared_shape, value_from_python

_NUMBERS = FLOATS | INTEGERS | {BOOL}


def fitted(value: Any, port: onnx.ValueInfoProto, *, is_input: bool = True) -> Value:
    """A stored output keeps its shape, since a difference there may be the runtime's fault."""
    kind, dtype = port.type.WhichOneof("value"), BY_CODE.get(port.type.tensor_type.elem_type)
    if not isinstance(value, np.ndarray):
        return value_from_python(value, port.type)
    if kind in ("map_type", "sparse_tensor_type"):
        raise ValueError(f"{port.name!r} is no plain tensor, so its value must be in test_data_set_0")
    shape = declared_shape(port.type) if is_input else None
    if shape is not None and (
        len(shape) != value.ndim
        or any(type(wanted) is int and wanted != got for wanted, got in zip(shape, value.shape))
    ):
        wanted = ", ".join(str(extent) or "?" for extent in shape)
        raise ValueError(f"{port.name!r} has the shape {list(value.shape)}, and the model declares [{wanted}]")
    array = value.astype(value.dtype.newbyteorder("=")) if not value.dtype.isnative else value
    if dtype is not None and _holds_bits_of(array, dtype):
        array = array.view(dtype)
    converted = value_from_python(array, port.type)
    if dtype is None or not isinstance(converted, np.ndarray) or converted.dtype == dtype:
        return converted
    return _cast(converted, dtype, port.name)


def _holds_bits_of(array: Array, dtype: DType) -> bool:
    """NumPy saves a type that it lacks, such as bfloat16, as plain bytes. Older test data holds those as unsigned."""
    is_plain = (array.dtype.kind == "V" and array.dtype not in NAME) or (array.dtype.kind == "u" and dtype in FLOATS)
    return is_plain and dtype.type.__module__ != "numpy" and array.dtype.itemsize == dtype.itemsize


def _cast(array: Array, dtype: DType, name: str) -> Array:
    """Floats may be rounded, as when NumPy's default type was saved. No other change of a value is allowed."""
    complaint = f"{name!r} is {NAME[array.dtype]}, and the model declares {NAME[dtype]}"
    if not {array.dtype, dtype} <= _NUMBERS:
        raise ValueError(complaint)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if dtype in FLOATS:
            kept = np.isfinite(cast.astype(np.float64)) | ~np.isfinite(array.astype(np.float64))
        else:
            kept = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
    if not np.all(kept):
        raise ValueError(f"{complaint}, which cannot hold {array[~kept].flat[0]}")
    return cast
