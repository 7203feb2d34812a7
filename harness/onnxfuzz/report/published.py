"""What may be published of the result of `run` or `replay`. Every public output withholds by `withheld_among`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxfuzz.oracle.verdict import FATAL, FINDINGS
from onnxfuzz.report.facts import history_text
from onnxfuzz.report.text import plural
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.triage.comparison import REGRESSED

WITHHELD = "Details are withheld: a crash or an out-of-bounds access may be a vulnerability."
Record = Mapping[str, Any]


def withheld_among(records: Iterable[Record]) -> set[str]:
    """The defects that would tell a stranger how to cause a crash.

    A milder finding does so too, if its case is wrong in the same way as a crash's.
    """
    records = list(records)
    dangerous = {_trigger(each) for each in records if each["verdict"] in FATAL}
    return {each["defect"] for each in records if _trigger(each) in dangerous}


def _trigger(record: Record) -> tuple[str, ...]:
    """With no rule broken, the expectation says what is unusual about a case."""
    return *sorted(record["ops"]), record["rule"] or record["expected"]


def gravest(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=FINDINGS.index)


def bare_title(operators: Iterable[str], verdict: str) -> str:
    """All that is said of a defect whose details are withheld."""
    return f"{'+'.join(sorted(operators))}: {verdict}"


class PublicDefect(NamedTuple):
    id: str
    operators: list[str]
    verdict: str  # the gravest of its findings'
    accepted: bool
    regressed: bool
    names: list[str]  # the ids of its findings, or the paths of replayed files
    title: str
    withheld: bool = True  # the rest is then empty
    impact: str = ""
    releases: str = ""
    report: str = ""
    expected: str = ""
    happened: str = ""


class Gap(NamedTuple):
    operator: str
    gap: str
    cases: int


@dataclass
class Publication:
    command: str
    status: int
    reasons: list[str]  # why too little was judged to say
    runtime: str
    seed: int | None
    seconds: float | None
    interrupted: bool
    verdicts: Counter[str]
    defects: list[PublicDefect]  # the worst first
    clean: dict[str, Counter[str]]  # the verdicts of each operator or file that has no finding
    lost: list[str]  # regressions that are no finding
    gaps: list[Gap]
    checks_off: list[str]
    fixed: int  # stored findings that no longer fail
    not_seen: list[tuple[str, str]]  # baseline entries: signature and reason
    errors: list[tuple[str, str]]  # files that could not be read: path and message
    faults: list[str]
    cpus: list[str]  # that cases ran on, unless that is only this machine

    @classmethod
    def of(cls, summary: dict[str, Any], *, withholding: bool = True) -> "Publication":
        if "results" in summary:
            results = summary["results"]
            verdicts = Counter(each["verdict"] for each in results)
            records = [each | {"id": each["path"]} for each in results if each["verdict"] in FINDINGS]
            clean = {each["path"]: Counter([each["verdict"]]) for each in results if each["verdict"] not in FINDINGS}
            met = Counter(("+".join(each["ops"]), each["gap"]) for each in results if each.get("gap"))
            gaps = [Gap(*key, count) for key, count in met.items()]
        else:
            verdicts, records = Counter(summary["verdicts"]), summary["findings"]
            at_fault = {operator for each in records for operator in each["ops"]}
            clean = {name: Counter(counts) for name, counts in summary["operators"].items() if name not in at_fault}
            gaps = [Gap(each["operator"], each["gap"], each["cases"]) for each in summary.get("gaps", ())]
        defects = _public(records, summary.get("defects", []), withheld_among(records) if withholding else set())
        cpus = summary.get("cpus") or list(
            dict.fromkeys(each.get("cpu", NATIVE) for each in summary.get("results", ()))
        )
        return cls(
            "replay" if "results" in summary else "run",
            summary["status"],
            list(summary.get("reasons", ())),
            summary["runtime"],
            # A seed makes the same cases again, so it is a reproducer too.
            None if any(each.withheld for each in defects) else summary.get("seed"),
            summary.get("seconds"),
            summary.get("interrupted", False),
            verdicts,
            defects,
            clean,
            lost_features(summary),
            sorted(gaps),
            [f"Ran without {name.replace('_', ' ')}: {why}." for name, why in summary.get("checks_off", {}).items()],
            len(summary.get("fixed", ())),
            [
                (public_entry(each) if withholding else each["signature"], each["reason"])
                for each in summary.get("not_seen", ())
            ],
            [(each["path"], each["error"]) for each in summary.get("errors", ())],
            list(summary.get("faults", ())),
            [] if cpus == [NATIVE] else cpus,
        )

    @property
    def new(self) -> list[PublicDefect]:
        return [each for each in self.defects if not each.accepted]

    @property
    def accepted(self) -> list[PublicDefect]:
        return [each for each in self.defects if each.accepted]

    @property
    def headline(self) -> str:
        found = headline(len(self.new), len(self.lost), self.status, compared=bool(self.accepted or self.not_seen))
        return f"{found}, {plural(len(self.errors), 'unreadable file')}" if self.errors else found


def headline(new: int, lost: int, status: int, *, compared: bool) -> str:
    """It says that nothing was found only if the status agrees."""
    noun = "new defect" if compared else "defect"
    if new or lost:
        return plural(new, noun) if new else plural(lost, "regression")
    return "inconclusive" if status else f"no {noun}s"


def lost_features(summary: Record) -> list[str]:
    """Regressions that are no finding, such as a kernel that has gone."""
    if "results" in summary:
        others = [each for each in summary["results"] if each["verdict"] not in FINDINGS]
        regressed = [each for each in others if each.get("change") == REGRESSED]
        return [f"{each['path']}: {each['against_verdict']} became {each['verdict']}" for each in regressed]
    paths = {each.get("path") for each in summary["findings"]}
    changes = summary.get("changes", ())
    return [each["summary"] for each in changes if each["kind"] == REGRESSED and each["path"] not in paths]


def public_entry(entry: Record) -> str:
    """A baseline's entry that was not seen."""
    if not entry.get("verdict"):  # release 0.1 did not say
        return "an entry of the baseline"
    return bare_title(entry["ops"], entry["verdict"]) if entry["verdict"] in FATAL else str(entry["signature"])


