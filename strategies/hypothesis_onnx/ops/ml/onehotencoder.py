"""OneHotEncoder."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, STRING, Array
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, elements, exactly_one
from hypothesis_onnx.ops.ml._lookups import by_type, draw_lookup, draw_queries, no_repeats
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Assumption, Rule, flags


def one_hot_encoder_calls(draw: Draw) -> Call:
    dtype, zeros = draw.dtype(0), draw.choice((None, 1, 0))
    keys, queries = draw_lookup(draw, STRING if dtype == STRING else INT64)
    if dtype in FLOATS:
        keys = np.unique(keys % 1000 - 4)
        queries = np.asarray(queries % 1000 - 4)
    if zeros == 0:
        queries = draw_queries(draw, keys)
    if dtype in FLOATS:
        # The cast to an integer drops the fraction.
        queries = np.asarray(queries + np.sign(queries) * draw.choice((0, 0.5, 0.75)), dtype)
    return draw.call(queries, zeros=zeros, **by_type("cats_{}s", keys))


def _categories(call: Call) -> Array:
    return elements(call, "cats_strings" if call[0].dtype == STRING else "cats_int64s")


def _encoded(call: Call) -> Array:
    categories = _categories(call)
    fits((*call[0].shape, categories.size), FLOAT)
    return np.asarray(call[0].astype(categories.dtype)[..., None] == categories, FLOAT)


declare(
    ML + "OneHotEncoder",
    one_hot_encoder_calls,
    [
        exactly_one("cats", "cats_int64s", "cats_strings"),
        Assumption(
            "cats-type",
            lambda call: _categories(call).size,
            "The spec does not say what happens when the categories are not of the kind of X.",
        ),
        NO_EMPTY_LIST,
        flags("zeros"),
        Assumption(
            "castable",
            lambda call: call[0].dtype not in FLOATS or (np.abs(call[0]) < 2.0**63).all(),
            "X is cast to integers, which has no result for NaN or beyond their range.",
        ),
        *no_repeats("cats_int64s", "cats_strings", queries=lambda call: call[0].astype(_categories(call).dtype)),
        Rule(
            "category-known",
            lambda call: call.attr("zeros") or not call[0].size or _encoded(call).any(-1).all(),
            "If zeros is 0 and a category is not found, the operator fails.",
        ),
    ],
    _encoded,
    extremes=True,
)
