"""SkipLayerNormalization and SkipSimplifiedLayerNormalization."""

from functools import partial

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, draw_epsilon, standardize
from hypothesis_onnx.ops.nn.layer_norm import draw_row_length, wide_or
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, has_shape, rank_between


def skip_calls(draw: Draw) -> Call:
    shape = (draw.extent(high=3), draw.extent(high=5), draw_row_length(draw))[draw.chance(0.25) :]
    skip = draw.choice((shape, shape, (1, *shape[1:]), shape[1:])) if len(shape) == 3 else shape
    statistics = draw.chance(0.04)
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(0, skip),
        draw.tensor(0, shape[-1:]),
        draw.maybe(draw.tensor(0, shape[-1:]), 0.6),
        draw.maybe(draw.tensor(0, shape[-1:])),
        outputs=(True, statistics, statistics, True) if draw.chance() else 3 if statistics else 1,
        epsilon=draw_epsilon(draw),
    )


def skip_layer_normalization(call: Call, *, centered: bool) -> tuple[Close, ...]:
    dtype = call[0].dtype
    x, skip, bias = wide(call[0]), wide(call[1]), wide_or(call, 4 if centered else 3, 0.0)
    total, terms = x + skip + bias, np.abs(x) + np.abs(skip) + np.abs(bias)
    # The graph that this operator replaces rounds the sum to the tensors' type.
    error = terms * dtypes.epsilon(dtype)
    rows = standardize(total, (-1,), call.attr("epsilon"), centered=centered, input_error=error)
    mean, inverse = rows.statistics()
    return (
        rows.affine(dtype, wide(call[2]), wide_or(call, 3, 0.0) if centered else 0.0),
        mean if centered else Close(mean.value, FLOAT, free=True),
        inverse,
        Close(total, dtype, ulps=1, scale=terms),
    )


def _skip_rules(*vectors: str) -> list[Rule]:
    return [
        rank_between(0, 2, 3, name="input"),
        Rule(
            "skip-shape",
            lambda call: call[1].shape in (call[0].shape, call[0].shape[-2:], (1, *call[0].shape[-2:])),
            "skip has the shape of input, or that shape with a batch of 1 or with no batch.",
        ),
        Rule("skip-rank", lambda call: call[1].ndim <= call[0].ndim, "skip has no more axes than input.", lenient=True),
        *[
            has_shape(index, lambda call: call[0].shape[-1:], name=name, described="(hidden_size)")
            for index, name in enumerate(vectors, start=2)
        ],
        Assumption("rows-present", lambda call: call[0].shape[-1], "An empty row has no mean."),
        EPSILON_USABLE,
    ]


declare(
    "com.microsoft::SkipLayerNormalization",
    skip_calls,
    _skip_rules("gamma", "beta", "bias"),
    partial(skip_layer_normalization, centered=True),
    nonfinite=Propagates(),
)
declare(
    "com.microsoft::SkipSimplifiedLayerNormalization",
    skip_calls,
    _skip_rules("gamma", "bias"),
    partial(skip_layer_normalization, centered=False),
    nonfinite=Confined(),
)
