"""GroupNormalization, which runs as the spec's function."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops._windows import rearranged
from hypothesis_onnx.ops.nn._standardizing import (
    EPSILON_USABLE,
    STASH_IS_FLOAT,
    STASH_TYPES,
    draw_epsilon,
    standardize_as_function,
)
from hypothesis_onnx.ops.nn.batch_norm import draw_channel_shape
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, has_shape, rank_between


def group_normalization_calls(draw: Draw) -> Call:
    batch, groups, *spatial = draw_channel_shape(draw, draw.choice((4, 3, 4, 5)))
    channels = groups * draw.integer(1, 4)
    parameters = (channels if draw.opset >= 21 else groups,)
    return draw.call(
        draw.tensor(0, (batch or 1, channels, *spatial)),
        draw.tensor(0, parameters),
        draw.tensor(0, parameters),
        num_groups=groups,
        epsilon=draw_epsilon(draw),
        stash_type=draw.maybe(1, 0.2),
    )


def _parameter_shape(call: Call) -> Shape:
    return call[0].shape[1:2] if call.opset >= 21 else (call.attr("num_groups"),)


def group_normalization(call: Call) -> Close:
    x, groups = call[0], call.attr("num_groups")
    grouped = wide(x).reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    stash = STASH_TYPES[call.attr("stash_type")] if call.opset >= 21 else x.dtype
    rows = standardize_as_function(grouped, (2, 3), call.attr("epsilon"), stash if stash.itemsize == 2 else FLOAT)
    y = rows.affine(x.dtype, *(wide(each).reshape(groups, -1, 1) for each in call.inputs[1:]))
    return rearranged(y, lambda part: np.broadcast_to(part, grouped.shape).reshape(x.shape))


declare(
    "GroupNormalization",
    group_normalization_calls,
    [
        rank_between(0, 2, name="X"),
        Rule(
            "groups-divide",
            lambda call: call.attr("num_groups") > 0 and call[0].shape[1] % call.attr("num_groups") == 0,
            "num_groups is a divisor of the number of channels.",
        ),
        has_shape(1, _parameter_shape, name="scale", described="(C), or (num_groups) before opset 21"),
        has_shape(2, _parameter_shape, name="bias", described="(C), or (num_groups) before opset 21"),
        Assumption(
            "X-filled", lambda call: call[0].size, "The spec's function cannot infer the size of an empty group."
        ),
        STASH_IS_FLOAT,
        EPSILON_USABLE,
    ],
    group_normalization,
    nonfinite=Propagates(),
)
