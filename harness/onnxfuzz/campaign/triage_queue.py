"""Every failure of a campaign, from suspect to finding. Whatever is left at the end is stored as unconfirmed."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from onnxfuzz.campaign.agenda import Agenda
from onnxfuzz.campaign.changes import Changes
from onnxfuzz.campaign.plan import Inquiry, Plan, Triaged
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.store.folder import CampaignFolder, file_stem
from onnxfuzz.store.records import read_finding
from onnxfuzz.triage.comparison import FIXED, REGRESSED
from onnxfuzz.triage.finding import Finding, digest
from onnxfuzz.triage.ledger import Ledger, Step, Suspect
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.symptom import Symptom

# Shrinking a failure that is probably known seldom finds a defect, so it gets this share of the time spent fuzzing.
_SHARE_OF_SECOND_LOOKS, _FIRST_SPARE_SECONDS = 0.08, 1.0


class TriageQueue:
    """One suspect of a signature is at work at a time, since its finding may explain those that wait."""

    def __init__(self, plan: Plan, folder: CampaignFolder) -> None:
        self._plan, self._folder = plan, folder
        self.ledger, self.changes = Ledger(), Changes(folder)
        self.findings: dict[str, Finding] = {}
        self.no_longer_failing: list[Finding] = []  # of an earlier campaign in this folder
        self.not_repeated: dict[str, Suspect] = {}  # by signature
        self.unreadable: list[str] = []
        self.needing_other_cpus = 0
        self.ready = Agenda()
        self._spare_seconds = math.inf if plan.repeatable else _FIRST_SPARE_SECONDS
        self._waiting: dict[str, deque[Suspect]] = {}
        self._abandoned: list[Suspect] = []
        self._stored: dict[Path, Finding] = {}  # that have yet to be tried again
        self._taken_up: list[Path] = []

    @property
    def unfinished(self) -> list[Suspect]:
        """The failures whose triage did not end."""
        waiting = [each for suspects in self._waiting.values() for each in suspects]
        return [each for each in waiting + self._abandoned if each.change != FIXED and self._step_for(each)]

    @property
    def not_rechecked(self) -> int:
        return len(self._stored)

    def resume(self, notify: Callable[[str], None]) -> None:
        """What an earlier campaign found counts again if this runtime still has it, and its suspects are finished."""
        plan, unconfirmed = self._plan, sorted(self._folder.unconfirmed.glob("*.json"))
        for path in [*self._folder.stored_findings(), *unconfirmed]:
            try:
                stored = _read_stored(path)
            except OnnxfuzzError as error:
                notify(f"Skipped: {error}")
                self.unreadable.append(str(error))
                continue
            case, is_finding = stored.case, path.parent == self._folder.findings
            if plan.families.target_of(case) and (reason := plan.runtime.why_not_for(case)):
                notify(f"Skipped: {path} needs {case.settings.cpu}, and {reason}.")
                self.needing_other_cpus += 1
                continue
            if plan.families.target_of(case) in plan.shares and (is_finding or self._is_of_this_runtime(stored)):
                symptom = Symptom(stored.ops[0], stored.signature, stored.verdict)
                suspect = (
                    Suspect(symptom, case) if is_finding else Suspect(symptom, replace(case, earlier=()), case.earlier)
                )
                self._stored[path] = stored
                self.ready.add(Inquiry(suspect, Step.RECHECK if is_finding else Step.LOOK, source=path))

    def add_all(self, target: str, suspects: Iterable[Suspect], seconds: float) -> None:
        """The suspects of a slice that took this long."""
        self._spare_seconds += _SHARE_OF_SECOND_LOOKS * seconds
        for suspect in suspects:
            self.ledger.note_seen(target, suspect.symptom)
            self._add(suspect)

    def _add(self, suspect: Suspect) -> None:
        waiting = self._waiting.setdefault(suspect.symptom.signature, deque())
        waiting.append(suspect)
        if len(waiting) == 1 and not self._stored:
            self._start_next(suspect.symptom.signature)

    def settle(self, inquiry: Inquiry, result: Triaged | None) -> Finding | None:
        """`result` is None if every job that took the inquiry died. Returns its finding, if that is a new one."""
        result = None if result and result.is_abandoned else result
        if inquiry.source:
            return self._settle_stored(inquiry, inquiry.source, result)
        suspect, new = inquiry.suspect, None
        if result is None:
            self._abandoned.append(suspect)
        else:
            new = self._keep(suspect, result.finding) if result.finding else None
            self._spare_seconds -= result.seconds if inquiry.step is Step.SECOND_LOOK else 0
            self.ledger.knowledge(suspect.symptom).learn(suspect.symptom, inquiry.step, result.finding)
            is_suspicion = suspect.change or suspect.symptom.verdict in (Verdict.HANG, Verdict.MEMORY)
            if inquiry.step is Step.NEW and not (result.finding or is_suspicion):
                self.not_repeated.setdefault(suspect.symptom.signature, suspect)
            if result.further:
                self._add(result.further)
        self._waiting[suspect.symptom.signature].popleft()
        self._start_next(suspect.symptom.signature)
        return new

    def store_unconfirmed(self) -> list[Path]:
        """Keep each failure that no finding stands for, for a later campaign in this folder to finish."""
        for signature in list(self.not_repeated):
            if self.ledger.knowledge(self.not_repeated[signature].symptom).explanations:
                del self.not_repeated[signature]
        runtime, paths, with_history = self._plan.runtime, [], set()
        for suspect in [*self.not_repeated.values(), *self.unfinished]:
            symptom = suspect.symptom
            # Histories are long, and writing them all would hold up Ctrl-C.
            case = suspect.case if symptom.signature in with_history else replace(suspect.case, earlier=suspect.history)
            with_history.add(symptom.signature)
            record = {"signature": symptom.signature, "verdict": symptom.verdict, "runtime": runtime.version}
            text = case_text(case, record | {"provider": runtime.provider_spec, "unconfirmed": True})
            paths.append(self._folder.unconfirmed / f"{file_stem(symptom.subject)}-{digest(text)}.json")
            write_whole(paths[-1], text, private=True)
        for path in set(self._taken_up) - set(paths):
            path.unlink(missing_ok=True)
        return paths

    def _is_of_this_runtime(self, stored: Finding) -> bool:
        runtime = self._plan.runtime
        return (stored.runtime, stored.provider or runtime.provider_spec) == (runtime.version, runtime.provider_spec)

    def _step_for(self, suspect: Suspect) -> Step | None:
        return self.ledger.knowledge(suspect.symptom).step_for(suspect, has_time=self._spare_seconds > 0)

    def _start_next(self, signature: str) -> None:
        waiting = self._waiting[signature]
        while waiting:
            suspect = waiting[0]
            if step := self._step_for(suspect):
                known = self.ledger.knowledge(suspect.symptom)
                # A further place for a known crash is mostly another type's copy of it, and deaths are dear.
                effort = CAMPAIGN_EFFORT // (3 if suspect.symptom.verdict in FATAL and known.explanations else 1)
                self.ready.add(Inquiry(suspect, step, effort, known.needs_met_by(suspect.symptom)))
                return
            waiting.popleft()
        del self._waiting[signature]

    def _keep(self, suspect: Suspect, finding: Finding) -> Finding | None:
        if suspect.change == FIXED:
            self.changes.add_finding(FIXED, finding)
        if suspect.change == FIXED or finding.id in self.findings:
            return None
        self._folder.store_finding(finding)
        self.findings[finding.id] = finding
        if finding.regressed:
            self.changes.add_finding(REGRESSED, finding)
        if finding.symptom:
            self.ledger.knowledge(finding.symptom).explain(finding.symptom, finding)
        return finding

    def _settle_stored(self, inquiry: Inquiry, source: Path, result: Triaged | None) -> Finding | None:
        stored, new = self._stored[source], None
        if result is None:
            self._abandoned.append(inquiry.suspect)
        elif result.finding:
            if self._is_of_this_runtime(stored) and result.finding.verdict == stored.verdict:
                result.finding.id = stored.id  # the file keeps its name, and what was added to it
            new = self._keep(inquiry.suspect, result.finding)
        elif inquiry.step is Step.RECHECK:
            self.no_longer_failing.append(stored)
        if result and inquiry.step is Step.LOOK:
            self._taken_up.append(source)
            if result.further:
                self._add(result.further)
        del self._stored[source]
        for signature in () if self._stored else list(self._waiting):
            self._start_next(signature)
        return new


def _read_stored(path: Path) -> Finding:
    """A case that someone put among the findings with no record is tried like the others."""
    stored = read_case(path)
    if stored.finding.get("verdict"):
        return read_finding(path)
    return Finding(id=path.stem, signature="", ops=stored.case.operators, verdict=Verdict.UNCHECKED, case=stored.case)
