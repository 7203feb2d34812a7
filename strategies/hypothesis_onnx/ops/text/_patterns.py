"""Regular expressions in the part of RE2's syntax that Python's `re` reads alike and matches quickly."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.results import UnspecifiedError

_ATOMS = ("a", "b", " ", ".", "[ab]", "[^a]", "[a-z]", r"\w", r"\d", r"\s", r"\W", r"\.", "é", "日", ",", "(ab)")
# What RE2 spells differently.
_TRANSLATIONS = {"[[:alpha:]]": "[A-Za-z]", r"\pL": r"(?u:[^\W\d_])"}
_CHOICES = ("(a|ab)", "(?:the|b|A)")

_LITERAL = r"[\w ,#@\-]"
_ATOM = rf"{_LITERAL}|\.|\\[dDwWsS.]|\\pL|\[\[:alpha:\]\]|\[\^?(?:[\w.,]|\\[dw\-]|a-z|A-Z|0-9)+-?\]|\(\w+\)"
_OPTION = r"(?:\w+|\\W|\^|\$)"
_REPEAT = r"[*+?]\??|\{(?:2|1,3|2,|0,[1-9]\d?)\}"
# A repeated choice or repetition would backtrack exponentially.
_PIECE = rf"(?:{_ATOM})(?:{_REPEAT})?|\((?:\?:)?{_OPTION}(?:\|{_OPTION})+\)\??|\||\\b"
_COMMON_SYNTAX = rf"(?:\(\?[is]\))?\^?(?:{_PIECE})*\$?"


def draw_pattern(draw: Choices, *, consuming: bool) -> str:
    """A pattern; one that is `consuming` never matches the empty string."""
    pieces = []
    for position in range(draw.choice((1, 1, 2, 3))):
        repeats = ("", "+", "+", "{2}", "{1,3}") + (() if consuming and not position else ("*", "*", "?", "*?"))
        if draw.chance(0.1):
            pieces.append(draw.choice(_CHOICES))
        else:
            atom = draw.choice(tuple(_TRANSLATIONS)) if draw.chance(0.03) else draw.choice(_ATOMS)
            pieces.append(atom + (draw.choice(repeats) if atom != r"\pL" else "+"))
    return "".join(pieces) + ("|" + draw.choice(_ATOMS) if draw.chance(0.15) else "")


def may_be_valid(pattern: str) -> bool:
    """False for plain errors: a repetition of nothing, a trailing backslash, or a class that is never closed."""
    plain = re.sub(r"\\.", "x", pattern, flags=re.DOTALL)
    unclosed = plain.rfind("[") > plain.rfind("]")
    return r"\Q" in pattern or not (plain.startswith(("*", "+", "?")) or plain.endswith("\\") or unclosed)


@lru_cache(maxsize=2048)
def compiled(pattern: str) -> re.Pattern[str]:
    repeats = sum(map(pattern.count, ("*", "+", "{")))
    folds_beyond_ascii = pattern.startswith("(?i)") and not pattern.isascii()
    if len(pattern) > 120 or repeats > 4 or folds_beyond_ascii or not re.fullmatch(_COMMON_SYNTAX, pattern):
        raise UnspecifiedError("the pattern goes beyond the syntax that the reference reads")
    for theirs, ours in _TRANSLATIONS.items():
        pattern = pattern.replace(theirs, ours)
    # Python's $ also matches before a final line break.
    return re.compile(pattern.replace("$", r"\Z"), re.ASCII)


def longest_matches(pattern: str, text: str, shortest: int = 1) -> Iterator[tuple[int, int]]:
    """The spans of leftmost-longest matches, as POSIX defines them, that have at least `shortest` characters."""
    expression, position = compiled(pattern), 0
    if expression.fullmatch("") or any(anchor in pattern for anchor in ("$", r"\b", "|^", "(^")):
        raise UnspecifiedError("the schema gives no meaning to a match of nothing")
    while match := expression.search(text, position):
        start = match.start()
        end = next(end for end in range(len(text), match.end() - 1, -1) if expression.fullmatch(text, start, end))
        position = start + 1
        if end - start >= shortest:
            position = end
            yield start, end
