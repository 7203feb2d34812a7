"""Quantised forms of elementwise operators, Softmax and Concat: dequantise, apply, and quantise again."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, FLOAT, Array, DType, Shape
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.ops.quantization._quantized import (
    RESCALING_ERROR,
    dequantized,
    is_ordinary_scale,
    parameter,
    per_tensor,
    per_tensor_rules,
    quantized,
    requantized,
    scale_rules,
    scales_usable,
    zero_points,
)
from hypothesis_onnx.results import Close, fits
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    axis_in_range,
    excused,
    is_empty,
)
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def _shape(draw: Draw, min_rank: int = 0) -> Shape:
    return draw.choice(((4099,), (70, 67))) if draw.chance(0.02) else draw.shape(min_rank)


def _parameters(draw: Draw, dtype: DType, *, near: float = 1.0) -> tuple[Array, Array | None]:
    """A scale and an optional zero point, which quantisers never leave out."""
    return per_tensor(draw, dtype, near=near, optional=draw.chance(0.05))


def _operand(draw: Draw, dtype: DType, shape: Shape) -> tuple[Array, Array, Array | None]:
    """A quantised tensor, its scale and its optional zero point."""
    return draw.tensor(dtype, shape), *_parameters(draw, dtype)


def _parameter_rules(*scale_indices: int) -> list[Rule]:
    """Each of these scales is followed by its zero point. The last is the output's."""
    indices = [index + offset for index in scale_indices for offset in (0, 1)]
    return [*per_tensor_rules(*indices), *scale_rules(*scale_indices[:-1], divisor=scale_indices[-1])]


def _operands_broadcast(*indices: int) -> Rule:
    return Rule(
        "inputs-broadcast",
        lambda call: broadcast(*[call[index].shape for index in indices]) is not None,
        "The shapes of the operands broadcast together, as in NumPy.",
    )


def _check_size(call: Call, *indices: int) -> None:
    fits(broadcast(*[call[index].shape for index in indices]) or (), call[0].dtype)


def binary_calls(draw: Draw) -> Call:
    dtype, shape = draw.dtype(), _shape(draw)
    left, right = (_operand(draw, dtype, broadcastable_to(draw, shape)) for _ in range(2))
    near = float(left[1] * right[1] * 64 if draw.schema.op_type == "QLinearMul" else max(left[1], right[1]))
    return draw.call(*left, *right, *_parameters(draw, dtype, near=near * draw.choice((2, 1, 8))))


def add(call: Call) -> Close:
    _check_size(call, 0, 3)
    # Kernels scale the values and the zero points apart, so the terms span the whole range.
    terms = 256 * (abs(parameter(call[1])) + abs(parameter(call[4])))
    return requantized(call, dequantized(call, 0) + dequantized(call, 3), 6, call[0].dtype, terms=terms)


def mul(call: Call) -> Close:
    _check_size(call, 0, 3)
    return requantized(call, dequantized(call, 0) * dequantized(call, 3), 6, call[0].dtype)


_BINARY_RULES = [
    _operands_broadcast(0, 3),
    *_parameter_rules(1, 4, 6),
    Rule(
        "parameters-rank",
        lambda call: not any(each is not None and each.ndim for each in call.inputs[1:3] + call.inputs[4:]),
        "Scales and zero points are scalars.",
        lenient=True,
    ),
]
declare("com.microsoft::QLinearAdd", binary_calls, _BINARY_RULES, add, extremes=True)
declare("com.microsoft::QLinearMul", binary_calls, _BINARY_RULES, mul, extremes=True)


def leaky_relu_calls(draw: Draw) -> Call:
    dtype = draw.dtype()
    operand = _operand(draw, dtype, _shape(draw))
    output = _parameters(draw, dtype, near=float(operand[1]) * 2)
    return draw.call(*operand, *output, alpha=draw.maybe(draw.choice((0.5, 0.1, 0.0, 2.0, -1.0))))


def leaky_relu(call: Call) -> Close:
    real = dequantized(call, 0)
    return requantized(call, np.where(real < 0, real * call.attr("alpha"), real), 3, call[0].dtype)


def _probability_parameters(draw: Draw, dtype: DType) -> tuple[Array, Array]:
    """The scale and zero point of an output in [0, 1]. Quantisers choose a 256th and the type's lowest value."""
    scale = np.array(draw.choice((*[1 / 256] * 8, 1 / 128, 1 / 255, 1 / 16, 0.003, 1 / 1024)), FLOAT)
    return scale, zero_points(draw, dtype) if draw.chance(0.3) else np.array(np.iinfo(dtype).min, dtype)


def _quantized_probabilities(call: Call, probabilities: Any, terms: int = 0) -> Close:
    scale = parameter(call[3])
    # Exponentials are approximated to an absolute error, and their sum is rounded once per term.
    error = RESCALING_ERROR * ((4 + probabilities * terms / 8) / abs(scale) + 256)
    return quantized(probabilities / scale, call.optional(4), call[0].dtype, error=error)


def sigmoid_calls(draw: Draw) -> Call:
    dtype = draw.dtype()
    scale, zero_point = _probability_parameters(draw, dtype)
    return draw.call(*_operand(draw, dtype, _shape(draw)), scale, None if draw.chance(0.015) else zero_point)


