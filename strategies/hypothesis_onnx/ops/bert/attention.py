"""The contrib Attention, which projects its own queries, keys and values."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._key_masks import (
    causal,
    draw_filter_value,
    draw_key_mask,
    key_mask_bias,
    key_mask_rules,
    oddly_masked,
)
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    FLOAT_EPSILON,
    Inexact,
    activations,
    attend,
    attention_bias_shape,
    counts,
    custom_scale,
    draw_attention_bias,
    draw_head_size,
    draw_heads,
    draw_length,
    draw_past,
    draw_scale,
    has,
    moderate,
    not_empty,
    split_heads,
)
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    flags,
    has_rank,
    has_shape,
)

BIAS, _MASK, _PAST, _ATTENTION_BIAS, _PAST_LENGTH = 2, 3, 4, 5, 6


def draw_context(draw: Draw, heads: int, size: int, *, cached: bool) -> tuple[Shape, Shape, Array | None]:
    """The shapes of the input and of the scores, and the past state."""
    batch, length = draw.choice((1, 2, 3)), draw_length(draw)
    past = draw_past(draw, draw.integer(0, 4)) if cached else 0
    state = activations(draw, BIAS, (2, batch, heads, past, size)) if cached else None
    return (batch, length, draw_head_size(draw)), (batch, heads, length, past + length), state


def draw_attributes(draw: Draw) -> dict[str, Any]:
    return {
        "unidirectional": draw.choice((None, 1, 0)),
        "scale": draw_scale(draw),
        "mask_filter_value": draw_filter_value(draw),
    }


def attention_calls(draw: Draw) -> Call:
    heads, size, cached = draw_heads(draw, draw.integer(1, 3)), draw_head_size(draw), draw.chance(0.35)
    value_size = draw_head_size(draw) if not cached and draw.chance(0.4) else size
    hidden = [heads * size, heads * size, heads * value_size]
    shape, scores, past = draw_context(draw, heads, size, cached=cached)
    return draw.call(
        activations(draw, 0, shape),
        draw.tensor(0, (shape[2], sum(hidden)), between=(-0.5, 0.5)),
        None if draw.chance(0.01) else activations(draw, 0, (sum(hidden),)),
        draw_key_mask(draw, scores, starts=True),
        past,
        draw_attention_bias(draw, scores, 0.03 if cached else 0.4),
        outputs=2 if cached or (value_size == size and draw.chance(0.3)) else 1,
        num_heads=heads,
        qkv_hidden_sizes=hidden if value_size != size or draw.chance(0.2) else None,
        **draw_attributes(draw),
    )


def _hidden_sizes(call: Call) -> list[int]:
    return call.attrs.get("qkv_hidden_sizes") or [call[1].shape[1] // 3] * 3


def _scores_shape(call: Call, past: int) -> Shape:
    batch, length, _ = call[0].shape
    return batch, call.attrs["num_heads"], length, length + (call[past].shape[3] if has(call, past) else 0)


def projected_attention(call: Call, x: Array, weights: Array, mask: int, past: int, bias: Any) -> Any:
    affordable(x.size * weights.shape[1] / 64)
    shift = wide(call[BIAS]) if has(call, BIAS) else 0.0
    terms = np.abs(x) @ np.abs(weights) + np.abs(shift)
    projected = Inexact(x @ weights + shift, terms * FLOAT_EPSILON * (3 + math.sqrt(x.shape[2])))
    first, second, _ = _hidden_sizes(call)
    query, key, value = (
        projected.rearranged(_columns_as_heads, columns, call.attrs["num_heads"])
        for columns in (slice(first), slice(first, first + second), slice(first + second, None))
    )
    if has(call, past):
        key, value = key.after(wide(call[past][0])), value.after(wide(call[past][1]))
    scores = _scores_shape(call, past)
    dtype = call[BIAS].dtype if has(call, BIAS) else call[0].dtype
    bias = bias + key_mask_bias(call, mask, scores)
    stages = attend(query, key, value, dtype=dtype, scale=custom_scale(call), bias=bias, allowed=causal(call, scores))
    output = stages.result(dtype, oddly_masked(call, mask, scores))
    if not call.wants(1):
        return output, None
    present = Close(np.stack((key.value, value.value)), dtype, slack=np.stack((key.error, value.error)))
    return output, present


def _columns_as_heads(projected: Array, columns: slice, heads: int) -> Array:
    return split_heads(projected[..., columns], heads)


def attention(call: Call) -> Any:
    bias = wide(call[_ATTENTION_BIAS]) if has(call, _ATTENTION_BIAS) else 0.0
    return projected_attention(call, wide(call[0]), wide(call[1]), _MASK, _PAST, bias)


def projection_rules(mask: int, past: int, *others: Rule) -> list[Rule]:
    def past_shape(call: Call) -> Shape:
        heads = call.attrs["num_heads"]
        return 2, len(call[0]), heads, call[past].shape[3], _hidden_sizes(call)[0] // heads

    return [
        counts("num_heads"),
        has_rank(0, 3, name="input"),
        has_rank(1, 2, name="weights"),
        Rule("weights-rows", lambda call: len(call[1]) == call[0].shape[2], "weights has input_hidden_size rows."),
        has_shape(BIAS, lambda call: call[1].shape[1:], name="bias", described="one entry per column of weights"),
        not_empty(0, 1),
        Rule(
            "hidden-sizes",
            lambda call: (
                len(sizes := _hidden_sizes(call)) == 3 and sum(sizes) == call[1].shape[1] and sizes[0] == sizes[1]
            ),
            "The columns of weights are those of Q, K and V, and Q and K have equally many.",
        ),
        Rule(
            "heads-divide",
            lambda call: all(size > 0 and size % call.attrs["num_heads"] == 0 for size in _hidden_sizes(call)),
            "The hidden sizes of Q, K and V are positive multiples of num_heads.",
        ),
        Assumption(
            "rotary-and-sharing-off",
            lambda call: not (call.attr("do_rotary") or call.attr("past_present_share_buffer")),
            "The spec gives no angles for do_rotary, and describes a shared buffer only where past is present itself.",
        ),
        Rule(
            "rotary_embedding_dim-known",
            lambda call: call.attr("rotary_embedding_dim", 0) in (0, 32, 64, 128),
            "rotary_embedding_dim is limited to 32, 64 or 128.",
            lenient=True,
        ),
        has_rank(past, 5, name="past"),
        has_shape(past, past_shape, name="past", described="(2, batch_size, num_heads, past_length, head_size)"),
        Rule(
            "state-hidden-sizes",
            lambda call: not has(call, past) or len(set(_hidden_sizes(call))) == 1,
            "With a past state, Q, K and V have the same hidden size.",
        ),
        Rule("present-with-past", lambda call: call.wants(1) or not has(call, past), "past is used with present."),
        Assumption(
            "present-defined",
            lambda call: not call.wants(1) or len(set(_hidden_sizes(call))) == 1,
            "present is described only for keys and values of one size.",
        ),
        *others,
        *key_mask_rules(mask, lambda call: _scores_shape(call, past), starts=True),
        flags("unidirectional"),
        *moderate("scale"),
    ]


declare(
    "com.microsoft::Attention",
    attention_calls,
    projection_rules(
        _MASK,
        _PAST,
        attention_bias_shape(_ATTENTION_BIAS, lambda call: _scores_shape(call, _PAST)),
        Refusable(
            "past_sequence_length-used",
            lambda call: not has(call, _PAST_LENGTH),
            "past_sequence_length has no use without a shared buffer.",
        ),
    ),
    attention,
    nonfinite=Confined(),
)
