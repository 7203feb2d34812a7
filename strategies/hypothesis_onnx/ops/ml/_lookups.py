"""What the operators that look keys up share."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Map
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, STRING, Array, DType
from hypothesis_onnx.ops.ml._attributes import draw_keys, elements
from hypothesis_onnx.rules import Assumption, Refusable, Rule

SUFFIXES = {INT64: "int64", STRING: "string", FLOAT: "float"}


def draw_queries(draw: Draw, keys: Array) -> Array:
    return np.asarray(keys[draw.tensor(INT64, draw.shape(0, 3, limit=60), between=(0, len(keys) - 1))], keys.dtype)


def draw_lookup(draw: Draw, dtype: DType) -> tuple[Array, Array]:
    """Distinct keys, and a tensor of those and of others."""
    candidates = draw_keys(draw, dtype, draw.extent(low=1, high=33) + 2)
    return candidates[:-2], draw_queries(draw, candidates)


def look_up(queries: Array, keys: Array, values: Array, default: Any, identify: Callable[[Array], Any]) -> Array:
    table = dict(zip(identify(keys), values.tolist()))
    found = [table.get(query, default) for query in identify(queries.ravel())]
    return np.array(found, values.dtype).reshape(queries.shape)


def by_value(keys: Array) -> list[Any]:
    return [key if key == key else None for key in keys.tolist()]  # NaN matches every NaN


def by_bits(keys: Array) -> Any:
    return (keys.view(np.int32) if keys.dtype == FLOAT else keys).tolist()


def no_repeats(*names: str, queries: Callable[[Call], Array] | None = None, until: int = 1 << 30) -> list[Rule]:
    """Repeated keys leave the result open if they are among the `queries`, which by default are all keys."""

    def repeated(call: Call) -> set[Any]:
        return {key for name in names for key, count in Counter(by_value(elements(call, name))).items() if count > 1}

    def is_settled(call: Call) -> bool:
        keys = repeated(call)
        return not keys or bool(queries and keys.isdisjoint(by_value(queries(call).ravel())))

    return [
        Assumption("no-repeats", is_settled, "The spec does not say which of two equal keys counts.", until=until),
        Refusable(
            "no-idle-repeats",
            lambda call: not repeated(call),
            "The spec does not say that keys may repeat.",
            until=until,
        ),
    ]


def by_type(name: str, contents: Array) -> dict[str, Any]:
    """An attribute whose name tells its type."""
    return {name.format(SUFFIXES[contents.dtype]): contents}


def draw_default(draw: Draw, dtype: DType) -> dict[str, Any]:
    return {f"default_{SUFFIXES[dtype]}": draw.maybe(draw.tensor(dtype, ()).item())}


def translate(call: Call, integers: Array, strings: Array) -> Array:
    if call[0].dtype == STRING:
        return look_up(call[0], strings, integers, call.attr("default_int64"), by_value)
    return look_up(call[0], integers, strings, call.attr("default_string"), by_value)


def input_map(call: Call) -> Map:
    return call.inputs[0]  # type: ignore[no-any-return]


def draw_value_type(draw: Draw) -> DType:
    """Mostly float, the only type of values that ONNX Runtime's Python binding can pass in a map."""
    return draw.dtype(0) if draw.chance(0.03) else FLOAT
