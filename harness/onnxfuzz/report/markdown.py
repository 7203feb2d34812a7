"""The result of `run` or `replay` as a job summary in GitHub's Markdown."""

import re
from collections.abc import Sequence
from typing import Any

from onnxfuzz.report.published import WITHHELD, Publication, PublicDefect
from onnxfuzz.report.terminal import counted
from onnxfuzz.report.text import clipped, plural, printable

# GitHub drops a summary of over 1 MiB. These keep the longest one under that, at 4 bytes a character.
_MOST_ROWS, _LONGEST_CELL = 50, 200
_DEFECT_COLUMNS = ("Impact", "Defect", "Expected", "Happened", "Findings")
# Parsers give up on a very long fence, and then read what it should hold as markup.
_MANY_BACKTICKS = re.compile("`{9,}")


def job_summary(summary: dict[str, Any]) -> str:
    result = Publication.of(summary)
    failed = result.status or result.new or result.errors
    blocks = [f"## {'❌' if failed else '✅'} onnxfuzz {result.command}: {result.headline}"]
    blocks += map(literal, [*result.reasons, *result.checks_off][:_MOST_ROWS])
    if result.verdicts:
        blocks.append(_totals(result))
    if result.new:
        blocks.append(table(_DEFECT_COLUMNS, list(map(_defect_row, result.new))))
    if result.lost:
        blocks.append(table(("Regression",), [(line,) for line in result.lost]))
    if aimed := summary.get("aimed_at"):
        blocks.append(
            table(("Aimed at", "Blocks reached", "Checks fired", "Lines never fired"), list(map(_aim_row, aimed)))
        )
    if result.fixed:
        blocks.append(f"Fixed in this build: {plural(result.fixed, 'stored finding')}.")
    if result.errors:
        blocks += ["### Unreadable files", table(("File", "Why"), result.errors)]
    if result.accepted:
        rows = list(map(_defect_row, result.accepted))
        blocks.append(_folded(plural(len(rows), "accepted defect"), _DEFECT_COLUMNS, rows))
    if result.gaps:
        title = f"{plural(len(result.gaps), 'gap')}: valid models that the runtime says it cannot run"
        blocks.append(
            _folded(title, ("Operator", "Gap", "Cases"), [(*gap[:2], f"{gap.cases:,}") for gap in result.gaps])
        )
    if result.not_seen:
        title = f"{plural(len(result.not_seen), 'signature')} in the baseline but not seen"
        blocks.append(_folded(title, ("Signature", "Reason"), result.not_seen))
    if result.faults:
        title = f"{plural(len(result.faults), 'fault')} of onnxfuzz left some cases unchecked"
        blocks.append(_folded(title, ("Where",), [(where,) for where in result.faults]))
    if any(defect.withheld for defect in result.defects):
        blocks.append(f"> {WITHHELD} Run onnxfuzz on your own machine to see them.")
    return "\n\n".join(blocks) + "\n"


def _totals(result: Publication) -> str:
    amount = plural(result.verdicts.total(), "case" if result.command == "run" else "file")
    seconds = "" if result.seconds is None else f" in {result.seconds:.0f} s"
    seed = "" if result.seed is None else f" (seed {result.seed})"
    cpus = f" CPUs: {literal(', '.join(result.cpus))}." if result.cpus else ""
    return (
        f"{'Interrupted after' if result.interrupted else 'Judged'} {amount} on onnxruntime"
        f" {literal(result.runtime)}{seconds}{seed}: {counted(result.verdicts)}.{cpus}"
    )


def _aim_row(file: dict[str, Any]) -> tuple[str, ...]:
    blocks, checks = f"{file['reached']:,} of {file['blocks']:,}", f"{file['fired']:,} of {file['checks']:,}"
    return file["file"], blocks, checks, ", ".join(map(str, file["unfired"]))


def _defect_row(defect: PublicDefect) -> tuple[str | tuple[str, ...], ...]:
    impact = ("regression",) * defect.regressed + (defect.impact or defect.verdict,)
    names = defect.names[0] + f" and {len(defect.names) - 1} more" * (len(defect.names) > 1)
    history = tuple(filter(None, (defect.releases, defect.report)))
    return impact, (defect.title, defect.id, *history), defect.expected, defect.happened, names


Rows = Sequence[Sequence[str | tuple[str, ...]]]


def _folded(title: str, columns: Sequence[str], rows: Rows) -> str:
    return f"<details><summary>{title}</summary>\n\n{table(columns, rows)}\n\n</details>"


def table(columns: Sequence[str], rows: Rows) -> str:
    lines = [columns, ["---"] * len(columns), *([_cell(each) for each in row] for row in rows[:_MOST_ROWS])]
    more = f"\n\nAnd {len(rows) - _MOST_ROWS:,} more." if len(rows) > _MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def _cell(content: str | tuple[str, ...]) -> str:
    lines = [content] if isinstance(content, str) else content
    return "<br>".join(literal(line).replace("|", r"\|") for line in lines)


def literal(text: str) -> str:
    """A code span: the one form in which GitHub also leaves addresses, @names and :emoji: alone."""
    text = _MANY_BACKTICKS.sub(lambda run: r"\x60" * len(run[0]), text[: _LONGEST_CELL + 1])
    text = clipped(printable(text), _LONGEST_CELL)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text.strip() else "–"
