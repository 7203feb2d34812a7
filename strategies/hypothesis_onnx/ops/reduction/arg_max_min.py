"""ArgMax and ArgMin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, Array
from hypothesis_onnx.ops._element_wise import FLAG, operand
from hypothesis_onnx.ops.reduction.reductions import reduced_shape
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import Assumption, axis_in_range, excused, flags


def data_and_axis(draw: Draw, *, filled: bool) -> tuple[Array, int, int | None]:
    """A tensor, the length of an axis, and the attribute that names it. A `filled` axis is not empty."""
    shape = list(reduced_shape(draw, 1))
    default = draw.schema.attributes["axis"].default
    given = draw.axis(len(shape), negative=draw.opset >= 11) if default >= len(shape) or draw.chance(0.8) else None
    axis = default if given is None else given
    shape[axis] = max(shape[axis], int(filled))
    return operand(draw, 0, tuple(shape)), shape[axis], given


def arg_calls(draw: Draw) -> Call:
    data, _, axis = data_and_axis(draw, filled=True)
    return draw.call(data, axis=axis, keepdims=draw.choice(FLAG), select_last_index=draw.choice(FLAG))


def has_nan(data: Array, axis: int, *, keepdims: bool = True) -> Any:
    """The spec does not order NaN."""
    return np.isnan(data).any(axis, keepdims=keepdims) if data.dtype in FLOATS else None


def position_of(operator: str, find: Callable[..., Any]) -> None:
    def reference(call: Call) -> Close:
        data, axis, keepdims = call[0], call.attr("axis"), bool(call.attr("keepdims"))
        if call.attr("select_last_index"):
            found = data.shape[axis] - 1 - find(np.flip(data, axis), axis, keepdims=keepdims)
        else:
            found = find(data, axis, keepdims=keepdims)
        return Close(np.asarray(found, INT64), INT64, free=has_nan(data, axis, keepdims=keepdims))

    rules = [
        flags("keepdims", "select_last_index"),
        *excused(lambda call: not call[0].ndim, axis_in_range()),
        Assumption("axis-filled", lambda call: call[0].shape[call.attr("axis")], "An empty axis has no extreme."),
    ]
    declare(operator, arg_calls, rules, reference, extremes=True)


position_of("ArgMax", np.argmax)
position_of("ArgMin", np.argmin)
