"""RNN, GRU and LSTM, and the LSTMs with quantised weights and with attention."""

from functools import partial

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT8, Array, DType, Shape
from hypothesis_onnx.ops.rnn._cells import (
    Activation,
    Bounded,
    Layer,
    Matrix,
    State,
    Step,
    gru_cell,
    lstm_cell,
    matrix,
    measured,
    rnn_cell,
)
from hypothesis_onnx.ops.rnn._layers import (
    Sizes,
    directions,
    draw_lengths,
    draw_optional_inputs,
    draw_options,
    draw_signal,
    draw_sizes,
    draw_weights,
    hidden_size,
    layer_rules,
    lengths_between,
    unroll,
    weight_shapes,
)
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank, has_shape


def _draw_gate_weights(draw: Draw, sizes: Sizes, width: int) -> Array:
    return draw_weights(draw, sizes.dtype, (sizes.directions, sizes.gates * sizes.hidden, width), width)


def recurrent_calls(draw: Draw, gates: int) -> Call:
    sizes = draw_sizes(draw, gates)
    return draw.call(
        draw_signal(draw, sizes),
        _draw_gate_weights(draw, sizes, sizes.inputs),
        _draw_gate_weights(draw, sizes, sizes.hidden),
        *draw_optional_inputs(draw, sizes),
        **draw_options(draw, sizes),
    )


for _name, _gates, _cell in (("RNN", 1, rnn_cell), ("GRU", 3, gru_cell), ("LSTM", 4, lstm_cell)):
    declare(
        _name,
        partial(recurrent_calls, gates=_gates),
        layer_rules(_gates, *weight_shapes(_gates)),
        partial(unroll, cell=_cell),
    )


def _draw_quantised(draw: Draw, sizes: Sizes, dtype: DType, width: int, *, per_channel: bool) -> list[Array]:
    """Weights, their scales and their zero points."""
    shape = (sizes.directions, 4 * sizes.hidden)[: 1 + per_channel]
    middle = 0 if dtype == INT8 else 128
    zero_point = middle if dtype == INT8 and per_channel else middle + draw.choice((0, 3, -9))
    return [
        draw.tensor(dtype, (sizes.directions, width, 4 * sizes.hidden), between=(middle - 63, middle + 63)),
        draw.tensor(FLOAT, shape, between=(0.002 / width, 0.008 / width)),
        np.full(shape, zero_point, dtype),
    ]


def quantised_lstm_calls(draw: Draw) -> Call:
    sizes, dtype, per_channel = draw_sizes(draw, 4), draw.dtype(1), draw.chance()
    input_weights = _draw_quantised(draw, sizes, dtype, sizes.inputs, per_channel=per_channel)
    recurrence = _draw_quantised(draw, sizes, dtype, sizes.hidden, per_channel=per_channel)
    return draw.call(
        draw.tensor(FLOAT, sizes[:3], style=draw.choice(("whole", "normal", "sparse", "positive"))),
        input_weights[0],
        recurrence[0],
        *draw_optional_inputs(draw, sizes),
        *input_weights[1:],
        *recurrence[1:],
        **draw_options(draw, sizes),
    )


def _dequantised(call: Call, index: int, direction: int) -> Matrix:
    weights, scale, zero_point = (wide(call[at][direction]) for at in (index, 6 + 2 * index, 7 + 2 * index))
    # What they multiply is rounded to 256 levels over a range of up to twice its size.
    return matrix((weights - zero_point) * scale, quantisation=1 / 255)


def _quantisation_rules(index: int, name: str) -> list[Rule]:
    scale, zero_point = 6 + 2 * index, 7 + 2 * index

    def allowed(call: Call) -> tuple[Shape, Shape]:
        return (directions(call),), (directions(call), 4 * hidden_size(call))

    def width(call: Call) -> int:
        return call[0].shape[2] if name == "W" else hidden_size(call)

    def one_zero_point(call: Call) -> object:
        points = call[zero_point]
        return points.ndim == 1 or (points == (0 if points.dtype == INT8 else points.flat[0])).all()

    return [
        has_shape(
            index,
            lambda call: (directions(call), width(call), 4 * hidden_size(call)),
            name=name,
            described=f"[num_directions, {'input_size' if name == 'W' else 'hidden_size'}, 4 * hidden_size]",
        ),
        Rule(
            f"{name}-quantisation-shape",
            lambda call: call[scale].shape in allowed(call) and call[zero_point].shape in allowed(call),
            f"{name}_scale and {name}_zero_point have the shape [num_directions] or [num_directions, 4 * hidden_size].",
        ),
        Assumption(
            f"{name}-zero-point",
            lambda call: call[scale].shape == call[zero_point].shape and one_zero_point(call),
            "ONNX Runtime takes one zero point for all channels, in the shape of the scale, and 0 for int8.",
        ),
        Assumption(
            f"{name}-reduced-range",
            lambda call: call[index].dtype != INT8 or (call[index].min() >= -64 and call[index].max() <= 64),
            "Products with int8 weights beyond 7 bits saturate on processors without VNNI.",
        ),
    ]


declare(
    "com.microsoft::DynamicQuantizeLSTM",
    quantised_lstm_calls,
    layer_rules(4, *_quantisation_rules(1, "W"), *_quantisation_rules(2, "R")),
    partial(unroll, cell=lstm_cell, weights=_dequantised),
)

_QUERY_WEIGHTS, _MEMORY_WEIGHTS, _ATTENTION_VECTOR, _MEMORY, _MEMORY_LENGTHS, _ATTENTION_LAYER = range(8, 14)


