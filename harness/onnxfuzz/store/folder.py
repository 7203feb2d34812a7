"""A campaign's folder: `findings/`, `coverage/` and `campaign.json`."""

import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.store.casefile import case_text
from onnxfuzz.triage.finding import Finding

FOLDER_FORMAT = 1


class CampaignFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.findings = path / "findings"
        self.coverage = path / "coverage"
        self.summary = path / "campaign.json"

    def prepare(self) -> None:
        """Fail now, rather than at the first finding, if nothing can be stored."""
        try:
            for folder in (self.findings, self.coverage):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OnnxfuzzError(f"Cannot write to the folder {self.path}: {error.strerror}.") from None
        ignore = self.path / ".gitignore"
        if not ignore.exists() and {each.name for each in self.path.iterdir()} == {"findings", "coverage"}:
            write_whole(ignore, "# Findings may be undisclosed vulnerabilities.\n*\n")

    def path_of(self, finding: Finding) -> Path:
        return self.findings / f"{finding.id}.json"

    def store_finding(self, finding: Finding) -> None:
        write_whole(self.path_of(finding), finding_text(finding), durable=True)

    def store_coverage(self, target: str, fingerprint: int, text: str) -> Path:
        path = self.coverage / f"{file_stem(target)}-{fingerprint:08x}.json"
        write_whole(path, text)
        return path

    def store_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, json.dumps({"onnxfuzz_campaign": FOLDER_FORMAT, **summary}))

    def stored_findings(self) -> list[Path]:
        return sorted(self.findings.glob("*.json"))

    def stored_coverage(self) -> dict[str, list[Path]]:
        """By the `file_stem` of their target."""
        paths = defaultdict(list)
        for path in sorted(self.coverage.glob("*.json")):
            paths[path.stem.rpartition("-")[0]].append(path)
        return paths


def finding_text(finding: Finding) -> str:
    return case_text(finding.case, finding.record)


def file_stem(target: str) -> str:
    return re.sub(r"[^\w.]+", ".", target, flags=re.ASCII)
