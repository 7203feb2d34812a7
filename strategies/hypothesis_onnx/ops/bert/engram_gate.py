"""EngramGate."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert.hyper_connections import stream_shapes
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    has_rank,
    has_shape,
)

_SMALLEST_DOT = 1e-6


def engram_gate_calls(draw: Draw) -> Call:
    leading, branches, hidden = stream_shapes(draw, 2, 2)
    key_scale, query_scale, value_scale = (draw.tensor("T", (branches, hidden)) for _ in range(3))
    normed = draw.chance()
    return draw.call(
        draw.tensor("T", (*leading, branches, hidden)),
        draw.tensor("T", (*leading, branches, hidden)),
        draw.tensor("T", (*leading, hidden)),
        key_scale,
        query_scale,
        value_scale if normed or draw.chance(0.2) else None,
        outputs=1 + normed,
        epsilon=draw.choice((None, 1e-6, 0.01, 1.0, 1e-12)),
    )


def _rms_normed(values: Array, epsilon: float) -> Array:
    mean_square = np.square(values).sum(-1, keepdims=True) / max(values.shape[-1], 1)
    return np.asarray(values / np.sqrt(mean_square + epsilon))


def _gate(dot: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.sign(dot) * np.sqrt(np.maximum(np.abs(dot), _SMALLEST_DOT)))))


def engram_gate(call: Call) -> tuple[Close, ...]:
    epsilon, dtype, hidden = call.attr("epsilon"), call[0].dtype, call[0].shape[-1]
    key, query = (_rms_normed(wide(call[index]), epsilon) * wide(call[index + 3]) for index in (0, 1))
    terms = key * query / math.sqrt(max(hidden, 1))
    dot = terms.sum(-1, keepdims=True)
    relative = (hidden + 8) * dtypes.epsilon(FLOAT)
    error = np.abs(terms).sum(-1, keepdims=True) * relative
    # The gate jumps at 0 and is steep beside it, so the error is carried through it as an interval. It is monotonic.
    gates = _gate(np.stack((dot, dot - error, dot + error)))
    value = wide(call[2])[:, :, None]
    gated = gates * value
    # A gate that underflows leaves nothing of the value.
    underflow = np.abs(value) * dtypes.smallest_normal(FLOAT)
    output = Close(gated[0], dtype, 4, slack=np.abs(gated[2] - gated[1]) + np.abs(gated[0]) * relative + underflow)
    if not call.wants(1):
        return (output,)
    scale = wide(call[5])
    normed = _rms_normed(gated, epsilon) * scale
    # The kernel may normalise the first output as it was rounded, which matters where that is subnormal.
    lost = underflow + dtypes.smallest_normal(dtype) * (dtypes.epsilon(dtype) if dtype.itemsize == 2 else 1)
    lost = lost * np.abs(scale) / np.sqrt(np.square(gated[1]).sum(-1, keepdims=True) / max(hidden, 1) + epsilon)
    slack = np.abs(normed[2] - normed[1]) + np.abs(normed[0]) * relative + lost
    return output, Close(normed[0], dtype, 4, slack=slack)


declare(
    "com.microsoft::EngramGate",
    engram_gate_calls,
    [
        has_rank(0, 4, name="key"),
        has_shape(1, lambda call: call[0].shape, name="query", described="that of key"),
        has_shape(
            2,
            lambda call: call[0].shape[:2] + call[0].shape[3:],
            name="value",
            described="(batch_size, sequence_length, hidden_size)",
        ),
        *(
            has_shape(index, lambda call: call[0].shape[2:], name=name, described="(hc_mult, hidden_size)")
            for index, name in enumerate(("key_norm_scale", "query_norm_scale", "conv_norm_scale"), start=3)
        ),
        Rule(
            "normed-needs-scale",
            lambda call: not call.wants(1) or call.optional(5) is not None,
            "conv_norm_scale is required when gated_value_normed is requested.",
        ),
        Assumption(
            "epsilon-positive",
            lambda call: 1e-20 < call.attr("epsilon") < 1e20,
            "The spec gives no meaning to an epsilon that cannot guard a division.",
        ),
    ],
    engram_gate,
    nonfinite=Confined(),
)
