"""The draws, arithmetic and rules that quantised operators share. It declares no operator."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT8, UINT8, Array, DType, Shape
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule
from hypothesis_onnx.schemas.catalogue import Schema

# The relative error of a few float32 operations, in which kernels rescale.
RESCALING_ERROR = 2.0**-21
# Products and quotients of three scales in this range are normal float32 numbers.
_LOWEST_SCALE, _HIGHEST_SCALE = 1e-9, 1e9
# Powers of two put results on rounding ties.
_SCALES = (1.0, 0.5, 2.0, 0.25, 0.125, 2.0**-6, 0.1, 0.02, 1 / 255, 0.7, 3.0)
_PAIR_LIMIT = 2**15 - 1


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
    error = None if terms is None else RESCALING_ERROR * (terms / np.abs(scale) + 256)
    return quantized(real / scale, call.optional(index + 1), dtype, error=error, free=free)


@cache
def cpu_has(feature: str) -> bool:
    """Whether this CPU is known to have a feature with this text in its name."""
    try:
        return feature in Path("/proc/cpuinfo").read_text()
    except OSError:
        return False


@cache
def cpu_saturates_pairs() -> bool:
    """Whether uint8 x int8 products saturate in pairs here, as ONNX Runtime documents for x86 without VNNI."""
    return platform.machine().lower() in ("x86_64", "amd64", "i386", "i686", "x86") and not cpu_has("_vnni")


def may_saturate(activations: Array, weights: Array) -> bool:
    """Whether the documented saturation can change a product of these tensors here, however they are paired."""
    if activations.dtype != UINT8 or weights.dtype != INT8 or not cpu_saturates_pairs():
        return False
    return bool(2 * int(activations.max(initial=0)) * np.abs(wide(weights)).max(initial=0) > _PAIR_LIMIT)


def weights(draw: Draw, dtype: DType, shape: Shape) -> Array:
    """Quantised weights. Some int8 ones have 7 bits, so that CPUs that saturate pairs get checked results too."""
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
        Assumption(
            "parameters-scalar",
            lambda call: all(each.ndim <= 1 for each in present(call)),
            "A per-tensor scale or zero point is a scalar.",
        ),
    )


def is_ordinary_scale(scale: Array | None) -> bool:
    if scale is None or not scale.size:
        return True
    if scale.size == 1:
        return bool(_LOWEST_SCALE <= float(scale.item()) <= _HIGHEST_SCALE)
    return bool(float(scale.min()) >= _LOWEST_SCALE and float(scale.max()) <= _HIGHEST_SCALE)


def ordinary_scales(*indices: int) -> Assumption:
    """The scales at these inputs, where present, are positive and far from float32's limits."""
    return Assumption(
        "scales-ordinary",
        lambda call: all(is_ordinary_scale(call.optional(index)) for index in indices),
        "The spec gives no result for a scale that is not positive, or that overflows when scales are combined.",
    )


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


def released_since(schema: Schema, minor: int) -> bool:
    """Whether the runtime is ONNX Runtime 1.`minor` or later. Contrib operators change without a new version."""
    return tuple(map(int, schema.catalogue.version.split(".")[:2])) >= (1, minor)
