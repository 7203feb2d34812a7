"""Values as they travel, to and from values as a runtime's Python API takes them."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple  # noqa: UP035 - the worker also runs on older Pythons

import numpy as np

from .protocol import MAP, SEQUENCE, STRING_TYPE

# By ONNX element type, which starts at 1.
NUMPY_TYPES = dict(enumerate(map(np.dtype, "f4 u1 i1 u2 i2 i4 i8 O ? f2 f8 u4 u8 c8 c16".split()), start=1))  # noqa: SIM905
_ELEMENT_TYPES = {dtype: code for code, dtype in NUMPY_TYPES.items()}
# A larger output travels as its type, its shape and a sample.
LARGEST_RETURNED = 1 << 26
_SAMPLE, _CHUNK = 8192, 1 << 20

Place = Callable[[str, Any, tuple[int, ...], bytes], Any]


class RawTensor(NamedTuple):
    """A tensor of a type that NumPy lacks."""

    element_type: int
    shape: tuple[int, ...]
    data: Any  # bytes, or None for an output that is too large to return


class SparseTensor(NamedTuple):
    shape: tuple[int, ...]
    values: Any
    indices: Any


class InPlace(NamedTuple):
    """Fed under the name of an output that must share the memory of an input."""

    input: str


IN_PLACE = "in place"  # it travels as (IN_PLACE, input)
# What is neither an array, a list, a dict nor None.
SPECIAL_FEEDS = (RawTensor, SparseTensor, InPlace)


class UnfeedableError(Exception):
    """The runtime's Python API has no way to pass a value."""


def to_python(name: str, value: Any, place: Place) -> Any:
    """`place` makes the array for a numeric tensor."""
    if value is None:
        return None
    kind = value[0]
    if kind == STRING_TYPE:
        return np.array(value[2], object).reshape(value[1])
    if kind in NUMPY_TYPES:
        return place(name, NUMPY_TYPES[kind], value[1], value[2])
    if type(kind) is int:
        return RawTensor(*value)
    if kind == SEQUENCE:
        items = [to_python(name, item, place) for item in value[1]]
        if any(type(item) is RawTensor for item in items):
            raise UnfeedableError("a sequence of a type that NumPy lacks")
        return items
    if kind == IN_PLACE:
        return InPlace(value[1])
    if kind == MAP and value[2][0] != _ELEMENT_TYPES[np.dtype("f4")]:
        raise UnfeedableError("a dict carries no element type, and its values are taken for float")
    first, second = (to_python(name, part, place) for part in value[-2:])
    return dict(zip(first.tolist(), second.tolist())) if kind == MAP else SparseTensor(value[1], first, second)


def from_python(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        element_type = _ELEMENT_TYPES[value.dtype]
        if element_type == STRING_TYPE:
            return element_type, value.shape, value.ravel().tolist()
        return element_type, value.shape, value.tobytes() if value.nbytes <= LARGEST_RETURNED else _sampled(value)
    if type(value) is list:
        return SEQUENCE, [from_python(item) for item in value]
    if type(value) is dict:
        keys = np.array(list(value), object if any(type(key) is str for key in value) else np.int64)
        return MAP, from_python(keys), from_python(np.array(list(value.values()), np.float32))
    return None if value is None else tuple(value)


def _sampled(tensor: Any) -> tuple[bytes, bytes]:
    """Positions and elements: both ends, round each 2**31, an even spread, and what stands out from a plain fill."""
    flat = tensor.reshape(-1)
    edges = [np.arange(edge - _SAMPLE, edge + _SAMPLE) for edge in (*range(0, flat.size, 2**31), flat.size)]
    parts = [*edges, np.arange(0, flat.size, flat.size // _SAMPLE | 1)]
    spread = flat[parts[-1]]
    fill = spread[len(spread) // 2]
    if 2 * np.count_nonzero(spread == fill) > len(spread):
        for start in range(0, flat.size, _CHUNK):
            parts.append(start + np.flatnonzero(flat[start : start + _CHUNK] != fill)[:64])
    positions = np.concatenate(parts).astype(np.int64)
    positions = positions[(positions >= 0) & (positions < flat.size)]
    return positions.tobytes(), flat[positions].tobytes()
