"""Imputer."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.ml._attributes import ML, elements, exactly_one, size
from hypothesis_onnx.rules import Assumption, Rule, excused, is_empty

_HAS_FEATURES = Assumption("X-features", lambda call: call[0].ndim, "The spec describes only an X of shape [*, F].")


def imputer_calls(draw: Draw) -> Call:
    shape = draw.shape(1, draw.choice((2, 2, 2, 4)))
    data = draw.tensor(0, shape)
    imputed = draw.tensor(0, (draw.choice((1, shape[-1] or 1)),))
    replaced = draw.maybe(data.flat[draw.integer(0, data.size - 1)] if data.size else 1, 0.8)
    if data.dtype == INT64:
        return draw.call(data, imputed_value_int64s=imputed, replaced_value_int64=replaced)
    return draw.call(data, imputed_value_floats=imputed, replaced_value_float=replaced)


def _imputer_kind(call: Call) -> str:
    return "int64" if call[0].dtype.kind == "i" else "float"


def imputer(call: Call) -> Array:
    data, kind = call[0], _imputer_kind(call)
    replaced = call.attr(f"replaced_value_{kind}")
    missing = np.isnan(data) if math.isnan(replaced) else data == replaced
    return np.where(missing, elements(call, f"imputed_value_{kind}s").astype(data.dtype), data)


declare(
    ML + "Imputer",
    imputer_calls,
    [
        exactly_one("imputed", "imputed_value_floats", "imputed_value_int64s"),
        _HAS_FEATURES,
        *excused(
            is_empty,
            Rule(
                "imputed-length",
                lambda call: size(call, f"imputed_value_{_imputer_kind(call)}s") in (1, call[0].shape[-1] or 1),
                "For X of shape [*, F], the imputed values have the type of X and their number is 1 or F.",
            ),
        ),
    ],
    imputer,
    extremes=True,
)
