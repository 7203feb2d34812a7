"""The draws, arithmetic and rules that quantised operators share. It declares no operator."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT8, UINT8, Array, DType, Shape
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
)

# The relative error of a few float32 operations, in which kernels rescale.
RESCALING_ERROR = 2.0**-21
# Products and quotients of three scales in this range are normal float32 numbers.
_LOWEST_SCALE, _HIGHEST_SCALE = 1e-9, 1e9
# Powers of two put results on rounding ties.
_SCALES = (1.0, 0.5, 2.0, 0.25, 0.125, 2.0**-6, 0.1, 0.02, 1 / 255, 0.7, 3.0)
# The binary exponents that float32 has left for scales, beside a product of two 8-bit values.
_EXPONENT_ROOM = 108


def scales(draw: Draw, shape: Shape = (), dtype: DType = FLOAT, *, near: float = 1.0) -> Array:
    """Positive scales. `near` multiplies them, to keep an output from saturating everywhere."""
    if not shape:
        return np.array(draw.choice(_SCALES) * near, dtype)
    return (draw.window(_scale_pool(), shape) * near).astype(dtype)


@cache
def _scale_pool() -> Array:
    return np.random.default_rng(0).choice(_SCALES, 1024)


def zero_points(draw: Draw, dtype: DType, shape: Shape = ()) -> Array:
    """Zero points of an integer type. Zero and the middle of the range select symmetric kernels."""
    if draw.chance(0.55):
        return draw.tensor(dtype, shape, style=draw.choice(("whole", "any", "limits")))
    low, high = dtypes.integer_range(dtype)
    return np.full(shape, draw.choice((0, (low + high + 1) // 2)), dtype)


def per_tensor(draw: Draw, dtype: DType, *, near: float = 1.0, optional: bool = False) -> tuple[Array, Array | None]:
    """A scalar scale and zero point. An `optional` zero point is sometimes left out."""
    return scales(draw, near=near), None if optional and not draw.chance(0.75) else zero_points(draw, dtype)


def centered(quantized: Array, zero_point: Array | None) -> Array:
    """A tensor less its zero point, in float64. One zero point may have any rank; several must broadcast."""
    return wide(quantized) if zero_point is None else np.asarray(wide(quantized) - parameter(zero_point))


def parameter(tensor: Array) -> Any:
    """A scale or zero point in float64, as a plain number if there is only one."""
    return float(tensor.item()) if tensor.size == 1 else wide(tensor)


def dequantized(call: Call, index: int) -> Array:
    """The real values of input `index`, whose scale and optional zero point are the next two inputs."""
    return np.asarray(centered(call[index], call.optional(index + 2)) * parameter(call[index + 1]))


def quantized(steps: Any, zero_point: Any, dtype: DType, *, error: Any = None, free: Any = None) -> Close:
    """`steps` rounded, moved by the zero point and saturated. `steps` is the real result over the output's scale.

    `error` bounds how far a kernel's own `steps` may be off, so only elements that near a tie get slack. The default
    suits float32 rescaling, which may add the zero point before it rounds. With 0, ties must go to even.
    """
    low, high = dtypes.integer_range(dtype)
    offset = 0.0 if zero_point is None else parameter(zero_point)
    if error is None:
        error = RESCALING_ERROR * (np.abs(steps) + high - low)
    least, most = (np.minimum(np.maximum(np.rint(steps + each) + offset, low), high) for each in (-error, error))
    # Centred between the two, so that a tie admits its neighbours and nothing beyond them.
    return Close(np.asarray((least + most) / 2), dtype, slack=(most - least) / 2, free=free)


def requantized(call: Call, real: Any, index: int, dtype: DType, *, terms: Any = None, free: Any = None) -> Close:
    """`real` quantised by the scale at input `index` and the optional zero point after it.

    `terms` is the size of the real terms that a kernel adds up in float32, where they may cancel.
    """
    scale = parameter(call[index])
    error = None if terms is None else RESCALING_ERROR * (np.abs(terms / scale) + 256)
    return quantized(real / scale, call.optional(index + 1), dtype, error=error, free=free)


def weights(draw: Draw, dtype: DType, shape: Shape) -> Array:
    """Quantised weights. Some int8 ones have 7 bits, so that saturation in pairs of products hides no other defect."""
    return draw.tensor(dtype, shape, between=(-64, 63) if dtype == INT8 and draw.chance(0.4) else None)


def per_tensor_rules(*indices: int) -> tuple[Rule, Rule]:
    """The scales and zero points at these inputs, where present, are scalars or 1-D with one element."""

    def present(call: Call) -> list[Array]:
        return [tensor for index in indices if (tensor := call.optional(index)) is not None]

    return (
        Rule(
            "parameters-single",
            lambda call: all(each.size == 1 for each in present(call)),
            "A per-tensor scale or zero point holds one value.",
        ),
        Rule(
            "parameters-scalar",
            lambda call: all(each.ndim <= 1 for each in present(call)),
            "A per-tensor scale or zero point is a scalar.",
            lenient=True,
        ),
    )


def is_ordinary_scale(scale: Array | None) -> bool:
    if scale is None or not scale.size:
        return True
    if scale.size == 1:
        return bool(_LOWEST_SCALE <= float(scale.item()) <= _HIGHEST_SCALE)
    return bool(float(scale.min()) >= _LOWEST_SCALE and float(scale.max()) <= _HIGHEST_SCALE)


def _exponent(scale: Array) -> float:
    """The largest size of a binary exponent among the elements that are not zero. It is NaN if one is."""
    if scale.size == 1:
        return abs(math.log2(abs(float(scale.item())) or 1))
    return float(np.abs(np.log2(np.abs(wide(scale)[scale != 0]))).max(initial=0))


def scales_usable(factors: Iterable[Array | None], divisor: Array | None) -> bool:
    """Whether the formula has a result, and no order of combining the scales leaves the range of float32."""
    exponents = [_exponent(each) for each in (*factors, divisor) if each is not None]
    return sum(exponents) <= _EXPONENT_ROOM and (divisor is None or bool(divisor.all()))


def scale_rules(*factors: int, divisor: int | None = None) -> list[Rule]:
    """For the scales at these inputs, where present. `divisor` is that of a quantised output."""
    every = factors if divisor is None else (*factors, divisor)
    return [
        Assumption(
            "scales-usable",
            lambda call: scales_usable(
                map(call.optional, factors), None if divisor is None else call.optional(divisor)
            ),
            "The spec gives no result for a division by a scale of 0, or for scales that overflow when combined.",
        ),
        Refusable(
            "scales-ordinary",
            lambda call: all(is_ordinary_scale(call.optional(index)) for index in every),
            "The spec does not say that a scale may be negative, zero or extreme.",
        ),
    ]


def int8_error(sizes: Array, block_size: int) -> Array:
    """How far rounding to int8, in blocks along the last axis, may move elements of these sizes."""
    peaks = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[-1], block_size), -1)
    return repeat_blocks(peaks * (0.51 / 127), block_size, sizes.shape[-1])


def unpack(packed: Array, bits: int) -> Array:
    """The fields of up to 8 bits along the last axis of a tensor of bytes, low bits first."""
    if bits == 8:
        return packed
    count = packed.shape[-1] * 8 // bits
    if 8 % bits:
        stream = np.unpackbits(packed, -1, count * bits, "little").reshape(*packed.shape[:-1], count, bits)
        return np.packbits(stream, -1, "little")[..., 0]
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    return np.reshape(fields, (*packed.shape[:-1], count))


def packed_length(count: int, bits: int) -> int:
    """The bytes that hold `count` fields."""
    return block_count(count * bits, 8)


def packed_bytes(draw: Draw, shape: Shape) -> Array:
    return draw.tensor(UINT8, shape, style=draw.choice(("whole", "any", "any", "any", "limits")))


def block_count(extent: int, block_size: int) -> int:
    return -(-extent // block_size)


def repeat_blocks(per_block: Array, block_size: int, extent: int, axis: int = -1) -> Array:
    """One value per block, spread over the `extent` elements of an axis."""
    return per_block.take(np.arange(extent) // block_size, axis)


def is_block_size(size: int) -> bool:
    """Contrib operators take blocks of a power of two, at least 16."""
    return size >= 16 and not size & (size - 1)


BLOCK_SIZE = Rule(
    "block-size", lambda call: is_block_size(call.attr("block_size")), "block_size is a power of two, at least 16."
)
