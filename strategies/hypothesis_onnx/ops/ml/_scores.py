"""The last steps of ai.onnx.ml models: transforming scores and choosing a label."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, STRING, Array, DType
from hypothesis_onnx.ops._alternatives import either
from hypothesis_onnx.ops.ml._attributes import draw_keys
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.rules import one_of

# In the order of TreeEnsemble's codes.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
TRANSFORM_KNOWN = one_of("post_transform", *TRANSFORMS)
EPSILON, _UNDERFLOW = 2.0**-23, 2.0**-126


class Scores(NamedTuple):
    """Scores by example and class, and a bound on what rounding in float32 does to each."""

    value: Array
    error: Array


def draw_transform(draw: Draw) -> str | None:
    return draw.choice((None, None, None, *TRANSFORMS))


def draw_labels(draw: Draw, count: int, integers: str) -> dict[str, Any]:
    """The classlabels attribute. `integers` is its name for integer labels, which differs between operators."""
    labels = draw_keys(draw, draw.dtype("T2"), count)
    return {"classlabels_strings" if labels.dtype == STRING else integers: labels}


def affine(rows: Scores, coefficients: Array, intercepts: Any) -> Scores:
    """One score for each row of `coefficients`."""
    magnitudes = np.abs(coefficients.T)
    terms = np.abs(rows.value) @ magnitudes + np.abs(intercepts)
    error = (len(magnitudes) + 4) * (EPSILON * terms + _UNDERFLOW * (terms > 0)) + rows.error @ magnitudes
    return Scores(rows.value @ coefficients.T + intercepts, error)


@cache
def _normal_quantiles() -> tuple[Array, Array]:
    quantiles = np.linspace(-3.2, 3.2, 641)
    return np.array([math.erfc(-each / math.sqrt(2)) / 2 for each in quantiles]), quantiles


def transformed(scores: Scores, transform: str, dtype: DType = FLOAT) -> Close | Satisfying:
    value, error = scores
    if transform == "NONE":
        return Close(value, dtype, slack=error)
    if transform == "LOGISTIC":
        return Close(1 / (1 + np.exp(-value)), dtype, slack=error / 4 + 4 * EPSILON)
    if transform == "PROBIT":
        # Runtimes use a closed-form approximation that is good to about two parts in a thousand.
        quantile = np.interp(value, *_normal_quantiles())
        slack = 0.004 * (1 + np.abs(quantile)) + 300 * error
        return Close(quantile, dtype, slack=slack, free=~(np.abs(value - 0.5) + error < 0.499))
    if value.shape[1] == 1:
        # The spec only names the transform, so a single score may be left as it is.
        return either(lambda: Close(value, dtype, slack=error), lambda: _softmax(scores, transform, dtype))
    return _softmax(scores, transform, dtype)


def _softmax(scores: Scores, transform: str, dtype: DType) -> Close:
    value, error = scores
    free = np.zeros((len(value), 1), bool)
    spread = (error + EPSILON * np.abs(value)).max(1, keepdims=True)
    if transform == "SOFTMAX_ZERO":
        # The spec only names it: zeros stay zero, by a threshold that is the runtime's own.
        free |= ((np.abs(value) < error + 1e-6) & ((value != 0) | (error != 0))).any(1, keepdims=True)
        value = np.where(value == 0, -np.inf, value)
        free |= value.max(1, keepdims=True) < -80
    powers = np.exp(value - value.max(1, keepdims=True))
    return Close(powers / powers.sum(1, keepdims=True), dtype, slack=4 * spread + 32 * EPSILON, free=free)


def two_class_scores(scores: Scores, transform: str, total: int | None = None) -> Close | Satisfying:
    """One score stands for the second class. The spec's text omits that form, and its reference implementation has it.

    Without a transform the two scores add up to `total`, if that is known. Converters use no transform but LOGISTIC.
    """
    pair = Scores(np.hstack([-scores.value, scores.value]), scores.error)
    if transform == "LOGISTIC":
        return transformed(pair, transform)
    added, free = np.array([total or 0, 0]), np.array([total is None, False]) | (transform != "NONE")
    return Close(pair.value + added, FLOAT, scale=added, slack=pair.error, free=free)


def by_sign(scores: Scores, low: float = 0.0, high: float = 0.0) -> Array:
    """Whether each score may be at most a threshold, and whether it may be above. That lies from `low` to `high`."""
    return np.stack([scores.value <= high + scores.error, scores.value > low - scores.error], axis=-1)


def contenders(scores: Scores) -> Array:
    """The classes that may have the top score after rounding."""
    return np.asarray(scores.value + scores.error >= (scores.value - scores.error).max(1, keepdims=True))


def label_among(labels: Array, eligible: Array) -> Array | Satisfying:
    """For each example, the label of any class that `eligible` marks."""
    first = labels[eligible.argmax(1)]
    if eligible.sum() == len(eligible):
        return np.asarray(first)
    return Satisfying(
        labels.dtype, first.shape, lambda actual, _: ((actual[:, None] == labels) & eligible).any(1).all(), first
    )
