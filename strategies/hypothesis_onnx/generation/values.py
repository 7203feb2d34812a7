"""Adversarial tensor contents.

Each style is a fixed pool of elements per type, and a tensor is a read-only window into one. So a tensor of any
size costs two draws and no filling.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import BOOL, FLOATS, INTEGERS, STRING, Array, DType

POOL_SIZE = 4096
# Beyond this, sums and products of a few elements overflow float32.
TAME_LIMIT = 1e9

Generator = np.random.Generator

_TAME_FLOATS: dict[str, Callable[[Generator], Any]] = {
    "whole": lambda rng: rng.integers(-4, 9, POOL_SIZE),
    "normal": lambda rng: rng.normal(size=POOL_SIZE),
    "distinct": lambda rng: np.resize(rng.permutation(251) - 100, POOL_SIZE) / 8,
    "ties": lambda rng: rng.integers(-12, 13, POOL_SIZE) / 2,
    "negative": lambda rng: -rng.uniform(0.25, 9, POOL_SIZE),
    "positive": lambda rng: rng.uniform(0.05, 4, POOL_SIZE),
    "offset": lambda rng: 1000 + rng.normal(size=POOL_SIZE),
    "sparse": lambda rng: rng.normal(size=POOL_SIZE) * (rng.random(POOL_SIZE) < 0.3),
    "spread": lambda rng: rng.normal(size=POOL_SIZE) * 10 ** rng.uniform(-3, 2, POOL_SIZE),
}
_WORDS = ("a", "b", "ab", "", " ", "A", "a b", "the", "The cat", "é", "ß", "日本", "0", "-1", "1.5", "x,y", "a" * 40)

TAME_FLOAT_STYLES = ("whole", "normal", *_TAME_FLOATS)
# "special" holds NaN, infinities and the ends of the range. "vast" spreads magnitudes over the whole range.
FLOAT_STYLES = (*TAME_FLOAT_STYLES, "special", "special", "vast")
TAME_INTEGER_STYLES = ("whole", "whole", "bytes", "bits", "negative")
INTEGER_STYLES = (*TAME_INTEGER_STYLES, "limits", "limits", "words", "any")
LONG_STYLES = (*INTEGER_STYLES, "words", "words", "words")
BYTE_STYLES = ("whole", "any", "any", "limits")

_tame_pools: set[int] = set()


@cache
def styles(dtype: DType, extremes: bool) -> tuple[str, ...]:
    """The styles that suit a type, simplest first."""
    if dtype in FLOATS:
        return FLOAT_STYLES if extremes else TAME_FLOAT_STYLES
    if dtype in INTEGERS:
        if dtype.itemsize == 1:
            return BYTE_STYLES
        return TAME_INTEGER_STYLES if not extremes else LONG_STYLES if dtype.itemsize == 8 else INTEGER_STYLES
    return ("whole", "sparse")


@cache
def pool(dtype: DType, style: str) -> Array:
    rng = np.random.default_rng(list(style.encode()))
    if dtype == STRING:
        elements = np.array(_WORDS[: 3 if style == "whole" else None], object)
        elements = elements[rng.integers(len(elements), size=POOL_SIZE)]
    elif dtype == BOOL:
        elements = rng.random(POOL_SIZE) < (0.5 if style == "whole" else 0.1)
    elif dtype in INTEGERS:
        elements = _integers(rng, dtype, style)
    else:
        with np.errstate(all="ignore"):
            elements = _floats(rng, dtype, style).astype(dtype)
            if dtype in FLOATS and is_tame(elements):
                _tame_pools.add(id(elements))
    elements.flags.writeable = False
    return elements


@lru_cache(maxsize=4096)
def bounded_pool(dtype: DType, low: float, high: float) -> Array:
    """Elements from `low` to `high` inclusive, with both ends frequent."""
    fractions = _fractions()
    if dtype in FLOATS:
        elements = (low + fractions * (high - low)).astype(dtype)
    else:
        elements = (np.minimum(fractions * (high - low + 1), high - low).astype(np.int64) + int(low)).astype(dtype)
    elements.flags.writeable = False
    return elements


@cache
def _fractions() -> Array:
    return np.clip(np.random.default_rng(0).uniform(-0.04, 1.04, 1021), 0, 1)


def is_tame(array: Array) -> bool:
    """Whether a float tensor is free of NaN, infinities and values that overflow in ordinary arithmetic."""
    if id(array.base) in _tame_pools or not array.size:
        return True
    return bool(np.abs(array.astype(np.float64)).max() <= TAME_LIMIT)


def _floats(rng: Generator, dtype: DType, style: str) -> Array:
    if style in _TAME_FLOATS:
        values = np.asarray(_TAME_FLOATS[style](rng), np.float64)
        return values.clip(-dtypes.largest(dtype), dtypes.largest(dtype)) if dtype in FLOATS else values
    top, tiny = dtypes.largest(dtype), dtypes.smallest_normal(dtype)
    if style == "vast":
        magnitudes = np.exp(rng.uniform(np.log(tiny), np.log(top), POOL_SIZE))
        return np.where(rng.random(POOL_SIZE) < 0.5, magnitudes, -magnitudes)
    edges = [np.inf, -np.inf, np.nan, 0.0, -0.0, top, -top, tiny, tiny / 4, 1, -1, 0.5, 2.0**31, 88.8, -104, 2.0**24]
    return np.where(rng.random(POOL_SIZE) < 0.4, rng.choice(edges, POOL_SIZE), rng.normal(size=POOL_SIZE))


def _integers(rng: Generator, dtype: DType, style: str) -> Array:
    low, high = dtypes.integer_range(dtype)
    holder = np.uint64 if low == 0 else np.int64
    if style == "any":
        return rng.integers(low, high, POOL_SIZE, holder, endpoint=True).astype(dtype)
    candidates = {
        "whole": range(-4, 9),
        "bytes": range(-100, 101),
        "bits": range(2),
        "negative": range(-9, 0) if low else range(1, 10),
        "limits": [low, low + 1, high - 1, high, high // 2, high // 2 + 1, -1, 0, 1, 2],
        "words": [sign * 2**bit + step for bit in (15, 24, 31, 32, 53) for sign in (1, -1) for step in (-1, 0, 1, 5)]
        + [0, 5, 100, 3 * 2**30],
    }["whole" if style in _TAME_FLOATS else style]  # a graph's near miss can turn a motif's floats into integers
    in_range = np.array([each for each in candidates if low <= each <= high], holder)
    return np.asarray(rng.choice(in_range, POOL_SIZE)).astype(dtype)
