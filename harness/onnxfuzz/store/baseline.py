"""A baseline: the findings that a project has accepted, by signature. It holds no reproducer."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.oracle.verdict import FINDINGS, Verdict

FORMAT = 1
LARGEST_FILE = 8 << 20
LONGEST_TEXT = 2000
_MARK = "onnxfuzz_baseline"
# Which of these a stray access ends in depends on what lies beside the tensor.
_SAME_FAULT = (Verdict.OUT_OF_BOUNDS, Verdict.CRASH)
# These causes say only what was expected of a case, so two verdicts with one of them are two defects.
_NO_RULE = ("valid", "oversized", "unspecified")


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

    def lists(self, signature: str) -> bool:
        return signature in self._entries

    def accepts(self, signature: str) -> bool:
        return self.reason(signature) is not None

    def reason(self, signature: str) -> str | None:
        """Why a signature is accepted, if it is."""
        return next((self._entries[each].reason for each in _covering(signature) if each in self._entries), None)

    def not_seen(self, signatures_seen: Iterable[str], operators_run: Iterable[str]) -> list[Entry]:
        """The entries that did not occur although their operators ran: fixed, or just not reached this time."""
        seen = {each for signature in signatures_seen for each in _covering(signature, or_worse=False)}
        run = set(operators_run)
        return [entry for entry in self.entries if entry.signature not in seen and run.issuperset(entry.operators)]


def against_baseline(
    findings: list[dict[str, Any]], baseline: Baseline | None, operators_run: Iterable[str]
) -> dict[str, Any]:
    """Mark each finding's record as accepted or not, and return what else a result says of the baseline."""
    if baseline is None:
        return {}
    for finding in findings:
        finding["accepted"] = baseline.accepts(finding["signature"])
    gone = baseline.not_seen([finding["signature"] for finding in findings], operators_run)
    return {"not_seen": [entry._asdict() for entry in gone]}


def _covering(signature: str, *, or_worse: bool = True) -> list[str]:
    """The signatures that accept this one, itself first.

    One missing check gives a crash, a hang or a result, as the values fall. So accepting a broken rule's verdict
    accepts its milder ones, and never a worse one.
    """
    operators, _, rest = signature.partition(": ")
    verdict, _, cause = rest.partition(": ")
    verdicts = list(_SAME_FAULT if verdict in _SAME_FAULT else ())
    if or_worse and verdict in FINDINGS and cause.partition(",")[0] not in _NO_RULE:
        verdicts += FINDINGS[: FINDINGS.index(verdict)]
    return [signature, *(f"{operators}: {each}: {cause}" for each in verdicts)]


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
