"""The ai.onnx.ml operators that look categories up, or convert between maps and tensors."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Map
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, STRING, Array, DType, element_dtype
from hypothesis_onnx.ops.ml._attributes import (
    ML,
    NO_EMPTY_LIST,
    distinct,
    draw_keys,
    draw_rows,
    elements,
    exactly_one,
    is_given,
    size,
)
from hypothesis_onnx.results import Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, one_of, rank_between

_SUFFIXES = {INT64: "int64", STRING: "string", FLOAT: "float"}
_KEYS = ("keys_int64s", "keys_strings", "keys_floats", "keys_tensor")
_VALUES = ("values_int64s", "values_strings", "values_floats", "values_tensor")
_CAST_TYPES = {"TO_FLOAT": FLOAT, "TO_INT64": INT64, "TO_STRING": STRING}
_NUMERALS = ("1", "0", "-1", "12", "007", "16777217", "4294967297", "-9223372036854775808")


def _draw_queries(draw: Draw, keys: Array) -> Array:
    return np.asarray(keys[draw.tensor(INT64, draw.shape(0, 3, limit=60), between=(0, len(keys) - 1))], keys.dtype)


def _draw_lookup(draw: Draw, dtype: DType) -> tuple[Array, Array]:
    """Distinct keys, and a tensor of those and of others."""
    candidates = draw_keys(draw, dtype, draw.extent(low=1, high=33) + 2)
    return candidates[:-2], _draw_queries(draw, candidates)


def _look_up(queries: Array, keys: Array, values: Array, default: Any, identify: Callable[[Array], Any]) -> Array:
    table = dict(zip(identify(keys), values.tolist()))
    found = [table.get(query, default) for query in identify(queries.ravel())]
    return np.array(found, values.dtype).reshape(queries.shape)


def _by_value(keys: Array) -> list[Any]:
    return [key if key == key else None for key in keys.tolist()]  # NaN matches every NaN


def _by_bits(keys: Array) -> Any:
    return (keys.view(np.int32) if keys.dtype == FLOAT else keys).tolist()


def _no_repeats(*names: str, until: int = 1 << 30) -> Assumption:
    return Assumption(
        "no-repeats",
        lambda call: all(distinct(_by_value(elements(call, name))) for name in names if name in call.attrs),
        "The spec does not say which of two equal keys counts.",
        until=until,
    )


def _by_type(name: str, contents: Array) -> dict[str, Any]:
    """An attribute whose name tells its type."""
    return {name.format(_SUFFIXES[contents.dtype]): contents}


def _draw_default(draw: Draw, dtype: DType) -> dict[str, Any]:
    return {f"default_{_SUFFIXES[dtype]}": draw.maybe(draw.tensor(dtype, ()).item())}


def _translate(call: Call, integers: Array, strings: Array) -> Array:
    if call[0].dtype == STRING:
        return _look_up(call[0], strings, integers, call.attr("default_int64"), _by_value)
    return _look_up(call[0], integers, strings, call.attr("default_string"), _by_value)


def category_mapper_calls(draw: Draw) -> Call:
    keys, queries = _draw_lookup(draw, draw.dtype(0))
    values = draw_keys(draw, INT64 if keys.dtype == STRING else STRING, len(keys))
    integers, strings = (values, keys) if keys.dtype == STRING else (keys, values)
    return draw.call(queries, cats_int64s=integers, cats_strings=strings, **_draw_default(draw, values.dtype))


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
        _no_repeats("cats_int64s", "cats_strings"),
    ],
    lambda call: _translate(call, elements(call, "cats_int64s"), elements(call, "cats_strings")),
)


def label_encoder_calls(draw: Draw) -> Call:
    keys, queries = _draw_lookup(draw, draw.dtype("T1"))
    if draw.opset == 1:
        if keys.dtype == STRING:
            return draw.call(queries, classes_strings=keys, **_draw_default(draw, INT64))
        return draw.call(queries, classes_strings=draw_keys(draw, STRING, len(keys)), **_draw_default(draw, STRING))
    if draw.opset >= 4 and draw.chance(0.05):
        keys = np.append(keys, keys[:1])
    values = draw.tensor("T2", keys.shape)
    attrs: dict[str, Any] = {}
    for role, contents in (("keys", keys), ("values", values)):
        as_tensor = contents.dtype not in _SUFFIXES or (draw.has("keys_tensor") and draw.chance(0.3))
        attrs[f"{role}_tensor" if as_tensor else f"{role}_{_SUFFIXES[contents.dtype]}s"] = contents
    if "values_tensor" in attrs:
        return draw.call(queries, default_tensor=draw.maybe(draw.tensor("T2", (1,))), **attrs)
    return draw.call(queries, **attrs, **_draw_default(draw, values.dtype))


def _label_default(call: Call, dtype: DType) -> Any:
    if "default_tensor" in call.attrs:
        return call.attrs["default_tensor"].item()
    name = "default_string" if dtype == STRING else "default_float" if dtype in FLOATS else "default_int64"
    if name in call.attrs and dtype not in _SUFFIXES:
        raise UnspecifiedError(f"{name} has another type than the values")
    return call.attr(name)


def label_encoder(call: Call) -> Array:
    if call.opset == 1:
        return _translate(call, np.arange(size(call, "classes_strings")), elements(call, "classes_strings"))
    values = elements(call, *_VALUES)
    identify = _by_bits if call.opset < 4 else _by_value
    return _look_up(call[0], elements(call, *_KEYS), values, _label_default(call, values.dtype), identify)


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
        Assumption(
            "tensors-flat",
            lambda call: all(value.ndim == 1 for value in call.attrs.values() if isinstance(value, np.ndarray)),
            "Keys, values and default are encoded as 1-D tensors.",
            since=4,
        ),
        _no_repeats("classes_strings", *_KEYS, until=3),
    ],
    label_encoder,
    extremes=True,
)


def one_hot_encoder_calls(draw: Draw) -> Call:
    dtype, zeros = draw.dtype(0), draw.choice((None, 1, 0))
    keys, queries = _draw_lookup(draw, STRING if dtype == STRING else INT64)
    if dtype in FLOATS:
        keys = np.unique(keys % 1000 - 4)
        queries = np.asarray(queries % 1000 - 4)
    if zeros == 0:
        queries = _draw_queries(draw, keys)
    if dtype in FLOATS:
        # The cast to an integer drops the fraction.
        queries = np.asarray(queries + np.sign(queries) * draw.choice((0, 0.5, 0.75)), dtype)
    return draw.call(queries, zeros=zeros, **_by_type("cats_{}s", keys))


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
        Assumption("cats-type", lambda call: _categories(call).size, "The categories have the kind of X."),
        NO_EMPTY_LIST,
        _no_repeats("cats_int64s", "cats_strings"),
        flags("zeros"),
        Assumption(
            "castable",
            lambda call: call[0].dtype not in FLOATS or (np.abs(call[0]) < 2.0**63).all(),
            "X is cast to integers, which has no result for NaN or beyond their range.",
        ),
        Rule(
            "category-known",
            lambda call: call.attr("zeros") or not call[0].size or _encoded(call).any(-1).all(),
            "If zeros is 0 and a category is not found, the operator fails.",
        ),
    ],
    _encoded,
    extremes=True,
)


def _map(call: Call) -> Map:
    return call.inputs[0]  # type: ignore[no-any-return]


def _draw_value_type(draw: Draw) -> DType:
    """Mostly float, the only type of values that ONNX Runtime's Python binding can pass in a map."""
    return draw.dtype(0) if draw.chance(0.03) else FLOAT


