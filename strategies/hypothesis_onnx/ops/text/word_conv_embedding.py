"""WordConvEmbedding."""

import math

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT32, Array
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.results import Close, affordable, fits, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    has_shape,
    rank_between,
)


def word_conv_embedding_calls(draw: Draw) -> Call:
    words, window, filters = draw.extent(high=9), draw.integer(1, 4), draw.extent(low=1, high=33)
    width, alphabet, features = window + draw.integer(0, 5), draw.integer(2, 9), draw.extent(low=1, high=17)
    characters = draw.tensor(INT32, (words, width), between=(1, alphabet - 1))
    lengths = width - draw.tensor(INT32, (words, 1), between=(0, width if draw.chance(0.3) else width - 1))
    return draw.call(
        characters * (np.arange(width) < lengths),
        draw.tensor(FLOAT, (filters, 1, window, features), between=draw.choice(((-1, 1), (-0.1, 0.1), (-4, 4)))),
        draw.tensor(FLOAT, (filters,), between=(-1, 1)),
        draw.tensor(FLOAT, (alphabet, features)),
        embedding_size=draw.maybe(filters),
        conv_window_size=draw.maybe(window),
        char_embedding_size=draw.maybe(features),
    )


def _odd_words(call: Call) -> Array:
    unknown = ((call[0] < 0) | (call[0] >= len(call[3]))).any(axis=1, keepdims=True)
    gapped = ((call[0][:, 1:] > 0) & (call[0][:, :-1] == 0)).any(axis=1, keepdims=True)
    return np.asarray(unknown | gapped)


def word_conv_embedding(call: Call) -> Close:
    """Embed each word's characters, convolve along the word, and keep each filter's largest tanh."""
    characters, (filters, _, window, features) = call[0].clip(0, len(call[3]) - 1), call[1].shape
    fits((len(characters), filters), FLOAT)
    starts = np.arange(characters.shape[1] - window + 1)
    affordable((len(characters) + 1) * len(starts) * (window * features + filters))
    columns = wide(call[3])[characters[:, starts[:, None] + np.arange(window)]]
    columns = columns.reshape(len(characters), len(starts), window * features)
    weights, bias = wide(call[1]).reshape(filters, -1).T, wide(call[2])
    lengths = (characters > 0).sum(axis=1, keepdims=True)
    in_word = starts <= np.maximum(lengths - window, 0)
    y = np.where(in_word[..., None], np.tanh(columns @ weights + bias), -np.inf).max(axis=1)
    scale = (np.abs(columns) @ np.abs(weights) + np.abs(bias)).max(axis=1) + 1
    # The documentation gives no embedding for a word without characters.
    return Close(y, FLOAT, ulps=4 + math.sqrt(window * features), scale=scale, free=(lengths == 0) | _odd_words(call))


def _sizes_agree(call: Call) -> bool:
    sizes = zip(("embedding_size", "conv_window_size", "char_embedding_size"), np.delete(call[1].shape, 1))
    return all(call.attrs.get(name, -1) in (-1, size) for name, size in sizes)


declare(
    "com.microsoft::WordConvEmbedding",
    word_conv_embedding_calls,
    [
        rank_between(0, 2, name="sequence"),
        rank_between(1, 4, name="weight"),
        rank_between(3, 2, name="embeddings"),
        Assumption(
            "nothing-spare",
            lambda call: (
                (call[0].ndim, call[1].ndim, call[3].ndim) == (2, 4, 2) and call[1].shape[1] == 1 and len(call[1])
            ),
            "The spec gives no shapes, so further axes have no meaning.",
        ),
        has_shape(
            1,
            lambda call: (len(call[1]), 1, call[1].shape[2], call[3].shape[1]),
            name="weight",
            described="(filters, 1, window, the size of a character's embedding)",
        ),
        has_shape(2, lambda call: call[1].shape[:1], name="bias", described="(filters,)"),
        Rule("sizes-agree", _sizes_agree, "The size attributes, where given, equal the dimensions of the weights."),
        Assumption(
            "window-fits",
            lambda call: call[1].size and call[3].size and call[1].shape[2] <= call[0].shape[1],
            "There are filters and embeddings, and the window fits the longest word.",
        ),
        Refusable(
            "words-described",
            lambda call: not _odd_words(call).any(),
            "A word is characters that have embeddings, followed by zeros. Other words are left open.",
        ),
    ],
    word_conv_embedding,
    nonfinite=Confined(1, 2),
)
