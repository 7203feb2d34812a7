"""A replay's result as plain data: what each file does, and whether that counts against the runtime."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from onnxfuzz.campaign.shortfalls import why_unseen
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.summary import excused, standing, tested
from onnxfuzz.report.text import printable
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.gate import Gate
from onnxfuzz.store.replay import replay
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.triage.comparison import CHANGED, REGRESSED, change_between
from onnxfuzz.triage.defects import named_record
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.witness import Witness, is_regression

_OF_A_FINDING = ("signature", "expected", "happened", "defect", "title", "impact", "access", "frames", "doubtful")


class Replay:
    def __init__(
        self, runtime: Runtime, earlier: Runtime | None, gate: Gate | None, memory: int, cpus: Sequence[str] = ()
    ) -> None:
        self._cpus = cpus
        self._tested, self._gate = Witness(runtime, memory), gate
        self._earlier = Witness(earlier, memory) if earlier else None
        self._results: list[dict[str, Any]] = []
        self._errors: list[dict[str, Any]] = []
        self._findings: list[Finding] = []

    def close(self) -> None:
        for each in (self._tested, self._earlier, self._gate):
            if each:
                each.close()

    def judge(self, files: Sequence[Path]) -> Iterator[tuple[dict[str, Any], Trial | None]]:
        """Each file's result, with its trial unless it could not be judged."""
        harness = self._tested.first
        other = self._earlier.first if self._earlier else None
        rounds = [replay(harness, files, other, cpu) for cpu in self._cpus] or [replay(harness, files, other)]
        for path, trial, error, before in chain.from_iterable(rounds):
            if trial and not (error := why_unseen(path, trial, harness)):
                self._results.append(self._result(path, trial, before))
                yield self._results[-1], trial
            else:
                self._errors.append({"path": str(path), "error": error})
                yield self._errors[-1], None

    def summary(self) -> dict[str, Any]:
        harness, results = self._tested.first, self._results
        fails = any(
            not each.get("accepted") for each in results if "signature" in each or each.get("change") == REGRESSED
        )
        summary = standing(fails and not self._errors, self._shortfalls())
        summary |= tested(harness.runtime, harness.worker.checks_off, self._cpus, coverage=False)
        if self._earlier:
            summary["against"] = self._earlier.runtime.version
        if self._gate:
            summary["not_seen"] = self._gate.not_seen(self._findings, (op for each in results for op in each["ops"]))
        return summary | {"results": results, "errors": self._errors, "faults": harness.faults}

    def _shortfalls(self) -> Iterator[str]:
        if self._errors:
            yield f"{len(self._errors):,} file(s) could not be judged."
        if self._results and all(each["verdict"] == Verdict.UNSUPPORTED for each in self._results):
            yield "The runtime ran no case: every one is unsupported."
        for where in self._tested.first.faults:
            yield f"A fault of onnxfuzz left a case unjudged: {where}"

    def _result(self, path: Path, trial: Trial, before: Trial | None) -> dict[str, Any]:
        judgement = trial.judgement
        result: dict[str, Any] = {"path": str(path), "ops": trial.case.operators, "verdict": trial.verdict}
        result |= {
            "rule": judgement.rule,
            "gap": judgement.gap,
            "cpu": self._tested.runtime.cpu_for(trial.case.settings.cpu),
        }
        if malformed_file_of(trial.case) and trial.outcome.refusal and not judgement.is_finding:
            result["refusal"] = printable(trial.happened)
        if before and self._earlier:
            change = change_between(before, trial)
            kind = change.kind if change else None
            if (
                kind == REGRESSED
                and judgement.is_finding
                and not is_regression(trial.case, self._earlier, self._tested)
            ):
                kind = CHANGED
            result |= {"against_verdict": before.verdict, "change": kind}
            result |= {"difference": change.detail} if change and change.detail else {}
        if judgement.is_finding:
            self._findings.append(finding := Finding.of(trial, self._tested.runtime))
            finding.regressed = result.get("change") == REGRESSED
            record = named_record(finding)
            result |= {key: record[key] for key in _OF_A_FINDING} | excused(finding, self._gate, compared=bool(before))
        return result
