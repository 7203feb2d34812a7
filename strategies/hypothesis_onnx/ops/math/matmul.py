"""Matrix products of unquantised operands: MatMul, Gemm and their fused forms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Sparse
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT32, INT64, Array, Shape
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.ops.math._products import (
    exact_product,
    factor,
    float_product,
    gemm_rules,
    matmul_rules,
    matrix_sizes,
    operand_shapes,
    ordinary_factors,
    plain_operands,
    swapped,
    transposed,
)
from hypothesis_onnx.results import Close, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, flags
from hypothesis_onnx.shapes import broadcastable_to


def matmul_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    return draw.call(draw.tensor(0, left), draw.tensor(1, right))


def _product(left: Array, right: Array, alpha: float = 1.0, addend: Any = 0.0) -> Array | Close:
    if left.dtype in FLOATS:
        return float_product(left, right, alpha, addend)
    if alpha != 1 or np.any(addend):
        raise UnspecifiedError("the spec does not say how an integer product is scaled by a float")
    # Integers wrap round, as in NumPy.
    return exact_product(left, right, left.dtype)


def matmul_integer16(call: Call) -> Array:
    return exact_product(call[0].astype(INT64), call[1].astype(INT64), INT32).astype(INT32)


declare("MatMul", matmul_calls, matmul_rules(plain_operands()), lambda call: _product(call[0], call[1]), extremes=True)
declare("com.microsoft::MatMulInteger16", matmul_calls, matmul_rules(plain_operands()), matmul_integer16, extremes=True)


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
    addend = 0.0 if (tensor := call.optional(2)) is None else wide(tensor) * call.attr("beta")
    left, right = transposed(call[0], call.attr("transA")), transposed(call[1], call.attr("transB"))
    return _product(left, right, call.attr("alpha"), addend)


_GEMM_RULES = [*gemm_rules(1, 2), ordinary_factors("alpha", "beta")]
declare("Gemm", gemm_calls, _GEMM_RULES, gemm)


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
    return Close(value, product.dtype, 8, scale, slack, product.free)


declare(
    "com.microsoft::FusedGemm",
    fused_gemm_calls,
    [
        *_GEMM_RULES,
        Assumption(
            "activation-known",
            lambda call: call.attrs.get("activation") in _ACTIVATIONS and None not in _activation_parameters(call),
            "The contract lists neither the activations nor defaults for their parameters.",
        ),
        ordinary_factors("activation_alpha", "activation_beta", "activation_gamma"),
    ],
    fused_gemm,
)


def fused_matmul_calls(draw: Draw) -> Call:
    shapes = operand_shapes(draw)
    batched = draw.has("transBatchA") and len(shapes[0]) == len(shapes[1]) > 2
    inputs, attrs = [], {}
    for side, wanted in zip("AB", shapes):
        attrs[f"trans{side}"] = draw.maybe(draw.integer(0, 1), 0.8)
        shape = swapped(wanted, attrs[f"trans{side}"])
        if batched and draw.chance():
            attrs[f"transBatch{side}"] = 1
            shape = (shape[-2], *shape[:-2], shape[-1])
        inputs.append(draw.tensor(0, shape))
    return draw.call(*inputs, outputs=1, output_types=(), alpha=factor(draw), **attrs)


def _fused_operands(call: Call) -> list[Array]:
    return [
        transposed(np.moveaxis(each, 0, -2) if call.attr(f"transBatch{side}") else each, call.attr(f"trans{side}"))
        for side, each in zip("AB", call.inputs)
    ]


def _fused_shapes(call: Call) -> tuple[Shape, Shape]:
    left, right = _fused_operands(call)
    return left.shape, right.shape


def fused_matmul(call: Call) -> Close:
    left, right = _fused_operands(call)
    return float_product(left, right, call.attr("alpha"))


_FUSED_MATMUL_RULES = [
    flags("transA", "transB", "transBatchA", "transBatchB"),
    Assumption(
        "batch-transpose-rank",
        lambda call: not (call.attr("transBatchA") or call.attr("transBatchB")) or call[0].ndim == call[1].ndim > 2,
        "transBatchA and transBatchB are supported for operands of one rank, at least 3.",
    ),
    *matmul_rules(_fused_shapes),
    ordinary_factors("alpha"),
]
declare("com.microsoft::FusedMatMul", fused_matmul_calls, _FUSED_MATMUL_RULES, fused_matmul)
declare("com.microsoft::TransposeMatMul", fused_matmul_calls, _FUSED_MATMUL_RULES, fused_matmul)


def sparse_matmul_calls(draw: Draw) -> Call:
    rows, terms, columns = (draw.extent(low=1, high=17) for _ in range(3))
    trans_a, trans_b = draw.maybe(1), draw.maybe(1)
    dtype, shape = draw.dtype(1), swapped((rows, terms), trans_a)
    indices = np.argwhere(draw.tensor(INT32, shape, between=(0, draw.choice((3, 1, 9)))) < 2).astype(INT64)
    if indices.size and draw.chance(0.03):
        # The generic mutations do not look inside a sparse tensor.
        indices[-1, draw.integer(0, 1)] = draw.choice((-1, max(shape), 2**31, -(2**31)))
    return draw.call(
        Sparse(shape, draw.tensor(dtype, (len(indices),)), indices),
        draw.tensor(dtype, swapped((terms, columns), trans_b)),
        alpha=factor(draw) if dtype in FLOATS else None,
        transA=trans_a,
        transB=trans_b,
    )


def _sparse(call: Call) -> Sparse:
    return call.inputs[0]  # type: ignore[no-any-return]


def sparse_matmul(call: Call) -> Array | Close:
    sparse = _sparse(call)
    if sparse.values.dtype in FLOATS and not is_tame(sparse.values):
        raise UnspecifiedError("a stored value is NaN, infinite or large enough to overflow")
    dense = np.zeros(fits(sparse.shape, sparse.values.dtype), sparse.values.dtype)
    np.add.at(dense, tuple(sparse.indices.T), sparse.values)
    left, right = transposed(dense, call.attr("transA")), transposed(call[1], call.attr("transB"))
    return _product(left, right, call.attr("alpha"))


declare(
    "com.microsoft::SparseToDenseMatMul",
    sparse_matmul_calls,
    [
        flags("transA", "transB"),
        Rule("A-rank", lambda call: len(_sparse(call).shape) == 2, "A is a matrix."),
        Assumption(
            "supported-form",
            lambda call: (
                call[1].ndim == 2
                and _sparse(call).values.dtype == call[1].dtype
                and _sparse(call).indices.shape == (_sparse(call).values.size, 2)
            ),
            "The kernel supports a matrix B of A's element type, and coordinates with one row per value.",
        ),
        *excused(
            lambda call: not call[1].size,
            Rule(
                "coordinates-range",
                lambda call: ((_sparse(call).indices >= 0) & (_sparse(call).indices < _sparse(call).shape)).all(),
                "The coordinates of a sparse tensor lie inside its shape.",
            ),
        ),
        *matmul_rules(
            lambda call: (
                swapped(_sparse(call).shape, call.attr("transA")),
                swapped(call[1].shape, call.attr("transB")),
            )
        ),
        ordinary_factors("alpha"),
    ],
    sparse_matmul,
)
