"""Declares the operator of `scaled_bias.c` to onnxfuzz."""

from pathlib import Path

from hypothesis_onnx.custom import CustomSchema
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import has_shape, rank_between


def strategy(draw):
    shape = draw.shape(1, 4)
    x, b = draw.tensor("T", shape), draw.tensor("T", shape[-1:])
    return draw.call(x, b, scale=draw.maybe(draw.choice((2.0, 0.0, -0.5))))


def reference(call):
    scaled, b = call.attr("scale") * wide(call[0]), wide(call[1])
    return Close(scaled + b, call[0].dtype, scale=abs(scaled) + abs(b))


declare(
    "com.example::ScaledBias",
    strategy,
    [
        rank_between(0, 1, 32, name="X"),
        has_shape(1, lambda call: call[0].shape[-1:], name="B", described="the last axis of X"),
    ],
    reference,
    schema=CustomSchema(
        inputs={"X": "T", "B": "T"},
        outputs={"Y": "T"},
        types={"T": ["float"]},
        attributes={"scale": "FLOAT"},
        defaults={"scale": 1.0},
    ),
    library=Path(__file__).with_name("libscaled_bias.so"),
)
