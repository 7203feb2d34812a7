"""MeanVarianceNormalization."""

from typing import Any

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.nn._standardizing import standardize
from hypothesis_onnx.ops.nn.batch_norm import working_precision
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.rules import Assumption, Rule, excused, flags, is_empty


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
    groups = standardize(x, tuple(_mean_variance_axes(call)), 0.0, precision=working_precision(call))
    if not call.attr("normalize_variance", 1):
        return Close(x - groups.mean, call[0].dtype, slack=groups.noise)
    # The spec's function adds 1e-9 to the deviation, and its formula does not.
    return groups._replace(noise=groups.noise + 1e-9).affine(call[0].dtype)


declare(
    "MeanVarianceNormalization",
    mean_variance_calls,
    [
        flags("across_channels", "normalize_variance"),
        Rule("input-rank", lambda call: call[0].ndim == 4, "The input is [N, C, H, W].", until=8, lenient=True),
        Assumption(
            "single-image",
            lambda call: len(call[0]) <= 1,
            "The experimental operator does not say whether a batch shares its statistics.",
            until=8,
        ),
        Rule(
            "default-axes",
            lambda call: "axes" in call.attrs or call[0].ndim >= 4,
            "The default axes are 0, 2 and 3, so X has at least 4 axes.",
            lenient=True,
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
    nonfinite=Propagates(),
)
