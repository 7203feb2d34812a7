"""LinearAttention and LinearAttentionGate."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._linear_recurrence import (
    UPDATE_RULES,
    Tokens,
    draw_keys,
    draw_steps,
    gate_rules,
    is_delta,
    is_gated,
    output_scale,
    recur,
)
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    FLOAT_EPSILON,
    Inexact,
    activations,
    counts,
    draw_head_size,
    draw_scale,
    has,
    moderate,
    not_empty,
    shape_among,
)
from hypothesis_onnx.ops.bert._state_windows import WINDOW_RANGE, draw_window, newest, window_shape, windowed
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Refusable,
    Rule,
    excused,
    has_rank,
    has_shape,
)

_STATE, _DECAY, _BETA = 3, 4, 5
# Of queries, of states and of keys.
_HEAD_COUNTS = ((1, 1, 1), (2, 2, 2), (2, 1, 1), (1, 2, 2), (6, 2, 2), (2, 4, 2))


def linear_attention_calls(draw: Draw, head_counts: tuple[Shape, ...] = _HEAD_COUNTS) -> Call:
    size, value_size = draw_head_size(draw), draw_head_size(draw)
    tokens = (draw.integer(1, 2), draw_steps(draw, size * value_size))
    heads, kv_heads, key_heads = draw.choice(head_counts)
    rule, window = draw.choice((*UPDATE_RULES, None)), draw_window(draw)
    decay = draw.tensor(0, (*tokens, kv_heads * draw.choice((1, size))), between=(draw.choice((-1, -0.1, -100)), 0))
    return draw.call(
        activations(draw, 0, (*tokens, heads * size)),
        draw_keys(draw, (*tokens, key_heads * size), size),
        activations(draw, 0, (*tokens, kv_heads * value_size)),
        draw.maybe(activations(draw, draw.dtype(0), (*window, tokens[0], kv_heads, size, value_size))),
        decay if is_gated(rule) else None,
        draw.tensor(0, (*tokens, draw.choice((kv_heads, 1))), between=(0, 1)) if is_delta(rule) else None,
        outputs=2,
        q_num_heads=heads,
        kv_num_heads=kv_heads,
        update_rule=rule,
        state_window=window[0] if window else None,
        scale=draw_scale(draw),
        chunk_size=draw.choice((None, None, 2, 16)),
    )


def _state_shape(call: Call) -> Shape:
    kv_heads = call.attrs["kv_num_heads"]
    return len(call[0]), kv_heads, call[0].shape[2] // call.attrs["q_num_heads"], call[2].shape[2] // kv_heads


def linear_attention(call: Call) -> Any:
    shape, dtype, length = _state_shape(call), call[0].dtype, call[0].shape[1]
    batch, kv_heads, size, value_size = shape
    affordable(call[2].size * size)

    def by_state(x: Array, width: int) -> Array:
        """Shaped (length, batch * heads, width), with shared heads repeated for each state that uses them."""
        heads = wide(x).reshape(batch, length, -1, width).swapaxes(0, 1)
        return heads.repeat(max(kv_heads // heads.shape[2], 1), axis=2).reshape(length, -1, width)

    decay = by_state(call[_DECAY], call[_DECAY].shape[2] // kv_heads) if has(call, _DECAY) else np.zeros((length, 1, 1))
    rate = by_state(call[_BETA], 1) if has(call, _BETA) else None
    initial = wide(newest(call, call[_STATE])) if has(call, _STATE) else np.zeros(shape)
    tokens = Tokens(by_state(call[1], size), by_state(call[2], value_size), decay, rate)
    trajectory = recur(initial.reshape(-1, size, value_size), tokens)
    query = by_state(call[0], size).reshape(length, batch * kv_heads, -1, size)
    output = trajectory.read(query, output_scale(call, size))
    states = Inexact(trajectory.states, np.broadcast_to(trajectory.errors, trajectory.states.shape))
    present = states.rearranged(lambda each: windowed(call, length, lambda count: each[count].reshape(shape)))
    return (
        output.rearranged(lambda each: each.reshape(length, batch, -1).swapaxes(0, 1)).close(dtype),
        present.close(call[_STATE].dtype if has(call, _STATE) else dtype),
    )


def _heads_fit(call: Call) -> bool:
    heads, kv_heads = call.attrs["q_num_heads"], call.attrs["kv_num_heads"]
    grouped = max(heads, kv_heads) % min(heads, kv_heads) == 0
    return bool(grouped and call[0].shape[2] % heads == 0 and call[2].shape[2] % kv_heads == 0)


def _key_heads_fit(call: Call) -> bool:
    _, kv_heads, size, _ = _state_shape(call)
    return bool(call[1].shape[2] % size == 0 and kv_heads * size % call[1].shape[2] == 0)


RULES = [
    counts("q_num_heads", "kv_num_heads"),
    *[has_rank(index, 3, name=name) for index, name in enumerate(("query", "key", "value"))],
    Rule(
        "tokens-agree",
        lambda call: call[0].shape[:2] == call[1].shape[:2] == call[2].shape[:2],
        "query, key and value have the same B and T.",
    ),
    not_empty(0, 1, 2),
    Rule("heads-divide", _heads_fit, "The head counts divide their hidden sizes, and one divides the other."),
    Rule("key-heads", _key_heads_fit, "key has heads of d_k elements, each shared by equally many states."),
    WINDOW_RANGE,
    *gate_rules(_DECAY, _BETA),
    has_shape(
        _STATE,
        lambda call: window_shape(call, _state_shape(call)),
        name="past_state",
        described="(B, H_kv, d_k, d_v), after any window axis",
    ),
    shape_among(
        _DECAY,
        lambda call: [(*call[0].shape[:2], call.attrs["kv_num_heads"] * per) for per in (1, _state_shape(call)[2])],
        name="decay",
        described="(B, T, H_kv) or (B, T, H_kv * d_k)",
    ),
    shape_among(
        _BETA,
        lambda call: [(*call[0].shape[:2], heads) for heads in (1, call.attrs["kv_num_heads"])],
        name="beta",
        described="(B, T, H_kv) or (B, T, 1)",
    ),
    *moderate("scale"),
]
declare(
    "com.microsoft::LinearAttention",
    linear_attention_calls,
    RULES,
    linear_attention,
    nonfinite=Confined(0, 1, 2, _STATE),
)


def gate_calls(draw: Draw) -> Call:
    shape = (draw.extent(high=3), draw.extent(high=9), draw.extent(low=1))
    rated = draw.chance(0.6)
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(1, shape[2:]),
        draw.tensor(2, shape[2:]),
        draw.tensor(0, shape) if rated else None,
        outputs=2 if rated and not draw.chance(0.1) else 1,
    )


def linear_attention_gate(call: Call) -> Any:
    dtype, argument, factor = call[0].dtype, wide(call[0]) + call[1], wide(call[2])
    # Softplus is often computed as log(1 + exp(x)), whose error is absolute.
    decay = Close(factor * np.logaddexp(argument, 0), dtype, slack=2 * FLOAT_EPSILON * np.abs(factor))
    if not has(call, 3):
        return decay, None
    return decay, Close(1 / (1 + np.exp(-wide(call[3]))), dtype, slack=4 * FLOAT_EPSILON)


declare(
    "com.microsoft::LinearAttentionGate",
    gate_calls,
    [
        *excused(lambda call: call[0].ndim, has_rank(0, 3, name="a")),
        *excused(
            lambda call: call[1].size == call[2].size == call[0].shape[2],
            has_shape(1, lambda call: call[0].shape[2:], name="dt_bias", described="(H)"),
            has_shape(2, lambda call: call[0].shape[2:], name="decay_scale", described="(H)"),
        ),
        Refusable("heads-present", lambda call: call[0].shape[2], "There is at least one head."),
        Rule("b-given", lambda call: has(call, 3) or not call.wants(1), "The beta output needs b."),
        *excused(
            lambda call: not call.wants(1), has_shape(3, lambda call: call[0].shape, name="b", described="that of a")
        ),
    ],
    linear_attention_gate,
    nonfinite=Confined(),
)
