"""The element type of a generated tensor, which an attribute names by its code."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BY_CODE, CODE, TENSOR_TYPE, DType
from hypothesis_onnx.rules import Rule


def draw_type_code(draw: Draw, attribute: str) -> int | None:
    """The code of an output type that has a kernel, or None for the attribute's default."""
    code = CODE[draw.dtype(draw.schema.outputs[0].type)]
    return draw.maybe(code) if code == draw.schema.attributes[attribute].default else code


def generated_type(call: Call, attribute: str) -> DType:
    """The type that the attribute names, or else that of the first input."""
    code = call.attr(attribute)
    return call[0].dtype if code is None else BY_CODE[code]


def type_allowed(attribute: str) -> Rule:
    def holds(call: Call) -> bool:
        allowed = call.schema.types[call.schema.outputs[0].type]
        return call.attr(attribute, 1) in BY_CODE and TENSOR_TYPE[generated_type(call, attribute)] in allowed

    source = f"{attribute} names a type that is valid for the output."
    return Rule(f"{attribute}-allowed", holds, source, lenient=lambda call: abs(call.attr(attribute, 1)) >= 2**31)
