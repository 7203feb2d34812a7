"""A file as a tree of messages, which can hold whatever its format can spell, be it valid or not.

No native code reads or writes such a tree. A message is never changed, so what is computed from it is kept with it.
"""

from typing import Any, NamedTuple

# The width in bits of each type of integer, and whether it has a sign.
INTEGERS = {
    "int64": (64, True),
    "uint64": (64, False),
    "int32": (32, True),
    "uint32": (32, False),
    "int8": (8, True),
    "uint8": (8, False),
}
_ZEROS = {**dict.fromkeys(INTEGERS, 0), "float": 0.0, "double": 0.0, "text": "", "bytes": b""}
# A larger or deeper file is not taken apart. Protobuf itself stops at a depth of 100.
MOST_MESSAGES, DEEPEST = 500_000, 110


class UndecodableError(ValueError):
    pass


class Field(NamedTuple):
    name: str
    number: int
    type: str
    repeated: bool
    kind: "Kind | None"  # if it holds messages


class Kind:
    def __init__(self, name: str) -> None:
        self.name = name
        self.fields: dict[str, Field] = {}
        self.by_number: dict[int, Field] = {}
        self.defaults: dict[str, Any] = {}

    def __call__(self, /, **fields: Any) -> "Message":
        message = Message(fields)
        message.kind = self
        return message


def kinds_of(**layouts: str) -> dict[str, Kind]:
    """A layout has `name:number:type` for each field, and a `*` after the type of a list."""
    kinds = {name: Kind(name) for name in layouts}
    for kind, layout in zip(kinds.values(), layouts.values()):
        for name, number, spelled in (each.split(":") for each in layout.split()):
            held = spelled.rstrip("*")
            field = Field(name, int(number), held, held != spelled, kinds.get(held))
            kind.fields[name] = kind.by_number[field.number] = field
            kind.defaults[name] = () if field.repeated else zero_of(field)
    return kinds


def zero_of(field: Field) -> Any:
    """The plainest value of a field, or of one entry of a list."""
    return _ZEROS[field.type] if field.kind is None else field.kind()


def wrapped(number: int, type_name: str) -> int:
    bits, signed = INTEGERS[type_name]
    half = signed << bits - 1
    return (number + half) % (1 << bits) - half


Path = tuple[tuple[str, int | None], ...]  # fields, each with the position in its list
Site = tuple[Path, "Message"]


class Message(dict[str, Any]):
    """The fields that are present. An absent one reads as empty, and lists are tuples."""

    kind: Kind
    encoded: bytes | None = None
    flaws: Any = None
    _sites: dict[str, list[Site]] | None = None

    def __missing__(self, name: str) -> Any:
        return self.kind.defaults[name]

    def but(self, /, **changes: Any) -> "Message":
        """A copy with other fields. None takes a field away."""
        changed = Message(self, **changes)
        changed.kind = self.kind
        for name, value in changes.items():
            if value is None:
                changed.pop(name)
        return changed

    def plus(self, /, **entries: Any) -> "Message":
        """A copy with one more entry at the end of these lists."""
        return self.but(**{name: (*self[name], entry) for name, entry in entries.items()})

    def at(self, path: Path) -> "Message":
        message = self
        for name, position in path:
            message = message[name] if position is None else message[name][position]
        return message

    def with_at(self, path: Path, new: "Message") -> "Message":
        if not path:
            return new
        (name, position), rest = path[0], path[1:]
        held = self[name]
        if position is None:
            return self.but(**{name: held.with_at(rest, new)})
        return self.but(**{name: replaced(held, position, held[position].with_at(rest, new))})

    @property
    def sites(self) -> dict[str, list[Site]]:
        """This message and all within it, by the name of their kind, the outermost first."""
        if self._sites is None:
            self._sites = {}
            # It stands in for itself, since a cycle would keep each tree until the collector runs.
            waiting: list[Site] = [((), self.but())]
            for site in waiting:
                path, message = site
                self._sites.setdefault(message.kind.name, []).append(site)
                for name, value in message.items():
                    if type(value) is Message:
                        waiting.append(((*path, (name, None)), value))
                    elif type(value) is tuple and value and type(value[0]) is Message:
                        waiting += [((*path, (name, at)), each) for at, each in enumerate(value)]
        return self._sites

    def all(self, kind: str) -> list["Message"]:
        return [message for _, message in self.sites.get(kind, ())]


def replaced(items: tuple[Any, ...], position: int, *new: Any) -> tuple[Any, ...]:
    """With no `new` entries, the one at this position is taken out."""
    return (*items[:position], *new, *items[position + 1 :])


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
