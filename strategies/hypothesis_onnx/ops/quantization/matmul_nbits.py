"""Matrix products whose weights are packed into a few bits each, with a scale per block."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, FLOAT16, INT32, UINT8, Array, Shape
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops.math._products import (
    exact_product,
    float_product,
    matmul_rules,
    matrix_sizes,
    rounded_sum,
    row_shape,
    summation_ulps,
    swapped,
    transposed,
)
from hypothesis_onnx.ops.quantization._quantized import (
    BLOCK_SIZE,
    block_count,
    int8_error,
    packed_bytes,
    packed_length,
    repeat_blocks,
    scales,
    unpack,
)
from hypothesis_onnx.results import Close, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    flags,
    has_rank,
    one_of,
)

_BLOCK_SIZES = (16, 32, 32, 64, 128, 256)
_INT8_ACCURACY = 4

_SIZE_RULES = (
    Rule("sizes-non-negative", lambda call: min(call.attr("K"), call.attr("N")) >= 0, "K and N are sizes."),
    Assumption(
        "sizes-positive",
        lambda call: call.attr("K") and call.attr("N"),
        "The spec does not cover a weight matrix without rows or columns.",
    ),
    BLOCK_SIZE,
)


def _draw_block_size(draw: Draw) -> int:
    if draw.room and draw.chance(0.25):
        # The spec allows any power of two from 16.
        return draw.choice((512, 512, 1024, 4096))
    return 512 if draw.chance(0.01) else draw.choice(_BLOCK_SIZES)


def _blocked_sizes(draw: Draw, block_size: int) -> tuple[int, int, int]:
    """M, K and N. Kernels unroll over up to four blocks, and treat a partial block apart."""
    rows, terms, columns = matrix_sizes(draw, low=1)
    if draw.room and draw.chance(0.6):
        # The weights of real models are whole blocks.
        terms = block_size * block_count(terms, block_size)
    elif terms < 100 and draw.chance(0.7):
        terms = block_size * draw.choice((1, 2, 1, 3, 4, 5)[: 6 if block_size < 256 else 3])
        terms -= draw.choice((0, 0, 0, 1, 7, block_size // 2))
        rows, columns = min(rows, 9), min(columns, max(5, 4500 // terms))
    return 0 if draw.chance(0.01) else rows, terms, columns


def _stored(index: int, name: str, shapes: Callable[[Call], list[Shape]], described: str) -> tuple[Rule, Rule]:
    """Input `index`, if it is there, has one of `shapes`."""
    return (
        Rule(
            f"{name}-size",
            lambda call: (tensor := call.optional(index)) is None or tensor.size in map(math.prod, shapes(call)),
            f"{name} holds {described}.",
        ),
        Rule(
            f"{name}-shape",
            lambda call: (tensor := call.optional(index)) is None or tensor.shape in shapes(call),
            f"The shape of {name} is the documented one.",
            lenient=True,
        ),
    )


def _nbits_zero_points(draw: Draw, columns: int, blocks: int, bits: int) -> Array | None:
    if not draw.chance(0.6):
        return None
    if draw.chance(0.03 if bits == 8 else 0.25):
        return draw.tensor(0, _matrix_or_flat(draw, columns, blocks), between=(0, 2**bits - 1))
    return packed_bytes(draw, _matrix_or_flat(draw, columns, packed_length(blocks, bits)))


def _matrix_or_flat(draw: Draw, rows: int, columns: int) -> Shape:
    return (rows * columns,) if draw.chance(0.4) else (rows, columns)


def nbits_calls(draw: Draw) -> Call:
    bits = draw.choice((3, 5, 6, 7)) if draw.chance(0.01) else draw.choice((4, 4, 8, 2))
    block_size = _draw_block_size(draw)
    rows, terms, columns = _blocked_sizes(draw, block_size)
    blocks = block_count(terms, block_size)
    packed = [columns, blocks, block_size * bits // 8]
    if draw.has("weight_prepacked") and draw.chance(0.02):
        packed[draw.integer(0, 2)] = 0
    grouped = draw.chance(0.12 if bits == 4 else 0.02)
    return draw.call(
        draw.tensor(0, row_shape(draw, rows, terms)),
        packed_bytes(draw, tuple(packed)),
        scales(draw, _matrix_or_flat(draw, columns, blocks), draw.dtype(), near=draw.choice((1, 1, -1)) / 2**bits),
        _nbits_zero_points(draw, columns, blocks, bits),
        draw.tensor(INT32, (draw.choice((terms, blocks * block_size)),), between=(0, blocks - 1)) if grouped else None,
        # Shape inference refuses a bias of undeclared shape, which would waste many calls.
        draw.tensor(0, (columns,)) if draw.chance(0.08) else None,
        K=terms,
        N=columns,
        bits=bits,
        block_size=block_size,
        accuracy_level=draw.choice((None, 0, 1, 2, 3, *[_INT8_ACCURACY] * 4)),
    )


def _blocks(call: Call) -> int:
    return block_count(call.attr("K"), call.attr("block_size"))


def _packed_shape(call: Call) -> Shape:
    return call.attr("N"), _blocks(call), call.attr("block_size") * call.attr("bits") // 8


def _is_omitted(call: Call) -> bool:
    """Whether B stands for a projection that is left out."""
    shape = call[1].shape
    return (
        len(shape) == 3 and 0 in shape and all(extent in (0, full) for extent, full in zip(shape, _packed_shape(call)))
    )


def _per_column_shapes(call: Call, length: int) -> list[Shape]:
    return [(call.attr("N"), length), (call.attr("N") * length,)]


def _zero_point_shapes(call: Call) -> list[Shape]:
    packed = call[3].dtype == UINT8
    return _per_column_shapes(call, packed_length(_blocks(call), call.attr("bits")) if packed else _blocks(call))


def _parameter_rules(index: int, name: str, shapes: Callable[[Call], list[Shape]], described: str) -> list[Rule]:
    """For an input that an omitted projection does not use, and that may then be empty."""

    def allowed(call: Call) -> list[Shape]:
        return [call[index].shape] if _is_omitted(call) and not call[index].size else shapes(call)

    return excused(_is_omitted, *_stored(index, name, allowed, described))


def _groups_in_range(call: Call, count: int | None = None) -> bool:
    if call.optional(4) is None or _is_omitted(call):
        return True
    return bool(call[4][:count].min() >= 0 and call[4][:count].max() < _blocks(call))


def _activation_error(call: Call, left: Array) -> Any:
    """How far the kernel may move each element of A, at this accuracy level."""
    level, block_size = call.attr("accuracy_level"), call.attr("block_size")
    if level == _INT8_ACCURACY:
        return int8_error(np.abs(left), block_size)
    return np.abs(left) * dtypes.epsilon(FLOAT16 if level == 2 else BFLOAT16)


def nbits(call: Call) -> Close:
    terms, columns, bits, dtype = call.attr("K"), call.attr("N"), call.attr("bits"), call[0].dtype
    bias = 0.0 if (tensor := call.optional(5)) is None else wide(tensor)
    if _is_omitted(call):
        return Close(np.zeros(fits((*call[0].shape[:-1], columns), dtype)) + bias, dtype, ulps=0)
    groups = np.arange(terms) // call.attr("block_size") if call.optional(4) is None else call[4][:terms]
    offsets: Any = 2.0 ** (bits - 1)
    if (zero_points := call.optional(3)) is not None:
        zero_points = zero_points.reshape(columns, -1)
        offsets = wide(unpack(zero_points, bits) if zero_points.dtype == UINT8 else zero_points).take(groups, 1)
    codes = unpack(call[1].reshape(columns, -1), bits)[:, :terms]
    left, scale = wide(call[0]), wide(call[2]).reshape(columns, -1).take(groups, 1)
    weights = ((codes - offsets) * scale).T
    value = exact_product(left, weights, dtype) + bias
    # Kernels may multiply by the codes and by the zero points apart, and shift codes by half a range, all in float32.
    sizes = ((np.abs(offsets) + np.maximum(codes, 2.0 ** (bits - 1))) * np.abs(scale)).T
    slack = np.abs(left) @ sizes * (summation_ulps(terms, FLOAT) * dtypes.epsilon(FLOAT))
    if zero_points is not None and zero_points.dtype != UINT8:
        slack = slack + np.abs(left) @ np.abs(offsets * scale).T * dtypes.epsilon(dtype)
    if call.attr("accuracy_level") > 1:
        slack = slack + _activation_error(call, left) @ np.abs(weights)
    if sizes.max() > dtypes.largest(dtype):
        raise UnspecifiedError("a dequantised weight overflows")
    return rounded_sum(value, np.abs(left) @ np.abs(weights) + np.abs(bias), terms, dtype, slack=slack)


declare(
    "com.microsoft::MatMulNBits",
    nbits_calls,
    [
        *_SIZE_RULES,
        Rule("bits-range", lambda call: 2 <= call.attr("bits") <= 8, "bits is from 2 to 8."),
        one_of("weight_prepacked", 0, 1, 2),
        Assumption(
            "weights-raw",
            lambda call: not call.attr("weight_prepacked"),
            "The spec does not describe prepacked layouts.",
        ),
        *excused(lambda call: True, one_of("accuracy_level", *range(_INT8_ACCURACY + 1))),
        Rule(
            "zero_points-type",
            lambda call: call.optional(3) is None or call[3].dtype in (UINT8, call[0].dtype),
            "Zero points are packed in bytes, or have the type of A.",
        ),
        *matmul_rules(lambda call: (call[0].shape, (call.attr("K"), call.attr("N")))),
        *_stored(
            1,
            "B",
            lambda call: [call[1].shape if _is_omitted(call) else _packed_shape(call)],
            "a blob for each block of each of N columns",
        ),
        *_parameter_rules(2, "scales", lambda call: _per_column_shapes(call, _blocks(call)), "a value for each block"),
        *_parameter_rules(3, "zero_points", _zero_point_shapes, "a value for each block, in whole bytes per column"),
        *_parameter_rules(
            4,
            "g_idx",
            lambda call: [(call.attr("K"),), (_blocks(call) * call.attr("block_size"),)],
            "a block for each of K rows, perhaps padded to whole blocks",
        ),
        *_stored(5, "bias", lambda call: [(call.attr("N"),)], "N values"),
        Rule(
            "g_idx-range",
            lambda call: _groups_in_range(call, call.attr("K")),
            "Each element of g_idx is the index of a block.",
        ),
        Refusable("g_idx-padding", _groups_in_range, "Nothing says whether the padding of g_idx must name blocks."),
    ],
    nbits,
    nonfinite=Confined(),
)

# The values of the sixteen codes of bitsandbytes' FP4 and NF4 types.
_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_BNB4_VALUES = (
    (*_FP4_MAGNITUDES, *[-each for each in _FP4_MAGNITUDES]),
    (
        *(-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
        *(0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1),
    ),
)


def bnb4_calls(draw: Draw) -> Call:
    block_size, trans_b = _draw_block_size(draw), 0 if draw.chance(0.05) else draw.maybe(1)
    rows, terms, columns = matrix_sizes(draw, low=1)
    return draw.call(
        draw.tensor(0, row_shape(draw, rows, columns if trans_b == 0 else terms)),
        packed_bytes(draw, (packed_length(terms * columns, 4),)),
        scales(draw, (block_count(terms * columns, block_size),), draw.dtype()),
        K=terms,
        N=columns,
        block_size=block_size,
        quant_type=draw.integer(0, 1),
        transB=trans_b,
        training_mode=draw.maybe(1, 0.1),
    )


def _bnb4_lengths(call: Call) -> Shape:
    count = call.attr("K") * call.attr("N")
    return packed_length(count, 4), block_count(count, call.attr("block_size"))


def bnb4(call: Call) -> Close:
    terms, columns = call.attr("K"), call.attr("N")
    # Unlike ONNX, bitsandbytes puts the first code in the high half of a byte.
    codes = unpack(call[1][:, None], 4)[:, ::-1].ravel()[: terms * columns]
    absmax = repeat_blocks(wide(call[2]), call.attr("block_size"), codes.size)
    weights = (np.take(_BNB4_VALUES[call.attr("quant_type")], codes) * absmax).reshape(columns, terms)
    return float_product(call[0], transposed(weights, call.attr("transB")))


declare(
    "com.microsoft::MatMulBnb4",
    bnb4_calls,
    [
        *_SIZE_RULES,
        one_of("quant_type", 0, 1),
        flags("transB", "training_mode"),
        *matmul_rules(lambda call: (call[0].shape, swapped((call.attr("N"), call.attr("K")), call.attr("transB")))),
        Rule(
            "weights-complete",
            lambda call: all(tensor.size >= length for tensor, length in zip(call.inputs[1:], _bnb4_lengths(call))),
            "B holds N * K codes, and absmax a value for each block of them.",
        ),
        Rule(
            "weights-exact",
            lambda call: call[1].shape + call[2].shape == _bnb4_lengths(call),
            "B and absmax are vectors with nothing to spare.",
            lenient=True,
        ),
    ],
    bnb4,
    nonfinite=Confined(),
    constants=(1,),
)

# By blk_quant_type: the weights in a block, and whether a zero point follows its float32 scale.
_FPQ4_BLOCKS = ((32, False), (32, True), (64, False))


def _fpq4_blob_shape(kind: int, terms: int, columns: int) -> Shape:
    block_size, has_offset = _FPQ4_BLOCKS[kind]
    return columns, block_count(terms, block_size), FLOAT.itemsize + has_offset + block_size // 2


def fpq4_calls(draw: Draw) -> Call:
    kind = 2 if draw.chance(0.015) else draw.integer(0, 1)
    rows, terms, columns = _blocked_sizes(draw, 32)
    blob = packed_bytes(draw, _fpq4_blob_shape(kind, terms, columns)).copy()
    blob[..., : FLOAT.itemsize] = scales(draw, (*blob.shape[:2], 1)).view(UINT8)
    if _FPQ4_BLOCKS[kind][1]:
        blob[..., FLOAT.itemsize] &= 15
    return draw.call(
        draw.tensor(0, row_shape(draw, rows, terms)),
        blob.ravel(),
        draw.array([terms, columns]),
        blk_quant_type=None if kind == 1 and draw.chance() else kind,
    )


def fpq4(call: Call) -> Close:
    kind, (terms, columns) = call.attr("blk_quant_type"), call[2].tolist()
    block_size, has_offset = _FPQ4_BLOCKS[kind]
    blob = call[1].reshape(_fpq4_blob_shape(kind, terms, columns))
    scale = blob[..., : FLOAT.itemsize].copy().view(FLOAT)
    offsets = wide(blob[..., FLOAT.itemsize, None]) if has_offset else np.float64(8)
    if not is_tame(scale) or offsets.max() > 15:
        raise UnspecifiedError("the blob holds a scale or zero point that no quantiser produces")
    # Each run of 16 bytes holds 16 codes in its low halves, then 16 in its high halves.
    runs = blob[..., -block_size // 2 :].reshape(*blob.shape[:2], -1, 16)
    codes = np.concatenate([runs & 15, runs >> 4], -1).reshape(*blob.shape[:2], block_size)
    return float_product(call[0], ((codes - offsets) * scale).reshape(columns, -1)[:, :terms].T)


declare(
    "com.microsoft::MatMulFpQ4",
    fpq4_calls,
    [
        Rule("type-known", lambda call: 0 <= call.attr("blk_quant_type") <= 2, "blk_quant_type is 0, 1 or 2."),
        has_rank(1, 1, name="B"),
        Rule("B_shape-pair", lambda call: call[2].size == 2 and call[2].min() >= 0, "B_shape holds K and N."),
        Assumption(
            "B_shape-ordinary",
            lambda call: call[2].ndim == 1 and call[2].all(),
            "The spec does not cover a B_shape that is no vector, or a weight matrix without rows or columns.",
        ),
        *matmul_rules(lambda call: (call[0].shape, tuple(call[2].tolist()))),
        Rule(
            "blob-size",
            lambda call: call[1].size == math.prod(_fpq4_blob_shape(call.attr("blk_quant_type"), *call[2].tolist())),
            "B holds every block of every column.",
        ),
    ],
    fpq4,
    nonfinite=Propagates(),
)
