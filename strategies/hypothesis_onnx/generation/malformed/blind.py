"""Changes to any field or byte of a file, for what no rule names."""

import math
from functools import cache
from typing import Any

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.malformed.draft import VAST, Draft
from hypothesis_onnx.generation.malformed.message import INTEGERS, Field, Kind, Message, replaced, wrapped, zero_of

_NUMBERS = (0, 1, -1, 2, 3, 4, 7, 8, -2, -3, -4, 16, 64, 255, 65536, -(2**31), -(2**63), 2**32 - 1, *VAST)
_FLOATS = (0.0, -1.0, 1e30, -1e30, 1e-40, math.inf, math.nan, 0.5)
# How much likelier a change is in a message of these kinds than in another.
_WEIGHTS = {"Node": 8, "Attribute": 6, "Tensor": 5, "Graph": 4, "Function": 4, "SparseTensor": 3, "NodeEdge": 3}
_LONGEST_LIST = 64


@cache
def _all_fields(kind: Kind) -> list[Field]:
    return list(kind.fields.values())


@cache
def _weighted(kinds: tuple[str, ...]) -> list[str]:
    return [kind for kind in kinds for _ in range(_WEIGHTS.get(kind, 1))]


def change_field(draft: Draft, source: Message) -> None:
    """`source` is the draft's root, or what that was made from. Values are borrowed from it."""
    path, message = draft.pick(draft.choice(_weighted(tuple(draft.root.sites))))
    is_present = bool(message) and draft.chance(0.85)
    field = message.kind.fields[draft.choice(list(message))] if is_present else draft.choice(_all_fields(message.kind))
    old, pick = message[field.name], draft.fraction()
    if is_present and pick < 0.15:
        new = None
    elif not field.repeated:
        new = _other(draft, source, message, field, old)
    elif not old:
        new = (_other(draft, source, message, field, zero_of(field)),)
    else:
        at = draft.position(old)
        if pick < 0.65:
            new = replaced(old, at, *[_other(draft, source, message, field, old[at]), old[at]][: 1 + (pick < 0.25)])
        else:
            longer = (old * 3)[:_LONGEST_LIST]
            new = draft.choice((replaced(old, at), old[:-1], (), old[::-1], (*old, old[at]), old[:1], longer))
    draft.put(path, message.but(**{field.name: new}))


def _other(draft: Draft, source: Message, message: Message, field: Field, old: Any) -> Any:
    if field.kind:
        others = source.sites.get(field.kind.name)
        return draft.choice(others)[1] if others and draft.chance(0.7) else field.kind()
    if field.type in INTEGERS:
        near = (old + 1, old - 1, -old, 2 * old, draft.integer(-6, 26), draft.integer(0, 5))
        return wrapped(draft.choice(near if draft.chance(0.6) else _NUMBERS), field.type)
    if field.type == "bytes":
        return _other_data(draft, old)
    if field.type != "text":
        return draft.choice(_FLOATS)
    # A name is most telling where another of its sort stands.
    kin = draft.choice(source.sites.get(message.kind.name) or [((), message)])[1]
    holder = kin if draft.chance(0.8) else draft.choice(source.sites.get("Node") or [((), message)])[1]
    name = field.name if holder is kin and draft.chance(0.8) else draft.choice(_all_fields(holder.kind)).name
    found = holder[name]
    text = draft.choice(found) if type(found) is tuple and found else found
    return text if type(text) is str and text != old else draft.choice(("", "", old + "x", old[:-1]))


def _other_data(choices: Choices, data: bytes) -> bytes:
    """Most tensors that a loader reads hold integers of eight bytes."""
    if len(data) < 8 or choices.chance(0.2):
        return choices.choice((data[:-1], data + data, b"", b"\xff" * len(data), bytes(len(data))))
    at = 8 * choices.integer(0, min(len(data) // 8, 8) - 1)
    return data[:at] + (choices.choice(_NUMBERS) % 2**64).to_bytes(8, "little") + data[at + 8 :]


def change_bytes(choices: Choices, content: bytes) -> bytes:
    data = bytearray(content)
    for _ in range(choices.choice((1, 1, 2, 4))):
        at, pick = choices.integer(0, max(len(data) - 1, 0)), choices.fraction()
        if pick < 0.9 and data:
            data[at] = choices.choice((data[at] ^ 1 << choices.integer(0, 7), data[at] + 1 & 255, 0, 255, 127))
        else:
            data[at : at + choices.integer(0, 8)] = data[at // 2 :][: choices.integer(0, 8)]
    return bytes(data)
