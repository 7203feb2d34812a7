"""How far one value lies from another, in the numbers that people know."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hypothesis_onnx.case import Map, Optional, Sequence
from hypothesis_onnx.dtypes import FLOATS, Array
from onnxfuzz.runtime.outcome import Unread

_BLOCK = 1 << 18
# Masks hold such numbers, which say nothing of how large the other elements are.
_HUGE = 1e30


@dataclass
class Drift:
    elements: int = 0
    differing: int = 0
    max_error: float = 0.0
    # Of an element, or of the mean magnitude if that is larger: near zero, any rounding is a large share.
    max_relative: float = 0.0
    cosine: float | None = None
    choices: int = 0  # labels, or rows of scores
    changed: int = 0  # of those, how many have another label or another top-1
    mismatch: str = ""  # of the type or the shape

    def __or__(self, other: "Drift") -> "Drift":
        cosines = [each for each in (self.cosine, other.cosine) if each is not None]
        return Drift(
            self.elements + other.elements,
            self.differing + other.differing,
            max(self.max_error, other.max_error),
            max(self.max_relative, other.max_relative),
            min(cosines, default=None),
            self.choices + other.choices,
            self.changed + other.changed,
            self.mismatch or other.mismatch,
        )


def drift(base: Any, other: Any) -> Drift:
    """Of `other` from `base`. The items of sequences and the values of maps count together."""
    first, second = _tensors(base), _tensors(other)
    if len(first) != len(second):
        return _mismatched(f"{len(second)} items, not {len(first)}")
    return combined(map(_of_tensors, first, second))


def combined(drifts: Iterable[Drift]) -> Drift:
    total = Drift()
    for each in drifts:
        total |= each
    return total


def drifts(base: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Drift]:
    return {name: drift(value, other[name]) for name, value in base.items() if name in other}


def _mismatched(text: str) -> Drift:
    return Drift(1, 1, math.inf, math.inf, mismatch=text)


def _tensors(value: Any) -> list[Array | Unread]:
    if isinstance(value, Optional):
        return _tensors(value.value)
    if isinstance(value, Map):
        order = np.argsort(value.keys)
        return [value.values[order].reshape(1, -1)]
    if isinstance(value, Sequence | list):
        return [each for item in (value if isinstance(value, list) else value.items) for each in _tensors(item)]
    return [value] if isinstance(value, np.ndarray | Unread) else []


def _of_tensors(base: Any, other: Any) -> Drift:
    if base.shape != other.shape:
        return _mismatched(f"shape {list(other.shape)}, not {list(base.shape)}")
    if base.dtype != other.dtype:
        return _mismatched(f"type {other.dtype}, not {base.dtype}")
    if isinstance(base, Unread) or isinstance(other, Unread):
        sampled = [getattr(each, "elements", None) for each in (base, other)]
        is_alike = all(each is not None for each in sampled) and np.array_equal(base.positions, other.positions)
        return _of_tensors(*sampled) if is_alike else Drift()
    differing = int(np.count_nonzero((base != other) & ((base == base) | (other == other))))
    result = Drift(base.size, differing)
    if base.dtype not in FLOATS:
        result.choices, result.changed = base.size, differing
    elif base.ndim > 1 and base.shape[-1] > 1 and base.size:
        result.choices = base.size // base.shape[-1]
        result.changed = differing and int(np.count_nonzero(base.argmax(-1) != other.argmax(-1)))
    if base.dtype.kind in "Oc":
        result.max_error = result.max_relative = float(bool(differing))
    elif differing:
        _measure(result, base.reshape(-1), other.reshape(-1))
    elif base.dtype in FLOATS and base.size:
        result.cosine = 1.0
    return result


def _measure(result: Drift, base: Array, other: Array) -> None:
    """In blocks, so that a large tensor is never held in float64."""
    spread = np.abs(base[:: base.size // _BLOCK | 1].astype(np.float64))
    usual = spread[spread < _HUGE]
    floor = (float(usual.mean()) if usual.size else 0.0) or 1.0
    products = np.zeros(3)
    for start in range(0, base.size, _BLOCK):
        first, second = (each[start : start + _BLOCK].astype(np.float64) for each in (base, other))
        error = np.abs(first - second)
        if not np.isfinite(error.max()):
            is_same = (first == second) | (np.isnan(first) & np.isnan(second))
            error = np.where(is_same, 0.0, np.where(np.isnan(error), np.inf, error))
            first, second = (np.where(np.isfinite(each), each, 0.0) for each in (first, second))
        result.max_error = max(result.max_error, float(error.max()))
        result.max_relative = max(result.max_relative, float((error / np.maximum(np.abs(first), floor)).max()))
        products += first @ second, first @ first, second @ second
    if base.dtype in FLOATS and 0 < products[1] * products[2] < np.inf:
        result.cosine = min(1.0, float(products[0] / math.sqrt(products[1] * products[2])))
