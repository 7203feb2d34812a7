"""LRN."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.nn.batch_norm import draw_channel_shape
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Refusable,
    Rule,
    rank_between,
)


def lrn_calls(draw: Draw) -> Call:
    rank = draw.choice((3, 5)) if draw.chance(0.02) else 4
    return draw.call(
        draw.tensor(0, draw_channel_shape(draw, rank)),
        size=draw.choice((2, 4)) if draw.chance(0.02) else draw.choice((1, 3, 3, 5, 7, 35)),
        alpha=draw.choice((None, 1.0, 0.01, 5.0)),
        beta=draw.choice((None, 1.0, 0.5, 2.0)),
        bias=draw.choice((None, 2.0, 0.1)),
    )


def lrn(call: Call) -> Close:
    x, size, beta = wide(call[0]), call.attr("size"), call.attr("beta")
    affordable(x.shape[1] ** 2)
    channel = np.arange(x.shape[1])
    distance = channel - channel[:, None]
    region = (distance >= -((size - 1) // 2)) & (distance <= size // 2)
    squares = (x * x).reshape(*x.shape[:2], math.prod(x.shape[2:])) * (call.attr("alpha") / size)
    base = call.attr("bias") + (region @ squares).reshape(x.shape)
    # A sliding sum keeps the rounding of the channels that it has passed.
    passed = ((distance <= size // 2) @ np.abs(squares)).reshape(x.shape) / np.abs(base)
    divisor = base**beta
    y, ulps = x / divisor, 8 + 4 * abs(beta)
    in_range = (base > 1e-30) & (base * (1 + passed) < 1e37) & (divisor > 1e-37) & (divisor < 1e37)
    return Close(y, call[0].dtype, ulps, np.abs(y) * passed, free=~(in_range & (ulps * (1 + passed) < 1e6)))


declare(
    "LRN",
    lrn_calls,
    [
        rank_between(0, 2, name="X"),
        Rule("size-positive", lambda call: call.attr("size") > 0, "size is the number of channels to sum over."),
        Refusable(
            "spatial-axes", lambda call: call[0].ndim > 2, "The spec does not say that X may have no spatial axis."
        ),
        Refusable(
            "size-ordinary",
            lambda call: call.attr("size") < 1 << 28,
            "The spec does not say that a region may be far wider than any tensor.",
        ),
        Refusable(
            "coefficients-positive",
            lambda call: all(0 < call.attr(name) <= TAME_LIMIT for name in ("alpha", "beta", "bias")),
            "The formula takes any alpha, beta and bias, but it normalises only with positive ones.",
        ),
    ],
    lrn,
    nonfinite=Confined(),
)
