"""Pick the failures of a slice that go to the coordinator for triage."""

from collections import defaultdict
from collections.abc import Iterable

from hypothesis_onnx.case import Case
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.triage.ledger import Knowledge, Step, Suspect
from onnxfuzz.triage.symptom import Symptom

_PER_SYMPTOM = 2


class SuspectPicker:
    def __init__(self, knowledge: dict[str, Knowledge]) -> None:
        self._knowledge = knowledge
        self._kept: defaultdict[Symptom, list[tuple[int, Suspect]]] = defaultdict(list)

    @property
    def picked(self) -> list[tuple[int, Suspect]]:
        """Each with the position of its case. The smallest come first: they shrink fastest and explain the most."""
        return sorted((entry for kept in self._kept.values() for entry in kept), key=lambda each: each[1].case.elements)

    def may_be_known(self, trial: Trial) -> bool:
        symptom = Symptom.of(trial)
        known = self._knowledge.get(symptom.signature)
        return bool(known and known.needs_met_by(symptom))

    def consider(self, trial: Trial, position: int, history: Iterable[Case], change: str = "") -> None:
        """Of failures that look the same, the smallest and the luckiest are kept."""
        suspect = Suspect.of(trial, change)
        known = self._knowledge.get(suspect.symptom.signature)
        if step := known.step_for(suspect) if known else Step.NEW:
            kept = self._kept[suspect.symptom]
            kept.append((position, suspect._replace(history=tuple(history)) if step is Step.NEW else suspect))
            if len(kept) > _PER_SYMPTOM:
                kept.sort(key=lambda each: each[1].case.elements)
                kept[1:] = [min(kept[1:], key=lambda each: each[1].luck)]
