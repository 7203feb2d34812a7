"""DictVectorizer."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Map
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array, element_dtype
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, draw_keys, elements
from hypothesis_onnx.ops.ml._lookups import SUFFIXES, by_type, by_value, draw_value_type, input_map, look_up, no_repeats
from hypothesis_onnx.rules import Rule


def dict_vectorizer_calls(draw: Draw) -> Call:
    dtype = element_dtype(draw.type(0).partition(",")[0])
    vocabulary = draw_keys(draw, dtype, draw.extent(low=1, high=33))
    keys = vocabulary[draw.integer(0, len(vocabulary) - 1) :: -draw.integer(1, 2)]
    values = draw.tensor(draw_value_type(draw), keys.shape)
    return draw.call(Map(keys, values), **by_type("{}_vocabulary", vocabulary))


def _vocabulary(call: Call) -> Array:
    return elements(call, f"{SUFFIXES[input_map(call).keys.dtype]}_vocabulary")


def dict_vectorizer(call: Call) -> Array:
    keys, values = input_map(call).keys, input_map(call).values
    # A map is one example. The spec says 1-D, but converters rely on a batch of one.
    return look_up(_vocabulary(call)[None], keys, values, "" if values.dtype == STRING else 0, by_value)


declare(
    ML + "DictVectorizer",
    dict_vectorizer_calls,
    [
        NO_EMPTY_LIST,
        Rule("vocabulary-type", lambda call: _vocabulary(call).size, "The vocabulary has the type of the keys."),
        Rule(
            "one-vocabulary",
            lambda call: len(call.attrs) == 1,
            "One and only one of the vocabularies is defined.",
            lenient=True,
        ),
        *no_repeats("int64_vocabulary", "string_vocabulary", queries=lambda call: input_map(call).keys),
        Rule(
            "keys-known",
            lambda call: set(input_map(call).keys.tolist()) <= set(_vocabulary(call).tolist()),
            "All keys of the input must be present in the vocabulary.",
            lenient=True,
        ),
    ],
    dict_vectorizer,
    extremes=True,
)
