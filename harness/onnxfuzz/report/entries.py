"""The defects of a folder as the page and `onnxfuzz show` list them."""

import shlex
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.case import case_lines
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.report.conformance import Place
from onnxfuzz.report.facts import facts_of, stack_lines
from onnxfuzz.report.published import bare_title, gravest, withheld_among
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.triage.defects import Defect
from onnxfuzz.triage.finding import Finding

_MOST_CASE_LINES, _MOST_LOG_LINES = 100, 200
# The order in which they are listed, and their names on the page.
STATUSES = {"new": "new", "accepted": "accepted", "other": "from another campaign"}


class Evidence(NamedTuple):
    finding: Finding
    commands: list[str]

    @property
    def case(self) -> list[str]:
        return _at_most(case_lines(self.finding.case), _MOST_CASE_LINES)

    @property
    def log(self) -> list[str]:
        return _at_most(self.finding.log.strip().splitlines(), _MOST_LOG_LINES)

    @property
    def stack(self) -> list[str]:
        return stack_lines(self.finding.frames)

    @property
    def place(self) -> Place:
        return Place.of(self.finding.case)


class Entry(NamedTuple):
    defect: Defect
    status: str
    evidence: list[Evidence]  # the worst first
    withheld: bool

    @property
    def worst(self) -> Finding:
        return self.defect.findings[0]

    @property
    def verdict(self) -> str:
        return gravest(each.verdict for each in self.defect.findings)

    @property
    def title(self) -> str:
        return bare_title(self.worst.ops, self.verdict) if self.withheld else self.defect.title

    @property
    def facts(self) -> dict[str, str]:
        return facts_of(self.defect)


def entries(stored: StoredCampaign, *, public: bool = False) -> list[Entry]:
    """New defects first, each group in the order of its rank. A `public` list marks what CI would withhold."""
    interpreter = _interpreter(stored)
    withheld = withheld_among(stored.as_result()["findings"]) if public else set()

    def is_other(finding: Finding) -> bool:
        return stored.summary is not None and finding.id not in stored.listed

    listed = []
    for defect in stored.defects:
        accepted = all(each.id in stored.accepted for each in defect.findings)
        status = "accepted" if accepted else "other" if all(map(is_other, defect.findings)) else "new"
        evidence = [
            Evidence(each, _commands(stored.folder.path_of(each), each, None if is_other(each) else interpreter))
            for each in defect.findings
        ]
        listed.append(Entry(defect, status, evidence, defect.id in withheld))
    return sorted(listed, key=lambda each: list(STATUSES).index(each.status))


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
