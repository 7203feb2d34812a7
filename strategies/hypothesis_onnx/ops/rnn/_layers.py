"""What recurrent operators share: their sizes and attributes, the rules on both, and the loop over time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, Array, DType, Shape
from hypothesis_onnx.ops.rnn._cells import FUNCTIONS, Bounded, Cell, Layer, Matrix, activations, matrix, measured
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, has_rank, has_shape, one_of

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
    # ONNX Runtime registers kernels for double, but they only report that it is not implemented.
    dtype = draw.dtype(0) if draw.chance(0.01) else FLOAT
    return Sizes(steps, batch, draw.extent(low=1, high=17), hidden, draw.choice((1, 1, 2)), gates, dtype)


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
        "hidden_size": sizes.hidden,
        "direction": "bidirectional" if sizes.directions == 2 else draw.choice((None, "reverse", "forward")),
        "clip": draw.choice((2.0, 3.0) if sizes.gates == 4 else (2.0, 0.5)) if draw.chance(0.2) else None,
        "linear_before_reset": draw.choice((None, 1, 0, 1)),
        "input_forget": draw.choice((None, None, 0, 1)),
        "layout": draw.maybe(0, 0.1),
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
    return int(call.attrs["hidden_size"])


def _state_shape(call: Call) -> Shape:
    return directions(call), call[0].shape[1], hidden_size(call)


def lengths_between(index: int, low: int, high: Callable[[Call], int]) -> Callable[[Call], object]:
    return lambda call: (given := call.optional(index)) is None or all(low <= n <= high(call) for n in given.tolist())


def layer_rules(gates: int, *weight_rules: Rule) -> list[Rule]:
    """The rules of a recurrent operator. `weight_rules` may rely on the attributes and on the rank of X."""
    per_direction = len(_DEFAULT_FUNCTIONS[gates])
    state = "[num_directions, batch_size, hidden_size]"
    return [
        one_of("direction", "forward", "reverse", "bidirectional"),
        Assumption("layout-supported", lambda call: not call.attrs.get("layout"), "ONNX Runtime has only layout 0."),
        Assumption("hidden_size-given", lambda call: "hidden_size" in call.attrs, "hidden_size has no default."),
        Assumption("hidden_size-positive", lambda call: hidden_size(call) > 0, "A layer has at least one neuron."),
        has_rank(0, 3, name="X"),
        Assumption("X-filled", lambda call: call[0].size, "The spec gives no meaning to an empty sequence or batch."),
        *weight_rules,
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
        Assumption(
            "activations-spelling",
            lambda call: all(
                name in FUNCTIONS or name.lower() not in _LOWER_CASE_FUNCTIONS for name in call.attr("activations", ())
            ),
            "Runtimes commonly ignore the case of a function's name.",
        ),
        Assumption(
            "lists-filled",
            lambda call: all(value for value in call.attrs.values() if isinstance(value, list)),
            "The spec does not say whether an empty list counts as left out.",
        ),
        Assumption(
            "activations-spare",
            lambda call: gates > 1 or directions(call) == 2 or len(call.attrs.get("activations", ())) != 2,
            "RNN's default names two functions, so runtimes take two for one direction.",
        ),
        Rule(
            "activations-known",
            lambda call: (
                (names := call.attrs.get("activations")) is None
                or (len(names) == per_direction * directions(call) and all(name in FUNCTIONS for name in names))
            ),
            f"activations names {per_direction} of the functions of the spec for each direction.",
        ),
        Assumption("clip-positive", lambda call: call.attrs.get("clip", 1) > 0, "clip is a positive threshold."),
        flags("input_forget", "linear_before_reset"),
        Assumption("output-wanted", lambda call: any(call.outputs), "A node has at least one output."),
        Assumption("float-only", lambda call: call[0].dtype == FLOAT, "ONNX Runtime implements only float."),
    ]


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


def unroll(
    call: Call, cell: Cell, weights: Callable[[Call, int, int], Matrix] = float_weights, extra_state: int = 0
) -> tuple[Close, ...]:
    """Y and the last states. `extra_state` is the width of a further state that starts at zero."""
    steps, batch, width = call[0].shape
    affordable(steps * (batch * (call[2].size + call[1].size) / 16 + 2000))
    count, lengths, signal = len(call.schema.outputs) - 1, call.optional(4), measured(wide(call[0]))
    history, last = np.zeros((steps, *_state_shape(call))), np.zeros((count, *_state_shape(call)))
    slack = 0.0
    for direction in range(directions(call)):
        layer = _layer(call, direction, weights)
        step = cell(layer)
        inputs = signal @ layer.input_weights._replace(value=layer.input_weights.value[:width]) + layer.input_bias
        state = tuple(
            Bounded(np.zeros(last.shape[2:]), 0) if call.optional(index) is None else measured(layer.parameter(index))
            for index in range(5, 5 + count)
        )
        if extra_state:
            state += (Bounded(np.zeros((batch, extra_state)), 0),)
        for time in range(steps)[:: -1 if direction or call.attr("direction") == "reverse" else 1]:
            active = True if lengths is None else (time < lengths)[:, None]
            state = tuple(
                measured(np.where(active, new.value, old.value), max(new.error, old.error))
                for new, old in zip(step(inputs[time], state), state)
            )
            if not all(each.error < 0.25 * (1 + each.size) < 1e15 for each in state):
                raise UnspecifiedError("the network amplifies rounding errors until they swamp the result")
            history[time, direction] = state[0].value * active
        last[:, direction] = [each.value for each in state[:count]]
        slack = max(slack, *(each.error for each in state[:count]))
    # An empty sequence has no last value.
    free = None if lengths is None else (lengths == 0)[:, None]
    return Close(history, FLOAT, slack=slack), *(Close(each, FLOAT, slack=slack, free=free) for each in last)
