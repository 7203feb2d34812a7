"""HyperConnectionPreMix and HyperConnectionPostMix."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops._branches import branch_layout, branch_rules
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    has_shape,
)


def stream_shapes(draw: Draw, min_rank: int, max_rank: int) -> tuple[Shape, int, int]:
    """The leading dimensions, the number of branches and the hidden size."""
    if draw.chance(0.03):
        return (1, 33), 4, draw.choice((128, 257))
    leading = draw.shape(min_rank, max_rank, limit=6)
    return leading, draw.choice((1, 2, 4, 3, 4, 8, 5)), draw.extent(low=1)


def _gate_shapes(leading: Shape, branches: int, hidden: int) -> list[Shape]:
    return [(*leading, branches), (*leading, branches, 1), (*leading, branches, hidden)]


def _streams(draw: Draw, leading: Shape, branches: int, hidden: int) -> tuple[Array, int | None]:
    """The streams, grouped or flattened, and the `num_branches` that says which."""
    if draw.chance():
        return draw.tensor("T", (*leading, branches * hidden)), branches
    return draw.tensor("T", (*leading, branches, hidden)), draw.maybe(0, 0.2)


def pre_mix_calls(draw: Draw) -> Call:
    layout = stream_shapes(draw, 0, 3)
    streams, branches = _streams(draw, *layout)
    gate_shapes = _gate_shapes(*layout) + ([streams.shape] if branches else [])
    return draw.call(
        streams,
        draw.tensor("M", draw.choice(gate_shapes)),
        num_branches=branches,
        reduction_scale=draw.choice((None, 0.25, 1 / 3, -2.0, 0.0)),
    )


def post_mix_calls(draw: Draw) -> Call:
    leading, count, hidden = layout = stream_shapes(draw, 0, 3)
    streams, branches = _streams(draw, *layout)
    return draw.call(
        streams,
        draw.tensor("T", (*leading, hidden)),
        draw.tensor("M", draw.choice(_gate_shapes(*layout))),
        draw.maybe(draw.tensor("M", (*leading, count, count)), 0.6),
        num_branches=branches,
    )


def _by_branch(call: Call, index: int) -> Array:
    """Streams or gates as (row, branch, feature), where a gate per branch has one feature."""
    leading, branches, hidden = branch_layout(call)
    features = math.prod(call[index].shape[len(leading) :]) // branches if branches else 0 if index == 3 else hidden
    return wide(call[index]).reshape(math.prod(leading), branches, features)


def pre_mix(call: Call) -> Close:
    leading, branches, hidden = branch_layout(call)
    terms = _by_branch(call, 0) * _by_branch(call, 1) * call.attr("reduction_scale")
    shape = (*leading, hidden)
    return Close(terms.sum(1).reshape(shape), call[0].dtype, 2, slack=_rounding(np.abs(terms).sum(1), branches, shape))


def post_mix(call: Call) -> Close:
    streams = _by_branch(call, 0)
    rows, branches, hidden = streams.shape
    injected = _by_branch(call, 2) * wide(call[1]).reshape(rows, 1, hidden)
    size = np.abs(streams)
    if call.optional(3) is not None:
        affordable(streams.size * branches)
        mixing = _by_branch(call, 3).transpose(0, 2, 1)
        streams, size = mixing @ streams, np.abs(mixing) @ size
    slack = _rounding(size + np.abs(injected), branches, call[0].shape)
    return Close((streams + injected).reshape(call[0].shape), call[0].dtype, 2, slack=slack)


def _rounding(size: Array, terms: int, shape: Shape) -> Array:
    """The error of a sum that is accumulated in float32, whose terms have this total size."""
    return size.reshape(shape) * ((terms + 2) * dtypes.epsilon(FLOAT))


_STREAM_RULES = (
    *branch_rules("streams", sign_rule="branches-non-negative"),
    Refusable(
        "streams-non-empty",
        lambda call: all(branch_layout(call)[1:]),
        "There is at least one branch, of at least one feature.",
    ),
)

declare(
    "com.microsoft::HyperConnectionPreMix",
    pre_mix_calls,
    [
        *_STREAM_RULES,
        Rule(
            "pre_mix-shape",
            lambda call: call[1].shape in (*_gate_shapes(*branch_layout(call)), call[0].shape),
            "pre_mix has shape (..., C), (..., C, 1), (..., C, H), or (..., C * H) for flattened streams.",
        ),
        Assumption(
            "scale-tame",
            lambda call: abs(call.attr("reduction_scale")) <= 2**31,
            "The spec does not say where a sum with a huge or non-finite reduction_scale overflows.",
        ),
    ],
    pre_mix,
    nonfinite=Propagates(),
)
declare(
    "com.microsoft::HyperConnectionPostMix",
    post_mix_calls,
    [
        *_STREAM_RULES,
        has_shape(
            1, lambda call: (*branch_layout(call)[0], branch_layout(call)[2]), name="block_output", described="(..., H)"
        ),
        Rule(
            "post_mix-shape",
            lambda call: call[2].shape in _gate_shapes(*branch_layout(call)),
            "post_mix has shape (..., C), (..., C, 1) or (..., C, H).",
            lenient=lambda call: call[2].shape == call[0].shape,
        ),
        has_shape(
            3,
            lambda call: branch_layout(call)[0] + branch_layout(call)[1:2] * 2,
            name="stream_mix",
            described="(..., C, C)",
        ),
    ],
    post_mix,
    nonfinite=Propagates(),
)
