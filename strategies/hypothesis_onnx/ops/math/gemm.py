"""Gemm and FusedGemm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._element_wise import approximation_ulps, representable
from hypothesis_onnx.ops.math._products import (
    factor,
    gemm_rules,
    matrix_sizes,
    ordinary_factors,
    swapped,
    transposed,
)
from hypothesis_onnx.ops.math.matmul import scaled_product
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import Assumption
from hypothesis_onnx.shapes import broadcastable_to


def gemm_calls(draw: Draw, **attrs: Any) -> Call:
    rows, terms, columns = matrix_sizes(draw)
    trans_a, trans_b = draw.maybe(draw.integer(0, 1), 0.7), draw.maybe(draw.integer(0, 1), 0.7)
    has_addend = draw.schema.inputs[2].option == "single" or draw.chance(0.7)
    return draw.call(
        draw.tensor(0, swapped((rows, terms), trans_a)),
        draw.tensor(1, swapped((terms, columns), trans_b)),
        draw.tensor(2, broadcastable_to(draw, (rows, columns))) if has_addend else None,
        alpha=factor(draw),
        beta=factor(draw),
        transA=trans_a,
        transB=trans_b,
        **attrs,
    )


def gemm(call: Call) -> Array | Close:
    tensor, beta = call.optional(2), call.attr("beta")
    left, right = transposed(call[0], call.attr("transA")), transposed(call[1], call.attr("transB"))
    result = scaled_product(
        left, right, call.attr("alpha"), wide(tensor) * beta if tensor is not None and beta else 0.0
    )
    if isinstance(result, Close) and tensor is not None:
        # From opset 29 a beta of 0 drops C. Before, the formula also allows 0 * NaN.
        unsettled = ~np.isfinite(wide(tensor)) & (not beta and call.opset < 29)
        unsettled |= np.isfinite(wide(tensor)) & np.isinf(wide(tensor) * beta)
        result.free = unsettled if result.free is None else unsettled | result.free
        result.slack = result.slack + abs(beta) * Close(0.0, result.dtype, 1).tolerance()
    return result


_GEMM_RULES = [*gemm_rules(1, 2), representable("alpha", "beta")]
declare("Gemm", gemm_calls, _GEMM_RULES, gemm, extremes=True)


class Activation(NamedTuple):
    parameters: tuple[str, ...]
    apply: Callable[..., Any]


_ACTIVATIONS = {
    "Relu": Activation((), lambda x: np.maximum(x, 0)),
    "Sigmoid": Activation((), lambda x: 1 / (1 + np.exp(-x))),
    "Tanh": Activation((), np.tanh),
    "Softplus": Activation((), lambda x: np.logaddexp(0, x)),
    "Softsign": Activation((), lambda x: x / (1 + np.abs(x))),
    "LeakyRelu": Activation(("alpha",), lambda x, alpha: np.where(x < 0, alpha * x, x)),
    "ThresholdedRelu": Activation(("alpha",), lambda x, alpha: np.where(x > alpha, x, 0)),
    "Elu": Activation(("alpha",), lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x)),
    "Selu": Activation(("alpha", "gamma"), lambda x, alpha, gamma: gamma * np.where(x > 0, x, alpha * np.expm1(x))),
    "HardSigmoid": Activation(("alpha", "beta"), lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1)),
    "ScaledTanh": Activation(("alpha", "beta"), lambda x, alpha, beta: alpha * np.tanh(beta * x)),
    "ParametricSoftplus": Activation(("alpha", "beta"), lambda x, alpha, beta: alpha * np.logaddexp(0, beta * x)),
}
_ACTIVATION_NAMES = tuple(_ACTIVATIONS)


def fused_gemm_calls(draw: Draw) -> Call:
    name = draw.choice(_ACTIVATION_NAMES)
    parameters = {f"activation_{each}": draw.choice((1.0, 0.2, 0.5, 2.0)) for each in _ACTIVATIONS[name].parameters}
    return gemm_calls(draw, activation=name, **parameters)


def _activation_parameters(call: Call) -> list[Any]:
    return [call.attrs.get(f"activation_{each}") for each in _ACTIVATIONS[call.attrs["activation"]].parameters]


def fused_gemm(call: Call) -> Close:
    product = gemm(call)
    if not isinstance(product, Close):
        raise UnspecifiedError("the activations are defined for floats")
    apply, parameters = _ACTIVATIONS[call.attrs["activation"]].apply, _activation_parameters(call)
    error = product.tolerance()
    value, below, above = (apply(product.value + each, *parameters) for each in (0, -error, error))
    # Kernels approximate these functions to an absolute error, which their parameters multiply.
    scale = float(np.prod([max(abs(each), 1) for each in parameters]))
    slack = np.maximum(np.abs(below - value), np.abs(above - value))
    return Close(value, product.dtype, approximation_ulps(product.dtype), scale, slack, product.free)


declare(
    "com.microsoft::FusedGemm",
    fused_gemm_calls,
    [
        *_GEMM_RULES,
        Assumption(
            "activation-known",
            lambda call: call.attrs.get("activation") in _ACTIVATIONS and None not in _activation_parameters(call),
            "The schema lists neither the activations nor defaults for their parameters.",
        ),
        ordinary_factors("activation_alpha", "activation_beta", "activation_gamma"),
    ],
    fused_gemm,
    nonfinite=Confined(),
)
