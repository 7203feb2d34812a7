"""CategoryMapper."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, STRING
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, draw_keys, elements, is_given, size
from hypothesis_onnx.ops.ml._lookups import draw_default, draw_lookup, no_repeats, translate
from hypothesis_onnx.rules import Rule


def category_mapper_calls(draw: Draw) -> Call:
    keys, queries = draw_lookup(draw, draw.dtype(0))
    values = draw_keys(draw, INT64 if keys.dtype == STRING else STRING, len(keys))
    integers, strings = (values, keys) if keys.dtype == STRING else (keys, values)
    return draw.call(queries, cats_int64s=integers, cats_strings=strings, **draw_default(draw, values.dtype))


declare(
    ML + "CategoryMapper",
    category_mapper_calls,
    [
        Rule(
            "categories-length",
            lambda call: size(call, "cats_int64s") == size(call, "cats_strings"),
            "cats_int64s and cats_strings have the same length.",
        ),
        is_given("cats_int64s"),
        NO_EMPTY_LIST,
        *no_repeats("cats_int64s", "cats_strings", queries=lambda call: call[0]),
    ],
    lambda call: translate(call, elements(call, "cats_int64s"), elements(call, "cats_strings")),
)
