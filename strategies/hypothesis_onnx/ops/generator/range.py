"""Range."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, Array
from hypothesis_onnx.results import Close, UnspecifiedError, fits
from hypothesis_onnx.rules import Assumption, Rule, single_value


def range_calls(draw: Draw) -> Call:
    dtype = draw.dtype(0)
    count = draw.integer(1000, 5000) if draw.chance(0.02) else draw.size(draw.extent(high=257), 4096, 131_072)
    start: float
    delta: float
    if dtype in FLOATS:
        start = draw.choice((0, 1, -3, 0.5, -2.25, 1000, 0.1, 2.0**20))
        delta = draw.choice((1, -1, 2, 0.5, -0.25, 0.1, -0.3, 7, 1e3))
        limit = start + delta * (count - draw.choice((0.5, 0.75, 0 if delta * 4 % 1 == start * 4 % 1 == 0 else 0.25)))
    else:
        low, high = dtypes.integer_range(dtype)
        start = draw.choice((0, 1, -3, 5, 100, low, high, high - 9, high // 2, min(2**53 + 1, high)))
        delta = draw.choice((1, -1, 2, 3, -2, -7, 1, high // 3, low // 4, high, low, high // 100))
        limit = min(max(start + delta * count - draw.choice((0, 1, -1)), low), high)
    if draw.chance(0.04):
        start, limit = limit, start
    implied = draw.schema.domain and delta == 1 and draw.chance()
    shape = (1,) if draw.schema.domain and draw.chance(0.3) else ()
    return draw.call(*(draw.array(each, dtype).reshape(shape) for each in (start, limit, delta)[: 2 if implied else 3]))


def _float_count(start: Array, limit: Array, delta: Array) -> int:
    """The number of elements, where it does not hang on the precision of the subtraction and the division."""
    span = limit - start
    quotients = (float(span / delta), float(span) / float(delta), (float(limit) - float(start)) / float(delta))
    if not all(map(math.isfinite, (*quotients, float(delta)))):
        raise UnspecifiedError("the number of elements is not finite")
    counts = {max(math.ceil(quotient), 0) for quotient in quotients}
    if len(counts) > 1:
        raise UnspecifiedError("the number of elements depends on rounding")
    return counts.pop()


def range_(call: Call) -> Array | Close:
    dtype = call[0].dtype
    start, limit = call[0].reshape(()), call[1].reshape(())
    delta = np.ones((), dtype) if call.optional(2) is None else call[2].reshape(())
    if dtype not in FLOATS:
        count = max(-((int(start) - int(limit)) // int(delta)), 0)
        # Products may wrap, but each sum lies between start and limit and so comes out right.
        return (np.arange(*fits([count], dtype)) * int(delta) + int(start)).astype(dtype)
    steps = np.arange(*fits([_float_count(start, limit, delta)], dtype))
    offsets = steps * float(delta)
    # The spec's function body adds delta again and again, which rounds once for each element.
    return Close(float(start) + offsets, dtype, scale=(abs(float(start)) + np.abs(offsets)) * (1 + steps / 8))


_SINGLES = [single_value(index, name=name) for index, name in enumerate(("start", "limit", "delta"))]
_DELTA = Assumption(
    "delta-non-zero",
    lambda call: call.optional(2) is None or call[2].any(),
    "The spec's formula for the number of elements has no result when delta is 0.",
)
declare(
    "Range",
    range_calls,
    [*(single for single, _ in _SINGLES), _DELTA, *(scalar for _, scalar in _SINGLES)],
    range_,
    extremes=True,
)
declare(
    "com.microsoft::Range",
    range_calls,
    [
        *(single for single, _ in _SINGLES),
        _DELTA,
        Rule(
            "inputs-scalar",
            lambda call: all(each is None or each.ndim <= 1 for each in call.inputs),
            "Each input is a scalar or has the shape [1].",
            lenient=True,
        ),
    ],
    range_,
    extremes=True,
)
