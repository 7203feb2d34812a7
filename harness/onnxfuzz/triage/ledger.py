"""Which failures are worth triage. It grows rarer for a signature as it keeps meeting the same, and never stops."""

import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hypothesis_onnx.case import Case
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.symptom import TOLD_BY_TRAITS, Symptom


class Step(Enum):
    NEW = auto()  # no finding could explain it, so it is confirmed and shrunk
    CHECK = auto()  # a finding may explain it, so it runs again without what that finding needs
    SECOND_LOOK = auto()  # it is shrunk all the same, since a case can have all that one defect needs and show another
    RECHECK = auto()  # a stored finding is confirmed again
    LOOK = auto()  # a stored suspect runs again, to learn its symptom


# How many of each step a signature gets before they grow rare. Deaths are dear, and time-outs dearer.
_USUAL_STEPS = {Step.NEW: 8.0, Step.CHECK: 0.0, Step.SECOND_LOOK: 0.5}
_STEPS = {
    **dict.fromkeys(FATAL, _USUAL_STEPS | {Step.NEW: 10.0, Step.SECOND_LOOK: 0.4}),
    **dict.fromkeys(TOLD_BY_TRAITS, _USUAL_STEPS | {Step.NEW: 16.0, Step.CHECK: 16.0, Step.SECOND_LOOK: 3.0}),
    **dict.fromkeys((Verdict.HANG, Verdict.MEMORY), _USUAL_STEPS | {Step.NEW: 2.0, Step.SECOND_LOOK: 0.1}),
}


class Suspect(NamedTuple):
    symptom: Symptom
    case: Case
    history: tuple[Case, ...] = ()
    change: str = ""  # with two runtimes: regressed or fixed, if only one of them fails
    luck: float = 0.0  # from 0 to 1, and the same for the same case: the lower, the likelier its triage

    @classmethod
    def of(cls, trial: Trial, change: str = "") -> "Suspect":
        symptom = Symptom.of(trial)
        if change:  # a defect of both runtimes must not explain this one away
            symptom = symptom._replace(signature=f"{symptom.signature} ({change})")
        luck = zlib.crc32(str(Encoded.of(trial.case).fingerprint).encode()) / 2**32
        return cls(symptom, trial.case, (), change, luck)


class _Explanation(NamedTuple):
    place: tuple[object, ...]
    needs: frozenset[str]
    opset: int  # the oldest that is known to fail


@dataclass
class Knowledge:
    """What triage has learnt of one signature."""

    verdict: Verdict
    explanations: set[_Explanation] = field(default_factory=set)
    taken: Counter[Step] = field(default_factory=Counter)

    def needs_met_by(self, symptom: Symptom) -> list[frozenset[str]]:
        """What each of the findings that could explain a symptom needs."""
        return [
            needs
            for place, needs, opset in self.explanations
            if place == symptom.place and needs <= symptom.traits and opset <= symptom.opset
        ]

    def step_for(self, suspect: Suspect, *, has_time: bool = True) -> Step | None:
        if_known = (Step.SECOND_LOOK, Step.CHECK) if has_time else (Step.CHECK,)
        steps = if_known if self.needs_met_by(suspect.symptom) else (Step.NEW,)
        free = _STEPS.get(suspect.symptom.verdict, _USUAL_STEPS)
        return next((step for step in steps if suspect.luck < (free[step] / (self.taken[step] + 1)) ** 3), None)

    def learn(self, symptom: Symptom, step: Step, finding: Finding | None) -> None:
        self.taken[step] += 1
        if finding:
            self.explain(symptom, finding)

    def explain(self, symptom: Symptom, finding: Finding) -> None:
        opset = min(symptom.opset, finding.case.opsets.get(finding.case.nodes[0].domain, 0))
        self.explanations.add(_Explanation(symptom.place, finding.traits & symptom.traits, opset))


class Ledger:
    def __init__(self) -> None:
        self._by_signature: dict[str, Knowledge] = {}
        self._by_target: defaultdict[str, dict[str, Knowledge]] = defaultdict(dict)

    def about(self, target: str) -> dict[str, Knowledge]:
        """By signature, what is known of the failures that a target's cases have shown."""
        return self._by_target[target]

    def note_seen(self, target: str, symptom: Symptom) -> None:
        self._by_target[target][symptom.signature] = self.knowledge(symptom)

    def knowledge(self, symptom: Symptom) -> Knowledge:
        return self._by_signature.setdefault(symptom.signature, Knowledge(symptom.verdict))
