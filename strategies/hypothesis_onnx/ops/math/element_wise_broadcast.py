"""Elementwise operators of several inputs: arithmetic, comparisons, logic and bit operations."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import Reference, Strategy, declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, Array, Shape
from hypothesis_onnx.ops._element_wise import NAN_UNORDERED, approximation_ulps, operand, operand_shape
from hypothesis_onnx.results import Close, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import INPUTS_BROADCAST, Rule, one_of
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def broadcast_shapes(draw: Draw, count: int) -> list[Shape]:
    """Kernels have one loop for a scalar on each side and one for two spans, so scalars are frequent."""
    shape = draw.shape(5, 7, limit=200) if draw.chance(0.03) else operand_shape(draw)
    return [() if draw.chance(0.1) else broadcastable_to(draw, shape) for _ in range(count)]


def related_operands(draw: Draw, shapes: list[Shape]) -> list[Array]:
    first = operand(draw, 0, shapes[0])
    # Equal and nearly equal elements are rare unless the operands come from one pool.
    if first.size and draw.chance(0.4):
        pool = first.base if first.base is not None and first.base.ndim == 1 else first.ravel()
        return [
            first,
            *(draw.window(pool, shape) if len(pool) > 64 else operand(draw, 0, shape) for shape in shapes[1:]),
        ]
    return [first, *(operand(draw, 0, shape) for shape in shapes[1:])]


def binary_calls(draw: Draw) -> Call:
    return draw.call(*related_operands(draw, broadcast_shapes(draw, 2)))


def variadic_calls(draw: Draw) -> Call:
    count = draw.choice((2, 1, 2, 3, 2, 3, 4, 9))
    shapes = broadcast_shapes(draw, count) if draw.opset >= 8 else [operand_shape(draw)] * count
    return draw.call(*related_operands(draw, shapes))


def division_calls(draw: Draw) -> Call:
    dividend, divisor = related_operands(draw, broadcast_shapes(draw, 2))
    floats = divisor.dtype in FLOATS
    if not floats:
        divisor = np.where(divisor == 0, divisor.dtype.type(3), divisor)
    return draw.call(dividend, divisor, fmod=1 if floats and draw.opset < 28 else draw.choice((None, 1, 0, 1)))


def shift_calls(draw: Draw) -> Call:
    shape, amounts_shape = broadcast_shapes(draw, 2)
    bits = 8 * draw.dtype().itemsize
    amounts = draw.tensor(1, amounts_shape, between=draw.choice(((0, bits - 1), (0, 3), (bits - 2, bits + 1), None)))
    return draw.call(draw.tensor(0, shape), amounts, direction=draw.choice(("LEFT", "RIGHT")))


def pow_calls(draw: Draw) -> Call:
    shape, exponent_shape = broadcast_shapes(draw, 2)
    pick = draw.fraction()
    if pick < 0.3:
        # Kernels and graph rewrites single out these exponents.
        exponent = draw.array(draw.choice((2, 3, 1, 0, 0.5, -1, -0.5, -2, 4)), dtypes.DOUBLE).astype(draw.dtype(1))
        exponent = exponent.reshape(draw.choice(((), (1,))))
    elif pick < 0.75:
        exponent = draw.tensor(1, exponent_shape, between=draw.choice(((0, 5), (-3, 3), (15, 40))))
    else:
        exponent = operand(draw, 1, exponent_shape)
    return draw.call(operand(draw, 0, shape), exponent)


def _output_shape(call: Call) -> Shape:
    return broadcast(*[each.shape for each in call.inputs]) or ()


def broadcasting(
    operator: str, reference: Reference, strategy: Strategy = binary_calls, rules: Iterable[Rule] = ()
) -> None:
    def sized(call: Call) -> Any:
        fits(_output_shape(call), dtypes.BOOL)
        return reference(call)

    declare(operator, strategy, [INPUTS_BROADCAST, *rules], sized, extremes=True)


def _exactly(function: Callable[..., Any]) -> Reference:
    return lambda call: np.asarray(reduce(function, call.inputs))


def _arithmetic(function: Callable[[Array, Array], Any]) -> Reference:
    """Integers wrap round."""

    def reference(call: Call) -> Any:
        if call[0].dtype in FLOATS:
            return Close(function(wide(call[0]), wide(call[1])), call[0].dtype, 1)
        return function(call[0], call[1])

    return reference


def divide(call: Call) -> Any:
    dividend, divisor = call[0], call[1]
    if dividend.dtype in FLOATS:
        return Close(wide(dividend) / wide(divisor), dividend.dtype, 2)
    if ((dividend == dtypes.integer_range(dividend.dtype)[0]) & (wide(divisor) == -1)).any():
        raise UnspecifiedError("a quotient does not fit the integer type")
    return (dividend - np.fmod(dividend, divisor)) // divisor


def modulo(call: Call) -> Any:
    remainder = np.fmod if call.attr("fmod") else np.mod
    if call[0].dtype in FLOATS:
        return Close(remainder(wide(call[0]), wide(call[1])), call[0].dtype, 1)
    return remainder(call[0], call[1])


def power(call: Call) -> Close:
    dtype, base, exponent = call[0].dtype, wide(call[0]), wide(call[1])
    value = np.power(base, exponent)
    # A float64 holds no odd number beyond 2**53, and so loses the sign of the result.
    parity_lost = (np.abs(exponent) >= 2.0**53) & np.signbit(base) & (call[1].dtype not in FLOATS)
    if dtype in FLOATS:
        # A square root is a fair reading of the exponent 0.5, and differs from C's pow here.
        return Close(
            value, dtype, approximation_ulps(dtype), free=parity_lost | ((base == -np.inf) & (np.abs(exponent) == 0.5))
        )
    whole = (exponent >= 0) & (exponent % 1 == 0)
    exact = np.power(call[0], np.where(whole, np.where(exponent > 64, 64 + exponent % 2, exponent), 0).astype(dtype))
    representable = np.abs(value) < dtypes.integer_range(dtype)[1] * (1 - 1e-12)
    result = np.where(whole, exact, np.where(representable, value, 0).astype(dtype))
    # The spec does not say how a fraction is rounded to an integer. A float exponent allows float arithmetic.
    rounding = np.abs(value) * 4 * dtypes.epsilon(call[1].dtype) if call[1].dtype in FLOATS else 0
    return Close(
        result, dtype, slack=np.floor(np.where(representable, rounding, 0)) + ~whole, free=parity_lost | ~representable
    )


def shift(call: Call) -> Any:
    x, amounts = call[0], call[1]
    # NumPy fills with the sign for amounts beyond the width, as opset 28 prescribes.
    return np.left_shift(x, amounts) if call.attr("direction") == "LEFT" else np.right_shift(x, amounts)


def _total(call: Call, divisor: int) -> Close:
    terms, dtype = [wide(each) for each in call.inputs], call[0].dtype
    size = sum(np.where(np.isfinite(term), np.abs(term), 0) for term in terms)
    # Whether a partial sum overflows depends on the order of the terms.
    return Close(sum(terms) / divisor, dtype, len(terms), size / divisor, free=size > dtypes.largest(dtype))


def _no_zero_divisor(call: Call) -> bool:
    return call[1].dtype in FLOATS or bool(call[1].all())


_SAME_SHAPES = Rule(
    "same-shapes",
    lambda call: len({each.shape for each in call.inputs}) == 1,
    "Before opset 8 all inputs have the same shape.",
    until=7,
)
_DIVISOR_RULES = (
    Rule(
        "divisor-nonzero",
        lambda call: _no_zero_divisor(call) or not math.prod(_output_shape(call)),
        "Integer division by zero has no result.",
    ),
)

broadcasting("Add", _arithmetic(np.add))
broadcasting("Sub", _arithmetic(np.subtract))
broadcasting("Mul", _arithmetic(np.multiply))
broadcasting("Div", divide, division_calls, _DIVISOR_RULES)
broadcasting(
    "Mod",
    modulo,
    division_calls,
    [
        one_of("fmod", 0, 1),
        Rule(
            "fmod-for-floats",
            lambda call: call.attr("fmod") or call[0].dtype not in FLOATS,
            "Before opset 28, floating-point inputs need fmod to be 1.",
            until=27,
        ),
        *_DIVISOR_RULES,
    ],
)
broadcasting("Pow", power, pow_calls)
broadcasting("Equal", _exactly(np.equal))
broadcasting("Greater", _exactly(np.greater))
broadcasting("GreaterOrEqual", _exactly(np.greater_equal))
broadcasting("Less", _exactly(np.less))
broadcasting("LessOrEqual", _exactly(np.less_equal))
broadcasting("And", _exactly(np.logical_and))
broadcasting("Or", _exactly(np.logical_or))
broadcasting("Xor", _exactly(np.logical_xor))
broadcasting("BitwiseAnd", _exactly(np.bitwise_and))
broadcasting("BitwiseOr", _exactly(np.bitwise_or))
broadcasting("BitwiseXor", _exactly(np.bitwise_xor))
broadcasting("BitShift", shift, shift_calls, [one_of("direction", "LEFT", "RIGHT")])
broadcasting("Max", _exactly(np.maximum), variadic_calls, [_SAME_SHAPES, NAN_UNORDERED])
broadcasting("Min", _exactly(np.minimum), variadic_calls, [_SAME_SHAPES, NAN_UNORDERED])
broadcasting("Sum", lambda call: _total(call, 1), variadic_calls, [_SAME_SHAPES])
broadcasting("Mean", lambda call: _total(call, len(call.inputs)), variadic_calls, [_SAME_SHAPES])


def prelu_calls(draw: Draw) -> Call:
    shape = operand_shape(draw)
    return draw.call(operand(draw, 0, shape), draw.tensor(1, broadcastable_to(draw, shape)))


def prelu(call: Call) -> Any:
    x, slope = call[0], call[1]
    value = np.where(x < 0, x * slope, x)
    return Close(value, x.dtype, 1, free=(x == 0) & ~np.isfinite(slope)) if x.dtype in FLOATS else value


declare(
    "PRelu",
    prelu_calls,
    [
        Rule(
            "slope-broadcasts",
            lambda call: broadcast(call[0].shape, call[1].shape) == call[0].shape,
            "slope broadcasts to the shape of X, in that direction only.",
        )
    ],
    prelu,
    extremes=True,
)
