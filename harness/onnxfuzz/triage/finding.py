"""A finding: a confirmed, shrunk case, and what is wrong with it."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import VERDICTS, Verdict
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.traits import graph_traits, traits

# These have neither a rule, a message nor a place in the code to tell two causes apart.
TOLD_BY_TRAITS = (Verdict.WRONG_RESULT, Verdict.UNSTABLE)


@dataclass
class Finding:
    id: str
    signature: str
    ops: list[str]
    verdict: Verdict
    rule: str | None
    expected: str
    happened: str
    runtime: str
    provider: str
    site: int | None  # of a fault, as an offset in this build's library
    within_padding: bool  # an over-read that the alignment padding of the runtime's own buffers would hide
    log: str  # a sanitizer's report, or whatever else the process printed as it died
    case: Case
    blamed: str = ""  # the optimiser pass at fault

    @classmethod
    def of(cls, trial: Trial, runtime: Runtime, *, within_padding: bool = False) -> "Finding":
        operators = trial.case.operators
        apart = sorted(_needs(trial.case, trial.verdict)) if trial.verdict in TOLD_BY_TRAITS else trial.site
        digest = hashlib.sha256(repr((trial.signature, apart, runtime.version, runtime.provider)).encode())
        # Operators' names come from strangers' models too, and this one becomes a file's name.
        name = re.sub(r"\W", "", trial.case.nodes[-1].op_type, flags=re.ASCII)[:40]
        return cls(
            f"{name}-{trial.verdict}-{digest.hexdigest()[:8]}",
            trial.signature,
            operators,
            trial.verdict,
            trial.judgement.rule,
            trial.expected,
            trial.happened,
            runtime.version,
            runtime.provider_spec,
            trial.site,
            within_padding,
            trial.outcome.death.log if trial.outcome.death else "",
            trial.case,
            trial.judgement.blamed,
        )

    @property
    def severity(self) -> float:
        """Lower is worse."""
        return VERDICTS.index(Verdict.HANG) + 0.5 if self.within_padding else VERDICTS.index(self.verdict)

    @property
    def needs(self) -> frozenset[str]:
        """The traits without which a failure has another cause."""
        return _needs(self.case, self.verdict)

    @property
    def record(self) -> dict[str, Any]:
        """Everything but the case, as JSON holds it."""
        return {name: value for name, value in vars(self).items() if name != "case"}


def _needs(case: Case, verdict: str) -> frozenset[str]:
    return graph_traits(case) if is_composite(case) else traits(case) if verdict in TOLD_BY_TRAITS else frozenset()


def grouped_by_cause(findings: list[Finding]) -> list[list[Finding]]:
    """Findings that share a place in the code, or an operator's rule or signature. The worst come first."""
    groups: list[list[Finding]] = []
    group_of: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: (each.severity, each.id)):
        keys: list[object] = [(*finding.ops, finding.rule) if finding.rule else finding.signature]
        if finding.site is not None:
            keys.insert(0, finding.site)
        elif finding.verdict == Verdict.REFUSED_VALID or finding.blamed:
            keys.append(finding.signature.partition(": ")[2])
        group = next((group_of[key] for key in keys if key in group_of), None)
        if group is None:
            groups.append(group := [])
        group.append(finding)
        for key in keys:
            group_of.setdefault(key, group)
    return groups
