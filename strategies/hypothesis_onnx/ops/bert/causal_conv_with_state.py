"""CausalConvWithState and VarlenCausalConvWithState."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array, Shape
from hypothesis_onnx.ops._windows import channels_first, channels_last, rearranged
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank, has_shape, one_of, rank_between

_MOST_CAPTURED = 8
# The attributes that only GPU kernels implement, each with the value that turns it off.
_GPU_OPTIONS = {
    "ndim": 1,
    "state_window": 0,
    "state_length": 0,
    "state_channels_last": -1,
    "input_channels": 0,
    "input_channel_offset": 0,
    "state_update_capacity": 0,
}


def _draw_filter(draw: Draw, channels: int) -> tuple[Array, Array | None, dict[str, Any]]:
    weight = draw.tensor(0, (channels, 1, draw.choice((2, 1, 3, 4, 4, 5, 9))))
    attrs = {
        "activation": draw.choice((None, "none", "silu", "swish")),
        "dilation": draw.maybe(draw.integer(1, 3), 0.4),
    }
    return weight, draw.tensor(0, (channels,)) if draw.chance() else None, attrs


def causal_conv_calls(draw: Draw) -> Call:
    batch, channels = draw.extent(high=3), draw.extent(low=1, high=33)
    length = draw.extent(high=65 if channels < 7 else 9)
    last = draw.maybe(draw.choice((1, 1, 1, 0)), 0.5) if draw.has("channels_last") else None
    shape: Shape = (batch, channels, length)
    if last:
        shape = (batch, length, channels, *draw.choice(((), (), (2,), (1, 3))))
        channels = math.prod(shape[2:])
    weight, bias, attrs = _draw_filter(draw, channels)
    call = draw.call(draw.tensor(0, shape), weight, bias, outputs=2, channels_last=last, **attrs)
    if draw.chance(0.7):
        call.inputs[2:] = [bias, draw.tensor(0, _state_shape(call))]
    return call


def _state_length(call: Call) -> int:
    return int((call[1].shape[2] - 1) * call.attrs.get("dilation", 1))


def _state_shape(call: Call) -> Shape:
    batch, channels, *rest = call[0].shape
    return (
        (batch, _state_length(call), *rest)
        if call.attrs.get("channels_last")
        else (batch, channels, _state_length(call))
    )


def _channels(call: Call) -> int:
    return math.prod(call[0].shape[2:]) if call.attrs.get("channels_last") else call[0].shape[1]


def _convolve(call: Call, history: Array, ends: Array, bias: Array | None) -> Close:
    """The filter's (..., C, positions) output for the windows of a (..., C, length) history that stop at `ends`."""
    size = call[1].shape[2]
    affordable(math.prod(history.shape[:-1]) * len(ends) * size)
    steps = (np.arange(size) - (size - 1)) * (call.attrs.get("dilation", 1) if size > 1 else 0)
    terms = history.take(ends[:, None] + steps, axis=-1) * wide(call[1])
    offset = 0 if bias is None else wide(bias)[:, None]
    total, scale = terms.sum(axis=-1) + offset, np.abs(terms).sum(axis=-1) + np.abs(offset)
    if call.attr("activation") != "none":
        total = total * (0.5 + 0.5 * np.tanh(total / 2))
    return Close(total, call[0].dtype, ulps=4 + math.sqrt(size), scale=scale)


def causal_conv(call: Call) -> tuple[Close, Array]:
    x, state_shape = call[0], fits(_state_shape(call), call[0].dtype)
    state = np.zeros(state_shape, x.dtype) if call.optional(3) is None else call[3]
    kept = _state_length(call)
    if not call.attrs.get("channels_last"):
        history = np.concatenate([state, x], axis=2)
        return _convolve(call, wide(history), np.arange(x.shape[2]) + kept, call.optional(2)), history[
            ..., x.shape[2] :
        ]
    history = np.concatenate([state, x], axis=1)
    planes = channels_first(wide(history).reshape(*history.shape[:2], _channels(call)))
    y = _convolve(call, planes, np.arange(x.shape[1]) + kept, call.optional(2))
    return rearranged(y, lambda part: channels_last(part).reshape(x.shape)), history[:, x.shape[1] :]


