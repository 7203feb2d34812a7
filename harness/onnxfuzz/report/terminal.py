"""Results in a terminal. Names and messages come from strangers, so they are printed as text, never as markup."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from hypothesis_onnx.case import Case, case_lines
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, VERDICTS
from onnxfuzz.report.facts import stack_lines
from onnxfuzz.report.published import public_entry
from onnxfuzz.report.text import plural, printable
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.titles import title_of

SECURITY_NOTE = (
    "A crash or an out-of-bounds access in a current release may be a vulnerability."
    " Report it privately: https://github.com/microsoft/onnxruntime/security"
)


def say(console: Console, line: str = "", style: str = "") -> None:
    console.print(Text(printable(line), style), soft_wrap=True)


def verdict_style(verdict: str) -> str:
    return "bold red" if verdict in FATAL else "bold yellow" if verdict in FINDINGS else ""


def counted(verdicts: Counter[str]) -> str:
    return ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in VERDICTS if verdicts[verdict])


def replay_command(path: Path, runtime: Runtime) -> str:
    return shlex.join(["onnxfuzz", "replay", str(path), *runtime.arguments])


def show_parts(console: Console, parts: Mapping[str, Iterable[str]]) -> None:
    """Lines under their labels. A part with no line is left out."""
    width = max(9, *map(len, parts))
    for label, lines in parts.items():
        for position, line in enumerate(lines):
            say(console, f"  {'' if position else label:{width}} {line}")


def show_evidence(console: Console, case: Case, expected: str, happened: str) -> None:
    show_parts(console, {"expected": [expected], "happened": [happened], "case": case_lines(case)})


def show_finding(console: Console, finding: Finding, path: Path, runtime: Runtime) -> None:
    padding = " (only within alignment padding)" if finding.within_padding else ""
    say(console)
    say(console, title_of(finding) + padding, verdict_style(finding.verdict))
    show_evidence(console, finding.case, finding.expected, finding.happened)
    rest = {"signature": [finding.signature], "reproduce": [replay_command(path, runtime)]}
    show_parts(console, {"stack": stack_lines(finding.frames), **rest})


def show_baseline(console: Console, accepted: int, not_seen: list[dict[str, Any]], quiet: bool, most: int = 20) -> None:
    if accepted:
        say(console, f"The baseline accepts {plural(accepted, 'finding')}.")
    if not_seen:
        say(console, f"In the baseline but not seen, so fixed or not reached: {len(not_seen)}")
    for entry in not_seen[:most]:
        say(console, f"  {public_entry(entry) if quiet else entry['signature']}")
