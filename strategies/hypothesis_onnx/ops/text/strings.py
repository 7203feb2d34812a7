"""StringConcat, RegexFullMatch, StringNormalizer and StringSplit."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, INT64, STRING, Array, Shape
from hypothesis_onnx.ops.text._patterns import compiled, draw_pattern, may_be_valid
from hypothesis_onnx.results import UnspecifiedError, fits
from hypothesis_onnx.rules import INPUTS_BROADCAST, Assumption, Refusable, Rule, flags, one_of
from hypothesis_onnx.shapes import broadcast, broadcastable_to

_TEXTS = (
    *("a", "b", "ab", "A", "a b", "the", "The", "abab", "aa", " ", " a  b ", "a,b", ",a,,b,", "a b c d ", "1.5", "42"),
    *("é", "É", "été à Köln", "Привет", "日本", "日本,語", "\N{GRINNING FACE}a", "The cat sat, on the mat.", "ab" * 9),
)
_RARE_TEXTS = ("", "a\tb", "a\nb")
_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@cache
def _texts(*, rare: bool) -> Array:
    texts = np.array(_TEXTS + _RARE_TEXTS * (2 * rare), STRING)
    return np.asarray(texts[np.random.default_rng(0).integers(len(texts), size=1021)])


def draw_texts(draw: Draw, shape: Shape, rare: float = 0.3) -> Array:
    return draw.window(_texts(rare=draw.chance(rare)), shape)


def input_strings(call: Call) -> list[str]:
    return list(call[0].ravel())


def padded_rows(rows: list[list[str]], shape: Shape, filler: str) -> Array:
    width = max(map(len, rows), default=0)
    return np.array([row + [filler] * (width - len(row)) for row in rows], STRING).reshape(*shape, width)


def string_concat_calls(draw: Draw) -> Call:
    shape = draw.shape(0, 3, limit=40)
    return draw.call(*[draw_texts(draw, broadcastable_to(draw, shape)) for _ in range(2)])


def string_concat(call: Call) -> Array:
    fits(broadcast(call[0].shape, call[1].shape) or (), STRING)
    return np.asarray(call[0] + call[1], STRING)


declare("StringConcat", string_concat_calls, [INPUTS_BROADCAST], string_concat)


def regex_full_match_calls(draw: Draw) -> Call:
    pattern = draw_pattern(draw, consuming=False)
    form = draw.choice(("{}", "{}", "{}", "^{}$", "(?s){}.*", r"\b{}", "(?i){}" if pattern.isascii() else "{}"))
    return draw.call(draw_texts(draw, draw.shape(0, 3, limit=40)), pattern=form.format(pattern))


def regex_full_match(call: Call) -> Array:
    matches = compiled(call.attr("pattern")).fullmatch
    return np.array([matches(text) is not None for text in input_strings(call)], BOOL).reshape(call[0].shape)


declare(
    "RegexFullMatch",
    regex_full_match_calls,
    [
        Assumption("pattern-given", lambda call: "pattern" in call.attrs, "pattern has no default."),
        Rule("pattern-syntax", lambda call: may_be_valid(call.attr("pattern")), "pattern must be valid RE2 syntax."),
    ],
    regex_full_match,
)


def string_normalizer_calls(draw: Draw) -> Call:
    count = draw.extent(low=1, high=17)
    texts = draw_texts(draw, draw.choice(((count,), (1, count))))
    stopwords = dict.fromkeys([*draw_texts(draw, (draw.integer(0, 3),)), draw.choice(("the", texts.flat[0]))])
    return draw.call(
        texts,
        case_change_action=draw.choice((None, *_CASE_CHANGES)),
        is_case_sensitive=draw.choice((None, 0, 1)),
        stopwords=draw.maybe(list(stopwords), 0.7),
        locale="C.UTF-8",
    )


def string_normalizer(call: Call) -> Array:
    stopwords, change = call.attr("stopwords", ()), _CASE_CHANGES[call.attr("case_change_action")]
    if any(len(text.upper()) != len(text) for text in (*input_strings(call), *stopwords)):
        raise UnspecifiedError("it depends on the locale whether a letter turns into two")
    fold = str if call.attr("is_case_sensitive") else str.lower
    dropped = {fold(word) for word in stopwords}
    kept = [change(text) for text in input_strings(call) if fold(text) not in dropped]
    return np.array(kept or [""], STRING).reshape(*call[0].shape[:-1], -1)


declare(
    "StringNormalizer",
    string_normalizer_calls,
    [
        Rule(
            "X-shape",
            lambda call: call[0].ndim and call[0].shape[:-1] in ((), (1,)),
            "This operator only accepts tensors of shape [C] and [1, C].",
        ),
        Refusable(
            "X-filled",
            lambda call: call[0].size,
            "The text does not mention an input without strings, and ONNX's shape inference refuses one.",
        ),
        one_of("case_change_action", *_CASE_CHANGES),
        flags("is_case_sensitive"),
        Assumption(
            "locale-installed",
            lambda call: call.attr("locale") == "C.UTF-8",
            "It depends on the machine which other locales exist, the default among them.",
        ),
    ],
    string_normalizer,
)


def string_split_calls(draw: Draw) -> Call:
    return draw.call(
        draw_texts(draw, draw.shape(0, 3, limit=20), rare=0.08),
        outputs=2,
        delimiter=draw.choice((None, ",", " ", "", "a", "ab", "é", "aa", ", ")),
        maxsplit=draw.choice((None, None, 1, 2, 0, 100)),
    )


def string_split(call: Call) -> tuple[Array, Array]:
    delimiter, limit = call.attr("delimiter") or None, call.attr("maxsplit", -1)
    rows = [(text if delimiter else text.strip()).split(delimiter, limit) for text in input_strings(call)]
    return padded_rows(rows, call[0].shape, ""), np.array([len(row) for row in rows], INT64).reshape(call[0].shape)


declare(
    "StringSplit",
    string_split_calls,
    [
        Refusable(
            "maxsplit-count",
            lambda call: call.attr("maxsplit", 0) >= 0,
            "The spec does not mention a negative maxsplit, which usually means no limit.",
        ),
        Assumption(
            "strings-filled",
            lambda call: not call.attr("delimiter") or all(input_strings(call)),
            "The spec does not say whether an empty string has one substring or none.",
        ),
    ],
    string_split,
)
