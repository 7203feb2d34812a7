"""Operators that match token sequences while decoding: repeated n-grams, bifurcation and time warping."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, INT64, Array
from hypothesis_onnx.results import Satisfying, affordable, wide
from hypothesis_onnx.rules import Assumption, Rule, has_rank


def repeating_tokens(sequences: Array, size: int) -> tuple[Array, Array]:
    """The rows and tokens that would complete an n-gram that the row already holds."""
    length = sequences.shape[1]
    starts = max(length - size + 1, 0)
    matches = np.ones((len(sequences), starts), bool)
    for offset in range(size - 1 if starts else 0):
        matches &= sequences[:, offset : offset + starts] == sequences[:, starts + offset, None]
    rows, columns = matches.nonzero()
    return rows, sequences[:, length - starts :][rows, columns]


def repeat_block_calls(draw: Draw) -> Call:
    batch, length = (40, 400) if draw.chance(0.02) else (draw.extent(high=9), draw.extent() * draw.integer(1, 3))
    vocabulary = draw.extent(low=1)
    return draw.call(
        draw.tensor(INT64, (batch, length), between=(max(vocabulary - draw.choice((2, 3, 99)), 0), vocabulary - 1)),
        draw.tensor("T", (batch, vocabulary)),
        ngram_size=draw.choice((1, 2, 2, 3, 4, length + 1, length + 2, max(length, 1))),
    )


def _repeats(call: Call) -> tuple[Array, Array]:
    size = call.attrs["ngram_size"]
    if not call[0].size or size > call[0].shape[1]:
        return np.zeros(0, INT64), np.zeros(0, INT64)
    affordable(call[0].size * size / 8)
    return repeating_tokens(call[0], size)


def in_vocabulary(tokens: Array, vocabulary: int) -> bool:
    return not tokens.size or bool(tokens.min() >= 0 and tokens.max() < vocabulary)


def repeat_block(call: Call) -> Array:
    scores = call[1].copy()
    scores[_repeats(call)] = -np.inf
    return scores


declare(
    "com.microsoft::NGramRepeatBlock",
    repeat_block_calls,
    [
        Rule("size-positive", lambda call: call.attrs["ngram_size"] > 0, "ngram_size is positive."),
        has_rank(0, 2, name="input_ids"),
        has_rank(1, 2, name="scores"),
        Rule("batch-agrees", lambda call: len(call[0]) == len(call[1]), "input_ids and scores share batch_size."),
        Rule(
            "blocked-in-vocabulary",
            lambda call: in_vocabulary(call[0], call[1].shape[1]) or in_vocabulary(_repeats(call)[1], call[1].shape[1]),
            "A token that is blocked lies in [0, vocab_size).",
        ),
        Assumption(
            "tokens-in-vocabulary",
            lambda call: in_vocabulary(call[0], call[1].shape[1]),
            "A token outside the vocabulary has no score.",
        ),
    ],
    repeat_block,
    extremes=True,
)


def bifurcation_calls(draw: Draw) -> Call:
    between = (0, draw.choice((2, 5, 30)))
    source = draw.tensor(INT64, (draw.extent() * draw.integer(1, 3),), between=between)
    matched = draw.integer(0, len(source))
    current = source[:matched] if draw.chance() else draw.tensor(INT64, (draw.extent(),), between=between)
    predicted = None
    if draw.chance(0.7):
        predicted = np.append(source[matched:], draw.integer(*between))
        predicted[draw.integer(0, len(predicted) - 1)] = draw.integer(*between)
    shortest = draw.choice((None, 1, 2, 3))
    return draw.call(
        source,
        current,
        draw.array(draw.choice((matched, [matched]))),
        predicted,
        outputs=2,
        min_ngram_size=shortest,
        max_ngram_size=draw.maybe((shortest or 1) + draw.choice((0, 1, 2, 100))),
    )


def bifurcation(call: Call) -> tuple[Array, Array]:
    source, tokens, predicted = call[0], call[1], call.optional(3)
    if predicted is not None:
        differs = np.append(predicted[:-1] != source[call[2].item() :], True)
        tokens = np.concatenate((tokens, predicted[: differs.argmax() + 1]))
    # The documentation says "the start of the n-gram", but it also feeds the index back as the place from which the
    # source continues. That is just past the n-gram, as the runtime's own tests have it.
    ends, index = np.arange(1, len(source) + 1), -1
    for size in range(1, min(call.attr("max_ngram_size"), len(tokens)) + 1):
        ends = ends[ends >= size]
        ends = ends[source[ends - size] == tokens[-size]]
        if not len(ends):
            break
        if size >= call.attr("min_ngram_size"):
            index = ends[0] if len(ends) == 1 else -1
    return tokens, np.full(call[2].shape, index, INT64)


declare(
    "com.microsoft::BifurcationDetector",
    bifurcation_calls,
    [
        Rule(
            "sizes-ordered",
            lambda call: 0 < call.attr("min_ngram_size") <= call.attr("max_ngram_size"),
            "0 < min_ngram_size <= max_ngram_size.",
        ),
        has_rank(0, 1, name="src_tokens"),
        has_rank(1, 1, name="cur_tokens"),
        has_rank(3, 1, name="pred_tokens"),
        Rule("index-single", lambda call: call[2].size == 1, "prev_suffix_match_idx holds one value."),
        Rule(
            "index-range",
            lambda call: call.optional(3) is None or 0 <= call[2].item() <= len(call[0]),
            "With pred_tokens, prev_suffix_match_idx is a position in src_tokens, or its length.",
        ),
        Rule(
            "prediction-length",
            lambda call: call.optional(3) is None or len(call[3]) == len(call[0]) + 1 - call[2].item(),
            "pred_tokens has one token more than src_tokens has from prev_suffix_match_idx on.",
        ),
    ],
    bifurcation,
    extremes=True,
)


def time_warping_calls(draw: Draw) -> Call:
    shape = (draw.extent(low=1, high=17), draw.extent(low=1, high=33))
    style = draw.choice(("normal", "positive", "negative", "spread", "normal", "distinct", "offset", "whole", "ties"))
    return draw.call(draw.tensor(FLOAT, (1, *shape) if draw.chance(0.3) else shape, style=style))


def _lowest_cost(costs: list[list[float]]) -> float:
    above = [0.0] + [math.inf] * len(costs[0])
    for row in costs:
        current = [math.inf]
        for column, cost in enumerate(row):
            current.append(cost + min(above[column], above[column + 1], current[column]))
        above = current
    return above[-1]


def time_warping(call: Call) -> Satisfying:
    affordable(call[0].size * 100)
    costs = wide(call[0]).reshape(call[0].shape[-2:])
    longest = sum(costs.shape)
    # Half an ulp for each addition along two paths, whose partial sums grow to `longest` of the largest cost.
    error = longest**2 * float(np.abs(costs).max()) * dtypes.epsilon(FLOAT) / 2
    lowest = _lowest_cost(costs.tolist())

    def is_cheapest_path(path: Array, _: list[Any]) -> bool:
        moves = np.diff(path)
        spans = path.size and not path[:, 0].any() and tuple(path[:, -1] + 1) == costs.shape
        connected = ((moves == 0) | (moves == 1)).all() and moves.any(0).all()
        return bool(spans and connected and costs[path[0], path[1]].sum() <= lowest + error)

    # Paths of different lengths can tie.
    return Satisfying(INT32, (2, -1), is_cheapest_path)


declare(
    "com.microsoft::DynamicTimeWarping",
    time_warping_calls,
    [
        Rule(
            "input-shape",
            lambda call: call[0].ndim == 2 or (call[0].ndim == 3 and len(call[0]) == 1),
            "The input has shape M x N or 1 x M x N.",
        ),
        Assumption("input-non-empty", lambda call: call[0].size, "An empty matrix has no path."),
    ],
    time_warping,
)
