"""Mathematical functions of one tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops._element_wise import erf, exact, rounded, unary_calls
from hypothesis_onnx.results import Close, wide


def _in_own_type(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(wide(x)).astype(x.dtype)


def _on_signed(operator: str, function: Callable[[Array], Any]) -> None:
    """The lowest value of a signed type has no opposite, so its result is open."""

    def reference(call: Call) -> Any:
        x = call[0]
        if x.dtype.kind != "i":
            return function(x)
        return Close(function(x), x.dtype, free=x == dtypes.integer_range(x.dtype)[0])

    declare(operator, unary_calls(), (), reference, extremes=True)


def sign(call: Call) -> Close:
    x = wide(call[0])
    return Close(np.sign(x), call[0].dtype, 0, free=np.isnan(x))


_on_signed("Abs", np.abs)
_on_signed("Neg", np.negative)
exact("Ceil", _in_own_type(np.ceil))
exact("Floor", _in_own_type(np.floor))
exact("Round", _in_own_type(np.rint))
exact("Not", np.logical_not)
exact("BitwiseNot", np.invert)
rounded("Reciprocal", np.reciprocal, 4)
rounded("Sqrt", np.sqrt, 4)
rounded("Exp", np.exp)
rounded("Log", np.log)
rounded("Sin", np.sin, scale=1)
rounded("Cos", np.cos, scale=1)
rounded("Tan", np.tan)
rounded("Asin", np.arcsin)
rounded("Acos", np.arccos)
rounded("Atan", np.arctan)
rounded("Sinh", np.sinh)
rounded("Cosh", np.cosh)
rounded("Asinh", np.arcsinh)
rounded("Acosh", np.arccosh)
rounded("Atanh", np.arctanh)
rounded("Erf", erf)
declare("Sign", unary_calls(), (), sign, extremes=True)
