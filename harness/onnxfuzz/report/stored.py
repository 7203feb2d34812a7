"""Read a campaign's folder. It may come from a stranger, so every part is checked and none stops the rest."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS
from onnxfuzz.native.reach import Count, FileReach, Reach
from onnxfuzz.report.published import lost_features
from onnxfuzz.report.summary import excused, standing
from onnxfuzz.report.text import plural
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.casefile.reading import LARGEST_FILE
from onnxfuzz.store.folder import FOLDER_FORMAT, CampaignFolder
from onnxfuzz.store.gate import Gate
from onnxfuzz.store.records import read_finding
from onnxfuzz.triage.defects import Defect, defects_of
from onnxfuzz.triage.finding import Finding

Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Moment(Struct):
    seconds: Seconds
    cases: Count
    blocks: Count
    findings: Count


class Row(Struct, array_like=True, gc=False):
    operator: str
    opset: Count
    type: str
    verdict: str
    rule: str | None
    cases: Count


class Listed(Struct):
    id: str
    accepted: bool = False
    path: str = ""


class NotSeen(Struct):
    signature: str
    reason: str
    ops: list[str] = []
    verdict: str = ""


class Gap(Struct):
    operator: str
    gap: str
    cases: Count


class Change(Struct):
    kind: str
    summary: str
    path: str


class Fixed(Struct):
    id: str
    title: str
    runtime: str


class Summary(Struct):
    """The parts of `campaign.json` that a report shows."""

    runtime: str
    provider: str
    runtime_arguments: list[str]
    engine: str
    seed: int
    interrupted: bool
    seconds: Seconds
    cases: Count
    verdicts: dict[str, Count]
    operators: dict[str, dict[str, Count]]
    findings: list[Listed]
    unconfirmed: Count
    blocks: Count
    kernels: Count
    kernels_run: Count
    never_accepted: list[str]
    faults: dict[str, str]
    timeline: list[Moment]
    rows: list[Row]
    operators_in_graphs: list[str] = []
    not_seen: list[NotSeen] = []
    reasons: list[str] = []
    checks_off: dict[str, str] = {}
    cpus: list[str] = []
    against: str | None = None
    changes: list[Change] = []
    fixed: list[Fixed] = []
    gaps: list[Gap] = []
    aimed_at: list[FileReach] = []
    reach: Reach | None = None
    points: str = ""  # those that were reached, packed
    allowed: dict[str, dict[str, list[str]]] = {}  # by operator and opset, the types of the first input

    @property
    def operators_tried(self) -> set[str]:
        return {name for name in self.operators if not name.startswith(GRAPHS)} | set(self.operators_in_graphs)


class _Table(Struct):
    columns: list[str]
    rows: list[list[Any]]


@dataclass
class StoredCampaign:
    folder: CampaignFolder
    summary: Summary | None = None
    findings: list[Finding] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)  # the ids in campaign.json
    accepted: set[str] = field(default_factory=set)  # the ids that a baseline accepts
    errors: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "StoredCampaign":
        stored = cls(folder := CampaignFolder(path))
        if not (folder.summary.exists() or folder.findings.is_dir()):
            why = "it has neither campaign.json nor findings/" if path.exists() else "it does not exist"
            raise OnnxfuzzError(f"{path} is not a campaign's folder: {why}.")
        if folder.summary.exists():
            try:
                stored.summary = read_summary(folder.summary)
            except OnnxfuzzError as error:
                stored.errors[folder.summary] = str(error)
        paths = folder.stored_findings()
        for each in paths:
            try:
                _require_file(each)
                stored.findings.append(read_finding(each))
            except OnnxfuzzError as error:
                stored.errors[each] = str(error)
        if summary := stored.summary:
            stored.listed = {each.id for each in summary.findings}
            stored.accepted = {each.id for each in summary.findings if each.accepted}
        for missing in sorted(stored.listed - {each.stem for each in paths}):
            stored.errors[folder.findings / f"{missing}.json"] = f"{missing} is in campaign.json but not in findings/."
        return stored

    def apply(self, baseline: Baseline) -> None:
        """In place of the one that the campaign ran with."""
        gate, compared = Gate(baseline), bool(self.summary and self.summary.against)
        self.accepted = {
            each.id
            for each in self.findings
            if excused(each, gate, compared=compared and each.id in self.listed)["accepted"]
        }
        if self.summary:
            absent = gate.not_seen(self.findings, self.summary.operators_tried)
            self.summary.not_seen = msgspec.convert(absent, list[NotSeen])

    @cached_property
    def defects(self) -> list[Defect]:
        return defects_of(self.findings)

    def as_result(self) -> dict[str, Any]:
        """In the form of `run --json`, with every finding in the folder."""
        result: dict[str, Any] = {"runtime": "", "verdicts": {}, "operators": {}}
        if self.summary:
            result = msgspec.to_builtins(msgspec.structs.replace(self.summary, rows=[], allowed={}, reach=None))
        paths = {each.id: each.path for each in self.summary.findings} if self.summary else {}
        result["findings"] = [
            each.record | {"defect": defect.id, "accepted": each.id in self.accepted, "path": paths.get(each.id)}
            for defect in self.defects
            for each in defect.findings
        ]
        result["defects"] = [
            defect.record | {"accepted": all(each.id in self.accepted for each in defect.findings)}
            for defect in self.defects
        ]
        result["errors"] = [{"path": str(path), "error": "It is missing or damaged."} for path in self.errors]
        fails = any(not each["accepted"] for each in result["findings"]) or bool(lost_features(result))
        return result | standing(fails, self._shortfalls())

    def _shortfalls(self) -> Iterator[str]:
        if self.errors:
            yield f"{plural(len(self.errors), 'file')} could not be read."
        if self.summary is None:
            yield "The folder has no readable campaign.json, so nothing says that its campaign ended."
        elif self.summary.reasons:
            yield from self.summary.reasons
        elif self.summary.interrupted or not self.summary.cases:  # release 0.1 stored no reasons
            yield "The campaign was interrupted, or judged no case."


def _require_file(path: Path) -> None:
    """Reading a pipe or a device might never end."""
    if not path.is_file():
        raise OnnxfuzzError(f"{path} is not a regular file.")


def read_summary(path: Path) -> Summary:
    _require_file(path)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"it is over the limit of {LARGEST_FILE >> 20} MB")
        document = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
        if (version := document.get("onnxfuzz_campaign")) != FOLDER_FORMAT:
            raise ValueError(f"it has format {version!r:.20}, and this onnxfuzz reads format {FOLDER_FORMAT}")
        return msgspec.convert(document | {"rows": _rows(msgspec.convert(document, _Table))}, Summary)
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = str(error)
    raise OnnxfuzzError(f"Cannot read {path}: {cause}.")


def _rows(table: _Table) -> list[list[Any]]:
    if set(Row.__struct_fields__) - set(table.columns) or set(map(len, table.rows)) - {len(table.columns)}:
        raise ValueError(f"each row must fill the columns, which must include {', '.join(Row.__struct_fields__)}")
    positions = [table.columns.index(name) for name in Row.__struct_fields__]
    return [[row[position] for position in positions] for row in table.rows]
