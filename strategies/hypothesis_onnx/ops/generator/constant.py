"""Constant and ConstantOfShape."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, STRING, TENSOR_TYPE, Array
from hypothesis_onnx.ops.tensor._movement import data_shape, flat_list
from hypothesis_onnx.results import UnspecifiedError, fits
from hypothesis_onnx.rules import Refusable, Rule


def constant_of_shape_calls(draw: Draw) -> Call:
    dtype = draw.dtype("T2")
    # Runtimes seldom implement the float8 types.
    if dtype in FLOATS and dtype.itemsize == 1 and not draw.chance(0.1):
        dtype = FLOAT
    return draw.call(draw.array(data_shape(draw)), value=draw.maybe(draw.tensor(dtype, (1,)), 0.9))


def _value(call: Call) -> Array:
    return call.attrs["value"] if "value" in call.attrs else np.zeros(1, FLOAT)


def constant_of_shape(call: Call) -> Array:
    return np.full(fits(call[0].tolist(), _value(call).dtype), _value(call).reshape(()))


declare(
    "ConstantOfShape",
    constant_of_shape_calls,
    [
        flat_list(0, name="input"),
        Rule("shape-non-negative", lambda call: (call[0] >= 0).all(), "No dimension is negative."),
        Rule("value-single", lambda call: _value(call).size == 1, "value has one element."),
        Refusable(
            "value-vector",
            lambda call: _value(call).ndim == 1,
            "The text does not state the rank of value, and ONNX's shape inference takes only 1.",
        ),
        Rule(
            "value-type",
            lambda call: TENSOR_TYPE[_value(call).dtype] in call.schema.types["T2"],
            "value has a type that the output may have.",
        ),
    ],
    constant_of_shape,
    extremes=True,
)


def constant_calls(draw: Draw) -> Call:
    return draw.call(value=draw.tensor("T", draw.shape(limit=40)))


def constant(call: Call) -> Array:
    ((name, value),) = call.attrs.items()
    if name == "sparse_value":
        raise UnspecifiedError("the spec does not say whether a sparse constant becomes dense")
    return np.asarray(value, {"float": FLOAT, "int": INT64, "string": STRING}.get(name[6:].removesuffix("s")))


declare(
    "Constant",
    constant_calls,
    [Rule("one-value", lambda call: len(call.attrs) == 1, "Exactly one of the attributes is given.")],
    constant,
    extremes=True,
)
