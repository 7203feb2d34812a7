"""GatedDeltaNet."""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, Array, Shape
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
    draw_head_size,
    draw_scale,
    has,
    moderate,
    not_empty,
    shape_among,
    together,
    within,
)
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    flags,
    has_rank,
    has_shape,
    one_of,
)

_BOUNDS, _DECAY, _BETA, _STATE, _A_LOG, _DT_BIAS, _CAPTURED, _ACTIVE = range(3, 11)
_GATE_ACTIVATIONS = ("none", "softplus", "sigmoid", "qwen", "kda")


def _draw_gates(draw: Draw, rule: str | None, shape: Shape, size: int) -> tuple[list[Any], dict[str, Any]]:
    """decay, beta, a_log and dt_bias for tokens and heads of this `shape`, and the attributes of their activations."""
    dtype, gates, attrs = draw.choice((FLOAT, draw.dtype(0))), list[Any]([None] * 4), dict[str, Any]()
    if is_gated(rule):
        per_key, activation = draw.chance(), draw.choice((None, None, *_GATE_ACTIVATIONS))
        fused = activation not in (None, "none")
        between = draw.choice(((-3, 3), (-30, 30))) if fused else (draw.choice((-1, -100)), 0)
        gates[0] = draw.tensor(dtype, (*shape, size) if per_key else shape, between=between)
        if fused:
            bias = draw.choice((shape[-1:], (shape[-1], size), (shape[-1] * size,))) if per_key else shape[-1:]
            gates[2:] = draw.tensor(FLOAT, shape[-1:], between=(-2, 1)), draw.tensor(FLOAT, bias, style="normal")
        attrs = {"gate_activation": activation, "gate_lower_bound": draw.maybe(-0.5, 0.3)}
    if is_delta(rule):
        attrs["beta_activation"] = draw.choice((None, "sigmoid"))
        gates[1] = draw.tensor(dtype, shape, between=(-8, 8) if attrs["beta_activation"] else (0, 1))
    return gates, attrs


def gated_delta_calls(draw: Draw) -> Call:
    batch, size, value_size = draw.choice((1, 2, 1, 3)), draw_head_size(draw), draw_head_size(draw)
    heads, value_heads = draw.choice(((1, 1), (2, 2), (1, 2), (2, 4)))
    layout, length = draw.choice(("uniform", "batched", "ragged")), draw_steps(draw, size * value_size)
    bounds = [0, *accumulate([length, *draw.integers(batch - 1, 0, 3)])] if layout == "ragged" else None
    tokens = (batch, length) if layout == "batched" else (bounds[-1] if bounds else batch * length,)
    normalized, packed, rule = draw.chance(0.4), draw.chance(0.25), draw.choice((*UPDATE_RULES, None))
    shape = (*tokens, heads, size)
    operands: list[Any] = [
        draw.tensor(0, shape, style="distinct") if normalized else activations(draw, 0, shape),
        draw.tensor(0, shape, style="distinct") if normalized else draw_keys(draw, shape, size),
        activations(draw, 0, (*tokens, value_heads, value_size)),
    ]
    if packed:
        operands = [np.concatenate([each.reshape(*tokens, -1) for each in operands], axis=-1), None, None]
    gates, attrs = _draw_gates(draw, rule, (*tokens, value_heads), size)
    state = activations(draw, FLOAT, (batch, value_heads, value_size, size))
    capacity = draw.choice((1, 2, 8)) if draw.chance(0.3) else 0
    return draw.call(
        *operands,
        draw.array(bounds, INT32) if bounds else None,
        *gates[:2],
        None if layout != "uniform" and not packed and draw.chance(0.4) else state,
        *gates[2:],
        draw.tensor(INT32, (batch,), between=(-1, capacity + 1)) if capacity else None,
        draw.maybe(draw.array([draw.choice((1, 0))], INT32), 0.4) if capacity else None,
        outputs=3 if capacity else draw.choice((2, 2, 1)),
        update_rule=rule,
        qk_l2_norm=1 if normalized else None,
        state_update_capacity=capacity or None,
        scale=draw_scale(draw),
        chunk_size=draw.choice((None, None, 16, 32)) if not draw.chance(0.01) else 0,
        **attrs,
    )


class _Sizes(NamedTuple):
    tokens: Shape
    heads: int
    size: int
    value_heads: int
    value_size: int


def _sizes(call: Call) -> _Sizes:
    if has(call, 1):
        return _Sizes(call[0].shape[:-2], *call[0].shape[-2:], *call[2].shape[-2:])
    _, value_heads, value_size, size = call[_STATE].shape
    heads = (call[0].shape[-1] - value_heads * value_size) // (2 * size)
    return _Sizes(call[0].shape[:-1], heads, size, value_heads, value_size)


def _batch(call: Call) -> int:
    if has(call, _BOUNDS):
        return len(call[_BOUNDS]) - 1
    tokens = _sizes(call).tokens
    return tokens[0] if len(tokens) == 2 else len(call[_STATE])


