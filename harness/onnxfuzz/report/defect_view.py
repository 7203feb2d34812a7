"""Defects in a terminal: a line for each, or one in full."""

from rich.console import Console
from rich.text import Text

from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.report.entries import Entry
from onnxfuzz.report.published import PublicDefect
from onnxfuzz.report.terminal import SECURITY_NOTE, say, show_parts, verdict_style
from onnxfuzz.report.text import plural, printable

# In a narrower terminal, an id is cut to the digits that end it, to leave room for the title.
_WIDE = 140


def show_ranking(console: Console, defects: list[PublicDefect]) -> None:
    """A line for each. Only a terminal cuts it to its width."""
    is_narrow = console.is_terminal and console.width < _WIDE
    rows = [
        (each.id.rpartition("-")[2] if is_narrow else each.id, each.impact or each.verdict, _ranked_title(each))
        for each in defects
    ]
    id_width, impact_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for defect, (name, impact, title) in zip(defects, rows):
        style = verdict_style(defect.verdict)
        line = Text.assemble(f"{name:{id_width}}  ", (f"{impact:{impact_width}}", style), f"  {printable(title)}")
        if console.is_terminal:
            line.truncate(console.width, overflow="ellipsis")
        console.print(line, soft_wrap=True)


def _ranked_title(defect: PublicDefect) -> str:
    notes = filter(None, ("accepted" * defect.accepted, defect.releases, defect.report))
    return "Regression: " * defect.regressed + defect.title + "".join(f" ({note})" for note in notes)


def show_entry(console: Console, entry: Entry, position: int) -> None:
    """With its finding at `position`. What differs comes first."""
    evidence = entry.evidence[position]
    finding = evidence.finding
    say(console, entry.defect.title, verdict_style(finding.verdict))
    runtime = f" on onnxruntime {finding.runtime}" if finding.runtime else ""
    others = [each.finding for each in entry.evidence if each is not evidence]
    parts = {
        "expected": [finding.expected],
        "happened": [finding.happened],
        "case": evidence.case,
        "stack": evidence.stack,
        "printed": evidence.log,
        **{label: [text] for label, text in entry.facts.items()},
        "defect": [f"{entry.defect.id}, with {plural(len(entry.evidence), 'finding')}"],
        "finding": [f"{finding.id}{runtime}"],
        "others": [f"{each.id}: {', '.join(each.ops)}, {each.verdict}" for each in others],
        "next": evidence.commands,
    }
    show_parts(console, parts)
    if entry.verdict in FATAL:
        say(console, SECURITY_NOTE)
