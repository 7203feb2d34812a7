"""Which failures are already explained, so that each cause is confirmed and shrunk once."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.triage.finding import TOLD_BY_TRAITS, Finding
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.traits import graph_traits, traits

# Templates give one defect a place in the code for each type, so a signature's findings are capped.
_MOST_FINDINGS = {**dict.fromkeys(FATAL, 4), **dict.fromkeys(TOLD_BY_TRAITS, 10)}
_MOST_ATTEMPTS = {Verdict.HANG: 3, Verdict.MEMORY: 4, **dict.fromkeys(FATAL, 8), **dict.fromkeys(TOLD_BY_TRAITS, 24)}
_USUAL_ATTEMPTS = 14


class Symptom(NamedTuple):
    """What a failure looks like before it is shrunk."""

    signature: str
    verdict: Verdict
    site: int | None
    traits: frozenset[str]
    in_graph: bool = False  # whether a graph showed it, be it through one node's fault

    @classmethod
    def of(cls, trial: Trial) -> "Symptom":
        if trial.culprit:
            return cls.of(trial.culprit)._replace(in_graph=True)
        if is_composite(trial.case):
            # Most of a graph's operators have no part in its failure, so they are traits and not its signature.
            refusal, blamed = trial.outcome.refusal, trial.judgement.blamed
            cause = f"{trial.verdict}: at run, by {blamed}" if blamed and refusal and refusal.at_run else ""
            signature = f"{GRAPHS}: {cause or trial.signature.partition(': ')[2]}"
            return cls(signature, trial.verdict, trial.site, graph_traits(trial.case), True)
        telling = traits(trial.case) if trial.verdict in TOLD_BY_TRAITS else frozenset()
        return cls(trial.signature, trial.verdict, trial.site, telling)


class Suspect(NamedTuple):
    symptom: Symptom
    case: Case
    history: tuple[Case, ...] = ()
    change: str = ""  # with two runtimes: regressed or fixed, if only one of them fails


@dataclass
class Knowledge:
    """What triage has learnt of one signature."""

    explained: set[tuple[int | None, frozenset[str]]] = field(default_factory=set)
    findings: int = 0
    attempts: int = 0

    def second_look(self, symptom: Symptom) -> Symptom | None:
        """A symptom that only its traits explain, in a form that nothing does.

        Traits are coarse: a case may have all that a known defect needs, and yet fail for another.
        """
        unexplained = symptom._replace(site=-1 - self.attempts)
        return unexplained if symptom.verdict in TOLD_BY_TRAITS and not self.explains(unexplained) else None

    def explains(self, symptom: Symptom) -> bool:
        excess = self.attempts - _MOST_ATTEMPTS.get(symptom.verdict, _USUAL_ATTEMPTS)
        if symptom.signature.startswith(f"{GRAPHS}: "):
            # Many defects may share this signature, so triage grows rarer but never stops.
            if excess >= 0 and zlib.crc32(repr(sorted(symptom.traits)).encode()) % (2 + excess) ** 2:
                return True
        elif excess >= 0 or self.findings >= _MOST_FINDINGS.get(symptom.verdict, 1):
            return True
        return any(site == symptom.site and needed <= symptom.traits for site, needed in self.explained)


class Ledger:
    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self.unconfirmed = 0
        self._by_operator: defaultdict[str, dict[str, Knowledge]] = defaultdict(dict)

    def about(self, operator: str) -> dict[str, Knowledge]:
        """By signature. Every target of graphs shares one record, with the one-node failures seen in graphs."""
        return self._by_operator[GRAPHS if operator.startswith(GRAPHS) else operator]

    def explains(self, symptom: Symptom) -> bool:
        knowledge = self._knowledge(symptom.signature)
        if symptom.in_graph:
            self._by_operator[GRAPHS][symptom.signature] = knowledge
        return knowledge.explains(symptom)

    def effort_for(self, symptom: Symptom) -> int:
        """A further place for a known crash is mostly another type's copy of it, and deaths are dear."""
        again = symptom.verdict in FATAL and self._knowledge(symptom.signature).findings
        return CAMPAIGN_EFFORT // 3 if again else CAMPAIGN_EFFORT

    def learn(self, symptom: Symptom, finding: Finding | None) -> None:
        """Note what a symptom turned out to be."""
        knowledge = self._knowledge(symptom.signature)
        knowledge.attempts += 1
        if finding:
            knowledge.explained.add((symptom.site, finding.needs & symptom.traits))

    def record(self, symptom: Symptom | None, finding: Finding | None) -> bool:
        """Learn from a symptom and keep its finding. Returns whether that is a new one."""
        if symptom:
            self.learn(symptom, finding)
            self.unconfirmed += not finding and symptom.verdict not in (Verdict.HANG, Verdict.MEMORY)
        if finding is None or finding.id in self.findings:
            return False
        self.findings[finding.id] = finding
        knowledge = self._knowledge(finding.signature)
        knowledge.findings += 1
        knowledge.explained.add((finding.site, finding.needs))
        return True

    def _knowledge(self, signature: str) -> Knowledge:
        return self._by_operator[signature.partition(": ")[0]].setdefault(signature, Knowledge())
