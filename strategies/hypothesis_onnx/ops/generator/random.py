"""Operators that draw random numbers. Their references test a sample against its distribution."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, Array
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.ops._generated_types import draw_type_code, generated_type, type_allowed
from hypothesis_onnx.results import Satisfying, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank

# Each test rejects a right sample with a probability of at most about exp(-_SURPRISE).
_SURPRISE = 32
_SEEDS = (None, 0.0, 1.0, 0.5, -3.0, 2.0**31)


def random_calls(draw: Draw) -> Call:
    if draw.has("shape") and draw.dtype("T") == FLOAT16:
        # float16 has no kernel, and without an input no casts stand in for one.
        draw.bound["T"] = "tensor(float)"
    shape = (40, 50) if draw.chance(0.04) else draw.shape()
    start, spread = draw.choice((None, 0.0, -2.0, 0.5, -1000.0)), draw.choice((None, 1.0, 0.001, 30.0))
    attrs: dict[str, Any] = {"seed": draw.choice(_SEEDS), "mean": start, "scale": spread, "low": start}
    attrs.update(high=spread and (start or 0) + spread, dtype=draw_type_code(draw, "dtype"))
    if draw.has("shape"):
        return draw.call(shape=shape, **attrs)
    if draw.chance(0.3):
        del attrs["dtype"]
        return draw.call(draw.tensor(draw.dtype("T2"), shape), **attrs)
    return draw.call(draw.tensor(0, shape), **attrs)


def _sample(call: Call, centre: float, reach: float, deviation: float) -> Satisfying:
    """Values within `reach` of `centre`, whose mean and spread suit the standard `deviation`."""
    dtype = generated_type(call, "dtype")
    rounding = (abs(centre) + reach) * (2.0**-22 if dtype.itemsize > 2 else 2.0**-7) + 2.0**-126

    def check(actual: Array, _: list[Any]) -> bool:
        if not actual.size:
            return True
        offsets = wide(actual) - centre
        margin = deviation * math.sqrt(2 * _SURPRISE / actual.size) + rounding
        return bool(
            np.abs(offsets).max() <= reach + rounding
            and abs(offsets.mean()) <= margin
            and abs(math.sqrt(np.square(offsets).mean()) - deviation) <= margin + deviation / actual.size
        )

    return Satisfying(dtype, fits(call[0].shape if call.inputs else call.attrs["shape"], dtype), check)


def random_normal(call: Call) -> Satisfying:
    return _sample(call, call.attr("mean"), 10 * call.attr("scale"), call.attr("scale"))


def random_uniform(call: Call) -> Satisfying:
    low, high = call.attr("low"), call.attr("high")
    return _sample(call, (low + high) / 2, (high - low) / 2, (high - low) / math.sqrt(12))


_RANDOM_RULES = (
    type_allowed("dtype"),
    Rule("shape-sizes", lambda call: min(call.attr("shape") or [0]) >= 0, "No dimension of a shape is negative."),
    Assumption(
        "distribution",
        lambda call: (
            all(abs(call.attr(name, 0)) <= TAME_LIMIT for name in ("mean", "scale", "low", "high"))
            and call.attr("scale", 1) > 0
            and call.attr("low", 0) <= call.attr("high", 1)
        ),
        "The parameters are finite, the scale is positive and the range is in order.",
    ),
)

for _name, _reference in (("RandomNormal", random_normal), ("RandomUniform", random_uniform)):
    for _suffix in ("", "Like"):
        declare(_name + _suffix, random_calls, _RANDOM_RULES, _reference, extremes=True, deterministic=False)


def multinomial_calls(draw: Draw) -> Call:
    shape = draw.extent(high=9), draw.extent(low=1, high=33)
    logits = draw.tensor(FLOAT, shape, style=draw.choice(("whole", "normal", "offset", "negative", "spread")))
    if draw.chance(0.3):
        logits = logits.copy()
        logits[:, draw.integer(1, 2) :: 2] = -np.inf
        logits = logits[:, :: draw.choice((1, -1))].copy()
    sample_size = draw.choice((None, 1, 2, 5, 17, 400))
    return draw.call(logits, sample_size=sample_size, seed=draw.choice(_SEEDS), dtype=draw_type_code(draw, "dtype"))


def multinomial(call: Call) -> Array | Satisfying:
    dtype, samples, logits = generated_type(call, "dtype"), call.attr("sample_size"), wide(call[0])
    shape = fits((len(logits), samples), dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    affordable(logits.size * samples)

    def check(actual: Array, _: list[Any]) -> bool:
        powers = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = powers / powers.sum(1, keepdims=True)
        shares = (actual[..., None] == np.arange(logits.shape[1])).mean(1)
        return bool(
            np.allclose(shares.sum(1), 1)
            and not shares[probabilities < math.exp(-_SURPRISE) / samples].any()
            and (np.abs(shares - probabilities) <= math.sqrt(_SURPRISE / 2 / samples)).all()
        )

    return Satisfying(dtype, shape, check)


declare(
    "Multinomial",
    multinomial_calls,
    [
        type_allowed("dtype"),
        has_rank(0, 2, name="input"),
        Rule("sample_size-count", lambda call: call.attr("sample_size") >= 0, "sample_size is a number of samples."),
        Assumption(
            "distribution",
            lambda call: np.isfinite(wide(call[0]).max(1)).all() if call[0].size else not len(call[0]),
            "Log-probabilities are below infinity, and some outcome of each row is possible.",
        ),
    ],
    multinomial,
    extremes=True,
    deterministic=False,
)
