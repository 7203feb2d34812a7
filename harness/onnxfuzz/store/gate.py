"""Whether a baseline accepts a finding. It must list it, and the runtime that it was accepted on must have had it."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import DEFAULT_MEMORY
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.store.baseline import Baseline, Entry
from onnxfuzz.triage.comparison import gravity
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.witness import WORKERS, Witness


class Gate:
    def __init__(
        self,
        baseline: Baseline,
        tested: Runtime | None = None,
        memory: int = DEFAULT_MEMORY,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        """With no `tested` runtime nothing is run, and findings are judged by their records alone."""
        self.baseline, self._tested, self._memory, self._notify = baseline, tested, memory, notify
        self._witnesses: dict[str | None, Witness | None] = {}
        self._own = Witness(tested, memory) if tested else None

    def close(self) -> None:
        for witness in filter(None, (self._own, *self._witnesses.values())):
            witness.close()

    @property
    def other_release(self) -> Runtime | None:
        """The release that most entries were accepted on, if that is not the runtime under test."""
        listed = [release for entry in self.baseline.entries for release in entry.releases]
        witness = self._witness(max(sorted(set(listed)), key=listed.count)) if listed else None
        return witness.runtime if witness else None

    def accepting(self, finding: Finding) -> Entry | None:
        return next((entry for entry in self.baseline.covering(finding) if self._had(entry, finding)), None)

    def not_seen(self, findings: Iterable[Finding], operators_run: Iterable[str]) -> list[dict[str, Any]]:
        absent = self.baseline.not_seen(findings, operators_run)
        return [
            {
                "signature": each.signature,
                "reason": each.reason,
                "ops": each.parts[0].split("+"),
                "verdict": each.parts[1],
            }
            for each in absent
        ]

    def _had(self, entry: Entry, finding: Finding) -> bool:
        if finding.released and finding.runtime in entry.releases:
            return True
        if witnesses := list(filter(None, map(self._witness, entry.releases))):
            return any(_fails_as_badly(witness, finding) for witness in witnesses)
        if entry.defects:
            return defect_id(finding) in entry.defects or defect_id(self._shrunk(finding)) in entry.defects
        # The entry says nothing but its signature. A rule or an error's words name one defect, and other causes many.
        if finding.rule or finding.verdict in (Verdict.REFUSED_VALID, Verdict.WRONG_ERROR):
            return True
        installed = self._witness(None)
        return installed is None or _fails_as_badly(installed, finding)

    def _shrunk(self, finding: Finding) -> Finding:
        """Only a shrunk case says what its defect needs."""
        if self._own is None:
            return finding
        return triage(self._own.first, finding.case, (), CAMPAIGN_EFFORT) or finding

    def _witness(self, release: str | None) -> Witness | None:
        """None where there is nothing to ask: no wheel has the tested provider or operators, or it is that wheel."""
        tested = self._tested
        if tested is None or tested.provider_spec != CPU or tested.declared:
            return None
        if release not in self._witnesses:
            self._witnesses[release] = None
            if not (tested.is_release and tested.version == release):
                try:
                    runtime = resolve_runtime(release, notify=self._notify)
                except OnnxfuzzError as error:
                    self._notify(f"The baseline's release cannot be asked, so defects are matched by id. {error}")
                    return None
                self._witnesses[release] = Witness(runtime, self._memory) if runtime.library != tested.library else None
        return self._witnesses[release]


def _fails_as_badly(witness: Witness, finding: Finding) -> bool:
    trials = islice(witness.trials(finding.case), WORKERS)
    return any(gravity(trial.verdict) >= gravity(finding.verdict) for trial in trials)
