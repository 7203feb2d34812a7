"""`onnxfuzz report`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxfuzz.baseline import Baseline
from onnxfuzz.cli import common
from onnxfuzz.files import write_whole
from onnxfuzz.report.html import REPORT_NAME, html_page
from onnxfuzz.report.junit import junit_xml
from onnxfuzz.report.markdown import job_summary
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.report.text import plural


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A campaign's folder.")] = common.DEFAULT_OUT,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help=f"The page. Default: DIR/{REPORT_NAME}.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Markdown job summary.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accepted findings. Default: as in the campaign.")
    ] = None,
) -> None:
    """Write a campaign's report as one HTML file."""
    stored = StoredCampaign.read(folder)
    if baseline:
        stored.apply(Baseline.read(baseline))
    page = html or folder / REPORT_NAME
    # A link named report.html may have come with the folder, so it is replaced and never followed.
    (_write_output if html else write_whole)(page, html_page(stored))
    for path, render in ((junit, junit_xml), (markdown, job_summary)):
        if path:
            _write_output(path, render(stored.as_result()))
    for error in stored.errors.values():
        common.complain(error)
    common.notify(f"Wrote {page}, with {plural(len(stored.findings), 'finding')}.")
    raise typer.Exit(2 if stored.errors else 0)


def _write_output(path: Path, text: str) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must not be replaced
        path.write_text(text, "utf-8")
    else:
        write_whole(path, text)
