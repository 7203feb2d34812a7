"""ArrayFeatureExtractor."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.ops.ml._attributes import ML
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Rule, rank_between


def array_feature_extractor_calls(draw: Draw) -> Call:
    width = draw.extent(low=1, high=33)
    count = 0 if draw.chance(0.01) else draw.extent(low=1, high=17)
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
        Rule(
            "indices-range",
            lambda call: ((call[1] >= 0) & (call[1] < call[0].shape[-1])).all(),
            "The indices count from 0 along the last axis of X.",
        ),
    ],
    array_feature_extractor,
    extremes=True,
)
