"""DynamicTimeWarping."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, Array
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.results import Satisfying, affordable, wide
from hypothesis_onnx.rules import (
    Refusable,
    Rule,
)


def time_warping_calls(draw: Draw) -> Call:
    shape = (draw.extent(low=1, high=17), draw.extent(low=1, high=33))
    style = draw.choice(("normal", "positive", "negative", "spread", "normal", "distinct", "offset", "whole", "ties"))
    return draw.call(draw.tensor(FLOAT, (1, *shape) if draw.chance(0.3) else shape, style=style))


def _lowest_cost(costs: list[list[float]]) -> float:
    above = [0.0] + [math.inf] * len(costs[0])
    for row in costs:
        current = [math.inf]
        for column, cost in enumerate(row):
            current.append(cost + min(above[column], above[column + 1], current[column]))
        above = current
    return above[-1]


def time_warping(call: Call) -> Satisfying:
    affordable(call[0].size * 100)
    costs = wide(call[0]).reshape(call[0].shape[-2:])
    longest = sum(costs.shape)
    # Half an ulp for each addition along two paths, whose partial sums grow to `longest` of the largest cost.
    error = longest**2 * float(np.abs(costs).max()) * dtypes.epsilon(FLOAT) / 2
    overflows = not np.abs(costs).sum() < dtypes.largest(FLOAT)
    lowest = _lowest_cost(costs.tolist())

    def is_cheapest_path(path: Array, _: list[Any]) -> bool:
        moves = np.diff(path)
        spans = path.size and not path[:, 0].any() and tuple(path[:, -1] + 1) == costs.shape
        connected = ((moves == 0) | (moves == 1)).all() and moves.any(0).all()
        return bool(spans and connected and (overflows or costs[path[0], path[1]].sum() <= lowest + error))

    # Paths of different lengths can tie.
    return Satisfying(INT32, (2, -1), is_cheapest_path)


declare(
    "com.microsoft::DynamicTimeWarping",
    time_warping_calls,
    [
        Rule(
            "input-shape",
            lambda call: call[0].ndim == 2 or (call[0].ndim == 3 and len(call[0]) == 1),
            "The input has shape M x N or 1 x M x N.",
        ),
        Rule("input-non-empty", lambda call: call[0].size, "The path starts at (0, 0), so there is one.", lenient=True),
        Refusable("costs-ordinary", lambda call: is_tame(call[0]), "The spec does not cover NaN or huge costs."),
    ],
    time_warping,
    extremes=True,
)
