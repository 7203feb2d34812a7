"""The answer as one screen of plain lines. The answer itself comes last, where the eye rests."""

from collections.abc import Mapping

from onnxfuzz.models.check.answer import Summary
from onnxfuzz.report.check.parts import Table, coverage, departure_facts, departures_of, drift_table, machine_table
from onnxfuzz.report.text import clipped, plural, printable

_OUTPUTS = 5


def drift_lines(heading: str, outputs: list[Summary]) -> list[str]:
    return [heading, *_aligned(drift_table(outputs, _OUTPUTS)), ""] if outputs else []


def screen(summary: Summary, *, public: bool = False) -> list[str]:
    """All but the last line."""
    lines = drift_lines(f"Drift from {summary['compared_with']}, on all inputs:", summary["outputs"])
    if table := machine_table(summary):
        lines += [*_aligned(table), ""]
    if departures := sorted(departures_of(summary), key=lambda each: not each[0]["tested"]):
        lines += ["The first departure:", *_labelled(departure_facts(*departures[0], public=public))]
        lines += [f"  The report has {plural(len(departures) - 1, 'other')}."] * (len(departures) > 1) + [""]
    return [*lines, *_labelled(coverage(summary)), ""]


def last_line(summary: Summary) -> str:
    return f"{summary['answer'].upper()}: {summary['reason']}"


def _aligned(table: Table) -> list[str]:
    cells = [[clipped(printable(cell), 48) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _labelled(parts: Mapping[str, list[str]]) -> list[str]:
    return [f"  {'' if at else label:11} {line}" for label, lines in parts.items() for at, line in enumerate(lines)]
