"""Identity, and the internal operators that copy a value."""

from typing import Any

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Optional, Sequence
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops._element_wise import operand, operand_shape


def _value(draw: Draw, type_name: str) -> Any:
    dtype = dtypes.element_dtype(type_name)
    if type_name.startswith("optional"):
        inner = type_name.removeprefix("optional(")[:-1]
        return Optional(inner, draw.maybe(_value(draw, inner), 0.7))
    if type_name.startswith("seq"):
        return Sequence(dtype, [draw.tensor(dtype, draw.shape(limit=40)) for _ in range(draw.choice((1, 2, 0, 3)))])
    return operand(draw, dtype, operand_shape(draw))


def copy_calls(draw: Draw) -> Call:
    # Models pass containers through Identity; the other operators are internal, and mostly meet tensors.
    any_kind = draw.chance(0.5 if draw.schema.op_type == "Identity" else 0.08)
    type_name = draw.type(0, kind="" if any_kind else "tensor")
    # The internal operators infer only the types of tensors.
    return draw.call(_value(draw, type_name), output_types=() if type_name.startswith("tensor") else (type_name,))


for _operator in ("Identity", "MemcpyFromHost", "MemcpyToHost", "com.microsoft::SampleOp"):
    declare(_operator, copy_calls, (), lambda call: call[0], extremes=True)
