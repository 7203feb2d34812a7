"""What a campaign tried: verdicts by operator, opset and type, and the rules that no case broke."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import BY_NAME
from hypothesis_onnx.rules import Assumption, Rule
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, VERDICTS, Verdict
from onnxfuzz.report.stored import Row

# A fixed set, so that the matrix stays narrow whatever a file holds.
_CONTAINERS = {"seq": "sequence", "optional": "optional", "map": "map", "sparse_tensor": "sparse", "": "no input"}
_COMMON = "float double float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool string"
_COLUMNS = tuple(dict.fromkeys([*_COMMON.split(), *BY_NAME, *_CONTAINERS.values(), "other"]))
# A cell takes the first of these that any of its cases had.
_PRECEDENCE = (*FINDINGS, Verdict.MATCH, Verdict.UNCHECKED, Verdict.REJECTED, Verdict.UNSUPPORTED)


class Cell(NamedTuple):
    tone: str
    counts: str


class OperatorRows(NamedTuple):
    name: str
    cases: int
    has_findings: bool
    by_opset: dict[int, list[Cell | None]]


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


def matrix(rows: list[Row]) -> Matrix:
    counts: dict[str, dict[int, dict[str, Counter[str]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(Counter))
    )
    for row in rows:
        if row.cases and row.verdict in VERDICTS:
            counts[row.operator][row.opset][_column(row.type)][row.verdict] += row.cases
    used = {column for opsets in counts.values() for cells in opsets.values() for column in cells}
    columns = [column for column in _COLUMNS if column in used]
    operators = []
    for name, opsets in sorted(counts.items(), key=lambda item: _alphabetical(item[0])):
        every = [verdicts for cells in opsets.values() for verdicts in cells.values()]
        by_opset = {
            opset: [_cell(cells[column]) if column in cells else None for column in columns]
            for opset, cells in sorted(opsets.items())
        }
        has_findings = any(not verdicts.keys().isdisjoint(FINDINGS) for verdicts in every)
        operators.append(OperatorRows(name, sum(each.total() for each in every), has_findings, by_opset))
    return Matrix(columns, operators)


def _alphabetical(operator: str) -> tuple[str, str]:
    domain, _, name = operator.rpartition("::")
    return domain, name.lower()


@cache
def _column(type_name: str) -> str:
    kind, _, rest = type_name.partition("(")
    return rest[:-1] if kind == "tensor" and rest[:-1] in BY_NAME else _CONTAINERS.get(kind, "other")


def _cell(verdicts: Counter[str]) -> Cell:
    ranked = sorted(verdicts, key=_PRECEDENCE.index)
    return Cell(tone(ranked[0]), ", ".join([f"{verdicts[verdict]:,} {verdict}" for verdict in ranked]))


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
