"""The findings of a folder as the page lists them."""

import shlex
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.case import case_lines
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.triage.defects import defects_of
from onnxfuzz.triage.finding import Finding

_MOST_CASE_LINES, _MOST_LOG_LINES = 100, 200
# The order in which they are listed, and their names on the page.
STATUSES = {"new": "new", "accepted": "in the baseline", "other": "from another campaign"}


class Entry(NamedTuple):
    finding: Finding
    status: str
    cause: str  # the id of the worst finding with the same cause, which may be this one
    related: int  # how many others have that cause
    commands: list[str]

    @property
    def case(self) -> list[str]:
        return _at_most(case_lines(self.finding.case), _MOST_CASE_LINES)

    @property
    def log(self) -> list[str]:
        return _at_most(self.finding.log.strip().splitlines(), _MOST_LOG_LINES)


def entries(stored: StoredCampaign) -> list[Entry]:
    """New findings first, and the worst first among them."""
    interpreter = _interpreter(stored)
    listed = []
    for group in (defect.findings for defect in defects_of(stored.findings)):
        for finding in group:
            other = stored.summary is not None and finding.id not in stored.listed
            status = "accepted" if finding.id in stored.accepted else "other" if other else "new"
            commands = _commands(stored.folder.path_of(finding), finding, None if other else interpreter)
            listed.append(Entry(finding, status, group[0].id, len(group) - 1, commands))
    order = list(STATUSES)
    return sorted(listed, key=lambda each: order.index(each.status))


def _interpreter(stored: StoredCampaign) -> str | None:
    """The `--runtime` of the campaign, unless that would make the reader run a program that came with the folder."""
    match stored.summary and stored.summary.runtime_arguments:
        case ["--runtime", str(spec), *_] if spec.isprintable():
            try:
                program = Path(spec).expanduser().resolve()
            except (OSError, RuntimeError):
                return None
            return None if program.is_relative_to(stored.folder.path.resolve()) else spec
    return None


def _commands(path: Path, finding: Finding, interpreter: str | None) -> list[str]:
    file = f"./{path}" if str(path).startswith("-") else str(path)
    runtime = interpreter or (finding.runtime if RELEASE.fullmatch(finding.runtime) else None)
    options = ["--runtime", runtime] if runtime else []
    on_cpu = finding.provider in ("", CPU)
    if not on_cpu:
        options += ["--provider", finding.provider]
    commands = [["replay", file, *options], *[["bisect", file]] * on_cpu, ["export", file, *options]]
    return [shlex.join(["onnxfuzz", *words]) for words in commands]


def _at_most(lines: list[str], limit: int) -> list[str]:
    return lines if len(lines) <= limit else [*lines[:limit], f"… and {len(lines) - limit:,} more lines in the file"]
