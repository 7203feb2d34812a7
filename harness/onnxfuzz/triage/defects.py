"""Defects: findings grouped by what one fix would cure, and ranked by what they do to a user."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.impact import Impact, impact_of, unusual_needs
from onnxfuzz.triage.titles import title_of


@dataclass
class Defect:
    id: str
    title: str
    impact: Impact
    needs: list[str]  # what its worst finding needs that real models seldom have
    findings: list[Finding]  # the worst first

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(operator for finding in self.findings for operator in finding.ops))

    @property
    def doubtful(self) -> bool:
        return all(finding.doubtful for finding in self.findings)

    @property
    def only_on(self) -> list[str]:
        """The processors that show it, unless all do."""
        lists = [finding.only_on for finding in self.findings]
        return list(dict.fromkeys(cpu for each in lists for cpu in each)) if all(lists) else []

    @property
    def regressed(self) -> bool:
        """Whether an earlier runtime is known to be free of it, and no later one."""
        history = self.history or {}
        is_open = history.get("introduced_in") and not history.get("fixed_in")
        return bool(is_open) or any(finding.regressed for finding in self.findings)

    @property
    def history(self) -> dict[str, Any] | None:
        return next((finding.history for finding in self.findings if finding.history), None)

    @property
    def report(self) -> str | None:
        return next((finding.report for finding in self.findings if finding.report), None)

    @property
    def record(self) -> dict[str, Any]:
        facts = ("id", "title", "impact", "needs", "only_on", "operators", "doubtful", "regressed", "history", "report")
        return {name: getattr(self, name) for name in facts} | {"findings": [each.id for each in self.findings]}


def named_record(finding: Finding) -> dict[str, Any]:
    """A finding's record, with what follows from it."""
    return finding.record | {"defect": defect_id(finding), "title": title_of(finding), "impact": impact_of(finding)}


def defects_of(findings: Iterable[Finding]) -> list[Defect]:
    """Regressions first, and the worst first among each."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=_severity):
        groups[defect_id(finding)].append(finding)
    defects = [
        Defect(name, title_of(group[0]), impact_of(group[0]), unusual_needs(group[0]), group)
        for name, group in groups.items()
    ]
    return sorted(defects, key=_urgency)


def _severity(finding: Finding) -> tuple[object, ...]:
    needs = (len(unusual_needs(finding)), bool(finding.only_on), len(finding.traits))
    return not finding.regressed, impact_of(finding).rank, needs, finding.id


def _urgency(defect: Defect) -> tuple[object, ...]:
    """Within an impact: what needs least, and what the most models can meet."""
    is_standard = any("::" not in operator for operator in defect.operators)
    reach = (not is_standard, defect.findings[0].kind != "valid", -len(defect.findings))
    return not defect.regressed, defect.impact.rank, len(defect.needs), reach, defect.id
