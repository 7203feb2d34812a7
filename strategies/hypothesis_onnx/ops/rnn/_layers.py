"""What recurrent operators share: their sizes and attributes, the rules on both, and the loop over time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, INT32, Array, DType, Shape
from hypothesis_onnx.generation.thresholds import threshold_extent
from hypothesis_onnx.ops._windows import borrowed
from hypothesis_onnx.ops.rnn._cells import FUNCTIONS, Bounded, Cell, Layer, Matrix, State, activations, matrix, measured
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, flags, has_rank, has_shape, one_of

_DEFAULT_FUNCTIONS = {1: ["Tanh"], 3: ["Sigmoid", "Tanh"], 4: ["Sigmoid", "Tanh", "Tanh"]}  # by number of gates
_LOWER_CASE_FUNCTIONS = {name.lower() for name in FUNCTIONS}


class Sizes(NamedTuple):
    steps: int
    batch: int
    inputs: int
    hidden: int
    directions: int
    gates: int
    dtype: DType


def draw_sizes(draw: Draw, gates: int) -> Sizes:
    steps, batch = draw.choice((1, 2, 2, 3, 3, 4)), draw.choice((1, 2, 1, 2, 3, 5))
    if draw.chance(0.03):
        steps, batch = draw.choice(((2, 17), (9, 2), (2, 33), (0, batch), (steps, 0)))
    hidden = draw.extent(low=1, high=33 if draw.chance(0.2) else 9)
    dtype = draw.dtype(0)
    if dtype == DOUBLE and not draw.chance(0.02):
        # Few runtimes implement this type.
        dtype = FLOAT
    inputs = draw.extent(low=1, high=17)
    if draw.room:
        # Threads share out the batch or the hidden units, by the sizes of both.
        steps, batch = draw.choice((1, 2, 5, 12, 40)), draw.choice((1, 1, 2, 3, 4, 5, 8, 17, 33))
        most = math.isqrt(draw.room // gates)
        hidden, inputs = threshold_extent(draw, most), threshold_extent(draw, most >> draw.choice((0, 2)))
    return Sizes(steps, batch, inputs, hidden, draw.choice((1, 1, 2)), gates, dtype)


def draw_weights(draw: Draw, dtype: DType, shape: Shape, fan_in: int = 1) -> Array:
    """Weights that neither saturate the gates nor amplify rounding errors."""
    return draw.tensor(dtype, shape, between=(-1 / fan_in, 1 / fan_in))


def draw_signal(draw: Draw, sizes: Sizes) -> Array:
    style = draw.choice(("whole", "normal", "normal", "ties", "sparse", "negative", "spread"))
    return draw.tensor(sizes.dtype, (sizes.steps, sizes.batch, sizes.inputs), style=style)


def draw_lengths(draw: Draw, batch: int, shortest: int, longest: int) -> Array | None:
    return draw.array(draw.integers(batch, min(shortest, longest), longest), INT32) if draw.chance(0.4) else None


def draw_optional_inputs(draw: Draw, sizes: Sizes, *, shortest: int = 0) -> list[Array | None]:
    """B, sequence_lens, initial_h, initial_c and P."""

    def optional(*shape: int) -> Array | None:
        return draw_weights(draw, sizes.dtype, (sizes.directions, *shape)) if draw.chance() else None

    bias = optional(2 * sizes.gates * sizes.hidden)
    lengths = draw_lengths(draw, sizes.batch, shortest if draw.chance(0.3) else 1, sizes.steps)
    inputs = [bias, lengths, optional(sizes.batch, sizes.hidden)]
    return [*inputs, optional(sizes.batch, sizes.hidden), optional(3 * sizes.hidden)] if sizes.gates == 4 else inputs


def draw_options(draw: Draw, sizes: Sizes) -> dict[str, Any]:
    """The attributes and outputs, as arguments for `Draw.call`."""
    wanted = [not draw.chance(0.25) for _ in draw.schema.outputs]
    wanted[0] |= not any(wanted)
    options: dict[str, Any] = {
        "outputs": wanted,
        "hidden_size": None if draw.chance(0.005) else sizes.hidden,
        "direction": "bidirectional" if sizes.directions == 2 else draw.choice((None, "reverse", "forward")),
        "clip": draw.choice((2.0, 3.0) if sizes.gates == 4 else (2.0, 0.5)) if draw.chance(0.2) else None,
        "linear_before_reset": draw.choice((None, 1, 0, 1)),
        "input_forget": draw.choice((None, None, 0, 1)),
        "layout": draw.maybe(draw.choice((0, 0, 0, 0, 1)), 0.1),
    }
    if draw.chance(0.35):
        names = _DEFAULT_FUNCTIONS[sizes.gates] * sizes.directions
        for _ in range(draw.integer(1, 2)):
            names[draw.integer(0, len(names) - 1)] = draw.choice(tuple(FUNCTIONS))
        options["activations"] = names
        defaults = [FUNCTIONS[name].defaults for name in names]
        if any(None in each for each in defaults) or not draw.chance(0.25):
            for position, attribute in enumerate(("activation_alpha", "activation_beta")):
                values = [draw.choice((0.3, 0.7, -0.4, 1.1)) for each in defaults if len(each) > position]
                options[attribute] = values or None
    return options


def directions(call: Call) -> int:
    return 2 if call.attr("direction") == "bidirectional" else 1


def hidden_size(call: Call) -> int:
    """The attribute is optional. R has that size along one axis, and a multiple of it along the other."""
    return int(call.attrs.get("hidden_size", min(call[2].shape[1:], default=0)))


def _swapped(call: Call) -> Call:
    """The call with the first two axes of X and of the initial states exchanged."""
    swapped = call.copy()
    for index in (0, 5, 6):
        if (tensor := call.optional(index)) is not None and tensor.ndim == 3:
            swapped.inputs[index] = np.ascontiguousarray(tensor.swapaxes(0, 1))
    return swapped


def in_layout(call: Call) -> Call:
    """Turns a call that has time first into one in its `layout`, and back."""
    return _swapped(call) if call.attrs.get("layout") else call


def _state_shape(call: Call) -> Shape:
    return directions(call), call[0].shape[1], hidden_size(call)


def lengths_between(index: int, low: int, high: Callable[[Call], int]) -> Callable[[Call], object]:
    return lambda call: (given := call.optional(index)) is None or all(low <= n <= high(call) for n in given.tolist())


def layer_rules(gates: int, *weight_rules: Rule) -> list[Rule]:
    """The rules of a recurrent operator. `weight_rules` may rely on the attributes and on the rank of X."""
    per_direction = len(_DEFAULT_FUNCTIONS[gates])
    state = "[num_directions, batch_size, hidden_size], with batch_size first if layout is 1"
    rules = [
        one_of("direction", "forward", "reverse", "bidirectional"),
        flags("layout"),
        has_rank(0, 3, name="X"),
        Refusable("X-filled", lambda call: call[0].size, "The spec does not say that X may be empty."),
        *weight_rules,
        Assumption(
            "hidden_size-positive",
            lambda call: hidden_size(call) > 0,
            "The spec gives no meaning to a layer with no neuron.",
        ),
        has_shape(
            3,
            lambda call: (directions(call), 2 * gates * hidden_size(call)),
            name="B",
            described=f"[num_directions, {2 * gates} * hidden_size]",
        ),
        has_shape(4, lambda call: call[0].shape[1:2], name="sequence_lens", described="[batch_size]"),
        Rule(
            "sequence_lens-range",
            lengths_between(4, 0, lambda call: len(call[0])),
            "The length of a sequence lies from 0 to seq_length.",
        ),
        has_shape(5, _state_shape, name="initial_h", described=state),
        has_shape(6, _state_shape, name="initial_c", described=state),
        has_shape(
            7,
            lambda call: (directions(call), 3 * hidden_size(call)),
            name="P",
            described="[num_directions, 3 * hidden_size]",
        ),
        Rule(
            "activations-spelling",
            lambda call: all(
                name in FUNCTIONS or name.lower() not in _LOWER_CASE_FUNCTIONS for name in call.attr("activations", ())
            ),
            "The names of the functions are spelt as in the spec.",
            lenient=True,
        ),
        Rule(
            "lists-filled",
            lambda call: call.attrs.get("activations") != [],
            "activations, if present, names functions.",
            lenient=True,
        ),
        Assumption(
            "activations-spare",
            lambda call: gates > 1 or directions(call) == 2 or len(call.attrs.get("activations", ())) != 2,
            "RNN takes one function for one direction, yet its default names two.",
        ),
        Rule(
            "activations-known",
            lambda call: (
                (names := call.attrs.get("activations")) is None
                or (len(names) == per_direction * directions(call) and all(name in FUNCTIONS for name in names))
            ),
            f"activations names {per_direction} of the functions of the spec for each direction.",
        ),
        Assumption(
            "clip-non-negative",
            lambda call: call.attrs.get("clip", 1) >= 0,
            "[-clip, clip] has no meaning for a negative clip or NaN.",
        ),
        Refusable(
            "clip-positive", lambda call: call.attrs.get("clip") != 0, "The spec does not say that clip may be 0."
        ),
        flags("input_forget", "linear_before_reset"),
        Assumption(
            "output-wanted", lambda call: any(call.outputs), "The spec does not say what a node with no output does."
        ),
    ]
    return borrowed(rules, in_layout)


def weight_shapes(gates: int, input_size: Callable[[Call], int] = lambda call: call[0].shape[2]) -> tuple[Rule, Rule]:
    def weights(index: int, name: str, width: Callable[[Call], int], described: str) -> Rule:
        return has_shape(
            index,
            lambda call: (directions(call), gates * hidden_size(call), width(call)),
            name=name,
            described=f"[num_directions, {gates} * hidden_size, {described}]",
        )

    return weights(1, "W", input_size, "input_size"), weights(2, "R", hidden_size, "hidden_size")


def float_weights(call: Call, index: int, direction: int) -> Matrix:
    return matrix(wide(call[index][direction].T))


def _layer(call: Call, direction: int, weights: Callable[[Call, int, int], Matrix]) -> Layer:
    recurrence = weights(call, 2, direction)
    hidden, width = recurrence.value.shape
    defaults = _DEFAULT_FUNCTIONS[width // hidden]
    functions = list(activations(call, call.attrs.get("activations", defaults * 2)))[direction * len(defaults) :]
    bias = Bounded(np.zeros(2 * width), 0) if call.optional(3) is None else measured(wide(call[3][direction]))
    input_weights = weights(call, 1, direction)
    return Layer(call, direction, input_weights, recurrence, bias[:width], bias[width:], functions[: len(defaults)])


def _steps(layer: Layer, cell: Cell, extra_state: int) -> Iterator[tuple[int, Any, State, bool]]:
    """For each step of one direction: its time, the sequences that reach that far, and the state after it.

    Last comes whether the bound on rounding has outgrown the result. The values go on, since they mostly still agree.
    """
    call, step = layer.call, cell(layer)
    (steps, batch, width), lengths, dtype = call[0].shape, call.optional(4), call[0].dtype
    input_weights = layer.input_weights._replace(value=layer.input_weights.value[:width])
    inputs = measured(wide(call[0])) @ input_weights + layer.input_bias
    state = tuple(
        measured(np.zeros((batch, hidden_size(call))) if call.optional(index) is None else layer.parameter(index))
        for index in range(5, 4 + len(call.schema.outputs))
    )
    if extra_state:
        state += (Bounded(np.zeros((batch, extra_state)), 0),)
    # A narrow type may hold the state between steps.
    storing, is_swamped = dtypes.epsilon(dtype) / 2 if dtype.itemsize == 2 else 0, False
    for time in range(steps)[:: -1 if layer.direction or call.attr("direction") == "reverse" else 1]:
        active = True if lengths is None else (time < lengths)[:, None]
        state = tuple(
            measured(np.where(active, new.value, old.value), max(new.error + storing * new.size, old.error))
            for new, old in zip(step(inputs[time], state), state)
        )
        if not all(0.25 * (1 + each.size) < min(1e15, dtypes.largest(dtype) / 4) for each in state):
            raise UnspecifiedError("the state nears the limits of its type")
        if is_swamped := is_swamped or not all(each.error < 0.25 * (1 + each.size) for each in state):
            state = tuple(measured(each.value) for each in state)
        yield time, active, state, is_swamped


def unroll(
    call: Call, cell: Cell, weights: Callable[[Call, int, int], Matrix] = float_weights, extra_state: int = 0
) -> tuple[Close, ...]:
    """Y and the last states. `extra_state` is the width of a further state that starts at zero."""
    call = in_layout(call)
    steps, batch, _ = call[0].shape
    affordable(steps * (batch * (call[2].size + call[1].size) / 64 + 2000))
    dtype, count, lengths = call[0].dtype, len(call.schema.outputs) - 1, call.optional(4)
    history, last = np.zeros(fits((steps, *_state_shape(call)), dtype)), np.zeros((count, *_state_shape(call)))
    # An infinite error marks the steps from the first one whose result is open.
    errors, last_error = np.full((steps, directions(call), 1, 1), np.inf), np.full((directions(call), 1, 1), np.inf)
    for direction in range(directions(call)):
        layer = _layer(call, direction, weights)
        with suppress(UnspecifiedError):
            for time, active, state, is_swamped in _steps(layer, cell, extra_state):
                history[time, direction] = state[0].value * active
                errors[time, direction] = np.inf if is_swamped else state[0].error
            if steps:
                last[:, direction] = [each.value for each in state[:count]]
                last_error[direction] = np.inf if is_swamped else max(each.error for each in state[:count])
    # An empty sequence has no last value.
    last_error = np.where(False if lengths is None else (lengths == 0)[:, None], np.inf, last_error)

    def result(value: Array, error: Array) -> Close:
        if call.attrs.get("layout"):
            value, error = np.moveaxis(value, -2, 0), np.moveaxis(error, -2, 0)
        return Close(value, dtype, ulps=2, slack=np.where(np.isinf(error), 0, error), free=np.isinf(error))

    return result(history, errors), *(result(each, last_error) for each in last)
