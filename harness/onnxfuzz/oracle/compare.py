"""Compare an output with what a reference says of it."""

from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Map, Optional, Sequence, value_text
from hypothesis_onnx.dtypes import FLOATS, NAME, STRING, Array
from hypothesis_onnx.results import Close, Satisfying
from onnxfuzz.runtime.outcome import Unread

_SHOWN_WHOLE = 8


class Difference(NamedTuple):
    aspect: str  # type, shape or values
    expected: str
    actual: str
    doubtful: bool = False  # it lies wholly in elements that the spec does not settle


def difference(expected: Any, actual: Any, all_outputs: list[Any]) -> Difference | None:
    """How an output differs from a reference's result, or None if it agrees."""
    if isinstance(expected, Optional):
        expected = expected.value
    if isinstance(actual, Optional):
        actual = actual.value
    if isinstance(expected, np.ndarray | Close | Satisfying) and isinstance(actual, np.ndarray | Unread):
        return _tensor_difference(expected, actual, all_outputs)
    if isinstance(expected, Sequence | list) and isinstance(actual, Sequence | list):
        wanted, got = (each.items if isinstance(each, Sequence) else each for each in (expected, actual))
        if len(wanted) != len(got):
            return Difference("shape", f"{len(wanted)} items", f"{len(got)} items")
        return next(filter(None, (difference(*pair, all_outputs) for pair in zip(wanted, got))), None)
    if isinstance(expected, Map) and isinstance(actual, Map):
        left, right = (np.argsort(each.keys) for each in (expected, actual))
        if not left.size and not right.size:
            return None
        keys = difference(expected.keys[left], actual.keys[right], all_outputs)
        return keys or difference(expected.values[left], actual.values[right], all_outputs)
    return None if expected is None and actual is None else Difference("type", describe(expected), describe(actual))


def is_checked(expected: Any) -> bool:
    """Whether agreeing with a result says anything about values."""
    if type(expected) is Satisfying:
        return expected.check is not None
    return not (type(expected) is Close and expected.free is not None and _all_free(expected))


def _all_free(result: Close) -> bool:
    return bool(np.size(result.value)) and bool(np.all(result.free))


def _tensor_difference(
    expected: Array | Close | Satisfying, actual: Array | Unread, all_outputs: list[Any]
) -> Difference | None:
    shape = np.shape(expected.value) if isinstance(expected, Close) else expected.shape
    if expected.dtype != actual.dtype:
        return Difference("type", NAME.get(expected.dtype, str(expected.dtype)), NAME[actual.dtype])
    if tuple(shape) != actual.shape and not _fits_open_extents(shape, actual.shape):
        return Difference("shape", f"shape {list(shape)}", f"shape {list(actual.shape)}")
    if isinstance(actual, Unread):
        return None
    if isinstance(expected, Satisfying):
        right = _checked(expected, actual, all_outputs)
        return None if right.all() else _unsatisfied(expected.example, actual, right)
    exact = expected.rounded() if isinstance(expected, Close) else expected
    if actual.dtype != STRING and exact.tobytes() == actual.tobytes():
        return None
    right = _within_tolerance(expected, exact, actual) if isinstance(expected, Close) else _same(exact, actual)
    if right.all():
        return None
    doubted = expected.doubtful if isinstance(expected, Close) else None
    return _first_wrong(exact, actual, right)._replace(doubtful=doubted is not None and bool(np.all(right | doubted)))


def _checked(expected: Satisfying, actual: Array, all_outputs: list[Any]) -> Array:
    """A check may raise on a wrong output, such as an index out of range. On a right one, that is our own fault."""
    if expected.check is None:
        return np.asarray(True)
    try:
        return np.asarray(expected.check(actual, all_outputs))
    except (ValueError, LookupError, ArithmeticError):
        if expected.example is not None and np.array_equal(expected.example, actual):
            raise
        return np.asarray(False)


