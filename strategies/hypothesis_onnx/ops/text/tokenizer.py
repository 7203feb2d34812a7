"""Tokenizer."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array
from hypothesis_onnx.ops.text._patterns import compiled, draw_pattern, longest_matches, may_be_valid
from hypothesis_onnx.ops.text.strings import draw_texts, input_strings, padded_rows
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import Assumption, Rule, flags, rank_between


def tokenizer_calls(draw: Draw) -> Call:
    by_character = draw.chance(0.15)
    separators, expression = None, None
    if draw.chance():
        expression = "." if by_character else draw_pattern(draw, consuming=True)
    else:
        patterns = [draw.choice((" ", ",", draw_pattern(draw, consuming=True))) for _ in range(draw.integer(1, 3))]
        separators = [""] if by_character else patterns
    return draw.call(
        draw_texts(draw, draw.shape(1, 2, limit=8)),
        separators=separators,
        tokenexp=expression,
        mark=draw.integer(0, 1),
        mincharnum=1 if (by_character or expression == ".") and not draw.chance(0.2) else draw.choice((1, 1, 2, 3)),
        pad_value=draw.choice(("#", "", "a pad that is too long to be stored inline")),
    )


def _by_character(call: Call) -> bool:
    return bool(call.attr("separators") == [""] or call.attr("tokenexp") == ".")


def _between(pattern: str, text: str) -> list[str]:
    edges = [0, *(edge for span in longest_matches(pattern, text) for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2])]


def _tokens(call: Call, text: str) -> list[str]:
    shortest = call.attr("mincharnum")
    if _by_character(call):
        return list(text) if shortest == 1 else []
    if "tokenexp" in call.attrs:
        return [text[start:end] for start, end in longest_matches(call.attr("tokenexp"), text, shortest)]
    tokens = [text]
    for separator in call.attr("separators"):
        tokens = [part for token in tokens for part in _between(separator, token) if len(part) >= shortest]
    return tokens


def tokenizer(call: Call) -> Array:
    for pattern in call.attr("separators") or [call.attr("tokenexp")]:
        compiled(pattern)
    if not call[0].size:
        return np.empty((*call[0].shape[:-1], 0), STRING)
    affordable(call[0].size * 120)
    rows = [_tokens(call, text) for text in input_strings(call)]
    if call.attr("mark") and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    return padded_rows(rows, call[0].shape, call.attr("pad_value"))


declare(
    "com.microsoft::Tokenizer",
    tokenizer_calls,
    [
        rank_between(0, 1, 2, name="X"),
        Rule(
            "mode-given",
            lambda call: call.attr("separators") or call.attr("tokenexp"),
            "One of tokenexp and separators is set.",
        ),
        Rule(
            "one-mode",
            lambda call: not call.attrs.keys() >= {"separators", "tokenexp"},
            "Only one of tokenexp and separators should be set.",
            lenient=True,
        ),
        Rule(
            "pattern-syntax",
            lambda call: all(map(may_be_valid, call.attr("separators") or [call.attr("tokenexp")])),
            "Each pattern is a regular expression.",
        ),
        Assumption(
            "mincharnum-positive",
            lambda call: call.attr("mincharnum") > 0,
            "The schema does not say whether an empty string is a token.",
        ),
        flags("mark"),
    ],
    tokenizer,
)
