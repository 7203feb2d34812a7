"""AttnLSTM."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.rnn._cells import Activation, Bounded, Layer, State, Step, lstm_cell, matrix, measured
from hypothesis_onnx.ops.rnn._layers import (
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
from hypothesis_onnx.ops.rnn.rnn_gru_lstm import draw_gate_weights
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank, has_shape

_QUERY_WEIGHTS, _MEMORY_WEIGHTS, _ATTENTION_VECTOR, _MEMORY, _MEMORY_LENGTHS, _ATTENTION_LAYER = range(8, 14)


def attention_lstm_calls(draw: Draw) -> Call:
    sizes = draw_sizes(draw, 4)
    memory_steps, depth, attention = draw.integer(1, 4), draw.extent(low=1, high=9), draw.extent(low=1, high=9)
    layer_width = draw.maybe(draw.integer(1, 4))

    def weights(*shape: int) -> Array:
        return draw_weights(draw, sizes.dtype, (sizes.directions, *shape), shape[0])

    return draw.call(
        draw_signal(draw, sizes),
        draw_gate_weights(draw, sizes, sizes.inputs + (layer_width or depth)),
        draw_gate_weights(draw, sizes, sizes.hidden),
        *draw_optional_inputs(draw, sizes, shortest=0 if draw.chance(0.05) else 1),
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
        *weight_shapes(4, lambda call: call[0].shape[2] + _attention_width(call)),
    ),
    lambda call: unroll(call, _attention_cell, extra_state=_attention_width(call)),
)
