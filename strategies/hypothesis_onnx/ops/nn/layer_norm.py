"""Layer and root-mean-square normalisation, plain and fused with a skip connection or a gate."""

from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, Array, Shape
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, draw_epsilon, standardize
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, has_shape, one_of, rank_between
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def _row_length(draw: Draw) -> int:
    if draw.chance(0.03):
        return draw.choice((256, 768, 1025))
    # A row of one element says little about the statistics.
    return draw.extent(low=1 if draw.chance(0.1) else 2)


def _wide_or(call: Call, index: int, absent: float) -> Any:
    tensor = call.optional(index)
    return absent if tensor is None else wide(tensor)


def layer_normalization_calls(draw: Draw) -> Call:
    shape = (*draw.shape(0, 3, low=0 if draw.chance(0.3) else 1, limit=16), _row_length(draw))
    axis = draw.maybe(draw.axis(len(shape)), 0.6)
    normalized = shape[-1 if axis is None else axis :]

    def parameter_shape() -> Shape:
        if not draw.chance(0.3):
            return normalized
        # Parameters that vary with the leading axes have fast paths of their own.
        leading = [extent if draw.chance() else 1 for extent in shape[: len(shape) - len(normalized)]]
        return draw.choice(((*leading, *normalized), broadcastable_to(draw, shape)))

    scale = parameter_shape()
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(1, scale),
        draw.maybe(draw.tensor(1, parameter_shape() if draw.chance(0.15) else scale), 0.6),
        outputs=draw.choice(((True,), (True,), (True, True, True), (True, True), (True, False, True))),
        axis=axis,
        epsilon=draw_epsilon(draw),
        stash_type=draw.maybe(1, 0.2),
    )


def layer_normalization(call: Call, *, centered: bool) -> Any:
    x = call[0]
    axes = tuple(range(call.attr("axis") % x.ndim, x.ndim))
    rows = standardize(wide(x), axes, call.attr("epsilon"), centered=centered)
    if centered and x.dtype == BFLOAT16:
        # Without a kernel this type runs the spec's function, whose variance is a difference of two means.
        rows = rows._replace(noise=rows.noise * (1 + np.abs(rows.mean) * rows.inverse))
        rows = rows._replace(undefined=rows.undefined | ~(rows.noise * rows.inverse < 0.25))
    y = rows.affine(call[1].dtype, wide(call[1]), _wide_or(call, 2, 0.0))
    if len(call.outputs) == 1:
        return y
    mean, inverse = rows.statistics()
    return (y, mean, inverse) if centered else (y, inverse)


def _broadcasts_to_input(index: int, name: str) -> Rule:
    return Rule(
        f"{name}-broadcast",
        lambda call: (each := call.optional(index)) is None or broadcast(each.shape, call[0].shape) == call[0].shape,
        f"{name} broadcasts one way to X.",
    )


_LAYER_RULES = [
    axis_in_range(default=-1),
    Assumption(
        "rows-present",
        lambda call: 0 not in call[0].shape[call.attr("axis") :],
        "An empty row has no mean.",
    ),
    _broadcasts_to_input(1, "scale"),
    _broadcasts_to_input(2, "B"),
    Assumption("stash-float", lambda call: call.attr("stash_type") == 1, "Statistics are kept in float32 only."),
    EPSILON_USABLE,
]
declare("LayerNormalization", layer_normalization_calls, _LAYER_RULES, partial(layer_normalization, centered=True))
for _operator in ("RMSNormalization", "SimplifiedLayerNormalization"):
    declare(_operator, layer_normalization_calls, _LAYER_RULES, partial(layer_normalization, centered=False))


def skip_calls(draw: Draw) -> Call:
    shape = (draw.extent(high=3), draw.extent(high=5), _row_length(draw))[draw.chance(0.25) :]
    skip = draw.choice((shape, shape, (1, *shape[1:]), shape[1:])) if len(shape) == 3 else shape
    statistics = draw.chance(0.04)
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(0, skip),
        draw.tensor(0, shape[-1:]),
        draw.maybe(draw.tensor(0, shape[-1:]), 0.6),
        draw.maybe(draw.tensor(0, shape[-1:])),
        outputs=(True, statistics, statistics, True) if draw.chance() else 3 if statistics else 1,
        epsilon=draw_epsilon(draw),
    )


def skip_layer_normalization(call: Call, *, centered: bool) -> tuple[Close, ...]:
    dtype = call[0].dtype
    x, skip, bias = wide(call[0]), wide(call[1]), _wide_or(call, 4 if centered else 3, 0.0)
    total, terms = x + skip + bias, np.abs(x) + np.abs(skip) + np.abs(bias)
    # The graph that this operator replaces rounds the sum to the tensors' type.
    error = terms * dtypes.epsilon(dtype)
    rows = standardize(total, (-1,), call.attr("epsilon"), centered=centered, input_error=error)
    mean, inverse = rows.statistics()
    return (
        rows.affine(dtype, wide(call[2]), _wide_or(call, 3, 0.0) if centered else 0.0),
        mean if centered else Close(mean.value, FLOAT, free=True),
        inverse,
        Close(total, dtype, ulps=1, scale=terms),
    )


