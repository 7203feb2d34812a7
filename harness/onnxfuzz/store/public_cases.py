"""The regression cases that carry a public report: onnxfuzz's own, and those in the user's `corpus/`."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from hypothesis_onnx.case import Case
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.store.casefile import CaseFileError, read_case
from onnxfuzz.targets.kinship import family_of
from onnxfuzz.triage.comparison import gravity
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

# A link to the project's `corpus/`, which a wheel holds as a copy.
_OWN = Path(__file__).with_name("public")


class PublicReports:
    """A case vouches for a defect only if it shows that very defect on the runtime under test."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._by_defect: dict[str, str] = {}
        self._families_tried: set[str] = set()

    def report_of(self, finding: Finding) -> str | None:
        for family in set(map(family_of, finding.ops)) - self._families_tried:
            self._families_tried.add(family)
            for case, verdict, report in _reported_cases().get(family, ()):
                # A fixed case may go on to fail in another way, of which its report says nothing.
                fails = 0 < gravity(self._harness.examine(case, QUICK, fresh=False).verdict) == gravity(verdict)
                if fails and (shown := triage(self._harness, case, (), CAMPAIGN_EFFORT)):
                    self._by_defect.setdefault(defect_id(shown), report)
        return self._by_defect.get(defect_id(finding))


@cache
def _reported_cases() -> dict[str, list[tuple[Case, Verdict, str]]]:
    """By the family of their last operator."""
    cases = defaultdict(list)
    for path in sorted({each.resolve() for folder in (_OWN, Path("corpus")) for each in folder.rglob("*.json")}):
        with suppress(CaseFileError):  # `replay` is what says that a file is damaged
            stored = read_case(path)
            report, verdict = stored.finding.get("report"), stored.finding.get("verdict")
            if isinstance(report, str) and verdict in FINDINGS:
                cases[family_of(stored.case.operators[-1])].append((stored.case, Verdict(verdict), report))
    return cases
