"""A flatbuffer to a tree of messages and back. Whatever a tree holds, what is written passes the verifier."""

import struct
from functools import cache
from typing import Any

from hypothesis_onnx.generation.malformed.message import (
    MOST_MESSAGES,
    Field,
    Kind,
    Message,
    UndecodableError,
    bytes_of,
    text_of,
)

_LETTERS = {"int64": "q", "int32": "i", "uint32": "I", "int8": "b", "uint8": "B", "float": "f"}
# These hold structs of three integers, which a tree has one after another.
_TRIPLES = ("input_edges", "output_edges")
_DEEPEST = 70  # the verifier stops at 64
_CELL = 8
_OFFSET = struct.Struct("<I")


def encode(root: Message, identifier: bytes) -> bytes:
    return _OFFSET.pack(_CELL + _table_start(root.kind)) + identifier + _table(root)


@cache
def _table_start(kind: Kind) -> int:
    return len(_padded(bytes(6 + 2 * max(kind.by_number))))


@cache
def _members(kind: Kind, slot: int) -> list[Field]:
    """Fields that share a slot are a union. The slot before says which of them is there, counting from 1."""
    return [field for field in kind.fields.values() if field.number == slot]


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _CELL)


def _table(message: Message) -> bytes:
    """The vtable, a cell for each field, and then what the cells point to. It can lie at any multiple of a cell."""
    if message.encoded is None:
        kind, start = message.kind, _table_start(message.kind)
        slots: dict[int, tuple[Field | None, Any]] = {}
        for name, value in message.items():
            field = kind.fields[name]
            slots[field.number] = field, value
            if len(members := _members(kind, field.number)) > 1:
                slots[field.number - 1] = None, members.index(field) + 1
        size = _CELL * (len(slots) + 1)
        places, cells, tails, end = [0] * (start // 2 - 2), [struct.pack("<q", start)], [], size
        for slot, (held, value) in slots.items():
            places[slot] = place = _CELL * len(cells)
            if held is None or (held.type in _LETTERS and not held.repeated):
                cells.append(_padded(struct.pack(f"<{_LETTERS[held.type] if held else 'B'}", value)))
            else:
                tail, entry = _vector(held, value) if held.repeated else _object(held, value)
                cells.append(struct.pack("<Q", end + entry - place))
                tails.append(tail)
                end += len(tail)
        message.encoded = b"".join([struct.pack(f"<{start // 2}H", start, size, *places), *cells, *tails])
    return message.encoded


def _object(field: Field, value: Any) -> tuple[bytes, int]:
    """Its bytes, and where in them an offset must point."""
    if field.kind:
        return _table(value), _table_start(field.kind)
    data = bytes_of(value) if field.type == "text" else value
    return _counted(len(data), data + b"\0")


def _counted(count: int, data: bytes) -> tuple[bytes, int]:
    return struct.pack("<4xI", count) + _padded(data), 4


def _vector(field: Field, values: tuple[Any, ...]) -> tuple[bytes, int]:
    if field.type in _LETTERS:
        count = len(values) // 3 if field.name in _TRIPLES else len(values)
        return _counted(count, struct.pack(f"<{len(values)}{_LETTERS[field.type]}", *values))
    offsets, tails, end = [], [], -(-4 * len(values) // _CELL) * _CELL
    for position, value in enumerate(values):
        tail, entry = _object(field, value)
        offsets.append(end + entry - 4 * position)
        tails.append(tail)
        end += len(tail)
    head, entry = _counted(len(values), struct.pack(f"<{len(values)}I", *offsets))
    return b"".join([head, *tails]), entry


def decode(content: bytes, kind: Kind) -> Message:
    """Raises UndecodableError."""
    try:
        return _Decoder(content).table(kind, _OFFSET.unpack_from(content)[0], 0)
    except struct.error:
        raise UndecodableError("an offset leads out of it") from None


class _Decoder:
    """Many offsets may point to one object, so the work is bounded by a count and not by the file's size."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._objects, self._room = min(MOST_MESSAGES, len(content)) * 4, 4 * len(content) + (1 << 20)

    def _read(self, letters: str, at: int) -> tuple[Any, ...]:
        if at < 0:
            raise struct.error
        return struct.unpack_from(f"<{letters}", self._content, at)

    def table(self, kind: Kind, at: int, depth: int) -> Message:
        vtable = at - self._read("i", at)[0]
        slots = min(max(self._read("H", vtable)[0] // 2 - 2, 0), max(kind.by_number) + 1)
        places = self._read(f"{slots}H", vtable + 4)
        message = kind()
        for slot, place in enumerate(places):
            members = _members(kind, slot) if place else []
            if len(members) > 1:
                tag = self._read("B", at + places[slot - 1])[0] if places[slot - 1] else 0
                members = members[tag - 1 : tag]
            for field in members:
                is_scalar = field.type in _LETTERS and not field.repeated
                message[field.name] = (
                    self._read(_LETTERS[field.type], at + place)[0]
                    if is_scalar
                    else self._follow(field, at + place, depth, is_list=field.repeated)
                )
        return message

    def _follow(self, field: Field, cell: int, depth: int, *, is_list: bool) -> Any:
        self._objects -= 1
        if self._objects < 0 or depth > _DEEPEST:
            raise UndecodableError("it has too many parts")
        at = cell + self._read("I", cell)[0]
        if field.kind and not is_list:
            return self.table(field.kind, at, depth + 1)
        count = self._read("I", at)[0] * (3 if field.name in _TRIPLES else 1)
        self._room -= count
        if self._room < 0:
            raise UndecodableError("it has too many parts")
        if not is_list:
            data = self._read(f"{count}s", at + 4)[0]
            return text_of(data) if field.type == "text" else data
        if field.type in _LETTERS:
            return self._read(f"{count}{_LETTERS[field.type]}", at + 4)
        return tuple([self._follow(field, at + 4 * each, depth, is_list=False) for each in range(1, count + 1)])
