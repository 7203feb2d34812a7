"""FeatureVectorizer."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.ops.ml._attributes import ML
from hypothesis_onnx.rules import Rule


def feature_vectorizer_calls(draw: Draw) -> Call:
    rows = draw.extent(high=9)
    widths = [draw.extent(high=33) for _ in range(draw.integer(1, 4))]
    shapes = [(width,) if rows == 1 and draw.chance() else (rows, width) for width in widths]
    return draw.call(
        *[draw.tensor(0, shape) for shape in shapes], inputdimensions=None if draw.chance(0.01) else widths
    )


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
        Rule("inputs-2d", lambda call: all(each.ndim <= 2 for each in call.inputs), "Each input is 2-D.", lenient=True),
        Rule(
            "inputs-rows",
            lambda call: len({each.shape[0] if each.ndim == 2 else 1 for each in call.inputs}) == 1,
            "The inputs are concatenated along the second dimension, so they agree in the first.",
        ),
        Rule(
            "inputdimensions-sizes",
            lambda call: (
                (sizes := call.attrs.get("inputdimensions")) is None
                or (len(sizes) == len(call.inputs) and min(sizes) >= 0)
            ),
            "inputdimensions holds the size of each input.",
        ),
        Rule(
            "inputdimensions-match",
            lambda call: call.attrs.get("inputdimensions") in (None, [each.shape[-1] for each in call.inputs]),
            "inputdimensions holds the size of each input.",
            lenient=True,
        ),
    ],
    feature_vectorizer,
    extremes=True,
)
