"""RNN, GRU and LSTM."""

from functools import partial

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.rnn._cells import (
    gru_cell,
    lstm_cell,
    rnn_cell,
)
from hypothesis_onnx.ops.rnn._layers import (
    Sizes,
    draw_optional_inputs,
    draw_options,
    draw_signal,
    draw_sizes,
    draw_weights,
    in_layout,
    layer_rules,
    unroll,
    weight_shapes,
)


def draw_gate_weights(draw: Draw, sizes: Sizes, width: int) -> Array:
    return draw_weights(draw, sizes.dtype, (sizes.directions, sizes.gates * sizes.hidden, width), width)


def recurrent_calls(draw: Draw, gates: int) -> Call:
    sizes = draw_sizes(draw, gates)
    call = draw.call(
        draw_signal(draw, sizes),
        draw_gate_weights(draw, sizes, sizes.inputs),
        draw_gate_weights(draw, sizes, sizes.hidden),
        *draw_optional_inputs(draw, sizes),
        **draw_options(draw, sizes),
    )
    return in_layout(call)


for _name, _gates, _cell in (("RNN", 1, rnn_cell), ("GRU", 3, gru_cell), ("LSTM", 4, lstm_cell)):
    declare(
        _name,
        partial(recurrent_calls, gates=_gates),
        layer_rules(_gates, *weight_shapes(_gates)),
        partial(unroll, cell=_cell),
        nonfinite=Confined(0, 5, 6),
    )
