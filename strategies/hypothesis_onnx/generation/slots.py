"""The inputs and attributes of a call as mutations see them, and the odd numbers that they put there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import INT64_MAX, INT64_MIN, INTEGERS

_WILD_INTEGERS = (
    *(2**31, -(2**31), 2**31 - 1, 2**32, 2**32 + 1, 2**62 + 1, 2**62, 2**61, INT64_MAX, INT64_MAX, INT64_MIN),
    *(INT64_MAX // 3 + 1, 2**64 // 3 + 1, 65536, -65536, 1000, -1000),
)
WILD_FLOATS = (0.0, -1.0, 2.0**100, -(2.0**100), math.nan, math.inf, -math.inf, 2.0**31, 2.0**63, 2.0**-100, 0.5, 1e3)


def slots_of(call: Call, accept: Callable[[Any], object]) -> list[tuple[Any, Any]]:
    """The inputs and attributes that `accept` takes, each as a container and a key."""
    inputs = [(call.inputs, index) for index, value in enumerate(call.inputs) if accept(value)]
    return inputs + [(call.attrs, name) for name, value in call.attrs.items() if accept(value)]


def is_tensor(value: Any) -> bool:
    return type(value) is np.ndarray


def is_integers(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size) and value.dtype.kind in "iu" and value.dtype.itemsize > 1
    return kind is int or (kind is list and bool(value))


def wild_integer(draw: Choices, call: Call, current: int) -> int:
    pick = draw.fraction()
    if pick < 0.4:
        return draw.choice((0, -1, current + 1, current - 1, 1, -current, 2, -2, current * 2, 0, -1))
    if pick < 0.65:
        shapes = [value.shape for value in call.inputs if is_tensor(value)] or [()]
        shape = draw.choice(shapes)
        extent = draw.choice((len(shape), *shape))
        wraps = 2**64 // max(extent, 3) + 1  # times the extent, it wraps round to a small size
        return draw.choice((extent, extent + 1, -extent - 1, -extent, extent - 1, wraps))
    return draw.choice(_WILD_INTEGERS)


def with_elements(value: Any, changes: dict[int, Any]) -> Any:
    """A copy of a scalar, list or tensor with some flat positions changed. Integers saturate."""
    tensor = is_tensor(value)
    low, high = dtypes.integer_range(value.dtype) if tensor and value.dtype in INTEGERS else (INT64_MIN, INT64_MAX)
    changes = {at: min(max(new, low), high) if isinstance(new, int) else new for at, new in changes.items()}
    if not tensor and not isinstance(value, list):
        return changes[0]
    edited = value.copy() if tensor else type(value)(value)
    flat = edited.reshape(-1) if tensor else edited
    for position, new in changes.items():
        flat[position] = new
    return edited


def elements_of(value: Any) -> Any:
    return value.ravel() if is_tensor(value) else value if isinstance(value, list) else [value]
