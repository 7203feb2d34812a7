"""VarlenCausalConvWithState."""

from itertools import accumulate, pairwise

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._windows import rearranged
from hypothesis_onnx.ops.bert._scaled_dot_product import has, together
from hypothesis_onnx.ops.bert.causal_conv_with_state import (
    CAPACITY_RANGE,
    MOST_CAPTURED,
    convolve,
    draw_filter,
    filter_rules,
    reach,
)
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    has_rank,
    has_shape,
)

_DELTAS, _PREVIOUS_MASK = 6, 7


def varlen_causal_conv_calls(draw: Draw) -> Call:
    channels = draw.extent(low=1, high=33)
    lengths = [draw.extent(low=1, high=17 if channels < 7 else 5) for _ in range(draw.integer(1, 4))]
    weight, bias, attrs = draw_filter(draw, channels)
    dynamic: list[Array] = []
    if draw.has("group_size") and draw.chance(0.02):
        weight, bias, attrs = draw.tensor(0, (channels, 1, 2)), None, {"dilation": None}
        attrs |= {"group_size": draw.choice((1, channels)), "delta_offset": draw.integer(0, 1)}
        shapes = (sum(lengths), 3, channels // attrs["group_size"]), (sum(lengths), 1)
        dynamic = [draw.tensor(0, shape, style="normal") for shape in shapes]
    capacity = draw.integer(1, MOST_CAPTURED) if draw.chance(0.4) else 0
    return draw.call(
        draw.tensor(0, (sum(lengths), channels)),
        weight,
        draw.array([0, *accumulate(lengths)], INT32),
        bias,
        draw.tensor(0, (len(lengths), channels, (weight.shape[2] - 1) * (attrs["dilation"] or 1))),
        draw.tensor(INT32, (len(lengths),), between=(-1, capacity + 2)) if capacity else None,
        *dynamic,
        outputs=3 if capacity and draw.chance(0.9) else 2,
        state_update_capacity=capacity or draw.maybe(0, 0.2),
        **attrs,
    )


def _two_taps(call: Call, previous: Array) -> Close:
    """The dynamic mode, in which every step is rounded to the input's type."""
    deltas = call[_DELTAS][:, call.attr("delta_offset") :].repeat(call.attr("group_size"), axis=2)
    current = (call[1][:, 0, 1] + deltas[:, 0]) * call[0]
    carried = (call[1][:, 0, 0] + deltas[:, 1]) * previous * call[_PREVIOUS_MASK]
    return Close(wide(current + carried), call[0].dtype, ulps=0)


def _dynamic_mode_fits(call: Call) -> bool:
    (tokens, channels), size, shape = call[0].shape, call.attr("group_size"), call[_DELTAS].shape
    plain = call[1].shape[2] == 2 and reach(call) == 1 and call.attr("activation") == "none" and not has(call, 3)
    grouped = len(shape) == 3 and (shape[0], shape[2] * size) == (tokens, channels)
    return bool(plain and grouped and 0 <= call.attr("delta_offset") < shape[1] - 1)


def varlen_causal_conv(call: Call) -> tuple[Close, Array, Array]:
    x, state, kept = call[0], call[4], reach(call)
    affordable(len(state) * 1000)
    sequences = [x[start:end] for start, end in pairwise(call[2].tolist())]
    histories = [np.concatenate([past, tokens.T], axis=1) for past, tokens in zip(state, sequences)]
    # All histories lie end to end, so each token has moved on by the states up to its own.
    ends = np.arange(len(x)) + kept * np.repeat(np.arange(1, len(state) + 1), np.diff(call[2]))
    history = np.concatenate(histories, axis=1)
    if has(call, _DELTAS):
        y = _two_taps(call, history[:, ends - 1].T)
    else:
        y = rearranged(convolve(call, wide(history), ends, call.optional(3)), np.transpose)
    capacity = call.attr("state_update_capacity")
    update = np.zeros((len(state), capacity, x.shape[1]), x.dtype)
    for rows, tokens, count in zip(update, sequences, call[5].tolist() if capacity else ()):
        captured = tokens[: max(min(count, capacity), 0)]
        rows[: len(captured)] = captured
    return y, np.stack([each[:, each.shape[1] - kept :] for each in histories]), update


declare(
    "com.microsoft::VarlenCausalConvWithState",
    varlen_causal_conv_calls,
    [
        has_rank(0, 2, name="input"),
        *filter_rules(3),
        together(_DELTAS, _PREVIOUS_MASK, name="dynamic"),
        Rule(
            "dynamic-mode",
            lambda call: not has(call, _DELTAS) or _dynamic_mode_fits(call),
            "kernel_delta has two taps for each token and group, beside a plain filter of two taps with no bias.",
        ),
        has_shape(_PREVIOUS_MASK, lambda call: (len(call[0]), 1), name="previous_mask", described="(total_tokens, 1)"),
        Refusable(
            "groups-used",
            lambda call: has(call, _DELTAS) or (call.attr("group_size", 1), call.attr("delta_offset", 0)) == (1, 0),
            "group_size and delta_offset have no use without kernel_delta.",
        ),
        Rule(
            "offsets-shape",
            lambda call: call[2].ndim == 1 and call[2].size >= 2,
            "cumulative_sequence_length has the shape (batch + 1,), for at least one sequence.",
        ),
        has_shape(
            4,
            lambda call: (call[2].size - 1, call[0].shape[1], reach(call)),
            name="initial_state",
            described="(batch, channels, (k - 1) * dilation)",
        ),
        CAPACITY_RANGE,
        Rule(
            "capture_count-with-capacity",
            lambda call: (call.optional(5) is None) == (call.attr("state_update_capacity") == 0),
            "capture_count is given exactly when state_update_capacity is positive.",
        ),
        has_shape(5, lambda call: (call[2].size - 1,), name="capture_count", described="(batch,)"),
        Assumption(
            "offsets-well-formed",
            lambda call: call[2][0] == 0 and call[2][-1] == len(call[0]) and (call[2][1:] > call[2][:-1]).all(),
            "With offsets that do not rise from 0 to the number of tokens, outputs are unspecified.",
        ),
    ],
    varlen_causal_conv,
    nonfinite=Confined(),
)
