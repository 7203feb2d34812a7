"""What CI may publish of the result of `run` or `replay`. JUnit XML and the job summary see nothing else."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxfuzz.oracle.verdict import FATAL, FINDINGS
from onnxfuzz.report.text import plural

WITHHELD = "Details are withheld: a crash or an out-of-bounds access may be a vulnerability."


class PublicFinding(NamedTuple):
    name: str  # a finding's id, or the path of a replayed file
    operator: str
    verdict: str
    accepted: bool
    signature: str = ""  # these three are empty where details are withheld
    expected: str = ""
    happened: str = ""

    @property
    def withheld(self) -> bool:
        return not self.signature


@dataclass
class Publication:
    command: str
    runtime: str
    seed: int | None
    seconds: float | None
    interrupted: bool
    verdicts: Counter[str]
    findings: list[PublicFinding]  # the worst first
    clean: dict[str, Counter[str]]  # the verdicts of each operator or file that has no finding
    not_seen: list[tuple[str, str]]  # baseline entries: signature and reason
    errors: list[tuple[str, str]]  # files that could not be read: path and message
    faults: list[str]

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "Publication":
        if "results" in summary:
            results = summary["results"]
            verdicts = Counter(each["verdict"] for each in results)
            findings = _public([each for each in results if each["verdict"] in FINDINGS], "path")
            clean = {each["path"]: Counter([each["verdict"]]) for each in results if each["verdict"] not in FINDINGS}
        else:
            verdicts = Counter(summary["verdicts"])
            findings = _public(summary["findings"], "id")
            at_fault = {operator for each in summary["findings"] for operator in each["ops"]}
            clean = {name: Counter(counts) for name, counts in summary["operators"].items() if name not in at_fault}
        return cls(
            "replay" if "results" in summary else "run",
            summary["runtime"],
            # A seed makes the same cases again, so it is a reproducer too.
            None if any(each.withheld for each in findings) else summary.get("seed"),
            summary.get("seconds"),
            summary.get("interrupted", False),
            verdicts,
            findings,
            clean,
            [(each["signature"], each["reason"]) for each in summary.get("not_seen", ())],
            [(each["path"], each["error"]) for each in summary.get("errors", ())],
            list(summary.get("faults", ())),
        )

    @property
    def new(self) -> list[PublicFinding]:
        return [each for each in self.findings if not each.accepted]

    @property
    def accepted(self) -> list[PublicFinding]:
        return [each for each in self.findings if each.accepted]

    @property
    def headline(self) -> str:
        noun = "new finding" if self.accepted or self.not_seen else "finding"
        found = plural(len(self.new), noun) if self.new else f"no {noun}s"
        return f"{found}, {plural(len(self.errors), 'unreadable file')}" if self.errors else found


def _public(records: list[dict[str, Any]], name_key: str) -> list[PublicFinding]:
    # A milder finding whose case is wrong in the same way as a crash's tells how to cause the crash.
    dangerous = {_trigger(each) for each in records if each["verdict"] in FATAL}
    findings = []
    for record in records:
        facts = (record[name_key], _operator(record), record["verdict"], record.get("accepted", False))
        if _trigger(record) in dangerous:
            findings.append(PublicFinding(*facts))
        else:
            findings.append(PublicFinding(*facts, record["signature"], record["expected"], record["happened"]))
    return sorted(findings, key=lambda each: (FINDINGS.index(each.verdict), each.operator, each.name))


def _trigger(record: dict[str, Any]) -> tuple[str, str]:
    """With no rule broken, the expectation says what is unusual about a case."""
    return _operator(record), record["rule"] or record["expected"]


def _operator(record: dict[str, Any]) -> str:
    signature: str = record["signature"]
    return signature.partition(": ")[0]
