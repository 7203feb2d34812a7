"""LabelEncoder."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, STRING, Array, DType
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, draw_keys, elements, exactly_one, size
from hypothesis_onnx.ops.ml._lookups import (
    SUFFIXES,
    by_bits,
    by_value,
    draw_default,
    draw_lookup,
    look_up,
    no_repeats,
    translate,
)
from hypothesis_onnx.results import UnspecifiedError
from hypothesis_onnx.rules import Assumption, Rule

_KEYS = ("keys_int64s", "keys_strings", "keys_floats", "keys_tensor")
_VALUES = ("values_int64s", "values_strings", "values_floats", "values_tensor")


def label_encoder_calls(draw: Draw) -> Call:
    keys, queries = draw_lookup(draw, draw.dtype("T1"))
    if draw.opset == 1:
        if keys.dtype == STRING:
            return draw.call(queries, classes_strings=keys, **draw_default(draw, INT64))
        return draw.call(queries, classes_strings=draw_keys(draw, STRING, len(keys)), **draw_default(draw, STRING))
    if draw.opset >= 4 and draw.chance(0.05):
        keys = np.append(keys, keys[:1])
    values = draw.tensor("T2", keys.shape)
    attrs: dict[str, Any] = {}
    for role, contents in (("keys", keys), ("values", values)):
        as_tensor = contents.dtype not in SUFFIXES or (draw.has("keys_tensor") and draw.chance(0.3))
        attrs[f"{role}_tensor" if as_tensor else f"{role}_{SUFFIXES[contents.dtype]}s"] = contents
    if "values_tensor" in attrs:
        return draw.call(queries, default_tensor=draw.maybe(draw.tensor("T2", (1,))), **attrs)
    return draw.call(queries, **attrs, **draw_default(draw, values.dtype))


def _label_default(call: Call, dtype: DType) -> Any:
    if "default_tensor" in call.attrs:
        return call.attrs["default_tensor"].item()
    name = "default_string" if dtype == STRING else "default_float" if dtype in FLOATS else "default_int64"
    if name in call.attrs and dtype not in SUFFIXES:
        raise UnspecifiedError(f"{name} has another type than the values")
    return call.attr(name)


def label_encoder(call: Call) -> Array:
    if call.opset == 1:
        return translate(call, np.arange(size(call, "classes_strings")), elements(call, "classes_strings"))
    values = elements(call, *_VALUES)
    identify = by_bits if call.opset < 4 else by_value
    return look_up(call[0], elements(call, *_KEYS), values, _label_default(call, values.dtype), identify)


declare(
    ML + "LabelEncoder",
    label_encoder_calls,
    [
        NO_EMPTY_LIST,
        Assumption("classes-given", lambda call: "classes_strings" in call.attrs, "classes has no default.", until=1),
        exactly_one("keys", *_KEYS, since=2),
        exactly_one("values", *_VALUES, since=2),
        Rule(
            "keys-values",
            lambda call: (
                (keys := elements(call, *_KEYS)).dtype == call[0].dtype and keys.size == elements(call, *_VALUES).size
            ),
            "The keys have the type of X, and there are as many values as keys.",
            since=2,
        ),
        Rule(
            "default-single",
            lambda call: (
                (default := call.attrs.get("default_tensor")) is None
                or (default.size == 1 and default.dtype == elements(call, *_VALUES).dtype)
            ),
            "default_tensor holds one element of the type of the values.",
            since=4,
        ),
        Rule(
            "tensors-flat",
            lambda call: all(value.ndim == 1 for value in call.attrs.values() if isinstance(value, np.ndarray)),
            "Keys, values and default are encoded as 1-D tensors.",
            since=4,
            lenient=True,
        ),
        *no_repeats("classes_strings", *_KEYS, queries=lambda call: call[0], until=3),
    ],
    label_encoder,
    extremes=True,
)