def _fits_open_extents(expected: tuple[int, ...], actual: tuple[int, ...]) -> bool:
    return len(expected) == len(actual) and all(wanted in (-1, got) for wanted, got in zip(expected, actual))


def _same(expected: Array, actual: Array) -> Array:
    return np.asarray((expected == actual) | ((expected != expected) & (actual != actual)))


def distance_between(first: Array, second: Array) -> Any:
    """Of each pair of elements. It is exact for 64-bit integers, whose large neighbours float64 cannot tell apart."""
    if first.dtype.kind in "iu" and first.dtype.itemsize == 8:
        return np.maximum(first, second).view(np.uint64) - np.minimum(first, second).view(np.uint64)
    return np.where(first == second, 0, np.abs(first.astype(np.float64) - second.astype(np.float64)))


def _within_tolerance(expected: Close, rounded: Array, actual: Array) -> Array:
    value, tolerance = np.asarray(expected.value), expected.tolerance()
    if value.dtype.kind in "iu" and actual.dtype.kind in "iu" and actual.dtype.itemsize == 8:
        right = distance_between(rounded, actual) <= tolerance
    else:
        wide = actual.astype(np.float64)
        # Strictly less than infinity: no tolerance makes a finite result right where an infinite one is due.
        distance = np.abs(wide - value)
        right = (distance <= tolerance) & (distance < np.inf)
        if right.all():
            return np.asarray(right)
        if actual.dtype in FLOATS:
            largest = dtypes.largest(actual.dtype)
            overflowed = np.isinf(wide) & (np.sign(wide) * value + tolerance >= largest) & np.isfinite(value)
            right = right | _same(rounded, actual) | overflowed
            if expected.nonfinite is not None:
                right = right | (expected.nonfinite & ~np.isfinite(wide) & (wide != -value))
    return np.asarray(right if expected.free is None else right | expected.free)


def _unsatisfied(example: Array | None, actual: Array, right: Array) -> Difference:
    """A check answers for each element, or for the whole output."""
    if example is not None and example.shape == actual.shape:
        if right.shape == actual.shape:
            return _first_wrong(example, actual, right)
        if not (same := _same(example, actual)).all():
            wrong = _first_wrong(example, actual, same)
            return wrong._replace(expected=f"one of several right results, such as {wrong.expected}")
    if right.shape == actual.shape:
        at, there = _first_element(actual, right)
        return Difference("values", f"another value at {list(at)}, by the operator's definition", there)
    return Difference("values", "values that meet the operator's definition", describe(actual, 64))


def _first_wrong(expected: Array, actual: Array, right: Array) -> Difference:
    if actual.size == 1:
        return Difference("values", describe(expected), describe(actual))
    at, there = _first_element(actual, right)
    whole = f", in {describe(expected)}" if actual.size <= _SHOWN_WHOLE else ""
    return Difference("values", f"{expected[at]!s} at {list(at)}{whole}", there)


def _first_element(actual: Array, right: Array) -> tuple[tuple[int, ...], str]:
    wrong = np.argwhere(~np.broadcast_to(right, actual.shape))
    at = tuple(wrong[0].tolist())
    if actual.size <= _SHOWN_WHOLE:
        return at, f"{actual[at]!s} there, in {describe(actual)}"
    return at, f"{actual[at]!s} there; {len(wrong)} of {actual.size} elements differ"


def describe(value: Any, limit: int = 8) -> str:
    """A value in one short line."""
    if isinstance(value, Close):
        value = value.rounded()
    if isinstance(value, Satisfying | Unread):
        return f"{NAME[value.dtype]}{list(value.shape)}"
    if isinstance(value, Sequence | list):
        items = value.items if isinstance(value, Sequence) else value
        return f"sequence [{', '.join([describe(item, limit) for item in items[:4]] + ['...'] * (len(items) > 4))}]"
    if isinstance(value, Optional):
        return f"optional {describe(value.value, limit)}"
    return value_text(value, limit)
