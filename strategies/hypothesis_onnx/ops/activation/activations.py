"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, Shape
from hypothesis_onnx.ops._element_wise import (
    NAN_UNORDERED,
    approximation_ulps,
    erf,
    operand,
    operand_shape,
    representable,
    rounded,
    unary_calls,
)
from hypothesis_onnx.ops.math._products import float_product
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, has_shape, rank_between, single_value

_REQUIRED = (1.0, 0.5, 2.0, -1.0, 0.0, 0.01, 1.702, -0.3, 10.0)
OPTIONAL_COEFFICIENTS = (None, None, *_REQUIRED)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + erf(x * math.sqrt(0.5))))


def tanh_gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


def _result(call: Call, x: Array, value: Array, scale: Any, gain: float = 1) -> Close:
    """Where a formula meets 0 * inf or inf / inf, its limit is as good an answer as NaN.

    `gain` is the most that coefficients magnify a step of the formula that underflows.
    """
    dtype = call[0].dtype
    slack = gain * dtypes.smallest_normal(dtype if dtype.itemsize > 2 else FLOAT)
    return Close(value, dtype, approximation_ulps(dtype), np.abs(scale), slack, np.isnan(value) & ~np.isnan(x))


def activation(
    operator: str,
    formula: Callable[..., Any],
    scale: Callable[..., Any] = lambda x, *coefficients: 0.0,
    /,
    *rules: Rule,
    **coefficients: tuple[float | None, ...],
) -> None:
    """Declare `formula(x, *coefficients)`. `scale`, of the same arguments, is the size of terms that cancel."""

    def reference(call: Call) -> Close:
        x, given = wide(call[0]), [call.attr(name) for name in coefficients]
        return _result(call, x, formula(x, *given), scale(x, *given), math.prod(max(abs(each), 1) for each in given))

    declare(
        operator,
        unary_calls(**coefficients),
        [*rules, representable(*coefficients)] if coefficients else rules,
        reference,
        extremes=True,
    )


def _input(x: Array, *coefficients: float) -> Array:
    """The scale of x times a gate, which kernels compute to within an absolute error."""
    return np.where(np.isfinite(x), x, 0)


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x >= 0, x, alpha * np.expm1(x))


def _swish(x: Array, alpha: float) -> Array:
    return np.asarray(x * sigmoid(alpha * x))


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


def celu(call: Call) -> Close:
    x, alpha = wide(call[0]), call.attr("alpha")
    # With a negative alpha the exponential grows: it magnifies the rounding of its argument, and may overflow.
    negative = np.minimum(x, 0)
    growth = np.exp(negative / alpha)
    value = np.where(x >= 0, x, alpha * (growth - 1))
    overflows = growth > dtypes.largest(call[0].dtype)
    return Close(
        value, call[0].dtype, approximation_ulps(call[0].dtype), abs(alpha) - _input(negative * growth), free=overflows
    )


def gelu_with_bias(call: Call, formula: Callable[[Array], Array]) -> Close:
    bias = call.optional(1)
    x = wide(call[0] if bias is None else call[0] + bias)
    return _result(call, x, formula(x), _input(x))


def scaled_silu_calls(draw: Draw) -> Call:
    scale = draw.maybe(draw.array(draw.choice(_REQUIRED), 1))
    return draw.call(operand(draw, 0, operand_shape(draw)), scale, alpha=draw.choice(OPTIONAL_COEFFICIENTS))


def scaled_silu(call: Call) -> Close:
    scale = call.optional(1)
    factor = call.attr("alpha") if scale is None else wide(scale)
    x = wide((wide(call[0]) * factor).astype(FLOAT).astype(call[0].dtype))
    return _result(call, x, _swish(x, 1), _input(x) * dtypes.epsilon(FLOAT) / dtypes.epsilon(call[0].dtype))


def gated_add_calls(draw: Draw) -> Call:
    *rows, width = operand_shape(draw, 1)
    shape, projected = (*rows, width), draw.chance(0.03)
    terms = draw.integer(1, 5) if projected else 1
    gate, weight = draw.tensor(2, (*rows, terms)), draw.tensor(2, (terms, 1)) if projected else None
    return draw.call(operand(draw, 0, shape), draw.tensor(1, shape), gate, weight)


