"""SparseToDenseMatMul."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Sparse
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT32, INT64, Array
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.math._products import (
    factor,
    matmul_rules,
    ordinary_factors,
    swapped,
    transposed,
)
from hypothesis_onnx.ops.math.matmul import scaled_product
from hypothesis_onnx.results import Close, UnspecifiedError, fits
from hypothesis_onnx.rules import Assumption, Rule, excused, flags


def sparse_matmul_calls(draw: Draw) -> Call:
    rows, terms, columns = (draw.extent(low=1, high=17) for _ in range(3))
    trans_a, trans_b = draw.maybe(1), draw.maybe(1)
    dtype, shape = draw.dtype(1), swapped((rows, terms), trans_a)
    indices = np.argwhere(draw.tensor(INT32, shape, between=(0, draw.choice((3, 1, 9)))) < 2).astype(INT64)
    if indices.size and draw.chance(0.03):
        # The generic mutations do not look inside a sparse tensor.
        indices[-1, draw.integer(0, 1)] = draw.choice((-1, max(shape), 2**31, -(2**31)))
    elif draw.chance(0.04):
        indices = indices @ np.array([shape[1], 1])
        shape = draw.choice((shape, (*shape, 1)))
    return draw.call(
        Sparse(shape, draw.tensor(dtype, (len(indices),)), indices),
        draw.tensor(dtype, (2,) * draw.chance(0.02) + swapped((terms, columns), trans_b)),
        alpha=factor(draw) if dtype in FLOATS else None,
        transA=trans_a,
        transB=trans_b,
    )


def _sparse(call: Call) -> Sparse:
    return call.inputs[0]  # type: ignore[no-any-return]


def _coordinates(call: Call) -> Array:
    indices, columns = _sparse(call).indices, _sparse(call).shape[1]
    return indices if indices.ndim == 2 else np.stack(np.divmod(indices, columns or 1), -1)


def sparse_matmul(call: Call) -> Array | Close:
    sparse = _sparse(call)
    if sparse.values.dtype in FLOATS and not is_tame(sparse.values):
        raise UnspecifiedError("a stored value is NaN, infinite or large enough to overflow")
    dense = np.zeros(fits(sparse.shape, sparse.values.dtype), sparse.values.dtype)
    np.add.at(dense, tuple(_coordinates(call).T), sparse.values)
    left, right = transposed(dense, call.attr("transA")), transposed(call[1], call.attr("transB"))
    return scaled_product(left, right, call.attr("alpha"))


declare(
    "com.microsoft::SparseToDenseMatMul",
    sparse_matmul_calls,
    [
        flags("transA", "transB"),
        Rule("A-rank", lambda call: len(_sparse(call).shape) == 2, "A is a matrix."),
        Assumption(
            "same-type",
            lambda call: _sparse(call).values.dtype == call[1].dtype,
            "The schema does not say in which type operands of two types are multiplied.",
        ),
        Rule(
            "coordinates-shape",
            lambda call: _sparse(call).indices.shape in ((count := _sparse(call).values.size, 2), (count,)),
            "Each value has two coordinates, or one flat position.",
        ),
        *excused(
            lambda call: not call[1].size,
            Rule(
                "coordinates-range",
                lambda call: ((_coordinates(call) >= 0) & (_coordinates(call) < _sparse(call).shape)).all(),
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
    nonfinite=Propagates(),
)