def _skip_rules(*vectors: str) -> list[Rule]:
    return [
        rank_between(0, 2, 3, name="input"),
        Rule(
            "skip-shape",
            lambda call: call[1].shape in (call[0].shape, call[0].shape[-2:], (1, *call[0].shape[-2:])),
            "skip has the shape of input, or that shape with a batch of 1 or with no batch.",
        ),
        Assumption("skip-rank", lambda call: call[1].ndim <= call[0].ndim, "skip has no more axes than input."),
        *[
            has_shape(index, lambda call: call[0].shape[-1:], name=name, described="(hidden_size)")
            for index, name in enumerate(vectors, start=2)
        ],
        Assumption("rows-present", lambda call: call[0].shape[-1], "An empty row has no mean."),
        EPSILON_USABLE,
    ]


declare(
    "com.microsoft::SkipLayerNormalization",
    skip_calls,
    _skip_rules("gamma", "beta", "bias"),
    partial(skip_layer_normalization, centered=True),
)
declare(
    "com.microsoft::SkipSimplifiedLayerNormalization",
    skip_calls,
    _skip_rules("gamma", "bias"),
    partial(skip_layer_normalization, centered=False),
)


def _grouped_rms(call: Call, length: int, factor: Array | float) -> Close:
    """Each run of `length` elements divided by its root mean square, times `factor`, which broadcasts to X."""
    x = call[0]
    groups = standardize(wide(x).reshape(-1, length), (1,), call.attr("epsilon"), centered=False)
    y = groups.affine(x.dtype, np.broadcast_to(factor, x.shape).reshape(-1, length))
    free = np.broadcast_to(y.free, y.value.shape).reshape(x.shape)
    return Close(y.value.reshape(x.shape), x.dtype, slack=y.slack.reshape(x.shape), free=free)


def branchwise_calls(draw: Draw) -> Call:
    leading, branches, length = draw.shape(0, 2, limit=8), draw.integer(1, 4), _row_length(draw)
    flattened = draw.chance()
    return draw.call(
        draw.tensor(0, (*leading, branches * length) if flattened else (*leading, branches, length)),
        draw.maybe(draw.tensor(1, draw.choice(((length,), (branches, length), (branches * length,)))), 0.8),
        num_branches=branches if flattened else draw.maybe(0, 0.2),
        epsilon=draw_epsilon(draw),
    )


def _branches(call: Call) -> Shape:
    """The number of branches and the length of each."""
    count = call.attr("num_branches")
    return (count, call[0].shape[-1] // count) if count else call[0].shape[-2:]


def _branch_scale_fits(call: Call) -> bool:
    count, length = _branches(call)
    return (scale := call.optional(1)) is None or scale.shape in ((length,), (count, length), (count * length,))


def branchwise_rms_norm(call: Call) -> Close:
    count, length = _branches(call)
    scale = np.broadcast_to(np.reshape(_wide_or(call, 1, 1.0), (-1, length if call.inputs[1:] else 1)), (count, length))
    return _grouped_rms(call, length, scale.ravel() if call.attr("num_branches") else scale)


declare(
    "com.microsoft::BranchwiseRMSNorm",
    branchwise_calls,
    [
        Rule("num_branches-sign", lambda call: call.attr("num_branches") >= 0, "num_branches is a count, or 0."),
        Rule(
            "X-rank",
            lambda call: call[0].ndim >= (1 if call.attr("num_branches") else 2),
            "X has the shape (..., C, H), or (..., C * H) with num_branches.",
        ),
        Rule(
            "branches-divide",
            lambda call: call[0].shape[-1] % (call.attr("num_branches") or 1) == 0,
            "The last dimension of a flattened X is a multiple of num_branches.",
        ),
        Assumption("branches-present", lambda call: 0 not in _branches(call), "An empty branch has no mean."),
        Rule("scale-shape", _branch_scale_fits, "The shape of scale is (C * H), (C, H) or (H)."),
        EPSILON_USABLE,
    ],
    branchwise_rms_norm,
)


def gated_calls(draw: Draw) -> Call:
    length = _row_length(draw)
    shape = (*draw.shape(0, 2, limit=8), draw.integer(1, 3) * length)
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(0, (length,)),
        draw.tensor(0, shape),
        activation=draw.choice((None, "sigmoid", "silu", "swish", "sigmoid")),
        epsilon=draw_epsilon(draw),
    )


def gated_rms_norm(call: Call) -> Close:
    length, gate = call[1].size, wide(call[2])
    linear = np.tile(wide(call[1]), call[0].shape[-1] // length) * (1 if call.attr("activation") == "sigmoid" else gate)
    y = _grouped_rms(call, length, np.broadcast_to(linear, gate.shape))
    sigmoid = 1 / (1 + np.exp(-gate))
    # Fast sigmoids have an absolute error.
    slack = y.slack * sigmoid + np.abs(y.value) * 4 * dtypes.epsilon(FLOAT)
    return Close(y.value * sigmoid, y.dtype, slack=slack, free=y.free)


declare(
    "com.microsoft::GatedRMSNorm",
    gated_calls,
    [
        one_of("activation", "silu", "swish", "sigmoid"),
        rank_between(0, 1, name="X"),
        Assumption("scale-vector", lambda call: call[1].ndim == 1, "Runtimes take a scale of any rank by its size."),
        has_shape(2, lambda call: call[0].shape, name="gate", described="that of X"),
        Assumption("groups-present", lambda call: call[1].size, "An empty group has no mean."),
        Rule(
            "scale-divides",
            lambda call: call[0].shape[-1] % call[1].size == 0,
            "The last dimension of X is a multiple of the length of scale.",
        ),
        EPSILON_USABLE,
    ],
    gated_rms_norm,
)
