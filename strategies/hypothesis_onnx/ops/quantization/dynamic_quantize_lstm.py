"""DynamicQuantizeLSTM."""

from functools import partial

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT8, Array, DType, Shape
from hypothesis_onnx.ops.rnn._cells import (
    Matrix,
    lstm_cell,
    matrix,
)
from hypothesis_onnx.ops.rnn._layers import (
    Sizes,
    directions,
    draw_optional_inputs,
    draw_options,
    draw_sizes,
    hidden_size,
    layer_rules,
    unroll,
)
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import Rule, has_shape


def _draw_quantised(draw: Draw, sizes: Sizes, dtype: DType, width: int, *, per_channel: bool) -> list[Array]:
    """Weights, their scales and their zero points."""
    shape = (sizes.directions, 4 * sizes.hidden)[: 1 + per_channel]
    middle = 0 if dtype == INT8 else 128
    zero_point = np.full(shape, middle if dtype == INT8 and per_channel else middle + draw.choice((0, 3, -9)), dtype)
    if per_channel and draw.chance(0.01):
        zero_point.flat[-1] += 1
    return [
        draw.tensor(dtype, (sizes.directions, width, 4 * sizes.hidden), between=(middle - 63, middle + 63)),
        draw.tensor(FLOAT, shape, between=(0.002 / width, 0.008 / width)),
        zero_point,
    ]


def quantised_lstm_calls(draw: Draw) -> Call:
    sizes, dtype, per_channel = draw_sizes(draw, 4), draw.dtype(1), draw.chance()
    input_weights = _draw_quantised(draw, sizes, dtype, sizes.inputs, per_channel=per_channel)
    recurrence = _draw_quantised(draw, sizes, dtype, sizes.hidden, per_channel=per_channel)
    signal = draw.tensor(FLOAT, sizes[:3], style=draw.choice(("whole", "normal", "sparse", "positive")))
    if draw.chance(0.4):
        # Indicators are quantised exactly, so the first step can be checked as closely as in floats.
        signal = (signal > 0.5).astype(FLOAT)
    return draw.call(
        signal,
        input_weights[0],
        recurrence[0],
        *draw_optional_inputs(draw, sizes),
        *input_weights[1:],
        *recurrence[1:],
        **draw_options(draw, sizes),
    )


def _dequantised(call: Call, index: int, direction: int) -> Matrix:
    weights, scale, zero_point = (wide(call[at][direction]) for at in (index, 6 + 2 * index, 7 + 2 * index))
    return matrix((weights - zero_point) * scale, quantised=True)


def _quantisation_rules(index: int, name: str) -> list[Rule]:
    scale, zero_point = 6 + 2 * index, 7 + 2 * index

    def allowed(call: Call) -> tuple[Shape, Shape]:
        return (directions(call),), (directions(call), 4 * hidden_size(call))

    def width(call: Call) -> int:
        return call[0].shape[2] if name == "W" else hidden_size(call)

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
    ]


declare(
    "com.microsoft::DynamicQuantizeLSTM",
    quantised_lstm_calls,
    layer_rules(4, *_quantisation_rules(1, "W"), *_quantisation_rules(2, "R")),
    partial(unroll, cell=lstm_cell, weights=_dequantised),
)
