"""The quantised key and value caches of GroupQueryAttention. `which` is 0 for keys and 1 for values."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT8, UINT8, Array, Shape
from hypothesis_onnx.ops.bert._grouped_heads import PAST_KEY, head_size
from hypothesis_onnx.ops.bert._scaled_dot_product import FLOAT_EPSILON, Inexact, has, within
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    one_of,
)

_SCALES = (12, 13)
_MODES = ("PER_TENSOR", "PER_CHANNEL")
# A level of 4 bits is stored with this added; the even element takes the low half of a byte.
_NIBBLE_OFFSET = 8


def draw_scales(draw: Draw, width: int, kv_heads: int, size: int) -> tuple[list[Any], dict[str, Any]]:
    """k_scale and v_scale for levels of `width` bits, and the attributes that go with them."""
    if not width:
        return [None, None], {}
    modes = draw.permutation(_MODES) if draw.chance(0.03) else [draw.choice(_MODES)] * 2
    shapes = [(1,) if mode == "PER_TENSOR" else (1, kv_heads, 1, size) for mode in modes]
    scales = [draw.tensor(FLOAT, shape, between=(2.0 ** (1 - width), 2.0 ** (3 - width))) for shape in shapes]
    return scales, {"k_quant_type": modes[0], "v_quant_type": modes[1], "kv_cache_bit_width": width}


def bits(call: Call) -> int:
    return int(call.attrs.get("kv_cache_bit_width", 0))


def levels(call: Call, cache: Array) -> Array:
    if bits(call) == 8:
        return cache
    halves: Array = np.stack((cache & 15, cache >> 4), axis=4).astype(INT8) - _NIBBLE_OFFSET
    return halves.reshape(*cache.shape[:3], 2 * cache.shape[3])


def quantized(call: Call, which: int, rows: Inexact) -> Inexact:
    """The level of each element, which is uncertain near a rounding tie."""
    scale, limit = wide(call[_SCALES[which]]), 1 << (bits(call) - 1)
    ratio = rows.value / scale
    doubt = rows.error / scale + 4 * FLOAT_EPSILON * np.abs(ratio)
    level, least, most = np.rint((ratio, ratio - doubt, ratio + doubt)).clip(-limit, limit - 1)
    return Inexact(level, most - least)


def dequantized(call: Call, which: int, rows: Inexact) -> Inexact:
    return rows.rearranged(np.multiply, wide(call[_SCALES[which]]))


def stored(call: Call, rows: Inexact, unused: Array) -> Close:
    if bits(call) == 8:
        return Close(rows.value.astype(INT8), INT8, slack=rows.error, free=unused)
    low, high = rows.value[..., ::2] + _NIBBLE_OFFSET, rows.value[..., 1::2] + _NIBBLE_OFFSET
    slack = rows.error[..., ::2] + 16 * rows.error[..., 1::2]
    return Close((low + 16 * high).astype(UINT8), UINT8, slack=slack, free=unused)


def _modes(call: Call) -> tuple[str, str]:
    return call.attr("k_quant_type", "NONE"), call.attr("v_quant_type", "NONE")


def _is_described(call: Call) -> bool:
    if _modes(call) == ("NONE", "NONE"):
        plain = not has(call, PAST_KEY) or call[PAST_KEY].dtype == call[0].dtype
        return plain and not (bits(call) or any(has(call, index) for index in _SCALES))
    if "NONE" in _modes(call) or not has(call, PAST_KEY):
        return False
    return (bits(call), call[PAST_KEY].dtype) in ((8, INT8), (4, UINT8)) and head_size(call) * bits(call) % 8 == 0


def _scales(call: Call) -> list[tuple[Array, Shape]]:
    """Each scale, with the shape that the spec's example gives it."""
    per_channel = (1, call.attrs["kv_num_heads"], 1, head_size(call))
    return [(call[at], (1,) if mode == "PER_TENSOR" else per_channel) for at, mode in zip(_SCALES, _modes(call))]


RULES = [
    *[one_of(name, "NONE", *_MODES) for name in ("k_quant_type", "v_quant_type")],
    one_of("kv_cache_bit_width", 0, 4, 8),
    Assumption(
        "quantization-described",
        _is_described,
        "The spec does not say how a cache is coded unless both types are set, and the past fits the bit width.",
    ),
    Rule(
        "scales-given",
        lambda call: not bits(call) or all(has(call, index) for index in _SCALES),
        "A quantised cache needs k_scale and v_scale.",
    ),
    Rule(
        "scales-size",
        lambda call: not bits(call) or all(scale.size == math.prod(shape) for scale, shape in _scales(call)),
        "A scale has one value for the tensor, or one for each channel of each head.",
    ),
    Assumption(
        "scales-ordinary",
        lambda call: (
            not bits(call)
            or all(scale.shape in ((), shape) and within(scale, 1e-9, 1e3) for scale, shape in _scales(call))
        ),
        "Scales are positive, and shaped as in the operator's examples.",
    ),
]
