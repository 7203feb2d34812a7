"""TfIdfVectorizer."""

from collections import Counter
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, INT64, STRING
from hypothesis_onnx.ops.ml._attributes import (
    NO_EMPTY_LIST,
    distinct,
    elements,
    exactly_one,
    holds_count,
    size,
    weights,
)
from hypothesis_onnx.results import Close, affordable, fits
from hypothesis_onnx.rules import Assumption, Rule, excused, is_empty, one_of, rank_between

_POOLS = ("pool_int64s", "pool_strings")


def tf_idf_calls(draw: Draw) -> Call:
    dtype = draw.dtype(0)
    alphabets: Any = (("a", "b", "é"), ("", "a b", "a")) if dtype == STRING else ((1, 2, 3), (0, -1, 2**31 - 1))
    alphabet = np.array(draw.choice(alphabets), dtype)
    if draw.room:
        words = range(4, draw.choice((12, 40)))
        alphabet = np.append(alphabet, np.array([f"w{each}" if dtype == STRING else each for each in words], dtype))
    longest, last, most = draw.integer(1, 3), len(alphabet) - 1, 700 if draw.room else 4
    pool: list[int] = []
    starts, count = [], 0
    for length in range(1, longest + 1):
        drawn = [tuple(draw.integers(length, 0, last)) for _ in range(draw.integer(length == longest, most))]
        starts.append(len(pool))
        pool += [token for gram in dict.fromkeys(drawn) for token in gram]
        count += len(set(drawn))
    indexes = draw.permutation(range(count + 1))[:count] if draw.chance(0.2) else range(count)
    shape = (*draw.shape(0, 1, limit=4), draw.extent(high=17) + draw.choice((0, 4)))
    if draw.room:
        shape = (draw.choice((1, 2, 9, 33)), draw.integer(60, 300))
    longest = longest + 1 if draw.chance(0.02) else draw.choice((longest, draw.integer(1, longest)))
    return draw.call(
        alphabet[draw.tensor(INT64, shape, between=(0, last))],
        mode=draw.choice(("TF", "IDF", "TFIDF")),
        min_gram_length=draw.integer(1, longest),
        max_gram_length=longest,
        max_skip_count=draw.choice((0, 1, 2, 5)),
        ngram_counts=starts,
        ngram_indexes=indexes,
        weights=draw.maybe(draw.tensor(FLOAT, (count,), style="distinct"), 0.4),
        pool_strings=alphabet[pool] if dtype == STRING else None,
        pool_int64s=None if dtype == STRING else alphabet[pool],
    )


def _sections(call: Call) -> list[tuple[int, int, int]]:
    """For each length of n-gram: the length, and where its part of the pool starts and ends."""
    starts = call.attr("ngram_counts")
    return list(zip(range(1, len(starts) + 1), starts, [*starts[1:], max(size(call, name) for name in _POOLS)]))


def _grams(call: Call) -> list[tuple[Any, ...]]:
    pool = elements(call, *_POOLS).tolist()
    return [tuple(pool[at : at + n]) for n, start, end in _sections(call) for at in range(start, end, n)]


def _occurrences(call: Call, row: list[Any]) -> Counter[tuple[Any, ...]]:
    found: Counter[tuple[Any, ...]] = Counter()
    for length in range(
        call.attr("min_gram_length"), min(call.attr("max_gram_length"), size(call, "ngram_counts")) + 1
    ):
        # A 1-gram is the same for every skip, and counts once.
        for step in range(1, 2 + min(call.attr("max_skip_count"), len(row)) * (length > 1)):
            found.update(zip(*[row[offset * step :] for offset in range(length)]))
    return found


def tf_idf(call: Call) -> Close:
    indexes, grams, rows = call.attr("ngram_indexes"), _grams(call), np.atleast_2d(call[0])
    shape = fits((*call[0].shape[:-1], max(indexes) + 1), FLOAT)
    affordable(len(rows) * (rows.shape[1] + 20) * (1 + min(call.attr("max_skip_count"), rows.shape[1])) * 20)
    tallies = [_occurrences(call, row) for row in rows.tolist()]
    counts = np.array([[found[gram] for gram in grams] for found in tallies], np.float64).reshape(len(rows), len(grams))
    if call.attr("mode") == "IDF":
        counts = np.minimum(counts, 1)
    result = np.zeros((len(rows), shape[-1]))
    weighted = call.attr("mode") != "TF" and "weights" in call.attrs
    result[:, indexes] = counts * weights(call, "weights") if weighted else counts
    return Close(result.reshape(shape), FLOAT, ulps=4 + counts.max(initial=0))


declare(
    "TfIdfVectorizer",
    tf_idf_calls,
    [
        one_of("mode", "TF", "IDF", "TFIDF"),
        *excused(lambda call: not call[0].ndim, rank_between(0, 1, 2, name="X")),
        NO_EMPTY_LIST,
        Rule(
            "one-pool",
            exactly_one("pool", *_POOLS).holds,
            "Either pool_int64s or pool_strings is given, but not both.",
            lenient=True,
        ),
        Rule(
            "pool-type",
            lambda call: size(call, _POOLS[call[0].dtype == STRING]),
            "pool_int64s goes with an integer tensor, and pool_strings with a string tensor.",
        ),
        Rule(
            "gram-lengths",
            lambda call: 1 <= call.attr("min_gram_length") <= call.attr("max_gram_length"),
            "An n-gram has at least one token, and the minimum length is at most the maximum.",
        ),
        Rule("skip-count", lambda call: call.attr("max_skip_count") >= 0, "max_skip_count is a number of items."),
        Rule(
            "ngram_counts-starts",
            lambda call: all(0 <= start <= end and not (end - start) % n for n, start, end in _sections(call)),
            "ngram_counts holds the positions in the pool at which the 1-grams, 2-grams and so on start.",
        ),
        Assumption(
            "pool-used",
            lambda call: call.attr("ngram_counts")[0] == 0 and distinct(_grams(call)),
            "The pool starts with its 1-grams, and holds each n-gram once.",
        ),
        Rule("ngram_indexes-range", lambda call: min(call.attr("ngram_indexes")) >= 0, "No coordinate is negative."),
        *excused(
            is_empty,
            *holds_count("ngram_indexes", lambda call: len(_grams(call)), "a coordinate for each n-gram of the pool"),
        ),
        Rule(
            "weights-length",
            lambda call: size(call, "weights") in (0, size(call, "ngram_indexes")),
            "The length of weights equals the size of ngram_indexes.",
        ),
        Assumption(
            "coordinates-distinct",
            lambda call: distinct(call.attr("ngram_indexes")),
            "The spec does not say how n-grams share a coordinate.",
        ),
    ],
    tf_idf,
)
