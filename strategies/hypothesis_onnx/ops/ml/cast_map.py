"""CastMap."""

import re
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Map
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, STRING, Array, DType
from hypothesis_onnx.ops.ml._attributes import (
    ML,
    draw_keys,
)
from hypothesis_onnx.ops.ml._lookups import draw_value_type, input_map
from hypothesis_onnx.results import Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Rule, one_of

_CAST_TYPES = {"TO_FLOAT": FLOAT, "TO_INT64": INT64, "TO_STRING": STRING}
_NUMERALS = ("1", "0", "-1", "12", "007", "16777217", "4294967297", "-9223372036854775808")


def cast_map_calls(draw: Draw) -> Call:
    count = draw.extent(low=1, high=17)
    sparse = draw.chance()
    keys = np.cumsum(draw.integers(count, 1, 3)) - 1 if sparse else draw_keys(draw, INT64, count)
    if sparse and draw.chance(0.02):  # the generic mutations do not look inside a map
        keys[0] = -1
    if draw_value_type(draw) == STRING:
        values = np.array([draw.choice(_NUMERALS) for _ in range(count)], STRING)
    else:
        values = draw.tensor(FLOAT, (count,))
    return draw.call(
        Map(keys, values),
        cast_to=draw.choice((None, *_CAST_TYPES)),
        map_form="SPARSE" if sparse else draw.maybe("DENSE"),
        max_map=keys[-1] + draw.integer(1, 3) if sparse else None,
    )


def _cast(values: Array, dtype: DType) -> Array:
    if values.dtype == dtype:
        return values
    if values.dtype == STRING:
        if not all(re.fullmatch(r"-?[0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63 for text in values):
            raise UnspecifiedError("the spec does not say which strings are numbers")
        return np.array([int(text) for text in values], INT64).astype(dtype)
    if not (np.abs(values) < 2.0**63).all():
        raise UnspecifiedError("a cast has no result for NaN or beyond the range of int64")
    return values.astype(dtype)


def cast_map(call: Call) -> Array | Satisfying:
    order = np.argsort(input_map(call).keys)
    keys, values = input_map(call).keys[order], input_map(call).values[order]
    dtype, sparse = _CAST_TYPES[call.attr("cast_to")], call.attr("map_form") == "SPARSE"
    # A map is one example, so runtimes return a batch of one.
    shape = fits((1, call.attr("max_map") if sparse else len(keys)), dtype)
    positions = keys if sparse else slice(None)
    if dtype != STRING:
        result = np.zeros(shape, dtype)
        result[0, positions] = _cast(values, dtype)
        return result

    # The spec fixes neither the padding of strings nor how a float is printed.
    def check(actual: Array, _: list[Any]) -> bool:
        texts = actual[0, positions]
        if values.dtype == STRING:
            return bool((texts == values).all())
        try:
            return np.allclose(wide(texts), values, rtol=1e-5, atol=1e-6, equal_nan=True)
        except ValueError:  # a text that is no number
            return False

    return Satisfying(STRING, shape, check)


declare(
    ML + "CastMap",
    cast_map_calls,
    [
        one_of("cast_to", *_CAST_TYPES),
        one_of("map_form", "DENSE", "SPARSE"),
        Rule(
            "keys-range",
            lambda call: (
                call.attr("map_form") == "DENSE"
                or (call.attr("max_map") > 0 and all(0 <= key < call.attr("max_map") for key in input_map(call).keys))
            ),
            "With sparse packing, a key is an index of the output and cannot exceed max_map - 1.",
        ),
    ],
    cast_map,
)
