"""`onnxfuzz report`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxfuzz.cli import common
from onnxfuzz.report.html import REPORT_NAME, html_page, write_page
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.report.text import plural
from onnxfuzz.store.baseline import Baseline


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A campaign's folder.")] = common.DEFAULT_OUT,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a copy to share, without crashes' cases.")
    ] = None,
    junit: common.JunitOption = None,
    markdown: common.MarkdownOption = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accepted findings. Default: as in the campaign.")
    ] = None,
) -> None:
    """Write a campaign's report as one HTML file."""
    stored = StoredCampaign.read(folder)
    if baseline:
        stored.apply(Baseline.read(baseline))
    page = html
    if page is None or page.resolve() == (folder / REPORT_NAME).resolve():
        page = write_page(stored)
    else:
        common.write_output(page, html_page(stored, public=True))
    common.write_for_ci(stored.as_result(), junit, markdown)
    for error in stored.errors.values():
        common.complain(error)
    common.notify(f"Wrote {page}, with {plural(len(stored.findings), 'finding')}.")
    raise typer.Exit(2 if stored.errors else 0)
