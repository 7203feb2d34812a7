"""QEmbedLayerNormalization."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.ops.bert._scaled_dot_product import has, single_count
from hypothesis_onnx.ops.bert.embed_layer_norm import (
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
)
from hypothesis_onnx.ops.nn._standardizing import draw_epsilon
from hypothesis_onnx.rules import (
    Rule,
    is_empty,
)

_SEGMENT_INPUTS = (SEGMENT_IDS, SEGMENTS, SEGMENTS + TO_SCALE, SEGMENTS + TO_ZERO_POINT)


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
        Rule(
            "segments-together",
            lambda call: len({has(call, at) for at in _SEGMENT_INPUTS}) == 1,
            "segment_ids, segment_embedding, and its scale and zero point are all given or all left out.",
            lenient=lambda call: is_empty(call) or not has(call, SEGMENT_IDS),
        ),
        *SHAPE_RULES,
        *[
            rule
            for offset, part in ((TO_SCALE, "scale"), (TO_ZERO_POINT, "zero_point"))
            for index, name in WEIGHTS.items()
            for rule in single_count(index + offset, name=f"{name}_{part}")
        ],
        *VALUE_RULES,
    ],
    embed_layer_normalization,
)
