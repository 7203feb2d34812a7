"""The ai.onnx.ml operators that prepare numeric features."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, Array
from hypothesis_onnx.generation.values import TAME_FLOAT_STYLES
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, draw_rows, elements, exactly_one, size, weights
from hypothesis_onnx.results import Close, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, is_empty, one_of, rank_between

_HAS_FEATURES = Assumption("X-features", lambda call: call[0].ndim, "The last axis of X holds the features.")


def array_feature_extractor_calls(draw: Draw) -> Call:
    width = draw.extent(low=1, high=33)
    count = draw.extent(low=1, high=17)
    return draw.call(
        draw.tensor(0, (*draw.shape(0, 3, limit=24), width)),
        draw.tensor(INT64, draw.choice(((count,), (count,), (), (1, count), (count, 2))), between=(0, width - 1)),
    )


def array_feature_extractor(call: Call) -> Array:
    # One example comes back as a batch of one, as in ONNX's reference implementation.
    rows = np.atleast_2d(call[0])
    fits((*rows.shape[:-1], call[1].size), rows.dtype)
    return rows[..., call[1].ravel()]


declare(
    ML + "ArrayFeatureExtractor",
    array_feature_extractor_calls,
    [
        rank_between(0, 1, name="X"),
        Assumption("indices-given", lambda call: call[1].size, "ONNX Runtime needs at least one index."),
        Rule(
            "indices-range",
            lambda call: call[1].min() >= 0 and call[1].max() < call[0].shape[-1],
            "The indices count from 0 along the last axis of X.",
        ),
    ],
    array_feature_extractor,
    extremes=True,
)

declare(
    ML + "Binarizer",
    lambda draw: draw.call(
        draw.tensor(0, draw.shape(), style=draw.choice((*TAME_FLOAT_STYLES, "vast"))),
        threshold=draw.choice((None, 1.0, 0.0, -0.5, 1000.0, math.inf, -math.inf)),
    ),
    [Assumption("no-nan", lambda call: not np.isnan(call[0]).any(), "ONNX Runtime refuses NaN by design.")],
    lambda call: np.asarray(call[0] > call.attr("threshold")).astype(call[0].dtype),
    extremes=True,
)


def feature_vectorizer_calls(draw: Draw) -> Call:
    rows = draw.extent(high=9)
    widths = [draw.extent(high=33) for _ in range(draw.integer(1, 4))]
    shapes = [(width,) if rows == 1 and draw.chance() else (rows, width) for width in widths]
    return draw.call(*[draw.tensor(0, shape) for shape in shapes], inputdimensions=widths)


def feature_vectorizer(call: Call) -> Array:
    return np.concatenate([np.atleast_2d(each).astype(FLOAT) for each in call.inputs], axis=1)


declare(
    ML + "FeatureVectorizer",
    feature_vectorizer_calls,
    [
        Rule(
            "inputs-rank",
            lambda call: all(each is not None and each.ndim for each in call.inputs),
            "Each input is 2-D, or 1-D and treated as [1, C].",
        ),
        Assumption("inputs-2d", lambda call: all(each.ndim <= 2 for each in call.inputs), "Each input is 2-D."),
        Rule(
            "inputs-rows",
            lambda call: len({each.shape[0] if each.ndim == 2 else 1 for each in call.inputs}) == 1,
            "The inputs are concatenated along the second dimension, so they agree in the first.",
        ),
        Assumption("sizes-given", lambda call: size(call, "inputdimensions"), "inputdimensions has no default."),
        Rule(
            "inputdimensions-sizes",
            lambda call: size(call, "inputdimensions") == len(call.inputs) and min(call.attr("inputdimensions")) >= 0,
            "inputdimensions holds the size of each input.",
        ),
        Assumption(
            "inputdimensions-match",
            lambda call: call.attr("inputdimensions") == [each.shape[-1] for each in call.inputs],
            "The spec does not say how an input is padded or cut to another size.",
        ),
    ],
    feature_vectorizer,
    extremes=True,
)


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


def normalizer_calls(draw: Draw) -> Call:
    return draw.call(draw.tensor(0, draw_rows(draw, draw.extent())), norm=draw.choice((None, "L1", "L2", "MAX")))


def normalizer(call: Call) -> Close:
    data = wide(call[0])
    if call.attr("norm") == "MAX":
        divisor = data.max(-1, keepdims=True, initial=-np.inf)
    else:
        divisor = np.linalg.norm(data, 1 if call.attr("norm") == "L1" else 2, axis=-1, keepdims=True)
    # The output type is float, in which squares beyond these bounds overflow or vanish.
    largest = np.abs(data).max(-1, keepdims=True, initial=0)
    free = ~(largest < 1e17) | ((largest > 0) & (np.minimum(largest, np.abs(divisor) + (divisor == 0)) < 1e-9))
    return Close(data / np.where(divisor == 0, 1, divisor), FLOAT, ulps=4 + data.shape[-1], slack=1e-9, free=free)


declare(
    ML + "Normalizer",
    normalizer_calls,
    [rank_between(0, 1, 2, name="X"), one_of("norm", "MAX", "L1", "L2")],
    normalizer,
    extremes=True,
)


def scaler_calls(draw: Draw) -> Call:
    shape = (101, 100) if draw.chance(0.02) else draw.shape(1, 3)
    count = draw.choice((1, shape[-1] or 1)) if len(shape) < 3 else 1
    return draw.call(draw.tensor(0, shape), offset=draw.tensor(FLOAT, (count,)), scale=draw.tensor(FLOAT, (count,)))


def scaler(call: Call) -> Close:
    data, offset, scale = wide(call[0]), weights(call, "offset"), weights(call, "scale")
    return Close((data - offset) * scale, FLOAT, scale=np.abs(data * scale))


declare(
    ML + "Scaler",
    scaler_calls,
    [
        Rule(
            "scale-offset-length",
            lambda call: size(call, "scale") == size(call, "offset"),
            "scale has the same length as offset.",
        ),
        Assumption("scale-given", lambda call: size(call, "scale"), "scale and offset have no defaults."),
        _HAS_FEATURES,
        Assumption(
            "X-rows",
            lambda call: size(call, "scale") == 1 or call[0].ndim <= 2,
            "The spec gives a scale per feature a meaning only for [N, F].",
        ),
        Rule(
            "scale-length",
            lambda call: size(call, "scale") in (1, call[0].shape[-1]),
            "scale holds one value, or one per feature.",
        ),
        NO_EMPTY_LIST,
    ],
    scaler,
)
