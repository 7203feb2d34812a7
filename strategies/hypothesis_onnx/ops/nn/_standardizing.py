"""What the normalisations share: standardising a tensor, with a bound on the rounding error."""

import math
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16, Array, DType
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import Refusable, Rule

# Below this, a sum of squares may underflow float32.
VANISHING = 1e-30

EPSILON_USABLE = Refusable(
    "epsilon-usable",
    lambda call: 0 <= call.attr("epsilon") <= TAME_LIMIT,
    "The formula takes any epsilon, but its stated use, to avoid a division by zero, needs a small positive one.",
)

STASH_TYPES = {1: FLOAT, 10: FLOAT16, 11: DOUBLE, 16: BFLOAT16}
STASH_IS_FLOAT = Rule(
    "stash-float",
    lambda call: call.attr("stash_type", 1) in STASH_TYPES,
    "stash_type is a floating-point type.",
    lenient=True,
)


def draw_epsilon(draw: Draw) -> float | None:
    return draw.choice((None, None, None, 1e-5, 1e-2, 1e-12, 1.0, 0.0))


class Standardized(NamedTuple):
    value: Array
    mean: Any
    variance: Array
    inverse: Array  # of the standard deviation
    noise: Array  # how far rounding may move an element or the mean, before the division
    undefined: Array  # groups whose divisor may be zero

    def affine(self, dtype: DType, scale: Any = 1.0, shift: Any = 0.0) -> Close:
        """`value * scale + shift`. The bound grows with mean / deviation, as it does for any stable algorithm."""
        scaled = self.value * scale
        slack = self.noise * self.inverse * (np.abs(scale) + np.abs(scaled))
        return Close(scaled + shift, dtype, scale=np.abs(shift), slack=slack, free=self.undefined)

    def statistics(self, dtype: DType = FLOAT) -> tuple[Close, Close]:
        """The mean and the inverse standard deviation."""
        return (
            Close(self.mean + np.zeros(self.inverse.shape), dtype, slack=self.noise),
            Close(self.inverse, dtype, slack=self.noise * self.inverse**2, free=self.undefined),
        )


def standardize(
    x: Array,
    axes: tuple[int, ...],
    epsilon: float,
    *,
    centered: bool = True,
    precision: DType = FLOAT,
    input_error: Any = 0.0,
) -> Standardized:
    """Standardise float64 `x` over `axes`. Without `centered`, it is divided by its root mean square.

    `precision` is the type that a kernel may compute in, and `input_error` bounds the error of each element of `x`.
    """
    count = math.prod([x.shape[axis] for axis in axes])
    mean = x.sum(axes, keepdims=True) / count if centered else 0.0
    deviation = x - mean
    variance = (deviation * deviation).sum(axes, keepdims=True) / count
    inverse = 1 / np.sqrt(variance + epsilon)
    noise = (2 + math.sqrt(count)) * dtypes.epsilon(precision) * np.sqrt(variance + mean * mean)
    # Repeated values round the same way each time, so a running sum of their squares drifts with the count.
    noise = noise + count / 8 * dtypes.epsilon(precision) * np.sqrt(variance)
    if isinstance(input_error, np.ndarray):
        noise = noise + input_error.max(axes, keepdims=True, initial=0)
    undefined = ~(variance > noise * noise + VANISHING) & (epsilon < VANISHING)
    if epsilon < 0:
        # It cancels the variance, which magnifies the error of that.
        undefined = ~(np.abs(variance + epsilon) > 8 * noise * (np.sqrt(variance) + noise) + VANISHING)
        noise = noise * np.fmax(np.sqrt(variance) * inverse, 1)
    if precision == FLOAT16:
        squares = (variance + mean * mean) * count + abs(epsilon)
        undefined = undefined | (squares > dtypes.largest(FLOAT16)) | (inverse > 100)
    return Standardized(deviation * inverse, mean, variance, inverse, noise, undefined)


def standardize_as_function(x: Array, axes: tuple[int, ...], epsilon: float, precision: DType) -> Standardized:
    """With the bounds of the spec's functions, whose variance is a difference of two means."""
    rows = standardize(x, axes, epsilon, precision=precision)
    noise = rows.noise * (1 + np.fmax(np.abs(rows.mean) * rows.inverse, 0))
    return rows._replace(noise=noise, undefined=rows.undefined | ~(noise * rows.inverse < 0.25))
