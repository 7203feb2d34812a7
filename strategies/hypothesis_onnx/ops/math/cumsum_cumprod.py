"""CumSum and CumProd."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops._element_wise import FLAG, operand
from hypothesis_onnx.ops.reduction.reductions import Fold, folded_product, folded_sum, reduced_shape
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import Rule, excused, flags, is_empty, single_value


def running_calls(draw: Draw) -> Call:
    shape = reduced_shape(draw, 1)
    axis = draw.array(draw.axis(len(shape)), 1)
    return draw.call(operand(draw, 0, shape), axis, exclusive=draw.choice(FLAG), reverse=draw.choice(FLAG))


def running(operator: str, reference: Callable[[Fold, Array, int], Close]) -> None:
    def accumulated(call: Call) -> Close:
        axis, step = int(call[1].item()), -1 if call.attr("reverse") else 1

        def fold(ufunc: np.ufunc, terms: Array) -> Array:
            result = ufunc.accumulate(terms.swapaxes(axis, 0)[::step], dtype=terms.dtype)
            if call.attr("exclusive") == 1:
                result = np.concatenate([np.full_like(result[:1], ufunc.identity), result[:-1]])
            return result[::step].swapaxes(axis, 0)

        return reference(fold, call[0], call[0].shape[axis])

    rules = [
        flags("reverse"),
        *single_value(1, name="axis"),
        Rule(
            "axis-range",
            lambda call: -call[0].ndim <= call[1].item() < call[0].ndim,
            "axis lies in [-r, r - 1] for rank r.",
        ),
    ]
    declare(operator, running_calls, excused(is_empty, *rules), accumulated, extremes=True)


running("CumSum", folded_sum)
running("CumProd", folded_product)
