"""What a campaign with `--against` has seen differ between its two runtimes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hypothesis_onnx.case import Case
from onnxfuzz.files import write_whole
from onnxfuzz.store.casefile import case_text
from onnxfuzz.store.folder import CampaignFolder, file_stem, store_finding
from onnxfuzz.triage.comparison import FIXED, KINDS, REGRESSED, Change
from onnxfuzz.triage.finding import Finding


@dataclass
class Changed:
    kind: str
    summary: str
    path: Path  # of a case that shows it
    finding: Finding | None = None

    @property
    def record(self) -> dict[str, Any]:
        return {"kind": self.kind, "summary": self.summary, "path": str(self.path)}


class Changes:
    """One case is kept for each: regressions among the findings, and the rest in `fixed/` and `changed/`."""

    def __init__(self, folder: CampaignFolder) -> None:
        self._folder = folder
        self._seen: dict[object, Changed] = {}

    @property
    def all(self) -> list[Changed]:
        return sorted(self._seen.values(), key=lambda each: (KINDS.index(each.kind), each.summary))

    def add_finding(self, kind: str, finding: Finding) -> None:
        """A finding on one runtime only. The campaign stores a regression as it does any finding."""
        path = self._folder.path_of(finding) if kind == REGRESSED else self._folder.path / FIXED / f"{finding.id}.json"
        if kind == FIXED:
            store_finding(path, finding)
        self._seen[kind, finding.id] = Changed(kind, finding.signature, path, finding)

    def add(self, target: str, change: Change, case: Case) -> None:
        key = (target, *change[:3])
        if key not in self._seen:
            digest = hashlib.sha256(repr(key).encode()).hexdigest()[:8]
            path = self._folder.path / "changed" / f"{file_stem(target)}-{digest}.json"
            write_whole(path, case_text(case), private=True)
            summary = change.detail or f"{change.before} became {change.after}"
            self._seen[key] = Changed(change.kind, f"{target}: {summary}", path)
