"""BifurcationDetector."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array
from hypothesis_onnx.rules import Rule, has_rank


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
