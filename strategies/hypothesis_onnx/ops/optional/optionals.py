"""Optional, OptionalHasElement and OptionalGetElement."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Optional, Value, type_of
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops.sequence.sequences import value_of_type
from hypothesis_onnx.rules import Refusable, Rule


def optional_calls(draw: Draw) -> Call:
    type_name = draw.type("V")
    if draw.chance(0.25):
        return draw.call(type=type_name)
    return draw.call(value_of_type(draw, type_name), type=draw.maybe(type_name, 0.3))


def optional(call: Call) -> Optional:
    value = call.optional(0)
    return Optional(str(call.attrs["type"]) if value is None else type_of(value), value)


declare(
    "Optional",
    optional_calls,
    [
        Rule(
            "type-known",
            lambda call: call.optional(0) is not None or "type" in call.attrs,
            "An empty optional takes its type from the attribute.",
        ),
        Refusable(
            "type-agrees",
            lambda call: call.optional(0) is None or call.attr("type") in (None, type_of(call[0])),
            "The spec does not say which wins when the attribute and the input differ in type.",
        ),
    ],
    optional,
    extremes=True,
)


def _element(call: Call) -> Value | None:
    value = call.inputs[0] if call.inputs else None
    return value.value if isinstance(value, Optional) else value


def has_element_calls(draw: Draw) -> Call:
    return draw.call(None if draw.opset >= 18 and draw.chance(0.05) else value_of_type(draw, draw.type(0)))


declare(
    "OptionalHasElement",
    has_element_calls,
    reference=lambda call: np.array(_element(call) is not None),
    extremes=True,
)
declare(
    "OptionalGetElement",
    lambda draw: draw.call(value_of_type(draw, draw.type(0), present=not draw.chance(0.1))),
    [Rule("element-present", lambda call: _element(call) is not None, "It is an error if the optional is empty.")],
    _element,
    extremes=True,
)
