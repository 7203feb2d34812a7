"""A campaign in the caller's own process, for callers that have a loop of their own: libFuzzer and pytest."""

from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Plan, Slice, SliceResult
from onnxfuzz.campaign.triage_queue import TriageQueue
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.triage.finding import Finding

_SLICE_CASES = 500


class InlineCampaign:
    def __init__(self, plan: Plan, folder: CampaignFolder) -> None:
        folder.prepare()
        self.job, self.triage = Job(plan), TriageQueue(plan, folder)
        self.faults: dict[str, str] = {}
        self.accepted_any = False  # whether the runtime has returned a result yet

    def slice_of(self, target: str, cases: int = 0, stream: str = "") -> Slice:
        return Slice(0, stream, target, cases, None, self.triage.ledger.about(target))

    def fuzz(self, target: str, cases: int) -> None:
        for start in range(0, cases, _SLICE_CASES):
            self.absorb(target, self.job.fuzz(self.slice_of(target, _SLICE_CASES, f"{target} {start}")))

    def absorb(self, target: str, result: SliceResult) -> list[Finding]:
        """Triage a slice's failures. Returns the new findings, which are stored."""
        self.faults |= result.faults
        self.accepted_any = self.accepted_any or any(row.accepted for row in result.counts.rows)
        self.triage.add_all(target, [suspect for _, suspect in result.suspects], result.seconds)
        findings = []
        while self.triage.ready:
            inquiry = self.triage.ready.take()
            triaged = self.job.triage(inquiry)
            self.faults |= triaged.faults
            findings.append(self.triage.settle(inquiry, triaged))
        return list(filter(None, findings))

    def close(self) -> None:
        self.job.close()
