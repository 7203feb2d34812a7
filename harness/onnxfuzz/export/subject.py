"""What is exported: a case, judged on the runtime that shows its defect."""

import re
from dataclasses import dataclass
from pathlib import Path

from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.model_files import MODEL_SUFFIXES


def recorded_release(path: Path) -> str | None:
    """The release on which a stored finding was made. A stranger's file never gets to name an interpreter."""
    version = None if path.suffix in MODEL_SUFFIXES else read_case(path).finding.get("runtime")
    return version if isinstance(version, str) and RELEASE.fullmatch(version) else None


@dataclass
class Subject:
    name: str  # safe as a file name
    trial: Trial
    harness: Harness

    @property
    def is_private(self) -> bool:
        """Whether it may be a vulnerability. Only a newer release can show otherwise, so every crash counts."""
        return self.trial.verdict in FATAL

    @property
    def evidence(self) -> list[str]:
        """What is wrong, in lines that hold no control character."""
        trial, runtime = self.trial, self.harness.runtime
        lines = [f"Expected: {trial.expected}"]
        if trial.judgement.is_finding:
            lines = [trial.signature, *lines, f"On {runtime.title}: {trial.happened}"]
        return [printable(line) for line in lines]


class NotExportableError(Exception):
    """One format cannot hold a case. The others are still written."""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def subject_of(path: Path, trial: Trial, harness: Harness) -> Subject:
    """A graph that fails in one kernel is exported as that node."""
    stem = path.resolve().parent.name if path.stem == "model" else path.stem
    name = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII).strip(".-")[:100]
    return Subject(name or "case", trial.culprit or trial, harness)
