"""A baseline: the findings that a project has accepted, by signature. It holds no reproducer."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole

FORMAT = 1
LARGEST_FILE = 8 << 20
LONGEST_TEXT = 2000
_MARK = "onnxfuzz_baseline"


class Entry(NamedTuple):
    signature: str
    reason: str

    @property
    def operators(self) -> list[str]:
        return self.signature.partition(": ")[0].split("+")


class Baseline:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = {entry.signature: entry for entry in entries}

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_json(path, "baseline", LARGEST_FILE)
        version = document.get(_MARK)
        if type(version) is not int:
            raise OnnxfuzzError(f'{path} is not a baseline: it has no "{_MARK}". `onnxfuzz baseline accept` makes one.')
        if version > FORMAT:
            raise OnnxfuzzError(f"{path} has format {version}, and this onnxfuzz reads up to {FORMAT}. Upgrade it.")
        accepted = document.get("accepted")
        if not isinstance(accepted, list) or not all(isinstance(each, dict) for each in accepted):
            raise OnnxfuzzError(f'{path} is not a valid baseline: "accepted" must be a list of objects.')
        return cls(
            checked_entry(each.get("signature"), each.get("reason"), f"Entry {number} of {path}")
            for number, each in enumerate(accepted, 1)
        )

    def write(self, path: Path) -> None:
        """One sorted line for each entry, so that changes are easy to review and to merge."""
        lines = ",\n".join(f"  {json.dumps(entry._asdict())}" for entry in self.entries)
        text = f'{{\n "{_MARK}": {FORMAT},\n "accepted": [\n{lines}\n ]\n}}\n'
        if len(text) > LARGEST_FILE:
            raise OnnxfuzzError(f"{path} would be over the limit of {LARGEST_FILE >> 20} MB for a baseline.")
        write_whole(path, text)

    @property
    def entries(self) -> list[Entry]:
        return sorted(self._entries.values())

    def accepts(self, signature: str) -> bool:
        return signature in self._entries

    def reason(self, signature: str) -> str | None:
        """Why a signature is accepted, if it is."""
        entry = self._entries.get(signature)
        return entry.reason if entry else None

    def not_seen(self, signatures_seen: Iterable[str], operators_run: Iterable[str]) -> list[Entry]:
        """The entries that did not occur although their operators ran: fixed, or just not reached this time."""
        seen, run = set(signatures_seen), set(operators_run)
        return [entry for entry in self.entries if entry.signature not in seen and run.issuperset(entry.operators)]


def checked_entry(signature: object, reason: object, origin: str) -> Entry:
    for name, text in (("signature", signature), ("reason", reason)):
        if not isinstance(text, str) or not text.strip():
            raise OnnxfuzzError(f"{origin} has no {name}.")
        if len(text) > LONGEST_TEXT:
            raise OnnxfuzzError(f"{origin} has a {name} over the limit of {LONGEST_TEXT} characters.")
    assert isinstance(signature, str) and isinstance(reason, str)
    if signature.count(": ") < 2:
        raise OnnxfuzzError(f"{origin} has the signature {signature!r}, which is not `OPERATOR: VERDICT: CAUSE`.")
    # JSON can spell half a surrogate pair, which no report could be written with.
    return Entry(*(text.encode(errors="replace").decode() for text in (signature, reason)))


def read_json(path: Path, kind: str, largest: int) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(largest + 1)
        if len(content) > largest:
            raise OnnxfuzzError(f"{path} is over the limit of {largest >> 20} MB for a {kind}.")
        document = json.loads(content)
    except OSError as error:
        raise OnnxfuzzError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise OnnxfuzzError(f"{path} is not a valid {kind}: {error}.") from None
    if not isinstance(document, dict):
        raise OnnxfuzzError(f"{path} is not a valid {kind}: it must be a JSON object.")
    return document
