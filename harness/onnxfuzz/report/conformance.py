"""What a campaign tried: verdicts by operator, opset and type, and the rules that no case broke."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from hypothesis_onnx.case import Case, type_of
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import BY_NAME
from hypothesis_onnx.rules import Assumption, Rule
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, VERDICTS, Verdict
from onnxfuzz.report.stored import Row
from onnxfuzz.report.text import plural
from onnxfuzz.triage.finding import Finding

# A fixed set, so that the matrix stays narrow whatever a file holds.
_CONTAINERS = {"seq": "sequence", "optional": "optional", "map": "map", "sparse_tensor": "sparse", "": "no input"}
_COMMON = "float double float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool string"
_COLUMNS = tuple(dict.fromkeys([*_COMMON.split(), *BY_NAME, *_CONTAINERS.values(), "other"]))
# A cell takes the first of these that any of its cases had.
_PRECEDENCE = (*FINDINGS, Verdict.MATCH, Verdict.UNCHECKED, Verdict.REJECTED, Verdict.UNSUPPORTED)
FAILING = ("fatal", "finding")


class Place(NamedTuple):
    """Where a case stands in the matrix."""

    row: str
    opset: int
    column: str

    @classmethod
    def of(cls, case: Case) -> "Place":
        node, first = case.nodes[0], next(iter(case.values.values()), None)
        row = node.operator if len(case.nodes) == 1 else GRAPHS
        return cls(row, case.opsets.get(node.domain, 0), _column("" if first is None else type_of(first)))


class Cell(NamedTuple):
    tone: str
    counts: str = ""
    finding: str = ""  # the id of the worst one that stands here


NOT_TRIED, NOT_ALLOWED = Cell("untried"), Cell("")


class OperatorRows(NamedTuple):
    name: str
    cases: int
    fails: bool
    by_opset: dict[int, list[Cell]]


class Matrix(NamedTuple):
    columns: list[str]
    operators: list[OperatorRows]


class RuleCoverage(NamedTuple):
    total: int
    never: dict[str, list[Rule]]  # by operator

    @property
    def missed(self) -> int:
        return sum(map(len, self.never.values()))


def tone(verdict: str) -> str:
    """The class that gives a verdict its colour."""
    return "fatal" if verdict in FATAL else "finding" if verdict in FINDINGS else verdict


def matrix(rows: list[Row], findings: Iterable[Finding], allowed: dict[str, dict[str, list[str]]]) -> Matrix:
    """`findings` come worst first. Shrinking moves a case to another cell, so each also counts where it ended."""
    cases: dict[Place, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row.cases and row.verdict in VERDICTS:
            cases[Place(row.operator, row.opset, _column(row.type))][row.verdict] += row.cases
    found: dict[Place, list[Finding]] = defaultdict(list)
    for finding in findings:
        found[Place.of(finding.case)].append(finding)
    places = cases.keys() | found.keys()
    used = {place.column for place in places}
    columns = [column for column in _COLUMNS if column in used]
    by_row: dict[str, list[Place]] = defaultdict(list)
    for place in sorted(places):
        by_row[place.row].append(place)

    def cell(place: Place) -> Cell:
        if place in places:
            return _cell(cases.get(place, Counter()), found.get(place, []))
        types = allowed.get(place.row, {}).get(str(place.opset))
        return NOT_TRIED if types is None or place.column in map(_column, types) else NOT_ALLOWED

    operators = []
    for name in sorted(by_row, key=_alphabetical):
        opsets = dict.fromkeys(place.opset for place in by_row[name])
        by_opset = {opset: [cell(Place(name, opset, column)) for column in columns] for opset in opsets}
        fails = any(each.tone in FAILING for cells in by_opset.values() for each in cells)
        total = sum(cases[place].total() for place in by_row[name] if place in cases)
        operators.append(OperatorRows(name, total, fails, by_opset))
    return Matrix(columns, operators)


def _alphabetical(operator: str) -> tuple[str, str]:
    domain, _, name = operator.rpartition("::")
    return domain, name.lower()


@cache
def _column(type_name: str) -> str:
    kind, _, rest = type_name.partition("(")
    return rest[:-1] if kind == "tensor" and rest[:-1] in BY_NAME else _CONTAINERS.get(kind, "other")


def _cell(verdicts: Counter[str], findings: list[Finding]) -> Cell:
    worst = min([*verdicts, *(each.verdict for each in findings)], key=_PRECEDENCE.index)
    counts = ", ".join([f"{verdicts[verdict]:,} {verdict}" for verdict in sorted(verdicts, key=_PRECEDENCE.index)])
    parts = [plural(len(findings), "finding")] * bool(findings) + [f"cases: {counts}"] * bool(counts)
    return Cell(tone(worst), "; ".join(parts), findings[0].id if findings else "")


def rule_coverage(rows: list[Row]) -> RuleCoverage:
    """A rule counts if it holds for an opset that was tried, and is exercised if it was a case's first broken rule."""
    opsets: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        opsets[row.operator].add(row.opset)
    exercised = {(row.operator, row.rule) for row in rows}
    total, never = 0, {}
    for operator in sorted(opsets.keys() & declarations().keys(), key=_alphabetical):
        rules = {
            rule.name: rule
            for rule in declarations()[operator].rules
            if not isinstance(rule, Assumption) and any(rule.since <= each <= rule.until for each in opsets[operator])
        }
        total += len(rules)
        if missed := [rule for name, rule in rules.items() if (operator, name) not in exercised]:
            never[operator] = missed
    return RuleCoverage(total, never)
