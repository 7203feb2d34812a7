"""The contrib Attention, which projects its own queries, keys and values."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.ops.bert._key_masks import causal, draw_filter_value, draw_key_mask, key_mask_bias, key_mask_rules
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
    draw_length,
    draw_scale,
    has,
    not_empty,
    ordinary,
    split_heads,
)
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, has_rank, has_shape

BIAS, _MASK, _PAST, _ATTENTION_BIAS, _PAST_LENGTH = 2, 3, 4, 5, 6


def draw_context(draw: Draw, heads: int, size: int, *, cached: bool) -> tuple[Shape, Shape, Array | None]:
    """The shapes of the input and of the scores, and the past state."""
    batch, length = draw.choice((1, 2, 3)), draw_length(draw)
    past = draw.integer(0, 4) if cached else 0
    state = activations(draw, BIAS, (2, batch, heads, past, size)) if cached else None
    return (batch, length, draw_head_size(draw)), (batch, heads, length, past + length), state


def draw_attributes(draw: Draw) -> dict[str, Any]:
    return {
        "unidirectional": draw.choice((None, 1, 0)),
        "scale": draw_scale(draw),
        "mask_filter_value": draw_filter_value(draw),
    }


def attention_calls(draw: Draw) -> Call:
    heads, size, cached = draw.integer(1, 3), draw_head_size(draw), draw.chance(0.35)
    value_size = draw_head_size(draw) if not cached and draw.chance(0.4) else size
    hidden = [heads * size, heads * size, heads * value_size]
    shape, scores, past = draw_context(draw, heads, size, cached=cached)
    return draw.call(
        activations(draw, 0, shape),
        draw.tensor(0, (shape[2], sum(hidden)), between=(-0.5, 0.5)),
        None if draw.chance(0.01) else activations(draw, 0, (sum(hidden),)),
        draw_key_mask(draw, scores, starts=True),
        past,
        None if cached else draw_attention_bias(draw, scores, 0.4),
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
    affordable(x.size * weights.shape[1] / 8)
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
    if not call.wants(1):
        return stages.merged(dtype), None
    present = Close(np.stack((key.value, value.value)), dtype, slack=np.stack((key.error, value.error)))
    return stages.merged(dtype), present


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
            "gpu-options",
            lambda call: not any(map(call.attr, ("do_rotary", "rotary_embedding_dim", "past_present_share_buffer"))),
            "The CPU kernel has no rotary embedding and no shared buffer.",
        ),
        has_rank(past, 5, name="past"),
        has_shape(past, past_shape, name="past", described="(2, batch_size, num_heads, past_length, head_size)"),
        Rule(
            "state-hidden-sizes",
            lambda call: not has(call, past) or len(set(_hidden_sizes(call))) == 1,
            "With a past state, Q, K and V have the same hidden size.",
        ),
        Assumption(
            "present-defined",
            lambda call: len(set(_hidden_sizes(call))) == 1 if call.wants(1) else not has(call, past),
            "past needs present, which stacks keys and values of one size.",
        ),
        *others,
        *key_mask_rules(mask, lambda call: _scores_shape(call, past), starts=True),
        flags("unidirectional"),
        ordinary("scale"),
    ]


declare(
    "com.microsoft::Attention",
    attention_calls,
    projection_rules(
        _MASK,
        _PAST,
        attention_bias_shape(_ATTENTION_BIAS, lambda call: _scores_shape(call, _PAST)),
        Assumption(
            "past-alone",
            lambda call: not has(call, _PAST_LENGTH) and not (has(call, _PAST) and has(call, _ATTENTION_BIAS)),
            "The CPU kernel takes no past_sequence_length, and no attention_bias beside past.",
        ),
    ),
    attention,
)
