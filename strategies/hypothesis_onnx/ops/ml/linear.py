"""LinearClassifier and LinearRegressor."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.ml._attributes import (
    ML,
    NO_EMPTY_LIST,
    ROWS_OF_FEATURES,
    draw_rows,
    elements,
    exactly_one,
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
from hypothesis_onnx.results import affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, flags

LABELS = ("classlabels_ints", "classlabels_strings")


def draw_weights(draw: Draw, count: int, transform: str | None = None) -> Array:
    if transform == "PROBIT":
        return draw.tensor(FLOAT, (count,), between=(0.01, 0.2))
    return draw.tensor(FLOAT, (count,), style=draw.choice(("whole", "normal", "sparse", "positive", "negative")))


def feature_count(call: Call) -> int:
    return int(call[0].shape[-1])


def class_count(call: Call) -> int:
    return max(size(call, name) for name in LABELS)


def example_rows(call: Call, width: int) -> Scores:
    """X as a batch, given that each example leads to `width` intermediate values."""
    rows = wide(np.atleast_2d(call[0]))
    affordable(len(rows) * width)
    return Scores(rows, EPSILON * np.abs(rows))


def linear_scores(call: Call, intercepts: Any) -> Scores:
    coefficients = weights(call, "coefficients").reshape(-1, feature_count(call))
    return affine(example_rows(call, len(coefficients)), coefficients, intercepts)


def linear_classifier_calls(draw: Draw) -> Call:
    features, models, transform = draw.extent(low=1, high=33), draw.extent(low=1, high=17), draw_transform(draw)
    return draw.call(
        draw.tensor(0, draw_rows(draw, features)),
        outputs=2,
        coefficients=draw_weights(draw, models * features, transform),
        intercepts=draw_weights(draw, models, transform),
        multi_class=draw.choice((None, 0, 1)),
        post_transform=transform,
        **draw_labels(draw, max(models, 2), "classlabels_ints"),
    )


def linear_classifier(call: Call) -> tuple[Any, Any]:
    scores, labels = linear_scores(call, weights(call, "intercepts")), elements(call, *LABELS)
    if size(call, "intercepts") == 1:
        return label_among(labels, by_sign(scores)[:, 0]), two_class_scores(scores, call.attr("post_transform"))
    return label_among(labels, contenders(scores)), transformed(scores, call.attr("post_transform"))


declare(
    ML + "LinearClassifier",
    linear_classifier_calls,
    [
        *ROWS_OF_FEATURES,
        TRANSFORM_KNOWN,
        is_given("intercepts"),
        *holds_count(
            "coefficients",
            lambda call: size(call, "intercepts") * feature_count(call),
            "a weight per class and feature",
        ),
        Assumption(
            "binary-labels",
            lambda call: size(call, "intercepts") > 1 or class_count(call) == 2,
            "The spec gives no meaning to a single model with other than two classes.",
        ),
        exactly_one("classlabels", *LABELS),
        Rule("labels-length", lambda call: class_count(call) >= size(call, "intercepts"), "Each class has a label."),
        Assumption(
            "labels-surplus",
            lambda call: class_count(call) <= max(size(call, "intercepts"), 2),
            "The spec gives no meaning to a label that has no class.",
        ),
        NO_EMPTY_LIST,
        flags("multi_class"),
    ],
    linear_classifier,
)


def linear_regressor_calls(draw: Draw) -> Call:
    features, targets, transform = draw.extent(low=1, high=33), draw.extent(low=1, high=17), draw_transform(draw)
    shape = draw_rows(draw, features)
    if transform == "SOFTMAX" and draw.chance(0.03):
        # Enough scores for the vectorised softmax of few classes.
        features, targets, shape = 1, draw.integer(2, 4), (16384, 1)
    return draw.call(
        draw.tensor(0, shape),
        coefficients=draw_weights(draw, targets * features, transform),
        intercepts=draw.maybe(draw_weights(draw, targets, transform), 0.7),
        targets=targets if targets > 1 else draw.maybe(1),
        post_transform=transform,
    )


def linear_regressor(call: Call) -> Any:
    intercepts = weights(call, "intercepts") if size(call, "intercepts") else 0.0
    return transformed(linear_scores(call, intercepts), call.attr("post_transform"))


declare(
    ML + "LinearRegressor",
    linear_regressor_calls,
    [
        Assumption(
            "X-rows", lambda call: 1 <= call[0].ndim <= 2, "The spec gives no meaning to an X other than [N, F] or [F]."
        ),
        TRANSFORM_KNOWN,
        Rule("targets-positive", lambda call: call.attr("targets") > 0, "targets is the number of targets."),
        *holds_count(
            "coefficients", lambda call: call.attr("targets") * feature_count(call), "a weight per target and feature"
        ),
        Rule(
            "intercepts-length",
            lambda call: size(call, "intercepts") in (0, call.attr("targets")),
            "Intercepts are optional but if provided must match the number of targets.",
        ),
        is_given("coefficients"),
        NO_EMPTY_LIST,
    ],
    linear_regressor,
    nonfinite=Confined(),
)
