"""BranchwiseRMSNorm and GatedRMSNorm."""

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._branches import branch_layout, branch_rules
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, draw_epsilon, standardize
from hypothesis_onnx.ops.nn.layer_norm import draw_row_length, wide_or
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, has_shape, one_of, rank_between


def _grouped_rms(call: Call, length: int, factor: Array | float) -> Close:
    """Each run of `length` elements divided by its root mean square, times `factor`, which broadcasts to X."""
    x = call[0]
    groups = standardize(wide(x).reshape(-1, length), (1,), call.attr("epsilon"), centered=False)
    y = groups.affine(x.dtype, np.broadcast_to(factor, x.shape).reshape(-1, length))
    free = np.broadcast_to(y.free, y.value.shape).reshape(x.shape)
    return Close(y.value.reshape(x.shape), x.dtype, slack=y.slack.reshape(x.shape), free=free)


def branchwise_calls(draw: Draw) -> Call:
    leading, branches, length = draw.shape(0, 2, limit=8), draw.integer(1, 4), draw_row_length(draw)
    flattened = draw.chance()
    return draw.call(
        draw.tensor(0, (*leading, branches * length) if flattened else (*leading, branches, length)),
        draw.maybe(draw.tensor(1, draw.choice(((length,), (branches, length), (branches * length,)))), 0.8),
        num_branches=branches if flattened else draw.maybe(0, 0.2),
        epsilon=draw_epsilon(draw),
    )


def _branch_scale_fits(call: Call) -> bool:
    _, count, length = branch_layout(call)
    return (scale := call.optional(1)) is None or scale.shape in ((length,), (count, length), (count * length,))


def branchwise_rms_norm(call: Call) -> Close:
    _, count, length = branch_layout(call)
    scale = np.broadcast_to(
        np.reshape(wide_or(call, 1, 1.0), (-1, 1 if call.optional(1) is None else length)), (count, length)
    )
    return _grouped_rms(call, length, scale.ravel() if call.attr("num_branches") else scale)


declare(
    "com.microsoft::BranchwiseRMSNorm",
    branchwise_calls,
    [
        *branch_rules("X", sign_rule="num_branches-sign"),
        Assumption("branches-present", lambda call: 0 not in branch_layout(call)[1:], "An empty branch has no mean."),
        Rule("scale-shape", _branch_scale_fits, "The shape of scale is (C * H), (C, H) or (H)."),
        EPSILON_USABLE,
    ],
    branchwise_rms_norm,
    nonfinite=Confined(),
)


def gated_calls(draw: Draw) -> Call:
    length = draw_row_length(draw)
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
        Rule("scale-vector", lambda call: call[1].ndim == 1, "The shape of scale is (C).", lenient=True),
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
    nonfinite=Confined(),
)
