"""RotaryEmbedding of the default domain."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    has,
    within,
)
from hypothesis_onnx.ops.bert.rotary_embedding import (
    HEAD_RULES,
    INPUT_RULES,
    draw_angles,
    draw_input,
    head_size,
    pair_count,
    rotated,
    token_shape,
)
from hypothesis_onnx.results import Close
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    has_shape,
)


def rotary_calls(draw: Draw) -> Call:
    x, tokens, pairs, attrs = draw_input(draw)
    if not draw.chance(0.65):
        return draw.call(x, *draw_angles(draw, (*tokens, pairs)), **attrs)
    rows = draw.integer(1, 3) + (0 if draw.chance(0.03) else tokens[1] - 1)
    return draw.call(x, *draw_angles(draw, (rows, pairs)), draw.tensor(INT64, tokens, between=(0, rows - 1)), **attrs)


def rotary_embedding(call: Call) -> Close:
    rows = call[3] if has(call, 3) else ...
    return rotated(call, call[1][rows], call[2][rows])


declare(
    "RotaryEmbedding",
    rotary_calls,
    [
        *INPUT_RULES,
        *HEAD_RULES,
        Rule("head-even", lambda call: head_size(call) % 2 == 0, "head_size is even.", lenient=True),
        has_shape(3, token_shape, name="position_ids", described="(batch_size, sequence_length)"),
        has_shape(
            1,
            lambda call: (*(call[1].shape[:1] or (0,) if has(call, 3) else token_shape(call)), pair_count(call)),
            name="cos_cache",
            described="(positions, rotary_dim / 2), or (batch, sequence, rotary_dim / 2) without position_ids",
        ),
        has_shape(2, lambda call: call[1].shape, name="sin_cache", described="that of cos_cache"),
        Rule(
            "positions-range",
            lambda call: not has(call, 3) or within(call[3], -len(call[1]), len(call[1]) - 1),
            "Each position is a row of the caches.",
        ),
        Assumption(
            "positions-non-negative",
            lambda call: not has(call, 3) or (call[3] >= 0).all(),
            "The spec does not say that a negative position counts from the back.",
        ),
    ],
    rotary_embedding,
    nonfinite=Confined(),
)