def gated_add(call: Call) -> Close:
    dtype, gate, weight = call[0].dtype, call[2], call.optional(3)
    slack: Any = 0.0
    if weight is not None:
        projection = float_product(gate, weight)
        gate = sigmoid(wide(projection.rounded())).astype(dtype)
        # The slope of a sigmoid is at most 1/4.
        slack = _input(np.abs(wide(call[1])) * (projection.tolerance() / 4 + 8 * dtypes.epsilon(dtype)))
    gated = wide(call[1] * gate)
    return Close(wide(call[0]) + gated, dtype, 1, _input(np.abs(gated)), slack)


def _gate_shape(call: Call) -> Shape:
    weight = call.optional(3)
    return (*call[0].shape[:-1], 1 if weight is None else len(weight))


declare("Relu", unary_calls(), [NAN_UNORDERED], lambda call: np.maximum(call[0], call[0].dtype.type(0)), extremes=True)
rounded("Sigmoid", sigmoid, scale=1)
rounded("Softplus", softplus, scale=1)
activation("Softsign", lambda x: x / (1 + np.abs(x)))
activation("LeakyRelu", lambda x, alpha: np.where(x < 0, alpha * x, x), alpha=OPTIONAL_COEFFICIENTS)
activation("ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0), alpha=OPTIONAL_COEFFICIENTS)
activation("Elu", _elu, lambda x, alpha: alpha, alpha=OPTIONAL_COEFFICIENTS)
activation(
    "Selu",
    lambda x, alpha, gamma: gamma * _elu(x, alpha),
    lambda x, alpha, gamma: alpha * gamma,
    alpha=OPTIONAL_COEFFICIENTS,
    gamma=OPTIONAL_COEFFICIENTS,
)
declare(
    "Celu",
    unary_calls(alpha=tuple(each for each in OPTIONAL_COEFFICIENTS if each != 0)),
    [
        representable("alpha"),
        Assumption("alpha-nonzero", lambda call: call.attr("alpha"), "The formula divides by alpha."),
        NAN_UNORDERED,
    ],
    celu,
    extremes=True,
)
activation(
    "HardSigmoid",
    _hard_sigmoid,
    lambda x, alpha, beta: beta,
    NAN_UNORDERED,
    alpha=OPTIONAL_COEFFICIENTS,
    beta=OPTIONAL_COEFFICIENTS,
)
activation("HardSwish", lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5), _input, NAN_UNORDERED)
activation("Mish", lambda x: x * np.tanh(softplus(x)), _input)
activation("Swish", _swish, _input, alpha=OPTIONAL_COEFFICIENTS)
activation("com.microsoft::QuickGelu", _swish, _input, alpha=OPTIONAL_COEFFICIENTS)
activation("com.microsoft::Gelu", gelu, _input)
activation("Scale", np.multiply, scale=OPTIONAL_COEFFICIENTS)
activation(
    "Affine",
    lambda x, alpha, beta: alpha * x + beta,
    lambda x, alpha, beta: beta,
    alpha=OPTIONAL_COEFFICIENTS,
    beta=OPTIONAL_COEFFICIENTS,
)
activation("ScaledTanh", lambda x, alpha, beta: alpha * np.tanh(beta * x), alpha=_REQUIRED, beta=_REQUIRED)
activation(
    "ParametricSoftplus",
    lambda x, alpha, beta: alpha * softplus(wide((beta * x).astype(FLOAT))),
    lambda x, alpha, beta: alpha,
    alpha=_REQUIRED,
    beta=_REQUIRED,
)
declare(
    "com.microsoft::ScaledSiLU",
    scaled_silu_calls,
    [*single_value(1, name="scale"), representable("alpha")],
    scaled_silu,
    extremes=True,
)
declare(
    "com.microsoft::GatedAdd",
    gated_add_calls,
    [
        has_shape(3, lambda call: (call[3].size, 1), name="gate_weight", described="(K, 1)"),
        rank_between(0, 1, name="X"),
        has_shape(1, lambda call: call[0].shape, name="Y", described="that of X"),
        has_shape(2, _gate_shape, name="gate", described="that of X, with 1 or K as the last"),
    ],
    gated_add,
    extremes=True,
)
rounded("Tanh", np.tanh)
