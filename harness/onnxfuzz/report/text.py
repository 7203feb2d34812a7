"""Strangers' text, made fit to show."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """One line, in which each character that would not show as itself is spelled as in Python."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], limit: int) -> str:
    every = list(names)
    return ", ".join(every[:limit]) + f" and {len(every) - limit:,} more" * (len(every) > limit)
