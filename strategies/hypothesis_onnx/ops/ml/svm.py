"""SVMClassifier and SVMRegressor."""

from functools import lru_cache
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.ops.ml._attributes import (
    ML,
    NO_EMPTY_LIST,
    ROWS_OF_FEATURES,
    draw_rows,
    elements,
    holds_count,
    is_given,
    size,
    weights,
)
from hypothesis_onnx.ops.ml._scores import (
    EPSILON,
    TRANSFORM_KNOWN,
    Scores,
    affine,
    by_sign,
    contenders,
    draw_labels,
    draw_transform,
    label_among,
    transformed,
    two_class_scores,
)
from hypothesis_onnx.ops.ml.linear import (
    LABELS,
    class_count,
    draw_weights,
    example_rows,
    feature_count,
    linear_scores,
)
from hypothesis_onnx.results import Close, UnspecifiedError, affordable
from hypothesis_onnx.rules import Assumption, Rule, flags, one_of

_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")


def _draw_kernel(draw: Draw, vectors: int, features: int) -> dict[str, Any]:
    gamma, offset = draw.choice((1.0, 0.125, 0.001, 0.0)), draw.choice((0.0, 1.0, -0.5))
    return {
        "kernel_type": draw.choice((None, *_KERNELS)) if vectors else None,
        "kernel_params": [gamma, offset, draw.choice((1, 2, 3, 4, 0))],
        "support_vectors": draw_weights(draw, vectors * features) if vectors else None,
    }


def _kernel_values(call: Call) -> Scores:
    """The kernel function of each example with each support vector."""
    vectors = weights(call, "support_vectors").reshape(-1, feature_count(call))
    examples = example_rows(call, len(vectors))
    gamma, offset, degree = weights(call, "kernel_params")
    kernel = call.attr("kernel_type")
    if kernel == "LINEAR":
        return affine(examples, vectors, 0.0)
    if kernel == "RBF":
        rows = examples.value
        squares = np.square(rows).sum(1, keepdims=True) + np.square(vectors).sum(1)
        if not (squares < 1e37).all():
            raise UnspecifiedError("a distance overflows")
        exponent = -gamma * (squares - 2 * rows @ vectors.T)
        drift = abs(gamma) * (feature_count(call) + 4) * EPSILON * (squares + 2 * np.abs(rows) @ np.abs(vectors.T))
        value = np.exp(exponent)
        error = np.exp(exponent + drift) - value + 1e-36
    else:
        inner, drift = affine(examples, gamma * vectors, offset)
        if kernel == "SIGMOID":
            return Scores(np.tanh(inner), drift + 4 * EPSILON)
        if degree < 0 or degree % 1:
            raise UnspecifiedError("the degree of a polynomial is a natural number")
        value = inner**degree
        error = (np.abs(inner) + drift) ** degree - np.abs(value) + 1e-36
    if not (np.abs(value) + error < 1e25).all():
        raise UnspecifiedError("the kernel function overflows")
    return Scores(value, error + 8 * EPSILON * np.abs(value))


_KERNEL_RULES = (
    *ROWS_OF_FEATURES,
    TRANSFORM_KNOWN,
    one_of("kernel_type", *_KERNELS),
    Rule(
        "kernel_params-length",
        lambda call: size(call, "kernel_params") in (0, 3),
        "kernel_params is a list of 3 elements: gamma, coef0 and degree.",
    ),
)
_MODEL_GIVEN = (is_given("kernel_params"), is_given("coefficients"), NO_EMPTY_LIST)


def svm_regressor_calls(draw: Draw) -> Call:
    features, vectors = draw.extent(low=1, high=33), draw.extent(high=17) * draw.choice((1, 1, 1, 0))
    return draw.call(
        draw.tensor(0, draw_rows(draw, features)),
        n_supports=vectors or None,
        coefficients=draw_weights(draw, vectors or features),
        rho=draw_weights(draw, 1),
        one_class=draw.choice((None, 0, 1)),
        post_transform=draw_transform(draw) if draw.chance(0.1) else None,
        **_draw_kernel(draw, vectors, features),
    )


def svm_regressor(call: Call) -> Any:
    if call.attr("n_supports"):
        scores = affine(_kernel_values(call), weights(call, "coefficients")[None], weights(call, "rho"))
    else:
        scores = linear_scores(call, weights(call, "rho"))
    if not call.attr("one_class"):
        return transformed(scores, call.attr("post_transform"))
    open_point = by_sign(scores).all(-1) | (call.attr("post_transform") != "NONE")
    return Close(np.where(scores.value > 0, 1.0, -1.0), FLOAT, free=open_point)


declare(
    ML + "SVMRegressor",
    svm_regressor_calls,
    [
        *_KERNEL_RULES,
        Rule("n_supports-count", lambda call: call.attr("n_supports") >= 0, "n_supports is a count.", lenient=True),
        *holds_count("rho", lambda _: 1, "the intercept"),
        *holds_count(
            "support_vectors", lambda call: call.attr("n_supports") * feature_count(call), "n_supports rows of features"
        ),
        *holds_count(
            "coefficients",
            lambda call: call.attr("n_supports") or feature_count(call),
            "a weight per support vector, or per feature if there is none",
        ),
        *_MODEL_GIVEN,
        Assumption("features-given", feature_count, "The spec gives no meaning to a model with no feature."),
        flags("one_class"),
    ],
    svm_regressor,
)


