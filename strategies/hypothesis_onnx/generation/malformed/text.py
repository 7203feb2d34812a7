"""A tree of messages as text, much as protobuf prints one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hypothesis_onnx.generation.malformed.message import Message

_WIDTH, _MOST_LINES, _MOST_ITEMS, _LONGEST_TEXT = 110, 80, 16, 60


def lines_of(message: Message) -> list[str]:
    """They hold only printable ASCII."""
    lines = list(islice(_lines(message, ""), _MOST_LINES + 1))
    return [*lines[:_MOST_LINES], *["..."] * (len(lines) > _MOST_LINES)]


def _entries(message: Message) -> Iterator[tuple[str, Any]]:
    for name, field in message.kind.fields.items():
        if name in message:
            yield from ((name, each) for each in (message[name] if field.kind and field.repeated else [message[name]]))


def _lines(message: Message, indent: str) -> Iterator[str]:
    for name, value in _entries(message):
        line = _inline(name, value, _WIDTH - len(indent))
        if line:
            yield indent + line
        else:
            yield f"{indent}{name} {{"
            yield from _lines(value, indent + "  ")
            yield f"{indent}}}"


def _inline(name: str, value: Any, room: int) -> str | None:
    """None for a message that needs more room."""
    if type(value) is not Message:
        return f"{name}: {_value(value)}"
    parts = []
    room -= len(name) + 3
    for entry in _entries(value):
        part = _inline(*entry, room) if room > 0 else None
        if part is None or (room := room - len(part) - 1) < 0:
            return None
        parts.append(part)
    return f"{name} {{{' '.join(parts)}}}"


def _value(value: Any) -> str:
    if type(value) is tuple:
        more = [f"... {len(value):,} in all"] * (len(value) > _MOST_ITEMS)
        return f"[{', '.join([*map(_value, value[:_MOST_ITEMS]), *more])}]"
    if type(value) is bytes:
        return f"<{len(value):,} bytes {value[:_MOST_ITEMS].hex()}{'...' * (len(value) > _MOST_ITEMS)}>"
    if type(value) is str and len(value) > _LONGEST_TEXT:
        return f"{value[:10]!a}...{value[-40:]!a}"
    return f"{value:.7g}" if type(value) is float else ascii(value)
