"""The shapes, rules and arithmetic that matrix products share. It declares no operator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, Array, DType, Shape
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.generation.workloads import HEAD_COUNTS, HEAD_SIZES, TOKENS, product_sizes
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank
from hypothesis_onnx.shapes import broadcast, broadcastable_to

Operands = Callable[[Call], tuple[Shape, Shape]]

# Kernels take up to 14 rows and 64 columns at a time, and pack panels of 128 to 1,024 along the other two axes.
_MANY_ROWS = (1, 12, 13, 25, 49, 130)
_MANY_TERMS = (16, 129, 257, 385, 515, 1025)
_MANY_COLUMNS = (1, 33, 48, 80, 130, 260)
_FACTORS = (1.0, 0.5, 2.0, -1.0, 0.0, 0.3, -1.7)
# BLAS does this many multiplications in the time that other references spend on one element.
_BLAS_SPEEDUP = 1024
# NumPy multiplies integers without BLAS, so beyond this many products a detour through float64 pays.
_MANY_PRODUCTS = 1 << 16


def matrix_sizes(draw: Draw, *, low: int = 0) -> tuple[int, int, int]:
    """M, K and N."""
    if draw.room:
        return product_sizes(draw)
    if draw.chance(0.035):
        terms = draw.choice(_MANY_TERMS)
        rows = min(draw.choice(_MANY_ROWS), 17_000 // terms)
        return rows, terms, min(draw.choice(_MANY_COLUMNS), 40_000 // terms)
    return draw.extent(low=low, high=17), draw.extent(low=low), draw.extent(low=low)


def row_shape(draw: Draw, rows: int, terms: int) -> Shape:
    """The shape of a left operand whose right operand is one matrix."""
    return draw.choice(((rows, terms), (rows, terms), (rows, terms), (1, rows, terms), (2, rows, terms), (terms,)))


def _batched_shapes(draw: Draw) -> tuple[Shape, Shape]:
    """The two products of attention, with a matrix for each head. Threads then share out whole matrices."""
    batch = (draw.choice((1, 1, 2)), draw.size(3, *HEAD_COUNTS))
    keys, size = draw.size(17, *TOKENS[6:]), draw.size(8, *HEAD_SIZES)
    terms, columns = draw.permutation((size, keys))
    return (*batch, draw.choice((keys, 1, 5)), terms), (*broadcastable_to(draw, batch), terms, columns)


def operand_shapes(draw: Draw) -> tuple[Shape, Shape]:
    """Shapes that `numpy.matmul` takes."""
    if draw.room and draw.chance(0.25):
        return _batched_shapes(draw)
    rows, terms, columns = matrix_sizes(draw)
    left: Shape = (rows, terms)
    right: Shape = (terms, columns)
    if terms * (rows + columns) < 1500 and draw.chance(0.5):
        batch = tuple(draw.choice((1, 2, 3, 2, 1, 2, 3, 0)) for _ in range(draw.choice((1, 1, 2, 3))))
        left, right = broadcastable_to(draw, batch) + left, broadcastable_to(draw, batch) + right
    return (terms,) if draw.chance(0.08) else left, (terms,) if draw.chance(0.08) else right


def factor(draw: Draw) -> float | None:
    """An optional alpha or beta."""
    return draw.maybe(draw.choice(_FACTORS))


def swapped(shape: Shape, transpose: object = True) -> Shape:
    """A shape with its last two axes swapped. A vector stays as it is."""
    return (*shape[:-2], shape[-1], shape[-2]) if transpose and len(shape) > 1 else shape


def transposed(matrix: Array, transpose: object = True) -> Array:
    return matrix.swapaxes(-1, -2) if transpose and matrix.ndim > 1 else matrix


def product_shape(left: Shape, right: Shape) -> Shape:
    return (broadcast(left[:-2], right[:-2]) or ()) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


def matmul_rules(operands: Operands) -> list[Rule]:
    """The rules of `numpy.matmul`, for the shapes that `operands` finds in a call."""

    def inner_match(call: Call) -> bool:
        left, right = operands(call)
        return left[-1] == right[-2:][0]

    return [
        Rule("operands-rank", lambda call: all(operands(call)), "Neither operand of a matrix product is a scalar."),
        Rule("inner-match", inner_match, "The left operand has as many columns as the right one has rows."),
        Rule(
            "batches-broadcast",
            lambda call: broadcast(*[shape[:-2] for shape in operands(call)]) is not None,
            "The dimensions before the last two broadcast together.",
        ),
    ]


def plain_operands(right: int = 1) -> Operands:
    return lambda call: (call[0].shape, call[right].shape)


def gemm_rules(right: int, addend: int) -> list[Rule]:
    """The rules of Gemm, whose B and C are at these inputs."""

    def operands(call: Call) -> tuple[Shape, Shape]:
        return swapped(call[0].shape, call.attr("transA")), swapped(call[right].shape, call.attr("transB"))

    def addend_broadcasts(call: Call) -> bool:
        tensor, shape = call.optional(addend), product_shape(*operands(call))
        return tensor is None or broadcast(tensor.shape, shape) == shape

    return [
        Rule("A-rank", lambda call: call[0].ndim > 0, "A is not a scalar."),
        Rule("A-matrix", lambda call: call[0].ndim == 2, "A is a matrix.", until=28, lenient=True),
        has_rank(right, 2, name="B"),
        matmul_rules(operands)[1],
        Rule("C-broadcasts", addend_broadcasts, "C broadcasts to the shape of the product, in that direction only."),
    ]


def ordinary_factors(*attributes: str) -> Assumption:
    return Assumption(
        "factors-ordinary",
        lambda call: all(not (size := abs(call.attrs.get(name, 0))) or 1e-9 < size < TAME_LIMIT for name in attributes),
        f"With extreme values of {', '.join(attributes)}, the result depends on the order of the multiplications.",
    )


def check_size(left: Shape, right: Shape, dtype: DType) -> None:
    """Raise if the product is too large for a reference."""
    affordable(math.prod(fits(product_shape(left, right), dtype)) * left[-1] / _BLAS_SPEEDUP)


def exact_product(left: Array, right: Array, dtype: DType = DOUBLE) -> Array:
    """`left @ right` in the operands' own type. `dtype` is that of the operator's output."""
    check_size(left.shape, right.shape, dtype)
    if left.dtype.kind in "iu" and (products := left.size * right.shape[-1]) > _MANY_PRODUCTS and right.size:
        if np.abs(wide(left)).max() * np.abs(wide(right)).max() * left.shape[-1] < 2**53:
            return np.asarray(wide(left) @ wide(right)).astype(np.int64).astype(np.result_type(left, right))
        affordable(products / 16)
    return np.asarray(left @ right)


def summation_ulps(terms: int, dtype: DType) -> float:
    """The rounding error of a sum of products, relative to the sum of their sizes."""
    # Each rounding is half a step. The worst case would allow anything in 16 bits, where errors add up at random.
    return 4 + terms / 2 if dtype.itemsize > 2 else (3 + math.sqrt(terms)) / 2


def running_sum_ulps(terms: int, dtype: DType) -> float:
    """For terms of one sign. Small ones round the same way each time they meet a large sum, so the error drifts."""
    accumulator = DOUBLE if dtype == DOUBLE else FLOAT
    return 2 + math.sqrt(terms) + terms / 4 * dtypes.epsilon(accumulator) / dtypes.epsilon(dtype)


def adds_exactly(size: Array, dtype: DType, *operands: Array) -> bool:
    """Whether all terms are whole numbers, and the sum of their sizes too small for any order of adding to round."""
    return bool(np.all(size * dtypes.epsilon(dtype) <= 1)) and all(np.array_equal(x, np.rint(x)) for x in operands)


def finite_sizes(terms: Any) -> Array:
    return np.where(np.isfinite(terms), np.abs(terms), 0)


def rounded_sum(value: Any, size: Any, terms: int, dtype: DType, *, slack: Any = 0.0) -> Close:
    """A sum of `terms` products whose sizes add up to `size`. It is free where a partial sum may overflow."""
    overflows = size > dtypes.largest(dtype) / 2
    return Close(value, dtype, summation_ulps(terms, dtype), size, slack, overflows if overflows.any() else None)


def float_product(left: Array, right: Array, alpha: float = 1.0, addend: Any = 0.0) -> Close:
    """`alpha * left @ right + addend` in the type of `left`."""
    dtype, left, right = left.dtype, wide(left), wide(right)
    product = exact_product(left, right, dtype)
    size = np.abs(left) @ np.abs(right)
    if not np.isfinite(size).all():
        # NaN and infinities reach the result in any order of summation, unless the finite terms overflow too.
        size = finite_sizes(left) @ finite_sizes(right)
    result = rounded_sum(product * alpha + addend, size * abs(alpha) + finite_sizes(addend), left.shape[-1], dtype)
    if alpha != 1:
        # The product may overflow or underflow before it is scaled. With an alpha of 0 it may be skipped.
        unscaled = (size > dtypes.largest(dtype) / 2) | ((alpha == 0) & ~np.isfinite(product))
        # Or an operand is scaled first, and overflows.
        vast = [finite_sizes(each) * abs(alpha) > dtypes.largest(dtype) for each in (left, right)]
        if any(map(np.any, vast)):
            unscaled = unscaled | vast[0] @ np.ones(right.shape, bool) | np.ones(left.shape, bool) @ vast[1]
        result.free = unscaled if result.free is None else unscaled | result.free
        result.slack = abs(alpha) * left.shape[-1] * Close(0.0, dtype, 1).tolerance()
    return result