def _public(records: list[dict[str, Any]], ranked: list[dict[str, Any]], withheld: set[str]) -> list[PublicDefect]:
    """Defects that are not ranked follow by their verdicts."""
    order = {name: place for defect in ranked for place, name in enumerate(defect["findings"])}
    groups: dict[str, list[dict[str, Any]]] = {each["id"]: [] for each in ranked}
    for record in sorted(records, key=lambda each: (order.get(each["id"], 0), FINDINGS.index(each["verdict"]))):
        groups.setdefault(record["defect"], []).append(record)
    known = {each["id"]: each for each in ranked}
    return [
        _defect(name, group, known.get(name, group[0]), name in withheld) for name, group in groups.items() if group
    ]


def _defect(name: str, records: list[dict[str, Any]], facts: Record, withheld: bool) -> PublicDefect:
    worst = records[0]
    accepted = facts.get("accepted", False) if "findings" in facts else all(each.get("accepted") for each in records)
    verdict = gravest(each["verdict"] for each in records)
    bare = PublicDefect(
        name,
        worst["ops"],
        verdict,
        accepted,
        facts.get("regressed", facts.get("change") == REGRESSED),
        [each["id"] for each in records],
        bare_title(worst["ops"], verdict),
    )
    if withheld:
        return bare
    return bare._replace(
        title=facts["title"],
        withheld=False,
        impact=facts["impact"],
        releases=history_text(facts.get("history")),
        report=facts.get("report") or "",
        expected=worst["expected"],
        happened=worst["happened"],
    )