def _filter_rules(bias: int) -> list[Rule]:
    return [
        has_shape(1, lambda call: (_channels(call), 1, *call[1].shape[-1:]), name="weight", described="(C, 1, k)"),
        has_shape(bias, lambda call: (_channels(call),), name="bias", described="(C,)"),
        one_of("activation", "none", "silu", "swish"),
        Rule("dilation-positive", lambda call: call.attrs.get("dilation", 1) >= 1, "dilation is at least 1."),
        Assumption(
            "filter-ordinary",
            lambda call: call[1].size and call.attrs.get("dilation", 1) < 2**31,
            "The filter has channels and taps, at an ordinary spacing.",
        ),
    ]


declare(
    "com.microsoft::CausalConvWithState",
    causal_conv_calls,
    [
        Assumption(
            "cpu-options",
            lambda call: (
                not call.wants(2) and all(call.attrs.get(name, off) == off for name, off in _GPU_OPTIONS.items())
            ),
            "Only GPU kernels implement more spatial axes, windows of states, channel slices and state updates.",
        ),
        one_of("channels_last", 0, 1),
        rank_between(0, 3, name="input"),
        Rule(
            "input-axes",
            lambda call: call[0].ndim == 3 or call.attrs.get("channels_last"),
            "With channels first the input is (batch, channels, length).",
        ),
        *_filter_rules(2),
        has_shape(3, _state_shape, name="past_state", described="the input's, with a length of (k - 1) * dilation"),
    ],
    causal_conv,
)


def varlen_causal_conv_calls(draw: Draw) -> Call:
    channels = draw.extent(low=1, high=33)
    lengths = [draw.extent(low=1, high=17 if channels < 7 else 5) for _ in range(draw.integer(1, 4))]
    weight, bias, attrs = _draw_filter(draw, channels)
    capacity = draw.integer(1, _MOST_CAPTURED) if draw.chance(0.4) else 0
    return draw.call(
        draw.tensor(0, (sum(lengths), channels)),
        weight,
        draw.array([0, *accumulate(lengths)], INT32),
        bias,
        draw.tensor(0, (len(lengths), channels, (weight.shape[2] - 1) * (attrs["dilation"] or 1))),
        draw.tensor(INT32, (len(lengths),), between=(-1, capacity + 2)) if capacity else None,
        outputs=3 if capacity and draw.chance(0.9) else 2,
        state_update_capacity=capacity or draw.maybe(0, 0.2),
        **attrs,
    )


def varlen_causal_conv(call: Call) -> tuple[Close, Array, Array]:
    x, state, kept = call[0], call[4], _state_length(call)
    affordable(len(state) * 1000)
    sequences = [x[start:end] for start, end in pairwise(call[2].tolist())]
    histories = [np.concatenate([past, tokens.T], axis=1) for past, tokens in zip(state, sequences)]
    # All histories lie end to end, so each token has moved on by the states up to its own.
    ends = np.arange(len(x)) + kept * np.repeat(np.arange(1, len(state) + 1), np.diff(call[2]))
    y = rearranged(_convolve(call, wide(np.concatenate(histories, axis=1)), ends, call.optional(3)), np.transpose)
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
        Assumption(
            "static-weights",
            lambda call: len(call.inputs) <= 6 and (call.attr("group_size"), call.attr("delta_offset")) == (1, 0),
            "Only the CUDA kernel implements dynamic grouped weights.",
        ),
        has_rank(0, 2, name="input"),
        *_filter_rules(3),
        Rule(
            "offsets-shape",
            lambda call: call[2].ndim == 1 and call[2].size >= 2,
            "cumulative_sequence_length has the shape (batch + 1,), for at least one sequence.",
        ),
        has_shape(
            4,
            lambda call: (call[2].size - 1, call[0].shape[1], _state_length(call)),
            name="initial_state",
            described="(batch, channels, (k - 1) * dilation)",
        ),
        Rule(
            "capacity-range",
            lambda call: 0 <= call.attr("state_update_capacity") <= _MOST_CAPTURED,
            f"state_update_capacity lies in [0, {_MOST_CAPTURED}].",
        ),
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
)
