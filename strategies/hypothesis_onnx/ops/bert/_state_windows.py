"""state_window: a leading axis that holds the states after each of the last few tokens, oldest first."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.rules import Rule

WINDOW_RANGE = Rule("state_window-range", lambda call: 0 <= _slots(call) <= 8, "state_window lies in [0, 8].")


def _slots(call: Call) -> int:
    return int(call.attrs.get("state_window", 0))


def draw_window(draw: Draw) -> Shape:
    """The window axis, or none."""
    return (draw.integer(1, 4),) if draw.has("state_window") and draw.chance(0.02) else ()


def window_shape(call: Call, state: Shape) -> Shape:
    return (_slots(call), *state) if _slots(call) else state


def newest(call: Call, past: Array) -> Array:
    return past[-1] if _slots(call) else past


def windowed(call: Call, tokens: int, state_after: Callable[[int], Array]) -> Array:
    """The present state. `state_after` takes a number of tokens; a slot that no token of this call fills is zero."""
    last = state_after(tokens)
    if not _slots(call):
        return last
    counts = range(tokens - _slots(call) + 1, tokens + 1)
    return np.stack([state_after(count) if count > 0 else np.zeros_like(last) for count in counts])
