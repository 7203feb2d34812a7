"""What the ai.onnx.ml operators share: they keep a trained model in list attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Floats, Strings
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, INT64_MAX, INT64_MIN, STRING, Array, DType
from hypothesis_onnx.generation.thresholds import threshold_extent
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.results import UnspecifiedError
from hypothesis_onnx.rules import Assumption, Rule, rank_between

ML = "ai.onnx.ml::"

_LIST_TYPES: dict[type, DType] = {list: INT64, Floats: FLOAT, Strings: STRING}
_STRING_KEYS = ("a", "b", "ab", "", " ", "A", "é", "日本", "0", "_Unused", "a" * 40)
_INTEGER_KEYS = (0, 1, 2, 3, -1, 7, 2**31, 2**32, 2**32 + 1, 2**53 + 1, INT64_MAX, INT64_MIN)
_FLOAT_KEYS = (0.0, 1.0, 2.0, -1.0, 0.5, 2.0**-140, 2.0**100, math.inf, -math.inf, math.nan)


def draw_keys(draw: Draw, dtype: DType, count: int) -> Array:
    """Distinct keys or labels."""
    keys: list[Any] = list(_STRING_KEYS if dtype == STRING else _FLOAT_KEYS if dtype in FLOATS else _INTEGER_KEYS)
    keys += [f"key{number}" if dtype == STRING else number for number in range(8, 8 + count - len(keys))]
    return np.array([keys.pop(draw.integer(0, len(keys) - 1)) for _ in range(count)], dtype)


def draw_rows(draw: Draw, features: int, *, many: int = 130) -> tuple[int, ...]:
    """The shape of a batch of examples, or of one example. `many` rows cross the kernel's threshold for batching."""
    if draw.chance(0.12):
        return (features,)
    if draw.room:
        return threshold_extent(
            draw, min(max(draw.room // features, many), 1 << 14) >> draw.choice((0, 0, 3))
        ), features
    return (many if features < 9 and draw.chance(0.03) else draw.extent(high=17), features)


def size(call: Call, name: str) -> int:
    """The number of elements of a list or tensor attribute; 0 if it is left out."""
    value = call.attrs.get(name, ())
    return value.size if isinstance(value, np.ndarray) else len(value)


def elements(call: Call, *names: str) -> Array:
    """The first of these list or tensor attributes that has elements, as a flat array."""
    for name in names:
        if size(call, name):
            value = call.attrs[name]
            if isinstance(value, np.ndarray):
                return value.ravel()
            return np.array(value, _LIST_TYPES[type(value)])
    return np.empty(0, FLOAT)


def weights(call: Call, *names: str) -> Array:
    """Like `elements`, in float64, for values that enter arithmetic."""
    values = elements(call, *names).astype(np.float64)
    if values.size and not np.abs(values).max() <= TAME_LIMIT:
        raise UnspecifiedError(f"{names[0]} holds NaN, an infinity or a value that overflows")
    return values


def distinct(items: Sequence[Any]) -> bool:
    return len(set(items)) == len(items)


def exactly_one(group: str, *names: str, since: int = 1) -> Rule:
    return Rule(
        f"{group}-exclusive",
        lambda call: sum(size(call, name) > 0 for name in names) == 1,
        f"One and only one of {', '.join(names)} is defined.",
        since=since,
    )


def holds_count(name: str, count: Callable[[Call], int], described: str) -> tuple[Rule, Rule]:
    """An attribute has the length that the rest of the call implies. Ignoring a surplus is lenient."""
    source = f"{name} holds {described}."
    return (
        Rule(f"{name}-length", lambda call: size(call, name) >= count(call), source),
        Rule(f"{name}-surplus", lambda call: size(call, name) == count(call), source, lenient=True),
    )


def list_flags(*names: str) -> Assumption:
    """As `flags`, for lists."""

    def readings(call: Call) -> list[dict[str, Any]]:
        given = [name for name in names if name in call.attrs]
        return [
            call.attrs | {name: [flag if flag in (0, 1) else other for flag in call.attrs[name]] for name in given}
            for other in (1, 0)
        ]

    return Assumption(
        "flag-values",
        lambda call: all({*call.attrs.get(name, ())} <= {0, 1} for name in names),
        "The spec gives a meaning only to 0 and 1 for the flags of nodes.",
        readings=readings,
    )


def is_given(name: str) -> Assumption:
    return Assumption(f"{name}-given", lambda call: name in call.attrs, f"The spec gives {name} no default.")


NO_EMPTY_LIST = Assumption(
    "no-empty-list",
    lambda call: all(size(call, name) for name, value in call.attrs.items() if isinstance(value, (list, np.ndarray))),
    "The spec does not say whether an empty list counts as defined.",
)
ROWS_OF_FEATURES = (
    rank_between(0, 1, name="X"),
    Assumption(
        "X-rows", lambda call: call[0].ndim <= 2, "The spec gives no meaning to an X with more axes than [N, F]."
    ),
)
