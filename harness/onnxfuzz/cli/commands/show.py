"""`onnxfuzz show`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxfuzz.cli import common
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.report.defect_view import show_entry, show_ranking
from onnxfuzz.report.entries import Entry, entries
from onnxfuzz.report.published import Publication
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.report.terminal import say
from onnxfuzz.report.text import listed


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A defect's or a finding's id, or its beginning. Default: list them all."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A campaign's folder.")] = common.DEFAULT_OUT,
    json: common.JsonOption = None,
) -> None:
    """Show one defect of a campaign in full, or list them all."""
    stored = StoredCampaign.read(out)
    for error in stored.errors.values():
        common.complain(error)
    every = entries(stored)
    chosen = None if name is None else _chosen(name, every, out)
    if json:
        result, ids = stored.as_result(), {entry.defect.id for entry in (chosen[:1] if chosen else every)}
        defects = [each for each in result["defects"] if each["id"] in ids]
        common.write_json(
            json, {"defects": defects, "findings": [each for each in result["findings"] if each["defect"] in ids]}
        )
    if chosen:
        show_entry(common.console, *chosen)
    elif every:
        ranked = Publication.of(stored.as_result(), withholding=False)
        show_ranking(common.console, ranked.new + ranked.accepted)
    else:
        say(common.console, f"{out} holds no readable finding.")
    raise typer.Exit(2 if stored.errors else 0)


def _chosen(name: str, every: list[Entry], out: Path) -> tuple[Entry, int]:
    """A defect, and the position of the finding to show. The digits that end an id will do too, as will a path."""
    wanted = Path(name.strip()).name.removesuffix(".json").lower()
    by_id = {each.finding.id: (entry, at) for entry in every for at, each in enumerate(entry.evidence)}
    by_id = {entry.defect.id: (entry, 0) for entry in every} | by_id
    exact = [each for each in by_id if wanted in (each.lower(), each.rpartition("-")[2])]
    matches = exact or [each for each in by_id if wanted and each.lower().startswith(wanted)]
    defects = list(dict.fromkeys(by_id[each][0].defect.id for each in matches))
    if not defects:
        raise OnnxfuzzError(f"{out} has no defect or finding {name!r}. `onnxfuzz show` with no ID lists them.")
    if len(defects) > 1:
        raise OnnxfuzzError(f"{name!r} fits {len(defects)} defects: {listed(defects, 10)}.")
    return by_id[matches[0]]
