"""The operands that every elementwise family draws, and ways to declare a function of one tensor."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import Strategy, declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, FLOATS, Array, DType, Shape
from hypothesis_onnx.generation import values
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Doubt

FLAG = (None, 0, 1)

# Just past the sizes at which kernels split their work into tasks.
_LARGE_SHAPES = ((1025,), (4097,), (3, 1400), (300, 17), (2, 3, 700), (16385,), (2, 4100), (130, 130), (33000,))
# Where functions change formula, saturate or overflow, and where whole numbers outgrow a type.
_LANDMARKS = (
    *(0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 9, 18, 20, 87.4, 88.5, 89.2, 103, 709.5, 710.2, 744, math.pi / 2, math.pi),
    *(127, 255, 2048, 65504, 2.0**22, 2.0**23, 2.0**24, 2.0**31, 2.0**32, 2.0**52, 2.0**53, 2.0**63, 2.0**64),
)
_erf = np.frompyfunc(math.erf, 1, 1)


def erf(x: Array) -> Array:
    return np.asarray(_erf(x), np.float64)


def operand_shape(draw: Draw, min_rank: int = 0) -> Shape:
    return draw.choice(_LARGE_SHAPES) if draw.chance(0.03) and not draw.room else draw.shape(min_rank, 4, limit=300)


def operand(draw: Draw, parameter: int | DType, shape: Shape) -> Array:
    """A tensor of any style, or for floats one that the styles lack: landmarks, or a lone kind of special value."""
    if isinstance(parameter, int):
        # Vector units lack 64-bit arithmetic, so kernels emulate it or go through float64.
        draw.favour(parameter, "tensor(int64)", 0.15)
    dtype = draw.dtype(parameter) if isinstance(parameter, int) else parameter
    if dtype not in FLOATS or not draw.chance(0.08 if draw.room else 0.25):
        return draw.tensor(dtype, shape)
    return draw.window(_edge_pool(dtype, draw.integer(0, 15)), shape)


@cache
def _edge_pool(dtype: DType, kind: int) -> Array:
    rng, size = np.random.default_rng(kind), values.POOL_SIZE
    signs, top = rng.choice((1, -1), size), dtypes.largest(dtype)
    # One kind at a time, since a NaN would hide what a reduction does with the others.
    lone = ((-np.inf, 0.5), (-np.inf, 1), (np.inf, 0.1), (np.nan, 0.1), (np.nan, 0.01), (-top, 0.9), (top, 0.1))
    if kind < len(lone):
        special, share = lone[kind]
        elements = np.where(rng.random(size) < share, special, rng.normal(size=size))
    elif kind == len(lone):
        elements = rng.normal(size=size) - 1000
    elif kind < 11:
        elements = signs * 10 ** rng.uniform(-10, 12, size)
    elif kind < 13:
        elements = rng.uniform(-1, 1, size) * (1 if kind == 11 else 30)
    else:
        elements = signs * rng.choice(_LANDMARKS, size) * (1 + rng.integers(-2, 3, size) * dtypes.epsilon(dtype) / 2)
    with np.errstate(all="ignore"):
        pool: Array = elements.astype(dtype)
    pool.flags.writeable = False
    return pool


def approximation_ulps(dtype: DType) -> float:
    """A polynomial is off by a few steps of float32. In 16 bits, only the roundings of a short formula count."""
    return 8 if dtype.itemsize > 2 else 3


def representable(*attributes: str) -> Assumption:
    """Float attributes that enter the arithmetic of the first input's type."""

    def holds(call: Call) -> bool:
        dtype = FLOAT16 if getattr(call.inputs[0], "dtype", None) == FLOAT16 else FLOAT
        low, high = dtypes.smallest_normal(dtype), dtypes.largest(dtype)
        return all(low <= abs(call.attr(name, math.nan) or 1) <= high for name in attributes)

    source = f"The spec gives no result unless {', '.join(attributes)} is given, finite, and in the input type's range."
    return Assumption("coefficients-representable", holds, source)


NAN_UNORDERED = Doubt(
    "numbers-ordered",
    lambda call: not any(each.dtype in FLOATS and np.isnan(each).any() for each in call.inputs if each is not None),
    "The spec does not say whether NaN is greater or less than a number.",
)


def unary_calls(**attributes: tuple[Any, ...]) -> Strategy:
    """Calls with one input. Each attribute takes one of its options, and None leaves it out."""

    def calls(draw: Draw) -> Call:
        chosen = {name: draw.choice(options) for name, options in attributes.items()}
        return draw.call(operand(draw, 0, operand_shape(draw)), **chosen)

    return calls


def exact(operator: str, function: Callable[[Array], Any]) -> None:
    """Declare a function that has one right answer in the input's own type."""
    declare(operator, unary_calls(), (), lambda call: function(call[0]), extremes=True)


def rounded(operator: str, function: Callable[[Array], Any], ulps: float = math.inf, scale: float = 0) -> None:
    """Declare a function that kernels approximate. A `scale` of 1 bounds the absolute error, not the relative."""

    def reference(call: Call) -> Close:
        dtype = call[0].dtype
        return Close(function(wide(call[0])), dtype, min(ulps, approximation_ulps(dtype)), scale)

    declare(operator, unary_calls(), (), reference, extremes=True)
