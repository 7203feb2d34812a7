"""Bernoulli, which runs as the spec's function."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops._generated_types import draw_type_code, generated_type, type_allowed
from hypothesis_onnx.results import Satisfying, wide
from hypothesis_onnx.rules import Assumption

# A right sample is rejected with a probability of at most about exp(-_SURPRISE).
_SURPRISE = 32


def bernoulli_calls(draw: Draw) -> Call:
    shape = (40, 50) if draw.chance(0.2) else draw.shape()
    probabilities = draw.tensor(0, shape, between=draw.choice(((0, 1), (0, 1), (0, 1), (0.4, 0.6), (0, 0.1), (0.9, 1))))
    return draw.call(probabilities, dtype=draw.maybe(draw_type_code(draw, "dtype")), seed=draw.maybe(1.0))


def bernoulli(call: Call) -> Satisfying:
    probabilities = wide(call[0])

    def check(actual: Array, _: list[Any]) -> bool:
        """Likely and unlikely elements are tested apart, since their errors could cancel."""
        drawn = wide(actual)
        halves = ((drawn - probabilities)[half] for half in (probabilities < 0.5, probabilities >= 0.5))
        is_near = all(abs(errors.sum()) <= math.sqrt(_SURPRISE * errors.size / 2) for errors in halves)
        return bool(is_near and np.isin(drawn, (0, 1)).all())

    return Satisfying(generated_type(call, "dtype"), call[0].shape, check)


declare(
    "Bernoulli",
    bernoulli_calls,
    [
        type_allowed("dtype"),
        Assumption("probabilities", lambda call: ((call[0] >= 0) & (call[0] <= 1)).all(), "Each input lies in [0, 1]."),
    ],
    bernoulli,
    extremes=True,
    deterministic=False,
)