def svm_classifier_calls(draw: Draw) -> Call:
    features, classes = draw.extent(low=1, high=17), draw.choice((2, 3, 2, 3, 4, 5))
    counts = None if draw.chance(0.2) else [draw.choice((1, 2, 1, 3) * 4 + (0,)) + (not at) for at in range(classes)]
    vectors, pairs = sum(counts or ()), classes * (classes - 1) // 2
    probabilities = counts is not None and draw.chance(0.3)
    return draw.call(
        draw.tensor(0, draw_rows(draw, features, many=513)),
        outputs=2,
        vectors_per_class=counts,
        coefficients=draw_weights(draw, (classes - 1) * vectors or classes * features),
        rho=draw_weights(draw, pairs if counts else 1),
        prob_a=draw_weights(draw, pairs) if probabilities else None,
        prob_b=draw_weights(draw, pairs) if probabilities else None,
        post_transform=draw_transform(draw),
        **_draw_kernel(draw, vectors, features),
        **draw_labels(draw, classes, "classlabels_ints"),
    )


def _vectors(call: Call) -> int:
    return int(sum(call.attr("vectors_per_class", ())))


def _pairs(call: Call) -> int:
    """The number of pairwise classifiers; 0 for a model with no support vectors."""
    return class_count(call) * (class_count(call) - 1) // 2 if _vectors(call) else 0


@lru_cache(maxsize=16)
def _pairings(classes: int) -> tuple[Array, ...]:
    return np.triu_indices(classes, 1)


def _pairwise_scores(call: Call) -> Scores:
    """One score for each pair of classes, from the support vectors of those two, as LIBSVM lays them out."""
    first, second = _pairings(class_count(call))
    owner = np.repeat(np.arange(class_count(call)), call.attr("vectors_per_class"))
    table = weights(call, "coefficients").reshape(-1, len(owner))
    coefficients = table[second - 1] * (owner == first[:, None]) + table[first] * (owner == second[:, None])
    return affine(_kernel_values(call), coefficients, weights(call, "rho"))


def _coupled_probabilities(call: Call, scores: Scores) -> Scores:
    """Class probabilities from pairwise ones (Wu, Lin and Weng), which runtimes iterate to about a hundredth."""
    classes, slopes = class_count(call), weights(call, "prob_a")
    first, second = _pairings(classes)
    wins = np.zeros((len(scores.value), classes, classes))
    wins[:, first, second] = np.clip(1 / (1 + np.exp(scores.value * slopes + weights(call, "prob_b"))), 1e-7, 1 - 1e-7)
    wins[:, second, first] = 1 - wins[:, first, second]
    # Adding one to every entry enforces the sum of the probabilities without moving the minimum.
    system = np.eye(classes) * np.square(wins).sum(1, keepdims=True) - wins * wins.swapaxes(1, 2) + 1
    solution = np.linalg.solve(system, np.ones((len(wins), classes, 1)))[..., 0]
    error = 0.02 + (scores.error * np.abs(slopes)).sum(1, keepdims=True)
    return Scores(solution / solution.sum(1, keepdims=True), error)


def svm_classifier(call: Call) -> tuple[Any, Any]:
    labels, transform = elements(call, *LABELS), call.attr("post_transform")
    if not _vectors(call):
        scores = linear_scores(call, weights(call, "rho"))
        # Runtimes choose between two classes by thresholds that the spec does not mention.
        return label_among(labels, contenders(scores) | (len(labels) == 2)), transformed(scores, transform)
    affordable(_pairs(call) * (call[0].size + _vectors(call)))
    scores = _pairwise_scores(call)
    first, second = (side[:, None] == np.arange(len(labels)) for side in _pairings(len(labels)))
    may_lose, may_win = by_sign(scores).transpose(2, 0, 1).astype(np.float64)
    most, fewest = may_win @ first + may_lose @ second, (1 - may_lose) @ first + (1 - may_win) @ second
    label = label_among(labels, most >= fewest.max(1, keepdims=True))
    if size(call, "prob_a"):
        return label, transformed(_coupled_probabilities(call, scores), transform)
    return label, two_class_scores(scores, transform, 0) if len(labels) == 2 else transformed(scores, transform)


declare(
    ML + "SVMClassifier",
    svm_classifier_calls,
    [
        *_KERNEL_RULES,
        Rule("labels-given", class_count, "One of the classlabels attributes is defined."),
        Rule(
            "one-kind-of-label",
            lambda call: not call.attrs.keys() >= {*LABELS},
            "One and only one of the classlabels attributes is defined.",
            lenient=True,
        ),
        Assumption(
            "two-classes",
            lambda call: class_count(call) > 1,
            "The spec gives no meaning to a classifier with one class.",
        ),
        Rule(
            "vectors_per_class-counts",
            lambda call: min(call.attr("vectors_per_class") or [0]) >= 0,
            "vectors_per_class holds numbers of support vectors.",
        ),
        Assumption(
            "vectors-given",
            lambda call: _vectors(call) or not call.attrs.keys() & {"vectors_per_class", "prob_a", "prob_b"},
            "The spec gives counts and probabilities no meaning without support vectors.",
        ),
        *holds_count("vectors_per_class", lambda call: class_count(call) if _vectors(call) else 0, "a count per class"),
        *holds_count(
            "support_vectors", lambda call: _vectors(call) * feature_count(call), "a row of features per vector"
        ),
        *holds_count(
            "coefficients",
            lambda call: _vectors(call) * (class_count(call) - 1) or class_count(call) * feature_count(call),
            "a weight per support vector and other class, or per class and feature if there is no support vector",
        ),
        *holds_count("rho", lambda call: _pairs(call) or 1, "an intercept per pair of classes"),
        Rule(
            "prob_b-length", lambda call: size(call, "prob_a") == size(call, "prob_b"), "prob_b is as long as prob_a."
        ),
        *holds_count("prob_a", lambda call: _pairs(call) if size(call, "prob_a") else 0, "a slope per pair of classes"),
        *_MODEL_GIVEN,
        Assumption("features-given", feature_count, "The spec gives no meaning to a model with no feature."),
    ],
    svm_classifier,
)
