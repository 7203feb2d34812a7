"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss, which run as the spec's functions."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import Assumption, Doubt, Rule, has_shape, one_of, rank_between


def loss_calls(draw: Draw) -> Call:
    shape = (draw.extent(low=1, high=9), draw.extent(low=1, high=33), *draw.shape(0, 3, low=1, limit=8))
    ignored = draw.maybe(draw.choice((0, -1, shape[1] - 1, shape[1], -100)))
    targets = draw.tensor(1, (shape[0], *shape[2:]), between=(0, shape[1] - 1)).copy()
    if ignored is not None:
        targets.flat[1 :: draw.integer(2, 3)] = ignored
        ignored = None if (targets == ignored).all() and 0 <= ignored < shape[1] else ignored
    return draw.call(
        draw.tensor(0, shape),
        targets,
        draw.maybe(draw.tensor(0, shape[1:2], between=(0.25, 4))),
        outputs=draw.integer(1, 2),
        ignore_index=ignored,
        reduction=draw.choice((None, "none", "sum", "mean")),
    )


def _counted(call: Call) -> Array:
    return np.asarray(call[1].astype(np.int64) != call.attrs.get("ignore_index"))


def _loss(call: Call, log_probabilities: Array, sizes: Array) -> Close:
    """`sizes` are those of the terms that each log-probability was added up from."""
    counted, dtype = _counted(call), call[0].dtype
    classes = np.where(counted, call[1], 0)
    weights = counted * (1.0 if call.optional(2) is None else wide(call[2])[classes])
    picked, size = (np.take_along_axis(each, classes[:, None], 1)[:, 0] for each in (log_probabilities, sizes))
    losses, scale = -picked * weights, size * np.abs(weights)
    if call.attr("reduction") == "none":
        return Close(losses, dtype, 8, scale)
    ulps, total = 8 + math.sqrt(losses.size), 1.0 if call.attr("reduction") == "sum" else weights.sum()
    if not total:
        raise UnspecifiedError("the weights of a mean add up to zero")
    if scale.sum() > np.finfo(np.float16).max and dtype.itemsize == 2:
        raise UnspecifiedError("the sum overflows its type")
    cancellation = 1.0 if call.attr("reduction") == "sum" else np.abs(weights).sum() / abs(total)
    return Close(losses.sum() / total, dtype, ulps, scale.sum() / abs(total) * cancellation)


def softmax_cross_entropy(call: Call) -> tuple[Any, ...]:
    shifted = wide(call[0]) - wide(call[0]).max(1, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    sizes = 1 + np.abs(logarithms)
    return _loss(call, logarithms, sizes), Close(logarithms, call[0].dtype, 8, sizes)


_RULES = (
    one_of("reduction", "none", "sum", "mean"),
    rank_between(0, 2, name="input"),
    has_shape(1, lambda call: (len(call[0]), *call[0].shape[2:]), name="target", described="(N, d1, ..., dk)"),
    has_shape(2, lambda call: call[0].shape[1:2], name="weight", described="(C)"),
    Assumption("input-filled", lambda call: call[0].size, "The spec gives no loss of no samples or no classes."),
    Rule(
        "target-range",
        lambda call: ((call[1] >= 0) & (call[1] < call[0].shape[1]))[_counted(call)].all(),
        "Each target lies in [0, C), or is ignore_index.",
    ),
    Doubt(
        "mean-of-counted",
        lambda call: call.attr("reduction") != "mean" or call.optional(2) is not None or _counted(call).all(),
        "The text takes the mean over all samples, and the function over those that are not ignored.",
    ),
)

declare("NegativeLogLikelihoodLoss", loss_calls, _RULES, lambda call: _loss(call, wide(call[0]), np.abs(wide(call[0]))))
declare("SoftmaxCrossEntropyLoss", loss_calls, _RULES, softmax_cross_entropy)
