"""QEmbedLayerNormalization."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.ops.bert.embed_layer_norm import (
    MASK,
    SEGMENT_IDS,
    SEGMENTS,
    SHAPE_RULES,
    TO_SCALE,
    TO_ZERO_POINT,
    VALUE_RULES,
    WEIGHTS,
    WORDS,
    draw_inputs,
    embed_layer_normalization,
    segments_together,
)
from hypothesis_onnx.ops.nn._standardizing import draw_epsilon
from hypothesis_onnx.rules import Assumption, single_value


def quantized_embedding_calls(draw: Draw) -> Call:
    inputs = draw_inputs(draw)
    shape = draw.choice(((), (1,)))
    scales = [None if inputs[at] is None else draw.tensor(FLOAT, shape, between=(0.01, 2)) for at in WEIGHTS]
    zero_points = [None if inputs[at] is None else draw.tensor(WORDS, shape) for at in WEIGHTS]
    return draw.call(*inputs, *scales, *zero_points, outputs=2, epsilon=draw_epsilon(draw))


declare(
    "com.microsoft::QEmbedLayerNormalization",
    quantized_embedding_calls,
    [
        *SHAPE_RULES,
        *segments_together(SEGMENTS, SEGMENTS + TO_SCALE, SEGMENTS + TO_ZERO_POINT),
        Assumption(
            "segment-quantization-used",
            lambda call: (
                call.optional(SEGMENT_IDS) is not None
                or all(call.optional(SEGMENTS + offset) is None for offset in (TO_SCALE, TO_ZERO_POINT))
            ),
            "Without segments, their scale and zero point have no use.",
        ),
        *[
            single_value(index + offset, name=f"{name}_{part}")[0]
            for offset, part in ((TO_SCALE, "scale"), (TO_ZERO_POINT, "zero_point"))
            for index, name in WEIGHTS.items()
        ],
        Assumption(
            "quantization-rank",
            lambda call: all(each is None or each.ndim <= 1 for each in call.inputs[MASK + 1 :]),
            "Scales and zero points are scalars or vectors.",
        ),
        Assumption(
            "scales-ordinary",
            lambda call: all(each is None or abs(each.item()) < 1e6 for each in call.inputs[MASK + 1 :]),
            "Larger scales overflow float32.",
        ),
        *VALUE_RULES,
    ],
    embed_layer_normalization,
)
