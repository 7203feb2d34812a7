"""ZipMap."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Map
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, STRING, Array
from hypothesis_onnx.ops.ml._attributes import ML, NO_EMPTY_LIST, draw_keys, draw_rows, elements, exactly_one
from hypothesis_onnx.ops.ml._lookups import by_type, no_repeats
from hypothesis_onnx.rules import Rule, rank_between


def zip_map_calls(draw: Draw) -> Call:
    labels = draw_keys(draw, draw.choice((INT64, STRING)), draw.extent(low=1, high=17))
    scores = draw.tensor(FLOAT, draw_rows(draw, len(labels), many=20))
    return draw.call(scores, **by_type("classlabels_{}s", labels))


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
        *no_repeats("classlabels_int64s", "classlabels_strings"),
    ],
    zip_map,
    extremes=True,
)
