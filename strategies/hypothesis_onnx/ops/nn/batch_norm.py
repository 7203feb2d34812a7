"""BatchNormalization."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, DType, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, VANISHING, draw_epsilon, standardize
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, flags, has_shape, rank_between


def draw_channel_shape(draw: Draw, rank: int) -> Shape:
    """A batch of channels, with `rank` axes in all."""
    if draw.room:
        return draw.shape(rank, rank)
    spatial = draw.shape(rank - 2, rank - 2, low=1, limit=2000 if draw.chance(0.03) else 70) if rank > 2 else ()
    return (draw.extent(high=3), draw.extent(low=1, high=17), *spatial)[:rank]


def working_precision(call: Call) -> DType:
    return DOUBLE if call[0].dtype == DOUBLE else FLOAT


def batch_normalization_calls(draw: Draw) -> Call:
    shape = draw_channel_shape(draw, draw.choice((2, 4, 3, 4, 1, 5)))
    spatial = draw.choice((None, 1, 0)) if draw.has("spatial") and len(shape) > 1 else None
    channels = shape[1:] if spatial == 0 else shape[1:2] or (1,)
    training = 0 not in shape and draw.chance(0.05 if spatial == 0 else 0.35)
    return draw.call(
        draw.tensor(0, shape),
        *[draw.tensor(index, channels) for index in (1, 2, 3)],
        draw.tensor(4, channels, between=draw.choice(((1, 4), (0, 2), (0, 1e-4), (100, 1e4)))),
        outputs=5 if training else 1,
        training_mode=1 if training else draw.maybe(0, 0.2),
        spatial=spatial,
        epsilon=draw_epsilon(draw),
        momentum=draw.choice((None, 0.5, 0.0, 1.0)),
    )


def _statistics_shape(call: Call) -> Shape:
    return (call[0].shape[1:2] if call.attr("spatial", 1) else call[0].shape[1:]) or (1,)


def _training(call: Call) -> bool:
    return bool(call.attr("training_mode")) if call.opset >= 14 else any(call.outputs[1:])


def batch_normalization(call: Call) -> Any:
    x, dtype, epsilon = wide(call[0]), call[0].dtype, call.attr("epsilon")
    channels = _statistics_shape(call)
    aligned = (*channels, *[1] * (x.ndim - 1 - len(channels)))
    scale, shift, mean, variance = (wide(each).reshape(aligned) for each in call.inputs[1:])
    if not _training(call):
        factor = scale / np.sqrt(variance + epsilon)
        # Kernels fold the mean into the shift, so the rounding of both products remains.
        terms = (np.abs(x) + np.abs(mean)) * np.abs(factor) + np.abs(shift)
        return Close((x - mean) * factor + shift, dtype, scale=terms, free=variance + epsilon < VANISHING)
    if not x.size:
        raise UnspecifiedError("an empty batch has no statistics")
    axes = (0, *range(2, x.ndim)) if call.attr("spatial", 1) else (0,)
    batch = standardize(x, axes, epsilon, precision=working_precision(call))
    momentum, stored = call.attr("momentum"), call[3].dtype

    def running(old: Any, new: Any, error: Any) -> Close:
        old, new, error = old.reshape(channels), new.reshape(channels), error.reshape(channels)
        gain = max(abs(momentum), abs(1 - momentum))
        terms = (np.abs(old) + np.abs(new)) * gain
        overflows = ~(terms < dtypes.largest(stored))
        return Close(old * momentum + new * (1 - momentum), stored, scale=terms, slack=error * gain, free=overflows)

    variance_error = batch.noise * (2 * np.sqrt(batch.variance) + batch.noise)
    return (
        batch.affine(dtype, scale, shift),
        running(mean, batch.mean, batch.noise),
        running(variance, batch.variance, variance_error),
        # What the old versions save for the gradient is up to the runtime.
        *[Close(np.zeros(channels), stored, free=True)] * 2,
    )


declare(
    "BatchNormalization",
    batch_normalization_calls,
    [
        rank_between(0, 1, name="X"),
        flags("spatial", "training_mode"),
        *[
            has_shape(index, _statistics_shape, name=name, described="(C), or (C, D1, ..., Dn) if spatial is 0")
            for index, name in enumerate(("scale", "B", "mean", "var"), start=1)
        ],
        Rule(
            "inference-outputs",
            lambda call: _training(call) or not any(call.outputs[1:]),
            "Without training_mode, extra outputs are invalid.",
            since=14,
        ),
        Assumption(
            "outputs-listed",
            lambda call: call.outputs == (True,) * (call.schema.output_count[1] if _training(call) else 1),
            "The spec lists two cases: Y alone in inference, and every output in training.",
        ),
        EPSILON_USABLE,
        Refusable(
            "momentum-fraction",
            lambda call: 0 <= call.attr("momentum") <= 1,
            "The formula takes any momentum, but a running mean needs one from 0 to 1.",
        ),
    ],
    batch_normalization,
    nonfinite=Propagates(0, 2),
)