declare(
    "com.microsoft::QLinearLeakyRelu",
    leaky_relu_calls,
    [
        *_parameter_rules(1, 3),
        Assumption(
            "alpha-usable",
            lambda call: scales_usable((call[1], np.array(call.attr("alpha"))), call[3]),
            "The spec gives no result for an alpha that is not finite, or that overflows with the scales.",
        ),
        Refusable("alpha-ordinary", lambda call: abs(call.attr("alpha")) <= TAME_LIMIT, "alpha is of ordinary size."),
    ],
    leaky_relu,
    extremes=True,
)
declare(
    "com.microsoft::QLinearSigmoid",
    sigmoid_calls,
    _parameter_rules(1, 3),
    lambda call: _quantized_probabilities(call, 1 / (1 + np.exp(-dequantized(call, 0)))),
    extremes=True,
)


def softmax_calls(draw: Draw) -> Call:
    dtype, shape = draw.dtype(), _shape(draw, 1)
    return draw.call(
        *_operand(draw, dtype, shape),
        *_probability_parameters(draw, dtype),
        axis=draw.maybe(draw.axis(len(shape)), 0.8),
        opset=draw.choice((13, 11, 12, 21, 1)),
    )


def softmax(call: Call) -> Close:
    real = dequantized(call, 0)
    axis = call.attr("axis") % real.ndim
    axes = (axis,) if call.attr("opset") >= 13 else tuple(range(axis, real.ndim))
    powers = np.exp(real - real.max(axes, keepdims=True, initial=-np.inf))
    terms = math.prod(real.shape[each] for each in axes)
    probabilities = powers / powers.sum(axes, keepdims=True)
    return _quantized_probabilities(call, probabilities, terms)


declare(
    "com.microsoft::QLinearSoftmax",
    softmax_calls,
    [
        Refusable("opset-known", lambda call: 1 <= call.attr("opset") < 1000, "opset is a version of Softmax."),
        *excused(is_empty, axis_in_range(), *_parameter_rules(1, 3)),
    ],
    softmax,
    extremes=True,
)


def _operand_or_same(draw: Draw, dtype: DType, shape: Shape, output: tuple[Array, Array | None]) -> tuple[Any, ...]:
    """An operand that shares the output's parameters is copied rather than looked up in a table."""
    return draw.tensor(dtype, shape), *(per_tensor(draw, dtype) if draw.chance(0.7) else output)


def where_calls(draw: Draw) -> Call:
    dtype, shape = draw.dtype(1), _shape(draw)
    output = per_tensor(draw, dtype)
    chosen, other = (_operand_or_same(draw, dtype, broadcastable_to(draw, shape), output) for _ in range(2))
    return draw.call(draw.tensor(BOOL, broadcastable_to(draw, shape)), *chosen, *other, *output)


def where(call: Call) -> Close:
    _check_size(call, 0, 1, 4)
    return requantized(call, np.where(call[0], dequantized(call, 1), dequantized(call, 4)), 7, call[1].dtype)


declare(
    "com.microsoft::QLinearWhere",
    where_calls,
    [_operands_broadcast(0, 1, 4), *_parameter_rules(2, 5, 7)],
    where,
    extremes=True,
)


def concat_calls(draw: Draw) -> Call:
    dtype, shape = draw.dtype(1), list(draw.shape(1, limit=200))
    axis, output = draw.axis(len(shape)), per_tensor(draw, dtype)
    inputs: list[Any] = []
    for _ in range(draw.choice((2, 3, 2, 1, 5))):
        inputs += _operand_or_same(draw, dtype, tuple(shape), output)
        shape[axis] = draw.extent(high=9)
    return draw.call(*output, *inputs, axis=axis)


def _concat_types_match(call: Call) -> bool:
    kinds = (call[1].dtype, FLOAT, call[1].dtype)
    return all(each is not None and each.dtype == kinds[at % 3] for at, each in enumerate(call.inputs[2:]))


def _concat_shapes_match(call: Call) -> bool:
    axis = call.attr("axis") % call[2].ndim
    return len({(each.ndim, each.shape[:axis], each.shape[axis + 1 :]) for each in call.inputs[2::3]}) == 1


def _concat_parameters(call: Call) -> list[Array]:
    return call.inputs[0::3] + call.inputs[1::3]


def concat(call: Call) -> Close:
    parts = [dequantized(call, index) for index in range(2, len(call.inputs), 3)]
    return requantized(call, np.concatenate(parts, call.attr("axis")), 0, call[1].dtype)


declare(
    "com.microsoft::QLinearConcat",
    concat_calls,
    [
        Rule(
            "inputs-in-threes",
            lambda call: len(call.inputs) > 2 and len(call.inputs) % 3 == 2 and _concat_types_match(call),
            "Each operand is a tensor of the output's type, a float scale and a zero point of the output's type.",
            lenient=lambda call: not all(each is None or each.size for each in call.inputs[2::3]),
        ),
        axis_in_range(index=2),
        Rule(
            "shapes-match",
            _concat_shapes_match,
            "The operands have one shape, except along the axis.",
            lenient=lambda call: not all(each.size for each in call.inputs[2::3]),
        ),
        Rule(
            "parameters-single",
            lambda call: all(each.size == 1 for each in _concat_parameters(call)),
            "A per-tensor scale or zero point holds one value.",
        ),
        Rule(
            "parameters-scalar",
            lambda call: all(each.ndim <= 1 for each in _concat_parameters(call)),
            "A per-tensor scale or zero point is a scalar.",
            lenient=True,
        ),
        Assumption(
            "scales-usable",
            lambda call: all(scales_usable([each], call[0]) for each in call.inputs[3::3]),
            "The spec gives no result for a division by a scale of 0, or for scales that overflow when combined.",
        ),
        Refusable(
            "scales-ordinary",
            lambda call: all(map(is_ordinary_scale, call.inputs[0::3])),
            "The spec does not say that a scale may be negative, zero or extreme.",
        ),
    ],
    concat,
    extremes=True,
)
