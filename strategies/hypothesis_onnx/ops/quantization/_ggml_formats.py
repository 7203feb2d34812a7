"""The block formats of ggml that ONNX Runtime's packed-weight contract lists. It declares no operator.

A decoder takes blocks as rows of bytes and returns their values as rows of float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, FLOAT16, INT8, Array, DType
from hypothesis_onnx.ops.quantization._quantized import unpack
from hypothesis_onnx.results import wide

_NONLINEAR_VALUES = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_IQ2_MAGNITUDES, _IQ3_MAGNITUDES = (8, 25, 43), (4, 12, 20, 28, 36, 44, 52, 62)


class Format(NamedTuple):
    elements: int
    nbytes: int
    decode: Callable[[Array], Array]
    # Where a codebook of hundreds of entries picks one of these for each element, `decode` gives its signed factor.
    magnitudes: tuple[int, ...] = ()


def _read(blocks: Array, dtype: DType) -> Array:
    return wide(np.ascontiguousarray(blocks).view(dtype))


def _scale(blocks: Array, start: int = 0) -> Array:
    return _read(blocks[:, start : start + 2], FLOAT16)


def _planes(blocks: Array, bits: int, run: int) -> Array:
    """The fields of each run of bytes: the lowest field of every byte, then the next, and so on."""
    fields = unpack(blocks.reshape(len(blocks), -1, run, 1), bits)
    return fields.swapaxes(2, 3).reshape(len(blocks), -1).astype(np.int16)


def _q5_0(blocks: Array) -> Array:
    return np.asarray(_scale(blocks) * (_planes(blocks[:, 6:], 4, 16) + 16 * unpack(blocks[:, 2:6], 1) - 16))


def _q5_k(blocks: Array) -> Array:
    # Eight scales and eight minima of 6 bits: the last four of each borrow their top bits from the first four.
    first_scales, first_minima, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([first_scales & 63, rest & 15 | first_scales >> 6 << 4]) * _scale(blocks)
    minima = np.hstack([first_minima & 63, rest >> 4 | first_minima >> 6 << 4]) * _scale(blocks, 2)
    codes = _planes(blocks[:, 48:], 4, 32) + 16 * _planes(blocks[:, 16:48], 1, 32)
    return np.asarray(scales.repeat(32, 1) * codes - minima.repeat(32, 1))


def _q6_k(blocks: Array) -> Array:
    codes = _planes(blocks[:, :128], 4, 64) + 16 * _planes(blocks[:, 128:192], 2, 32) - 32
    return np.asarray((_scale(blocks, 208) * _read(blocks[:, 192:208], INT8)).repeat(16, 1) * codes)


def _nonlinear(codes: Array) -> Array:
    return np.take(_NONLINEAR_VALUES, _planes(codes, 4, 16))


def _iq4_xs(blocks: Array) -> Array:
    scales = wide(unpack(blocks[:, 4:8], 4)) + 16 * unpack(blocks[:, 2:4], 2) - 32
    return np.asarray((_scale(blocks) * scales).repeat(32, 1) * _nonlinear(blocks[:, 8:]))


def _signed_steps(blocks: Array, levels: Array, negative: Array) -> Array:
    """The factors of the 256 elements, from a level of 4 bits per group and a sign bit per element."""
    steps = (_scale(blocks) * (levels + 0.5) / 4).repeat(256 // levels.shape[1], 1)
    return np.where(negative.reshape(steps.shape), -steps, steps)


def _with_parity(signs: Array) -> Array:
    """Seven sign bits on the last axis, and the eighth that makes their sum even."""
    return np.concatenate((signs, signs.sum(-1, keepdims=True) % 2), -1)


def _from_words(blocks: Array, words: Array) -> Array:
    """Each word of four bytes holds four groups of seven signs, then a level."""
    signs = unpack(words, 1)[..., :28].reshape(len(blocks), 32, 7)
    return _signed_steps(blocks, words[..., 3] >> 4, _with_parity(signs))


def _iq2_xxs(blocks: Array) -> Array:
    return _from_words(blocks, blocks[:, 2:].reshape(-1, 8, 8)[..., 4:])


def _iq3_xxs(blocks: Array) -> Array:
    return 2 * _from_words(blocks, blocks[:, 66:].reshape(-1, 8, 4))


def _iq2_xs(blocks: Array) -> Array:
    signs = unpack(blocks[:, 2:66], 1).reshape(-1, 32, 16)[..., 9:]
    return _signed_steps(blocks, unpack(blocks[:, 66:], 4), _with_parity(signs))


def _iq2_s(blocks: Array) -> Array:
    return _signed_steps(blocks, unpack(blocks[:, 74:], 4), unpack(blocks[:, 34:66], 1))


FORMATS = {
    0: Format(1, 4, lambda blocks: _read(blocks, FLOAT)),
    1: Format(1, 2, lambda blocks: _read(blocks, FLOAT16)),
    2: Format(32, 18, lambda blocks: _scale(blocks) * (_planes(blocks[:, 2:], 4, 16) - 8)),  # Q4_0
    6: Format(32, 22, _q5_0),
    8: Format(32, 34, lambda blocks: _scale(blocks) * _read(blocks[:, 2:], INT8)),  # Q8_0
    13: Format(256, 176, _q5_k),
    14: Format(256, 210, _q6_k),
    16: Format(256, 66, _iq2_xxs, _IQ2_MAGNITUDES),
    17: Format(256, 74, _iq2_xs, _IQ2_MAGNITUDES),
    18: Format(256, 98, _iq3_xxs, _IQ3_MAGNITUDES),
    20: Format(32, 18, lambda blocks: _scale(blocks) * _nonlinear(blocks[:, 2:])),  # IQ4_NL
    22: Format(256, 82, _iq2_s, _IQ2_MAGNITUDES),
    23: Format(256, 136, _iq4_xs),
    30: Format(1, 2, lambda blocks: _read(blocks, BFLOAT16)),
    42: Format(64, 18, lambda blocks: _scale(blocks) * (wide(unpack(blocks[:, 2:], 2)) - 1)),  # Q2_0
}