def cast_map_calls(draw: Draw) -> Call:
    count = draw.extent(low=1, high=17)
    sparse = draw.chance()
    keys = np.cumsum(draw.integers(count, 1, 3)) - 1 if sparse else draw_keys(draw, INT64, count)
    if _draw_value_type(draw) == STRING:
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
    order = np.argsort(_map(call).keys)
    keys, values = _map(call).keys[order], _map(call).values[order]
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
        return np.allclose(wide(texts), values, rtol=1e-5, atol=1e-6, equal_nan=True)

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
                or (call.attr("max_map") > 0 and all(0 <= key < call.attr("max_map") for key in _map(call).keys))
            ),
            "With sparse packing, a key is an index of the output and cannot exceed max_map - 1.",
        ),
    ],
    cast_map,
)


def dict_vectorizer_calls(draw: Draw) -> Call:
    dtype = element_dtype(draw.type(0).partition(",")[0])
    vocabulary = draw_keys(draw, dtype, draw.extent(low=1, high=33))
    keys = vocabulary[draw.integer(0, len(vocabulary) - 1) :: -draw.integer(1, 2)]
    values = draw.tensor(_draw_value_type(draw), keys.shape)
    return draw.call(Map(keys, values), **_by_type("{}_vocabulary", vocabulary))


def _vocabulary(call: Call) -> Array:
    return elements(call, f"{_SUFFIXES[_map(call).keys.dtype]}_vocabulary")


def dict_vectorizer(call: Call) -> Array:
    keys, values = _map(call).keys, _map(call).values
    # A map is one example. The spec says 1-D, but converters rely on a batch of one.
    return _look_up(_vocabulary(call)[None], keys, values, "" if values.dtype == STRING else 0, _by_value)


declare(
    ML + "DictVectorizer",
    dict_vectorizer_calls,
    [
        NO_EMPTY_LIST,
        Rule("vocabulary-type", lambda call: _vocabulary(call).size, "The vocabulary has the type of the keys."),
        Assumption("one-vocabulary", lambda call: len(call.attrs) == 1, "Runtimes ignore the other vocabulary."),
        _no_repeats("int64_vocabulary", "string_vocabulary"),
        Assumption(
            "keys-known",
            lambda call: set(_map(call).keys.tolist()) <= set(_vocabulary(call).tolist()),
            "Every key is in the vocabulary; runtimes commonly drop others.",
        ),
    ],
    dict_vectorizer,
    extremes=True,
)


def zip_map_calls(draw: Draw) -> Call:
    labels = draw_keys(draw, draw.choice((INT64, STRING)), draw.extent(low=1, high=17))
    scores = draw.tensor(FLOAT, draw_rows(draw, len(labels), many=20))
    return draw.call(scores, **_by_type("classlabels_{}s", labels))


def _zip_labels(call: Call) -> Array:
    return elements(call, "classlabels_int64s", "classlabels_strings")


def zip_map(call: Call) -> list[Map]:
    labels = _zip_labels(call)
    order = np.argsort(labels)
    return [Map(labels[order], row) for row in np.atleast_2d(call[0])[:, order]]


declare(
    ML + "ZipMap",
    zip_map_calls,
    [
        exactly_one("classlabels", "classlabels_int64s", "classlabels_strings"),
        rank_between(0, 1, 2, name="X"),
        Rule("columns", lambda call: call[0].shape[-1] == _zip_labels(call).size, "X has as many columns as keys."),
        NO_EMPTY_LIST,
        _no_repeats("classlabels_int64s", "classlabels_strings"),
    ],
    zip_map,
    extremes=True,
)
