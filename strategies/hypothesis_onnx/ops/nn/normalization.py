"""BatchNormalization, InstanceNormalization, LRN, LpNormalization and MeanVarianceNormalization."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, DType, Shape
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, VANISHING, draw_epsilon, standardize
from hypothesis_onnx.results import Close, UnspecifiedError, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    axis_in_range,
    excused,
    flags,
    has_shape,
    is_empty,
    one_of,
    rank_between,
)


def _channel_shape(draw: Draw, rank: int) -> Shape:
    """A batch of channels, with `rank` axes in all."""
    spatial = draw.shape(rank - 2, rank - 2, low=1, limit=2000 if draw.chance(0.03) else 70) if rank > 2 else ()
    return (draw.extent(high=3), draw.extent(low=1, high=17), *spatial)[:rank]


def _precision(call: Call) -> DType:
    return DOUBLE if call[0].dtype == DOUBLE else FLOAT


def batch_normalization_calls(draw: Draw) -> Call:
    shape = _channel_shape(draw, draw.choice((2, 4, 3, 4, 1, 5)))
    spatial = draw.choice((None, 1, 0)) if draw.has("spatial") and len(shape) > 1 else None
    channels = shape[1:] if spatial == 0 else shape[1:2] or (1,)
    training = spatial != 0 and 0 not in shape and draw.chance(0.35)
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
    batch = standardize(x, (0, *range(2, x.ndim)), epsilon, precision=_precision(call))
    momentum, stored = call.attr("momentum"), call[3].dtype

    def running(old: Any, new: Any, error: Any) -> Close:
        old, new, error = old.reshape(channels), new.reshape(channels), error.reshape(channels)
        return Close(old * momentum + new * (1 - momentum), stored, scale=np.abs(old) + np.abs(new), slack=error)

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
        Assumption(
            "training-spatial",
            lambda call: call.attr("spatial", 1) or not _training(call),
            "ONNX Runtime trains only with spatial statistics.",
        ),
        EPSILON_USABLE,
        Assumption("momentum-fraction", lambda call: 0 <= call.attr("momentum") <= 1, "momentum is a weight."),
    ],
    batch_normalization,
)


def instance_normalization_calls(draw: Draw) -> Call:
    shape = _channel_shape(draw, draw.choice((3, 4, 4, 5)))
    scale, shift = draw.tensor(1, shape[1:2]), draw.tensor(2, shape[1:2])
    return draw.call(draw.tensor(0, shape), scale, shift, epsilon=draw_epsilon(draw))


def instance_normalization(call: Call) -> Close:
    x = call[0]
    aligned = (x.shape[1], *[1] * (x.ndim - 2))
    instances = standardize(wide(x), tuple(range(2, x.ndim)), call.attr("epsilon"), precision=_precision(call))
    return instances.affine(x.dtype, wide(call[1]).reshape(aligned), wide(call[2]).reshape(aligned))


declare(
    "InstanceNormalization",
    instance_normalization_calls,
    [
        rank_between(0, 2, name="input"),
        has_shape(1, lambda call: call[0].shape[1:2], name="scale", described="(C)"),
        has_shape(2, lambda call: call[0].shape[1:2], name="B", described="(C)"),
        Assumption("spatial-axes", lambda call: call[0].ndim > 2, "An instance has at least one spatial axis."),
        EPSILON_USABLE,
    ],
    instance_normalization,
)


def lrn_calls(draw: Draw) -> Call:
    rank = draw.choice((3, 5)) if draw.chance(0.02) else 4
    return draw.call(
        draw.tensor(0, _channel_shape(draw, rank)),
        size=draw.choice((2, 4)) if draw.chance(0.02) else draw.choice((1, 3, 3, 5, 7, 35)),
        alpha=draw.choice((None, 1.0, 0.01, 5.0)),
        beta=draw.choice((None, 1.0, 0.5, 2.0)),
        bias=draw.choice((None, 2.0, 0.1)),
    )


def lrn(call: Call) -> Close:
    x, size, beta = wide(call[0]), call.attr("size"), call.attr("beta")
    affordable(x.shape[1] ** 2)
    channel = np.arange(x.shape[1])
    distance = channel - channel[:, None]
    region = (distance >= -((size - 1) // 2)) & (distance <= size // 2)
    squares = (x * x).reshape(*x.shape[:2], math.prod(x.shape[2:])) * (call.attr("alpha") / size)
    base = call.attr("bias") + (region @ squares).reshape(x.shape)
    # A sliding sum keeps the rounding of the channels that it has passed.
    passed = ((distance <= size // 2) @ squares).reshape(x.shape) / base
    y = x / base**beta
    return Close(y, call[0].dtype, 8 + 4 * beta, np.abs(y) * passed, free=(passed > 1e5) | (base**beta > 1e37))


declare(
    "LRN",
    lrn_calls,
    [
        rank_between(0, 2, name="X"),
        Rule("size-positive", lambda call: call.attr("size") > 0, "size is the number of channels to sum over."),
        Assumption("spatial-axes", lambda call: call[0].ndim > 2, "X has at least one spatial axis."),
        Assumption("size-modest", lambda call: call.attr("size") < 1 << 12, "A region is about as wide as C."),
        Assumption(
            "coefficients-positive",
            lambda call: all(1e-6 < call.attr(name) <= 16 for name in ("alpha", "beta", "bias")),
            "The formula is meant for positive alpha, beta and bias of ordinary size.",
        ),
    ],
    lrn,
)


def lp_normalization_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    return draw.call(draw.tensor(0, shape), axis=draw.maybe(draw.axis(len(shape)), 0.7), p=draw.choice((None, 1, 2, 1)))


def lp_normalization(call: Call) -> Close:
    x, axis, power = wide(call[0]), call.attr("axis"), call.attr("p")
    total = (np.abs(x) ** power).sum(axis, keepdims=True)
    y = np.where(total == 0, 0, x / total ** (1 / power))
    return Close(y, call[0].dtype, 4 + math.sqrt(x.shape[axis]), free=(total > 0) & (total < VANISHING))


declare("LpNormalization", lp_normalization_calls, [axis_in_range(default=-1), one_of("p", 1, 2)], lp_normalization)


def mean_variance_calls(draw: Draw) -> Call:
    if not draw.has("axes"):
        return draw.call(
            draw.tensor(0, (1, *draw.shape(3, 3, low=1))),
            across_channels=draw.choice((None, 1, 0)),
            normalize_variance=draw.choice((None, 0, 1)),
        )
    # Other types run as the spec's function, whose float epsilon keeps it from loading; a few draws show that.
    dtype = draw.dtype(0) if draw.chance(0.1) else FLOAT
    if not draw.chance(0.7):
        return draw.call(draw.tensor(dtype, draw.shape(4, 5)))
    shape = draw.shape(1, 5)
    axes = draw.permutation(range(len(shape)))[: draw.integer(1, len(shape))]
    return draw.call(draw.tensor(dtype, shape), axes=[axis - len(shape) * draw.chance(0.3) for axis in axes])


def _mean_variance_axes(call: Call) -> Any:
    return call.attr("axes", (0, 1, 2, 3) if call.attr("across_channels") else (0, 2, 3))


def mean_variance_normalization(call: Call) -> Close:
    x = wide(call[0])
    groups = standardize(x, tuple(_mean_variance_axes(call)), 0.0, precision=_precision(call))
    if not call.attr("normalize_variance", 1):
        return Close(x - groups.mean, call[0].dtype, slack=groups.noise)
    # The spec's function adds 1e-9 to the deviation, and its formula does not.
    return groups._replace(noise=groups.noise + 1e-9).affine(call[0].dtype)


declare(
    "MeanVarianceNormalization",
    mean_variance_calls,
    [
        flags("across_channels", "normalize_variance"),
        Assumption(
            "single-image",
            lambda call: call[0].ndim == 4 and call[0].shape[0] == 1,
            "The experimental operator takes images, and does not say whether a batch shares its statistics.",
            until=8,
        ),
        Assumption(
            "default-axes",
            lambda call: "axes" in call.attrs or call[0].ndim >= 4,
            "The default axes are meant for images.",
        ),
        *excused(
            is_empty,
            Rule(
                "axes-range",
                lambda call: all(-call[0].ndim <= axis < call[0].ndim for axis in _mean_variance_axes(call)),
                "axes are those of a ReduceMean, so each lies in [-r, r - 1] for rank r.",
            ),
        ),
        Assumption(
            "axes-distinct",
            lambda call: 0 < len(axes := _mean_variance_axes(call)) == len({axis % call[0].ndim for axis in axes}),
            "The spec gives no meaning to an empty list of axes or to a repeated axis.",
        ),
    ],
    mean_variance_normalization,
)
