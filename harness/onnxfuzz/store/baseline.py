"""A baseline: the findings that a project has accepted, and what they were accepted on. It holds no reproducer."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, Verdict
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.targets.cpus import SATURATION
from onnxfuzz.triage.finding import Finding

FORMAT = 2
DEFAULT_NAME = "onnxfuzz-baseline.json"
LARGEST_FILE = 8 << 20
LONGEST_TEXT = 2000
_MARK = "onnxfuzz_baseline"
# Format 1 cut the words of a refusal at this length, less any space at the end, and one cause in mid-sentence.
_CUT_AT, _RENAMED = 59, {": wrote to its": ": wrote to an input"}


class Entry(NamedTuple):
    signature: str
    reason: str
    releases: tuple[str, ...] = ()  # that it was accepted on
    defects: tuple[str, ...] = ()  # that were seen under this signature

    @property
    def parts(self) -> list[str]:
        """The operators, the verdict and the cause. This is the one place where a signature is syntax."""
        return self.signature.split(": ", 2)

    def joined(self, other: "Entry") -> "Entry":
        """With its own reason, and all that either was accepted on."""
        releases, defects = (tuple(sorted({*mine, *theirs})) for mine, theirs in zip(self[2:], other[2:]))
        return self._replace(releases=releases, defects=defects)

    def covers(self, finding: Finding, *, or_milder: bool = True) -> bool:
        """One missing check gives a crash, a hang or a result, as the values fall.

        So an entry for a broken rule covers that rule's milder verdicts too, and never a worse one.
        """
        _, verdict, cause = self.parts
        seen = finding.cause + f", by {finding.blamed}" * bool(finding.blamed)
        if cause != seen and not (len(cause) >= _CUT_AT and _starts_alike(seen, cause)):
            return False
        if verdict == finding.verdict or (verdict in FATAL and finding.verdict in FATAL):
            return True
        return bool(or_milder and finding.rule) and verdict in FINDINGS[: FINDINGS.index(finding.verdict)]


def _starts_alike(seen: str, listed: str) -> bool:
    (words, _, blamed), (start, _, listed_blame) = seen.partition(", by "), listed.partition(", by ")
    return words.startswith(start) and blamed == listed_blame


class Baseline:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: dict[str, Entry] = {}
        for entry in entries:
            self._entries[entry.signature] = self._entries.get(entry.signature, entry).joined(entry)
        self._by_operators = defaultdict(list)
        for entry in self.entries:
            self._by_operators[entry.parts[0]].append(entry)

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_json(path, "baseline", LARGEST_FILE)
        version = document.get(_MARK)
        if version is not None and type(version) is not int:
            raise OnnxfuzzError(f'{path} is not a valid baseline: "{_MARK}" must be an integer, such as {FORMAT}.')
        if version is None:
            raise OnnxfuzzError(f'{path} is not a baseline: it has no "{_MARK}". `onnxfuzz baseline accept` makes one.')
        if version > FORMAT:
            raise OnnxfuzzError(f"{path} has format {version}, and this onnxfuzz reads up to {FORMAT}. Upgrade it.")
        accepted = document.get("accepted")
        if not isinstance(accepted, list) or not all(isinstance(each, dict) for each in accepted):
            raise OnnxfuzzError(f'{path} is not a valid baseline: "accepted" must be a list of objects.')
        return cls(checked_entry(each, f"Entry {number} of {path}") for number, each in enumerate(accepted, 1))

    def write(self, path: Path) -> None:
        """One sorted line for each entry, so that changes are easy to review and to merge."""
        entries = ({key: value for key, value in entry._asdict().items() if value} for entry in self.entries)
        lines = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
        text = f'{{\n "{_MARK}": {FORMAT},\n "accepted": [\n{lines}\n ]\n}}\n'
        if len(text) > LARGEST_FILE:
            raise OnnxfuzzError(f"{path} would be over the limit of {LARGEST_FILE >> 20} MB for a baseline.")
        write_whole(path, text)

    @property
    def entries(self) -> list[Entry]:
        return sorted(self._entries.values())

    def lists(self, signature: str) -> bool:
        return signature in self._entries

    def covering(self, finding: Finding, *, or_milder: bool = True) -> list[Entry]:
        """The entries that could accept a finding. A `Gate` says whether one does."""
        # A documented deviation is accepted for every operator at once.
        listed = (
            self.entries if finding.cause == SATURATION else self._by_operators.get("+".join(sorted(finding.ops)), ())
        )
        return [entry for entry in listed if entry.covers(finding, or_milder=or_milder)]

    def not_seen(self, findings: Iterable[Finding], operators_run: Iterable[str]) -> list[Entry]:
        """The entries that did not occur although their operators ran: fixed, or just not reached this time."""
        seen = {entry for finding in findings for entry in self.covering(finding, or_milder=False)}
        run = set(operators_run)
        return [entry for entry in self.entries if entry not in seen and run.issuperset(entry.parts[0].split("+"))]


def checked_entry(given: dict[str, Any], origin: str) -> Entry:
    texts = []
    for name in ("signature", "reason"):
        text = given.get(name)
        if not isinstance(text, str) or not text.strip():
            raise OnnxfuzzError(f"{origin} has no {name}.")
        if len(text) > LONGEST_TEXT:
            raise OnnxfuzzError(f"{origin} has a {name} over the limit of {LONGEST_TEXT} characters.")
        # JSON can spell half a surrogate pair, which no report could be written with.
        texts.append(text.encode(errors="replace").decode())
    signature = texts[0].strip(" ")
    for old, new in _RENAMED.items():
        signature = signature.removesuffix(old) + new * signature.endswith(old)
    releases, defects = lists = given.get("releases", []), given.get("defects", [])
    if not all(isinstance(each, list) and all(isinstance(item, str) for item in each) for each in lists):
        raise OnnxfuzzError(f'{origin} must have lists of strings as its "releases" and "defects".')
    # A stranger's file never gets to name an interpreter.
    if other := [each for each in releases if not RELEASE.fullmatch(each)]:
        raise OnnxfuzzError(f"{origin} names {other[0]!r:.40}, which is not a release such as 1.24.4.")
    entry = Entry(signature, texts[1], tuple(releases), tuple(defects))
    if len(entry.parts) < 3 or entry.parts[1] not in tuple(Verdict):
        raise OnnxfuzzError(f"{origin} has the signature {signature!r}, which is not `OPERATOR: VERDICT: CAUSE`.")
    return entry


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
