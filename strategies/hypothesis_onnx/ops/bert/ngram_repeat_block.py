"""NGramRepeatBlock."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import (
    Refusable,
    Rule,
    has_rank,
)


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
        Refusable(
            "tokens-in-vocabulary",
            lambda call: in_vocabulary(call[0], call[1].shape[1]),
            "A token outside the vocabulary has no score.",
        ),
    ],
    repeat_block,
    extremes=True,
)
