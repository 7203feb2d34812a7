"""MatMul and its fused and 16-bit integer forms."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT32, INT64, Array, Shape
from hypothesis_onnx.ops._element_wise import representable
from hypothesis_onnx.ops.math._products import (
    exact_product,
    factor,
    float_product,
    matmul_rules,
    operand_shapes,
    plain_operands,
    swapped,
    transposed,
)
from hypothesis_onnx.results import Close, UnspecifiedError
from hypothesis_onnx.rules import Assumption, flags


def matmul_calls(draw: Draw) -> Call:
    left, right = operand_shapes(draw)
    return draw.call(draw.tensor(0, left), draw.tensor(1, right))


def scaled_product(left: Array, right: Array, alpha: float = 1.0, addend: Any = 0.0) -> Array | Close:
    if left.dtype in FLOATS:
        return float_product(left, right, alpha, addend)
    if alpha != 1 or np.any(addend):
        raise UnspecifiedError("the spec does not say how an integer product is scaled by a float")
    # Integers wrap round, as in NumPy.
    return exact_product(left, right, left.dtype)


def matmul_integer16(call: Call) -> Array:
    return exact_product(call[0].astype(INT64), call[1].astype(INT64), INT32).astype(INT32)


declare(
    "MatMul", matmul_calls, matmul_rules(plain_operands()), lambda call: scaled_product(call[0], call[1]), extremes=True
)
declare("com.microsoft::MatMulInteger16", matmul_calls, matmul_rules(plain_operands()), matmul_integer16, extremes=True)


def fused_matmul_calls(draw: Draw) -> Call:
    shapes = operand_shapes(draw)
    batched = draw.has("transBatchA") and (len(shapes[0]) == len(shapes[1]) or draw.chance(0.1))
    inputs, attrs = [], {}
    for side, wanted in zip("AB", shapes):
        attrs[f"trans{side}"] = draw.maybe(draw.integer(0, 1), 0.8)
        shape = swapped(wanted, attrs[f"trans{side}"])
        if batched and len(shape) > 2 and draw.chance():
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
        lambda call: all(each.ndim > 2 or not call.attr(f"transBatch{side}") for side, each in zip("AB", call.inputs)),
        "The schema does not say what it means to transpose the batch of an operand that has none.",
    ),
    *matmul_rules(_fused_shapes),
    representable("alpha"),
]
declare("com.microsoft::FusedMatMul", fused_matmul_calls, _FUSED_MATMUL_RULES, fused_matmul, extremes=True)
declare("com.microsoft::TransposeMatMul", fused_matmul_calls, _FUSED_MATMUL_RULES, fused_matmul, extremes=True)
