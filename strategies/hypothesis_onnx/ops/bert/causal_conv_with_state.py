"""CausalConvWithState."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._windows import channels_first, channels_last, rearranged
from hypothesis_onnx.ops.bert._scaled_dot_product import has
from hypothesis_onnx.ops.bert._state_windows import WINDOW_RANGE, draw_window, newest, window_shape, windowed
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    has_shape,
    one_of,
    rank_between,
)

MOST_CAPTURED = 8
# The attributes that the spec calls extended, each with its default.
_EXTENDED = {
    "state_length": 0,
    "state_channels_last": -1,
    "input_channels": 0,
    "input_channel_offset": 0,
    "state_update_capacity": 0,
}
CAPACITY_RANGE = Rule(
    "capacity-range",
    lambda call: 0 <= call.attr("state_update_capacity", 0) <= MOST_CAPTURED,
    f"state_update_capacity lies in [0, {MOST_CAPTURED}].",
)


def draw_filter(draw: Draw, channels: int) -> tuple[Array, Array | None, dict[str, Any]]:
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
    weight, bias, attrs = draw_filter(draw, channels)
    window = draw_window(draw)
    if last and len(shape) == 3 and not window and draw.has("state_length") and draw.chance(0.1):
        offset = draw.integer(0, 2)
        shape = (batch, length, offset + channels + draw.integer(0, 1))
        attrs |= {
            "input_channels": channels,
            "input_channel_offset": offset,
            "state_length": draw.maybe(weight.shape[2] * (attrs["dilation"] or 1)),
            "state_channels_last": draw.integer(-1, 1),
            "state_update_capacity": draw.maybe(2),
        }
    attrs |= {"channels_last": last, "state_window": window[0] if window else None}
    call = draw.call(draw.tensor(0, shape), weight, bias, outputs=2 + bool(attrs.get("state_update_capacity")), **attrs)
    if draw.chance(0.7):
        call.inputs[2:] = [bias, draw.tensor(0, window_shape(call, _state_shape(call)))]
    return call


def reach(call: Call) -> int:
    """How many positions before its own an output reads."""
    return int((call[1].shape[2] - 1) * call.attrs.get("dilation", 1))


def _state_length(call: Call) -> int:
    return int(call.attrs.get("state_length") or reach(call))


def _channel_axes(call: Call) -> Shape:
    if call.attrs.get("input_channels"):
        return (call.attrs["input_channels"],)
    return tuple(call[0].shape[2:] if call.attrs.get("channels_last") else call[0].shape[1:2])


def _channels(call: Call) -> int:
    return math.prod(_channel_axes(call))


def _has_channels_last_state(call: Call) -> bool:
    layout = call.attrs.get("state_channels_last", -1)
    return bool(call.attrs.get("channels_last") if layout == -1 else layout)


def _state_shape(call: Call) -> Shape:
    if _has_channels_last_state(call):
        return len(call[0]), _state_length(call), *_channel_axes(call)
    return len(call[0]), _channels(call), _state_length(call)


def convolve(call: Call, history: Array, ends: Array, bias: Array | None) -> Close:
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


def _planes(tensor: Array, last: object) -> Array:
    """An input or a state as (batch, channels, length)."""
    return channels_first(tensor.reshape(*tensor.shape[:2], math.prod(tensor.shape[2:]))) if last else tensor


def causal_conv(call: Call) -> tuple[Close, Array, Array]:
    dtype, shape, kept = call[0].dtype, _state_shape(call), _state_length(call)
    last, state_last = call.attrs.get("channels_last"), _has_channels_last_state(call)
    fits(window_shape(call, shape), dtype)
    x = _planes(call[0], last)[:, call.attrs.get("input_channel_offset", 0) :][:, : _channels(call)]
    batch, channels, length = x.shape
    state = newest(call, call[3]) if has(call, 3) else np.zeros(shape, dtype)
    history = np.concatenate([_planes(state, state_last), x], axis=2)
    y = convolve(call, wide(history), np.arange(length) + kept, call.optional(2))
    if last:
        y = rearranged(y, lambda part: channels_last(part).reshape(batch, length, *_channel_axes(call)))

    def state_after(count: int) -> Array:
        planes = history[..., count : count + kept]
        return channels_last(planes).reshape(shape) if state_last else planes

    update = np.zeros((batch, call.attrs.get("state_update_capacity", 0), channels), dtype)
    update[:, :length] = channels_last(x[..., : update.shape[1]])
    return y, windowed(call, length, state_after), update


def _extension_fits(call: Call) -> bool:
    if all(call.attrs.get(name, default) == default for name, default in _EXTENDED.items()):
        return True
    offset = call.attrs.get("input_channel_offset", 0)
    plain = call[0].ndim == 3 and call.attrs.get("channels_last") and not call.attrs.get("state_window")
    return bool(plain and 0 <= offset <= offset + _channels(call) <= call[0].shape[2])


def filter_rules(bias: int) -> list[Rule]:
    return [
        has_shape(1, lambda call: (_channels(call), 1, *call[1].shape[-1:]), name="weight", described="(C, 1, k)"),
        has_shape(bias, lambda call: (_channels(call),), name="bias", described="(C,)"),
        one_of("activation", "none", "silu", "swish"),
        Rule("dilation-positive", lambda call: call.attrs.get("dilation", 1) >= 1, "dilation is at least 1."),
        Assumption(
            "filter-present", lambda call: call[1].size, "The spec does not cover a filter without channels or taps."
        ),
    ]


RULES = [
    one_of("ndim", 1, 2, 3),
    Assumption(
        "one-spatial-axis",
        lambda call: call.attrs.get("ndim", 1) == 1,
        "The spec gives neither the padding nor the shape of the state for more spatial axes.",
    ),
    WINDOW_RANGE,
    CAPACITY_RANGE,
    Assumption(
        "update-captured",
        lambda call: not call.wants(2) or call.attrs.get("state_update_capacity"),
        "state_update is described only for a positive state_update_capacity.",
    ),
    one_of("state_channels_last", -1, 0, 1),
    one_of("channels_last", 0, 1),
    rank_between(0, 3, name="input"),
    Rule(
        "input-axes",
        lambda call: call[0].ndim == 3 or call.attrs.get("channels_last"),
        "With channels first the input is (batch, channels, length).",
    ),
    Rule(
        "extension-fits",
        _extension_fits,
        "Extended attributes need a channels-last input of rank 3 that holds their slice, and no state_window.",
    ),
    *filter_rules(2),
    Rule("state-covers", lambda call: _state_length(call) >= reach(call), "state_length covers the filter."),
    has_shape(
        3,
        lambda call: window_shape(call, _state_shape(call)),
        name="past_state",
        described="the input's with the state's length, after any window axis",
    ),
]
declare(
    "com.microsoft::CausalConvWithState",
    causal_conv_calls,
    RULES,
    causal_conv,
    nonfinite=Confined(),
)
