"""What is exported: a case, judged on the runtime that shows its defect."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.report.published import withheld_among
from onnxfuzz.report.text import printable
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.store.records import read_finding
from onnxfuzz.store.replay import recorded_finding
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.triage.defects import Defect, defects_of
from onnxfuzz.triage.finding import Finding


def recorded_release(path: Path) -> str | None:
    """The release on which a stored finding was made. A stranger's file never gets to name an interpreter."""
    version = recorded_finding(path).get("runtime")
    return version if isinstance(version, str) and RELEASE.fullmatch(version) else None


class Form(NamedTuple):
    files: dict[str, bytes]
    note: str = ""  # what it lacks, or needs to show the defect


@dataclass
class Subject:
    name: str  # safe as a file name
    trial: Trial
    harness: Harness
    stored: Finding | None = None  # what its file says was found
    tells_of_a_crash: bool = False  # on another runtime, or with other values
    fixed: Trial | None = None  # on a runtime that does not have the defect

    @property
    def is_private(self) -> bool:
        """Whether it may be a vulnerability. Only a newer release can show otherwise, so every crash counts."""
        return self.tells_of_a_crash or self.trial.verdict in FATAL

    @cached_property
    def defect(self) -> Defect:
        """Only for a trial that is a finding."""
        finding = Finding.of(self.trial, self.harness.runtime)
        if self.stored:
            finding.history, finding.report = self.stored.history, self.stored.report
            finding.only_on = self.stored.only_on if self.trial.case.settings.cpu in self.stored.only_on else []
        return defects_of([finding])[0]

    @property
    def evidence(self) -> list[str]:
        """What is wrong, in lines that hold no control character."""
        trial, runtime = self.trial, self.harness.runtime
        if (cpu := runtime.cpu_for(trial.case.settings.cpu)) != NATIVE:
            runtime = runtime.on(cpu)
        lines = [f"Expected: {trial.expected}"]
        if trial.judgement.is_finding:
            lines = [self.defect.title, *lines, f"On {runtime.title}: {trial.happened}"]
        return [printable(line) for line in lines]


class NotExportableError(Exception):
    """One format cannot hold a case. The others are still written."""


def _stored_finding(path: Path) -> Finding | None:
    try:
        return read_finding(path)
    except OnnxfuzzError:
        return None


def telling_of_crashes(paths: list[Path]) -> set[Path]:
    """The stored findings among these that a public report would withhold."""
    stored = {path: finding for path in paths if (finding := _stored_finding(path))}
    return set(map(Path, withheld_among(each.record | {"defect": str(path)} for path, each in stored.items())))


def subject_of(path: Path, trial: Trial, harness: Harness, fixed: Trial | None, *, tells_of_a_crash: bool) -> Subject:
    """A graph that fails in one kernel is exported as that node."""
    stem = path.resolve().parent.name if path.stem == "model" else path.stem
    name = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII).strip(".-")[:100] or "case"
    trial, fixed = (trial.culprit, None) if trial.culprit else (trial, fixed)
    return Subject(name, trial, harness, _stored_finding(path), tells_of_a_crash, fixed)
