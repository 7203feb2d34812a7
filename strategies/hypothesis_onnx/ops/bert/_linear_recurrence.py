"""The recurrence that LinearAttention and GatedDeltaNet share, with bounds on its rounding error."""

import math
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.ops.bert._scaled_dot_product import FLOAT_EPSILON, Inexact, draw_length, has
from hypothesis_onnx.results import UnspecifiedError, affordable
from hypothesis_onnx.rules import Assumption, Rule, one_of

_MOST_STATE_ELEMENTS = 1 << 17
UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")


def draw_steps(draw: Draw, state_size: int) -> int:
    """A number of tokens. The reference keeps each head's state after every one."""
    return min(draw_length(draw), max(_MOST_STATE_ELEMENTS // state_size, 2))


def draw_keys(draw: Draw, shape: Shape, size: int) -> Array:
    """Keys whose heads of `size` elements have a norm near 1, under which the delta rule is stable."""
    bound = 2.0 ** -(size.bit_length() // 2)
    return draw.tensor(0, shape, between=(-bound, bound))


def is_gated(update_rule: str | None) -> bool:
    return update_rule not in ("linear", "delta")


def is_delta(update_rule: str | None) -> bool:
    return update_rule not in ("linear", "gated")


class Tokens(NamedTuple):
    """The operands of a recurrence, each shaped (length, heads, size)."""

    key: Array
    value: Array
    log_decay: Array  # the size is 1, or that of a key
    rate: Array | None  # the size is 1; None for the rules that retrieve nothing


class Trajectory(NamedTuple):
    states: Array  # (length + 1, heads, key size, value size), the initial state first
    errors: Array  # (length + 1, heads, 1, value size): a bound on the norm of each column's error
    deltas: Inexact  # (length, heads, value size): what each token wrote under its key

    def read(self, query: Array, scale: float) -> Inexact:
        """The outputs for `query` (length, heads, queries per head, key size)."""
        return Inexact(query @ self.states[1:] * scale, _norm(query, 3) * self.errors[1:] * abs(scale))

    def final(self) -> Inexact:
        return Inexact(self.states[-1], np.broadcast_to(self.errors[-1], self.states[-1].shape))


def _norm(x: Array, axis: int) -> Array:
    return np.sqrt((x * x).sum(axis, keepdims=True))  # type: ignore[no-any-return]


def recur(state: Array, tokens: Tokens, operand_error: float = 0.0) -> Trajectory:
    """Run from `state` (heads, key size, value size). `operand_error` is the relative error of keys and gates."""
    length = len(tokens.key)
    affordable(max(state.size, 64) * (length + 1) * 4)
    step = FLOAT_EPSILON * (6 + 2 * math.sqrt(state.shape[1])) + operand_error
    decay, key, value = np.exp(tokens.log_decay)[..., None], tokens.key[..., None], tokens.value[:, :, None]
    rate = None if tokens.rate is None else tokens.rate[..., None]
    states, deltas = np.empty((length + 1, *state.shape)), value.copy()
    states[0] = state
    for at in range(length):
        state = state * decay[at]
        if rate is not None:
            deltas[at] = rate[at] * (value[at] - key[at].swapaxes(1, 2) @ state)
        state = states[at + 1] = state + key[at] * deltas[at]
    sizes, key_norm, fading = _norm(states, 2), _norm(key, 2), decay.max(2, keepdims=True)
    if (sizes > 1e18).any():
        raise UnspecifiedError("the recurrence diverges")
    retrieval = 0.0 if rate is None else np.abs(rate) * key_norm
    written = np.abs(value if rate is None else rate * value)
    growth = fading if rate is None else fading * np.maximum(np.abs(1 - rate * key_norm**2), 1)
    # The exponential turns the rounding of its argument into a relative error.
    kept = sizes[:-1] * (decay * (1 + np.abs(tokens.log_decay)[..., None])).max(2, keepdims=True)
    fresh = step * (kept * (1 + retrieval * key_norm) + written * key_norm + sizes[1:])
    errors = np.zeros(sizes.shape)
    for at in range(length):
        errors[at + 1] = errors[at] * growth[at] + fresh[at]
    delta_errors = retrieval * (errors[:-1] * fading + step * kept) + step * written
    return Trajectory(states, errors, Inexact(deltas[:, :, 0], delta_errors[:, :, 0]))


def output_scale(call: Call, key_size: int) -> float:
    return float(call.attr("scale") or key_size**-0.5)


def gate_rules(decay: int, beta: int) -> list[Rule]:
    """`decay` and `beta` are the positions of those inputs."""

    def needed(call: Call) -> tuple[tuple[int, bool], ...]:
        return (decay, is_gated(call.attr("update_rule"))), (beta, is_delta(call.attr("update_rule")))

    return [
        one_of("update_rule", *UPDATE_RULES),
        Rule(
            "gates-given",
            lambda call: all(has(call, index) for index, used in needed(call) if used),
            "The gated rules need decay, and the delta rules need beta.",
        ),
        Assumption(
            "gates-used",
            lambda call: not any(has(call, index) for index, used in needed(call) if not used),
            "decay and beta are described only for the rules that use them.",
        ),
    ]
