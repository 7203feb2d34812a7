"""InstanceNormalization."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.nn._standardizing import EPSILON_USABLE, draw_epsilon, standardize
from hypothesis_onnx.ops.nn.batch_norm import draw_channel_shape, working_precision
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Refusable, has_shape, rank_between


def instance_normalization_calls(draw: Draw) -> Call:
    shape = draw_channel_shape(draw, draw.choice((3, 4, 4, 5)))
    scale, shift = draw.tensor(1, shape[1:2]), draw.tensor(2, shape[1:2])
    return draw.call(draw.tensor(0, shape), scale, shift, epsilon=draw_epsilon(draw))


def instance_normalization(call: Call) -> Close:
    x = call[0]
    aligned = (x.shape[1], *[1] * (x.ndim - 2))
    instances = standardize(wide(x), tuple(range(2, x.ndim)), call.attr("epsilon"), precision=working_precision(call))
    return instances.affine(x.dtype, wide(call[1]).reshape(aligned), wide(call[2]).reshape(aligned))


declare(
    "InstanceNormalization",
    instance_normalization_calls,
    [
        rank_between(0, 2, name="input"),
        has_shape(1, lambda call: call[0].shape[1:2], name="scale", described="(C)"),
        has_shape(2, lambda call: call[0].shape[1:2], name="B", described="(C)"),
        Refusable(
            "spatial-axes",
            lambda call: call[0].ndim > 2,
            "The spec does not say that an instance may have no spatial axis.",
        ),
        EPSILON_USABLE,
    ],
    instance_normalization,
    nonfinite=Propagates(),
)