def attention_lstm_calls(draw: Draw) -> Call:
    sizes = draw_sizes(draw, 4)
    memory_steps, depth, attention = draw.integer(1, 4), draw.extent(low=1, high=9), draw.extent(low=1, high=9)
    layer_width = draw.maybe(draw.integer(1, 4))

    def weights(*shape: int) -> Array:
        return draw_weights(draw, sizes.dtype, (sizes.directions, *shape), shape[0])

    return draw.call(
        draw_signal(draw, sizes),
        _draw_gate_weights(draw, sizes, sizes.inputs + (layer_width or depth)),
        _draw_gate_weights(draw, sizes, sizes.hidden),
        *draw_optional_inputs(draw, sizes, shortest=1),
        weights(sizes.hidden, attention),
        weights(depth, attention),
        weights(attention),
        draw_weights(draw, sizes.dtype, (sizes.batch, memory_steps, depth)),
        draw_lengths(draw, sizes.batch, 1, memory_steps),
        layer_width and weights(depth + sizes.hidden, layer_width),
        **draw_options(draw, sizes),
    )


def _attention_width(call: Call) -> int:
    return int(call[_MEMORY if call.optional(_ATTENTION_LAYER) is None else _ATTENTION_LAYER].shape[2])


def _attention_cell(layer: Layer) -> Step:
    call, inner = layer.call, lstm_cell(layer)
    feedback = matrix(layer.input_weights.value[call[0].shape[2] :])
    memory = measured(wide(call[_MEMORY]))
    keys = memory @ matrix(layer.parameter(_MEMORY_WEIGHTS))
    query_weights, vector = matrix(layer.parameter(_QUERY_WEIGHTS)), matrix(layer.parameter(_ATTENTION_VECTOR)[:, None])
    lengths = call.optional(_MEMORY_LENGTHS)
    visible = True if lengths is None else np.arange(memory.value.shape[1])[:, None] < lengths[:, None, None]

    def step(inputs: Bounded, state: State) -> State:
        hidden, cell = inner(inputs + state[2] @ feedback, state)
        scores = Activation("Tanh")(keys + (hidden @ query_weights)[:, None]) @ vector
        logits = np.where(visible, scores.value, -np.inf)
        powers = np.exp(logits - logits.max(1, keepdims=True))
        context = (powers * memory.value).sum(1) / powers.sum(1)
        error = memory.size * (2 * scores.error + (memory.value.shape[1] + 8) * 2.0**-23)
        if call.optional(_ATTENTION_LAYER) is None:
            return hidden, cell, Bounded(context, memory.size, error)
        joined = measured(np.concatenate([hidden.value, context], axis=1), max(error, hidden.error))
        return hidden, cell, joined @ matrix(layer.parameter(_ATTENTION_LAYER))

    return step


declare(
    "com.microsoft::AttnLSTM",
    attention_lstm_calls,
    layer_rules(
        4,
        Assumption(
            "attention-given",
            lambda call: all(call.optional(index) is not None for index in range(_QUERY_WEIGHTS, _MEMORY_LENGTHS)),
            "QW, MW, V and M are optional, but have no default.",
        ),
        has_rank(_MEMORY, 3, name="M"),
        has_rank(_MEMORY_WEIGHTS, 3, name="MW"),
        has_rank(_ATTENTION_LAYER, 3, name="AW"),
        Rule("M-batch", lambda call: len(call[_MEMORY]) == call[0].shape[1], "M has a memory for each sequence."),
        has_shape(
            _MEMORY_WEIGHTS,
            lambda call: (directions(call), call[_MEMORY].shape[2], call[_MEMORY_WEIGHTS].shape[2]),
            name="MW",
            described="[num_directions, memory_depth, am_attn_size]",
        ),
        has_shape(
            _QUERY_WEIGHTS,
            lambda call: (directions(call), hidden_size(call), call[_MEMORY_WEIGHTS].shape[2]),
            name="QW",
            described="[num_directions, hidden_size, am_attn_size]",
        ),
        has_shape(
            _ATTENTION_VECTOR,
            lambda call: (directions(call), call[_MEMORY_WEIGHTS].shape[2]),
            name="V",
            described="[num_directions, am_attn_size]",
        ),
        has_shape(_MEMORY_LENGTHS, lambda call: call[0].shape[1:2], name="memory_seq_lens", described="[batch_size]"),
        has_shape(
            _ATTENTION_LAYER,
            lambda call: (directions(call), call[_MEMORY].shape[2] + hidden_size(call), _attention_width(call)),
            name="AW",
            described="[num_directions, memory_depth + hidden_size, aw_attn_size]",
        ),
        Rule(
            "memory_seq_lens-range",
            lengths_between(_MEMORY_LENGTHS, 1, lambda call: call[_MEMORY].shape[1]),
            "The length of a memory lies from 1 to max_memory_step.",
        ),
        Assumption(
            "attention-filled",
            lambda call: all(each is None or each.size for each in call.inputs[_QUERY_WEIGHTS:]),
            "The contract gives no meaning to attention over nothing.",
        ),
        Assumption(
            "sequences-filled",
            lambda call: (lengths := call.optional(4)) is None or lengths.all(),
            "The kernel takes no empty sequence.",
        ),
        *weight_shapes(4, lambda call: call[0].shape[2] + _attention_width(call)),
    ),
    lambda call: unroll(call, _attention_cell, extra_state=_attention_width(call)),
)