def _log_decay(call: Call, count: int, heads: int) -> Array:
    if not has(call, _DECAY):
        return np.zeros((count, heads, 1))
    decay, activation = wide(call[_DECAY]).reshape(count, heads, -1), call.attr("gate_activation")
    if activation == "none":
        return decay
    speed, shifted = np.exp(wide(call[_A_LOG]))[:, None], decay + call[_DT_BIAS].reshape(heads, -1)
    if activation in ("softplus", "qwen"):
        return -speed * np.logaddexp(shifted, 0)  # type: ignore[no-any-return]
    return call.attr("gate_lower_bound") / (1 + np.exp(-speed * shifted))  # type: ignore[no-any-return]


def _operands(call: Call) -> tuple[Array, Tokens, float]:
    """The queries and tokens of all requests, with one head per state, and their relative error."""
    tokens, heads, size, value_heads, value_size = _sizes(call)
    count = math.prod(tokens)
    parts = call.inputs[:3] if has(call, 1) else np.split(call[0], (heads * size, 2 * heads * size), axis=-1)
    pair = np.array(parts[:2], np.float64).reshape(2, count, heads, size).repeat(value_heads // heads, axis=2)
    error = 32 * FLOAT_EPSILON
    if call.attr("qk_l2_norm"):
        squares = (pair * pair).sum(axis=3, keepdims=True)
        if squares.min() < 1e-3:
            raise UnspecifiedError("the normalisation of a vector near zero depends on an undocumented epsilon")
        pair, error = pair / np.sqrt(squares), error + 1e-6 / squares.min()
    rate = wide(call[_BETA]).reshape(count, value_heads, 1) if has(call, _BETA) else None
    if rate is not None and call.attr("beta_activation") == "sigmoid":
        rate = 1 / (1 + np.exp(-rate))
    value = wide(parts[2]).reshape(count, value_heads, value_size)
    return pair[0], Tokens(pair[1], value, _log_decay(call, count, value_heads), rate), error


def _captured(call: Call, request: int, tokens: Tokens, deltas: Inexact, error: float) -> Array:
    """One row of state_update: its values, their errors, and which of them are unspecified."""
    capacity, sizes = call.attr("state_update_capacity"), _sizes(call)
    count = min(max(int(call[_CAPTURED][request]), 0), capacity, len(tokens.key)) if capacity else 0
    decay, key = np.exp(tokens.log_decay), tokens.key[:, :: sizes.value_heads // sizes.heads]
    parts = []
    for part in (
        Inexact(decay, error * decay * (1 + np.abs(tokens.log_decay))),
        Inexact(key, error * abs(key)),
        deltas,
    ):
        slots = np.zeros((3, capacity, *part.value.shape[1:]))
        slots[0, :count], slots[1, :count], slots[2, count:] = part.value[:count], part.error[:count], 1
        parts.append(slots.reshape(3, -1))
    row = np.concatenate(parts, axis=1)
    return np.zeros(row.shape) if has(call, _ACTIVE) and not call[_ACTIVE].item() else row


def gated_delta_net(call: Call) -> Any:
    sizes, batch = _sizes(call), _batch(call)
    shape = (sizes.value_heads, sizes.size, sizes.value_size)
    affordable((math.prod(sizes.tokens) + batch) * max(math.prod(shape), 1024))
    query, tokens, error = _operands(call)
    bounds = call[_BOUNDS].tolist() if has(call, _BOUNDS) else range(0, len(query) + 1, len(query) // batch)
    outputs, states, updates = [], [], []
    for request, (start, end) in enumerate(pairwise(bounds)):
        own = Tokens._make(None if each is None else each[start:end] for each in tokens)
        initial = wide(call[_STATE][request]).swapaxes(1, 2) if has(call, _STATE) else np.zeros(shape)
        trajectory = recur(initial, own, error)
        outputs.append(trajectory.read(query[start:end, :, None], output_scale(call, sizes.size)))
        states.append(trajectory.final())
        if call.wants(2):
            updates.append(_captured(call, request, own, trajectory.deltas, error))
    output: Array = np.concatenate(outputs, axis=1).reshape(2, *sizes.tokens, sizes.value_heads, sizes.value_size)
    results = [Inexact(*output).close(call[0].dtype), Inexact(*np.stack(states, axis=1).swapaxes(3, 4)).close(FLOAT)]
    if updates:
        value, slack, free = np.stack(updates, axis=1)
        results.append(Close(value, FLOAT, slack=slack, free=free != 0))
    return tuple(results)


def _ranks_fit(call: Call) -> bool:
    if has(call, 1):
        return call[0].ndim == call[2].ndim and call[0].ndim in (3, 4)
    return call[0].ndim in (2, 3) and has(call, _STATE)


def _operands_agree(call: Call) -> bool:
    tokens, heads, size, value_heads, value_size = _sizes(call)
    if has(call, 1):
        whole = call[1].shape == call[0].shape and call[2].shape[:-2] == tokens
    else:
        whole = call[0].shape[-1] == 2 * heads * size + value_heads * value_size
    return bool(whole and heads > 0 and value_heads % heads == 0)


def _tokens_regrouped(call: Call) -> bool:
    """Whether key or value holds the tokens of query in other rows, which is the same layout in memory."""
    groupings = {call[at].shape[:-2] for at in range(3)} if has(call, 1) else set()
    return len(groupings) > 1 and len(set(map(math.prod, groupings))) == 1


def _requests_fit(call: Call) -> bool:
    tokens = _sizes(call).tokens
    if not has(call, _BOUNDS):
        return len(tokens) == 2 or (has(call, _STATE) and tokens[0] % len(call[_STATE]) == 0)
    bounds = call[_BOUNDS].tolist()
    return len(bounds) > 1 and bounds[0] == 0 and (bounds[-1],) == tokens and bounds == sorted(bounds)


def _gate_shape(call: Call) -> Shape:
    sizes = _sizes(call)
    return *sizes.tokens, sizes.value_heads


def _bias_shapes(call: Call) -> list[Shape]:
    _, _, size, heads, _ = _sizes(call)
    return [(heads,)] if call[_DECAY].shape == _gate_shape(call) else [(heads,), (heads, size), (heads * size,)]


def _is_fused(call: Call) -> bool:
    return bool(call.attr("gate_activation") != "none")


declare(
    "com.microsoft::GatedDeltaNet",
    gated_delta_calls,
    [
        together(1, 2, name="key-value"),
        Rule("query-rank", _ranks_fit, "Operands have one or two token axes; packed QKV needs initial_state."),
        has_rank(_STATE, 4, name="initial_state"),
        has_rank(_BOUNDS, 1, name="cu_seqlens"),
        not_empty(0, 2, _STATE),
        *excused(
            _tokens_regrouped,
            Rule(
                "operands-agree", _operands_agree, "query and key are alike, and value has a multiple of their heads."
            ),
        ),
        Rule("requests", _requests_fit, "cu_seqlens rises from 0 to total_tokens, or the batch divides the tokens."),
        has_shape(
            _STATE,
            lambda call: (_batch(call), *_sizes(call)[3:], _sizes(call).size),
            name="initial_state",
            described="(batch_size, num_heads_v, head_size_v, head_size_qk)",
        ),
        *gate_rules(_DECAY, _BETA),
        shape_among(
            _DECAY,
            lambda call: (_gate_shape(call), (*_gate_shape(call), _sizes(call).size)),
            name="decay",
            described="(tokens, num_heads_v) or (tokens, num_heads_v, head_size_qk)",
        ),
        has_shape(_BETA, _gate_shape, name="beta", described="(tokens, num_heads_v)"),
        Rule(
            "gate-types",
            lambda call: all(not has(call, at) or call[at].dtype in (FLOAT, call[0].dtype) for at in (_DECAY, _BETA)),
            "decay and beta are float or have the type of query.",
        ),
        one_of("gate_activation", *_GATE_ACTIVATIONS),
        one_of("beta_activation", "none", "sigmoid"),
        Assumption(
            "gate-parameters-used",
            lambda call: has(call, _DECAY) if _is_fused(call) else not (has(call, _A_LOG) or has(call, _DT_BIAS)),
            "A fused gate activation is described for decay, and a_log and dt_bias for that activation.",
        ),
        Rule(
            "gate-parameters",
            lambda call: not _is_fused(call) or (has(call, _A_LOG) and has(call, _DT_BIAS)),
            "A fused gate activation needs a_log and dt_bias.",
        ),
        has_shape(_A_LOG, lambda call: _gate_shape(call)[-1:], name="a_log", described="(num_heads_v)"),
        shape_among(_DT_BIAS, _bias_shapes, name="dt_bias", described="one entry per head, or per entry of decay"),
        Rule(
            "gate_lower_bound-negative",
            lambda call: call.attr("gate_lower_bound") < 0,
            "gate_lower_bound is negative.",
            lenient=lambda call: call.attr("gate_activation") not in ("sigmoid", "kda"),
        ),
        Assumption(
            "gates-ordinary",
            lambda call: (
                call.attr("gate_lower_bound") >= -20 and (not has(call, _A_LOG) or within(call[_A_LOG], -20, 3))
            ),
            "The spec sets no accuracy for the activations, and steeper gates magnify their error without bound.",
        ),
        Rule(
            "capture-capacity",
            lambda call: (
                0 <= (capacity := call.attr("state_update_capacity")) <= 8 and bool(capacity) == has(call, _CAPTURED)
            ),
            "state_update_capacity lies in [0, 8], and capture_count is there exactly when it is positive.",
        ),
        Refusable(
            "capture-used",
            lambda call: call.wants(2) if has(call, _CAPTURED) else not (call.wants(2) or has(call, _ACTIVE)),
            "state_update and state_update_active are described together with capture_count.",
        ),
        has_shape(_CAPTURED, lambda call: (_batch(call),), name="capture_count", described="(batch_size)"),
        has_shape(_ACTIVE, lambda call: (1,), name="state_update_active", described="(1)"),
        flags("qk_l2_norm"),
        *moderate("scale"),
    ],
    gated_delta_net,
    nonfinite=Confined(2, _STATE),
)
