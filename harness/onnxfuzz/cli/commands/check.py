"""`onnxfuzz check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import console, error_console
from onnxfuzz.models.check.answer import FAILED, PASSED, Summary
from onnxfuzz.models.check.checking import DEFAULT_SECONDS, Check
from onnxfuzz.processes import StopRequest
from onnxfuzz.report.check.text import drift_lines, last_line, screen
from onnxfuzz.report.terminal import say
from onnxfuzz.report.text import printable

_DEFAULT_TIME: Any = f"{DEFAULT_SECONDS / 60:g}m"
_BAR = 20


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .ort file.")],
    runtime: common.RuntimeOption = None,
    against: Annotated[
        str | None, typer.Option("--against", metavar="VERSION|PYTHON", help="Compare the outputs with those there.")
    ] = None,
    cpu: common.CpuOption = None,
    inputs: Annotated[
        Path | None,
        typer.Option("--inputs", metavar="PATH", help="An .npz file, a folder of them, or ONNX test folders."),
    ] = None,
    time: Annotated[
        float,
        typer.Option("--time", parser=common.parse_duration, metavar="DURATION", help="Give up after this long."),
    ] = _DEFAULT_TIME,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where the report and a shrunk case go.")
    ] = common.DEFAULT_OUT,
    provider: common.ProviderOption = CPU,
    declare: common.DeclareOption = None,
    json: common.JsonOption = None,
    junit: common.JunitOption = None,
    markdown: common.MarkdownOption = None,
    quiet: common.QuietOption = False,
) -> None:
    """Say whether your model is right on a release, and on other processors."""
    stop = StopRequest()
    tested = common.runtime_from(runtime, provider, declare)
    cpus = tested.checked_cpus(cpu)
    earlier = common.earlier_runtime(against, tested, cpus)
    bar = _Bar()

    def show_drift(title: str, outputs: list[Summary]) -> None:
        bar.clear()
        for line in drift_lines(f"On your inputs, {title}:", outputs):
            say(console, line)

    try:
        summary = Check(model, tested, earlier, cpus, inputs, time, out, bar, show_drift).run()
    finally:
        bar.clear()
    stop.ignore()
    for line in screen(summary, public=quiet):
        say(console, line)
    try:
        say(console, f"Report: {_write(summary, out, json, junit, markdown)}")
    finally:
        say(
            console,
            last_line(summary),
            {PASSED: "bold green", FAILED: "bold red"}.get(summary["answer"], "bold yellow"),
        )
    raise typer.Exit(summary["status"])


def _write(summary: Summary, out: Path, json: Path | None, junit: Path | None, markdown: Path | None) -> Path:
    """Imported late, so that the first numbers do not wait for the templates."""
    from onnxfuzz.report.check.for_ci import job_summary, junit_xml
    from onnxfuzz.report.check.page import write_page

    common.write_json(json, summary)
    if junit:
        common.write_output(junit, junit_xml(summary))
    if markdown:
        common.write_output(markdown, job_summary(summary))
    return write_page(summary, out)


class _Bar:
    """One line that is redrawn in a terminal. A log gets a line for each step."""

    def __init__(self) -> None:
        self._doing = ""

    def __call__(self, doing: str, share: float) -> None:
        if error_console.is_terminal:
            filled = "#" * int(_BAR * share)
            self._draw(f"[{filled:.<{_BAR}}] {printable(doing)}"[: error_console.width - 1])
        elif doing != self._doing:
            common.notify(doing)
        self._doing = doing

    def clear(self) -> None:
        if error_console.is_terminal:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line:{error_console.width - 1}}\r", end="", file=error_console.file, flush=True)
