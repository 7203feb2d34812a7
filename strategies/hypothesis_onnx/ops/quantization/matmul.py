"""Matrix products of 8-bit operands with scales and zero points."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, INT64, Array, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.math._products import (
    exact_product,
    factor,
    gemm_rules,
    matmul_rules,
    matrix_sizes,
    operand_shapes,
    ordinary_factors,
    plain_operands,
    product_shape,
    rounded_sum,
    swapped,
    transposed,
)
from hypothesis_onnx.ops.quantization._quantized import (
    RESCALING_ERROR,
    centered,
    parameter,
    per_tensor,
    per_tensor_rules,
    quantized,
    scale_rules,
    scales,
    weights,
    zero_points,
)
from hypothesis_onnx.ops.quantization.quantize_linear import dynamic_step
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    excused,
)
from hypothesis_onnx.shapes import broadcast, broadcastable_to

_SINGLE: tuple[Shape, ...] = ((), (1,))


def _per_column(right: Shape) -> Shape:
    return (*right[:-2], 1, right[-1]) if len(right) > 1 else (1,)


def _per_row(left: Shape) -> Shape:
    return (*left[:-1], 1)


def _columns(right: Shape) -> int:
    return _per_column(right)[-1]


def _column_parameter_shape(draw: Draw, right: Shape) -> Shape:
    if len(right) == 1 or not draw.chance():
        return draw.choice(((), (), (1,)))
    # The contrib operators take a vector of scales beside B of any rank.
    as_vector = draw.chance(0.8) if len(right) == 2 else draw.schema.domain and draw.chance(0.1)
    return right[-1:] if as_vector else _per_column(right)


def _present(call: Call, indices: tuple[int, ...]) -> list[Shape]:
    return [tensor.shape for index in indices if (tensor := call.optional(index)) is not None]


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    return math.prod(shape) == 1 or broadcast(shape, target) == target


def _row_parameter_rules(*indices: int) -> list[Rule]:
    """The scales and zero points at these inputs belong to A."""

    def vector(call: Call) -> Shape:
        # The contrib operators document one value per column.
        return tuple(call[0].shape[-1:] if call.schema.domain else call[0].shape[-2:-1])

    def per_row(call: Call) -> bool:
        rows = _per_row(call[0].shape)
        return all(
            shape in (vector(call), rows[-2:-1]) or _broadcasts_to(shape, rows) for shape in _present(call, indices)
        )

    def documented(call: Call) -> bool:
        listed = [vector(call)] if call[0].ndim == 2 or call.schema.domain else []
        return all(shape in (*_SINGLE, _per_row(call[0].shape), *listed) for shape in _present(call, indices))

    return [
        Rule("a-parameters-shape", per_row, "A scale or zero point of A holds one value, or one per row."),
        Assumption("a-parameters-form", documented, "The spec lists no other shapes for the parameters of A."),
    ]


def _column_parameter_rules(right: int, *indices: int, batched_vector: bool = False) -> list[Rule]:
    """The scales and zero points at these inputs belong to B, which is input `right`.

    A vector goes with a B of rank 2. With `batched_vector`, it also goes with a batch of them.
    """

    def documented(call: Call) -> bool:
        shape = call[right].shape
        vector = [shape[-1:]] if len(shape) == 2 or (len(shape) > 2 and batched_vector) else []
        return all(each in (*_SINGLE, _per_column(shape), *vector) for each in _present(call, indices))

    return [
        Rule(
            "b-parameters-shape",
            lambda call: all(_broadcasts_to(each, _per_column(call[right].shape)) for each in _present(call, indices)),
            "A scale or zero point of B holds one value, or one per column.",
        ),
        Assumption("b-parameters-form", documented, "The spec lists no other shapes for the parameters of B."),
    ]


def _bias_rules(index: int) -> list[Rule]:
    return [
        Rule(
            "bias-length",
            lambda call: all(math.prod(each) == _columns(call[1].shape) for each in _present(call, (index,))),
            "bias has one element per column of B.",
        ),
        Rule(
            "bias-vector",
            lambda call: all(len(each) == 1 for each in _present(call, (index,))),
            "bias has rank 1.",
            lenient=True,
        ),
    ]


def _product_rules(right: int, *parameter_rules: Rule) -> list[Rule]:
    """The rules of a product whose B is input `right`, then those of its scales, zero points and bias."""
    return [
        *matmul_rules(plain_operands(right)),
        *excused(lambda call: 0 in product_shape(call[0].shape, call[right].shape), *parameter_rules),
    ]


def _accumulated(left: Array, left_zero: Array | None, right: Array, right_zero: Array | None) -> Array:
    """The integer product in float64, which holds it exactly."""
    return exact_product(centered(left, left_zero), centered(right, right_zero), INT32)


def _by_row(parameters: Array | None) -> Array | None:
    """A scale or zero point of A in a shape that broadcasts against A, where a vector has a value per row."""
    return parameters[:, None] if parameters is not None and parameters.ndim == 1 else parameters


def _column_scale(scale: Array, left: Array) -> Any:
    """The scale of B in a shape that broadcasts against the product, which has no rows if A is a vector."""
    return parameter(scale[..., 0, :] if scale.ndim > 1 and left.ndim == 1 else scale)


def _bias(call: Call, index: int) -> Any:
    return 0.0 if (bias := call.optional(index)) is None else parameter(bias)


def _near_product(left: Array, right: Array, terms: int) -> float:
    """A power of two near the size of a product with these scales, so that few outputs saturate."""
    size = float(left.max(initial=1e-3)) * float(right.max(initial=1e-3)) * 64 * math.sqrt(terms + 1)
    return float(2.0 ** round(math.log2(size)))


def _optional_zero_points(draw: Draw, index: int, shape: Shape) -> Array | None:
    return zero_points(draw, draw.dtype(index), shape) if draw.chance(0.75) else None


def matmul_integer_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    return draw.call(
        draw.tensor(0, left),
        weights(draw, draw.dtype(1), right),
        _optional_zero_points(draw, 0, _per_row(left) if draw.chance(0.01) else draw.choice(_SINGLE)),
        _optional_zero_points(draw, 1, _column_parameter_shape(draw, right)),
    )


def matmul_integer(call: Call) -> Array:
    return _accumulated(call[0], _by_row(call.optional(2)), call[1], call.optional(3)).astype(INT64).astype(INT32)


declare(
    "MatMulInteger",
    matmul_integer_calls,
    _product_rules(1, *_row_parameter_rules(2), *_column_parameter_rules(1, 3)),
    matmul_integer,
)


def qlinear_matmul_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    columns = _column_parameter_shape(draw, right)
    (left_scale, left_zero), right_scale = per_tensor(draw, draw.dtype(0)), scales(draw, columns)
    if len(left) > 1 and draw.chance(0.01):
        left_scale, left_zero = scales(draw, _per_row(left)), zero_points(draw, draw.dtype(0), _per_row(left))
    near = _near_product(left_scale, right_scale, left[-1]) / draw.choice((1, 1, 64))
    return draw.call(
        draw.tensor(0, left),
        left_scale,
        left_zero,
        weights(draw, draw.dtype(3), right),
        right_scale,
        zero_points(draw, draw.dtype(3), columns),
        *per_tensor(draw, draw.dtype(7), near=near),
    )


def qlinear_matmul(call: Call) -> Close:
    product = _accumulated(call[0], _by_row(call[2]), call[3], call[5])
    rows = call[1].reshape(call[1].shape[:-1] if call[1].ndim > 1 else -1)
    steps = product * (
        parameter(rows if call[3].ndim == 1 else rows[..., None]) * _column_scale(call[4], call[0]) / parameter(call[6])
    )
    # Scales of 16 bits may be combined in their own precision.
    error = None if call[1].dtype == FLOAT else 2 * dtypes.epsilon(call[1].dtype) * np.abs(steps) + RESCALING_ERROR
    return quantized(steps, call[7], call[7].dtype, error=error)


declare(
    "QLinearMatMul",
    qlinear_matmul_calls,
    _product_rules(
        3,
        *_row_parameter_rules(1, 2),
        *_column_parameter_rules(3, 4, 5),
        Rule(
            "scale-shaped-as-zero-point",
            lambda call: call[4].shape == call[5].shape,
            "A scale and its zero point have the same shape.",
            lenient=True,
        ),
        *per_tensor_rules(6, 7),
        *scale_rules(1, 4, divisor=6),
    ),
    qlinear_matmul,
    extremes=True,
)


def _optional_bias(draw: Draw, right: Shape) -> Array | None:
    return draw.tensor(FLOAT, (_columns(right),)) if draw.chance() else None


def _zero_points_beside(draw: Draw, columns: Shape, right: Shape) -> Array | None:
    """The zero points of B, whose scales have the shape `columns`."""
    return _optional_zero_points(draw, 1, _per_column(right) if len(right) > 2 and columns == right[-1:] else columns)


def integer_to_float_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    columns = _column_parameter_shape(draw, right)
    by_row = min(len(left), len(right)) > 1 and draw.chance(0.1)
    return draw.call(
        draw.tensor(0, left),
        weights(draw, draw.dtype(1), right),
        scales(draw, _per_row(left) if by_row else draw.choice(_SINGLE)),
        scales(draw, columns),
        _optional_zero_points(draw, 0, draw.choice(_SINGLE)),
        _zero_points_beside(draw, columns, right),
        None if by_row else _optional_bias(draw, right),
    )


def _scales_broadcast(call: Call, indices: tuple[int, ...]) -> bool:
    """Graph fusions make these operators from any multiplication that follows the product."""
    left, right = call[0].shape, call[1].shape
    shapes = (product_shape(left, right), _per_column(right))
    return all(each == left[-1:] or any(_broadcasts_to(each, to) for to in shapes) for each in _present(call, indices))


def _float_scale_rules(*scale_indices: int) -> list[Rule]:
    """The scale of B is the last of these inputs."""
    return [
        Rule(
            "scales-broadcast",
            lambda call: _scales_broadcast(call, scale_indices),
            "A scale holds one value, or broadcasts to the product.",
        ),
        _column_parameter_rules(1, scale_indices[-1], batched_vector=True)[1],
        *scale_rules(*scale_indices),
    ]


def _left_scale_supported(call: Call) -> bool:
    by_row = call[2].shape == _per_row(call[0].shape) and min(call[0].ndim, call[1].ndim) > 1
    return call[2].shape in _SINGLE or (by_row and call.optional(6) is None)


def integer_to_float(call: Call) -> Close:
    product = _accumulated(call[0], call.optional(4), call[1], call.optional(5))
    scaled, bias = product * (parameter(call[2]) * _column_scale(call[3], call[0])), _bias(call, 6)
    return rounded_sum(scaled + bias, np.abs(scaled) + np.abs(bias), 0, call[2].dtype)


declare(
    "com.microsoft::MatMulIntegerToFloat",
    integer_to_float_calls,
    _product_rules(
        1,
        *_float_scale_rules(2, 3),
        *_row_parameter_rules(4),
        *_column_parameter_rules(1, 5),
        *_bias_rules(6),
        Assumption(
            "a-scale-form",
            _left_scale_supported,
            "The spec gives A a scale per column, which the product cannot follow, and no other that varies.",
        ),
    ),
    integer_to_float,
    nonfinite=Propagates(6),
)


def dynamic_matmul_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    columns = _column_parameter_shape(draw, right)
    return draw.call(
        draw.tensor(0, left),
        weights(draw, draw.dtype(1), right),
        scales(draw, columns),
        _zero_points_beside(draw, columns, right),
        _optional_bias(draw, right),
    )


def dynamic_matmul(call: Call) -> Close:
    left, right, bias = wide(call[0]), centered(call[1], call.optional(3)) * parameter(call[2]), _bias(call, 4)
    value, sizes = exact_product(left, right, FLOAT) + bias, np.abs(right)
    # The contract does not say how A is quantised. Any rounding to 8 bits moves an element by about half a step.
    slack = np.full(left.shape, 0.51 * dynamic_step(left)) @ sizes
    return rounded_sum(value, np.abs(left) @ sizes + np.abs(bias), 0, FLOAT, slack=slack)


declare(
    "com.microsoft::DynamicQuantizeMatMul",
    dynamic_matmul_calls,
    _product_rules(1, *_float_scale_rules(2), *_column_parameter_rules(1, 3), *_bias_rules(4)),
    dynamic_matmul,
    nonfinite=Propagates(4),
)


def qgemm_calls(draw: Draw) -> Call:
    rows, terms, columns = matrix_sizes(draw)
    trans_a, trans_b = draw.maybe(1, 0.3), draw.maybe(1)
    per_column = draw.choice((*_SINGLE, (columns,), (columns,)))
    (left_scale, left_zero), right_scale = per_tensor(draw, draw.dtype(0)), scales(draw, per_column)
    near = _near_product(left_scale, right_scale, terms)
    return draw.call(
        draw.tensor(0, swapped((rows, terms), trans_a)),
        left_scale,
        left_zero,
        weights(draw, draw.dtype(3), swapped((terms, columns), trans_b)),
        right_scale,
        zero_points(draw, draw.dtype(3), () if draw.chance(0.02) else per_column),
        draw.tensor(6, broadcastable_to(draw, (rows, columns)), between=(-9000, 9000)) if draw.chance() else None,
        *(per_tensor(draw, draw.dtype(8), near=near) if draw.chance() else ()),
        alpha=factor(draw),
        transA=trans_a,
        transB=trans_b,
    )


def qgemm(call: Call) -> Close:
    left, right = transposed(call[0], call.attr("transA")), transposed(call[3], call.attr("transB"))
    total = _accumulated(left, call[2], right, call[5]) + _bias(call, 6)
    overflows = np.abs(total) >= 2**31
    real = total * (call.attr("alpha") * parameter(call[1]) * parameter(call[4]))
    if call.optional(7) is None:
        return Close(real, FLOAT, free=overflows | (np.abs(real) > dtypes.largest(FLOAT)))
    return quantized(real / parameter(call[7]), call[8], call[8].dtype, free=overflows)


declare(
    "com.microsoft::QGemm",
    qgemm_calls,
    [
        *gemm_rules(3, 6),
        *per_tensor_rules(1, 2, 7, 8),
        Rule(
            "b-parameters-shape",
            lambda call: all(
                shape in (*_SINGLE, swapped(call[3].shape, call.attr("transB"))[1:]) for shape in _present(call, (4, 5))
            ),
            "The scale and zero point of B are scalars, or vectors with one element per column.",
        ),
        Assumption(
            "output-parameters-paired",
            lambda call: len(_present(call, (7, 8))) != 1,
            "The contract does not say what y_scale means without y_zero_point, or the reverse.",
        ),
        *scale_rules(1, 4, divisor=7),
        ordinary_factors("alpha"),
    ],
    qgemm,
    extremes=True,
)
