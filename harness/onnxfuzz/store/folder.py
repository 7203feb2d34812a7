"""A campaign's folder. All that it holds may show a crash, so it is private and stays out of git."""

import json
import re
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import keep_out_of_git, write_whole
from onnxfuzz.store.casefile import CaseFileError, case_text, read_case
from onnxfuzz.triage.finding import Finding

FOLDER_FORMAT = 1
_ENTRIES = (
    *("findings", "coverage", "unconfirmed", "fixed", "changed", "exports", "hypothesis", "libfuzzer"),
    *("campaign.json", "report.html"),
)


class CampaignFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.findings = path / "findings"
        self.coverage = path / "coverage"
        self.unconfirmed = path / "unconfirmed"
        self.summary = path / "campaign.json"

    def prepare(self) -> None:
        """Fail now, rather than at the first finding, if nothing can be stored."""
        try:
            for folder in (self.findings, self.coverage):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            is_shared = any(each.name not in _ENTRIES for each in self.path.iterdir())
            keep_out_of_git(self.path, *(_ENTRIES if is_shared else ()))
        except OSError as error:
            raise OnnxfuzzError(f"Cannot write to the folder {self.path}: {error.strerror}.") from None

    def path_of(self, finding: Finding) -> Path:
        return self.findings / f"{finding.id}.json"

    def store_finding(self, finding: Finding) -> None:
        store_finding(self.path_of(finding), finding)

    def store_coverage(self, target: str, fingerprint: int, text: str) -> Path:
        path = self.coverage / f"{file_stem(target)}-{fingerprint:08x}.json"
        write_whole(path, text, private=True)
        return path

    def store_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, json.dumps({"onnxfuzz_campaign": FOLDER_FORMAT, **summary}), private=True)

    def stored_findings(self) -> list[Path]:
        return sorted(self.findings.glob("*.json"))

    def stored_coverage(self) -> dict[str, list[Path]]:
        """By the `file_stem` of their target."""
        paths = defaultdict(list)
        for path in sorted(self.coverage.glob("*.json")):
            paths[path.stem.rpartition("-")[0]].append(path)
        return paths


def store_finding(path: Path, finding: Finding) -> None:
    """What a user or `bisect` has added to the file stays."""
    record, notes = finding.record, None
    with suppress(CaseFileError):
        _, earlier, notes = read_case(path)
        record = earlier | {key: value for key, value in record.items() if value is not None or key not in earlier}
        finding.history, finding.report = record.get("history"), record.get("report")
    write_whole(path, case_text(finding.case, record, notes), durable=True, private=True)


def file_stem(target: str) -> str:
    return re.sub(r"[^\w.]+", ".", target, flags=re.ASCII)
