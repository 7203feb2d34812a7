"""`onnxfuzz reach`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.native.reach import reach_of, unpacked
from onnxfuzz.native.sources import sources_named
from onnxfuzz.report.reach_view import show_reach
from onnxfuzz.report.stored import Summary, read_summary
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.coverage import reached_by
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.replay import case_paths


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A campaign's folder, or any folder of cases.")
    ] = common.DEFAULT_OUT,
    source: common.SourceOption = None,
    runtime: Annotated[
        str | None, typer.Option(metavar="VERSION|PYTHON", help="Default: the release that the campaign ran on.")
    ] = None,
    json: common.JsonOption = None,
    verbose: common.VerboseOption = False,
) -> None:
    """Show which native code a campaign reached, and which checks it never made fail."""
    campaign = CampaignFolder(folder)
    summary = read_summary(campaign.summary) if campaign.summary.exists() else None
    tested = common.runtime_from(runtime or _release_of(summary), CPU)
    atlas, chosen, unknown = sources_named(common.atlas_of(tested), common.operator_names(source))
    if unknown:
        raise common.unknown_sources(unknown)
    reached, errors = unpacked(atlas.code, summary.points) if summary else None, list[str]()
    if reached is None:
        reached = _replayed(tested, folder, errors)
    reach = reach_of(atlas, reached)
    reach.files = [each for each in reach.files if not chosen or each.file in chosen]
    common.write_json(json, {"runtime": tested.version, **msgspec.to_builtins(reach), "errors": errors})
    show_reach(common.console, reach, is_whole=not chosen, verbose=verbose)
    for error in errors:
        common.complain(error)
    raise typer.Exit(2 if errors else 0)


def _release_of(summary: Summary | None) -> str | None:
    """A folder may come from a stranger, so an interpreter that it names is never started."""
    asked = summary.runtime_arguments[:2] if summary else []
    return asked[1] if asked[:1] == ["--runtime"] and asked[1:] and RELEASE.fullmatch(asked[1]) else None


def _replayed(runtime: Runtime, folder: Path, errors: list[str]) -> Array:
    paths = case_paths([folder], common.notify)
    if not paths:
        raise OnnxfuzzError(f"{folder} holds no coverage of {runtime.title}, and no case to run.")
    common.notify(f"Running the {len(paths):,} stored cases on {runtime.title}, to see what they reach")
    return reached_by(runtime, paths, errors.append)
