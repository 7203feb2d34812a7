"""`onnxfuzz corpus`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.report.terminal import say
from onnxfuzz.store import corpus
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.replay import case_paths

command = typer.Typer(help="Add to, merge and minimize folders of cases.", no_args_is_help=True)


class _Complaints:
    """A file that cannot be used does not stop the rest, and makes the exit status 2."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def __call__(self, message: str) -> None:
        common.complain(message)
        self._messages.append(message)

    def finish(self, json: Path | None, result: dict[str, Any]) -> None:
        common.write_json(json, {**result, "errors": self._messages})
        raise typer.Exit(2 if self._messages else 0)


def _files_in(paths: list[Path]) -> list[Path]:
    files = case_paths(paths, common.notify)
    if not files:
        raise OnnxfuzzError(f"There is no case file or model in {', '.join(map(str, paths))}.")
    return files


@command.command()
def add(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Case files, models and folders.")],
    to: Annotated[Path, typer.Option(metavar="DIR", help="The corpus.")] = Path("corpus"),
    disclosed: Annotated[
        bool, typer.Option("--disclosed", help="Also add crashes and out-of-bounds accesses that the runtime has.")
    ] = False,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Keep cases as regression tests. Of a campaign's folder, the findings are taken."""
    files = _files_in([path / "findings" if (path / "findings").is_dir() else path for path in paths])
    complaints, results = _Complaints(), []
    with Harness(common.runtime_from(runtime, provider, declare), memory=memory) as harness:
        for source, path, verdict, is_new in corpus.add(harness, files, to, complaints, disclosed=disclosed):
            say(console, f"{'added' if is_new else 'already there':13} {path} ({verdict} on {harness.runtime.title})")
            results.append({"source": str(source), "path": str(path), "verdict": verdict, "added": is_new})
    complaints.finish(json, {"results": results})


@command.command()
def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Campaigns' folders, shards and corpora.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The campaign's folder to add to.")] = common.DEFAULT_OUT,
    json: JsonOption = None,
) -> None:
    """Gather findings and coverage in one campaign's folder. The sources stay as they are."""
    complaints = _Complaints()
    merged = corpus.merge(case_paths(sources, common.notify), CampaignFolder(out), complaints)
    say(
        console,
        f"Added {merged.findings:,} finding(s) and {merged.coverage:,} other case(s) to {out};"
        f" {merged.repeats:,} were repeats.",
    )
    complaints.finish(json, merged._asdict())


@command.command()
def minimize(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A campaign's folder. Default: onnxfuzz-out.", show_default=False)
    ] = common.DEFAULT_OUT,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Delete the cases in DIR/coverage that reach no native code of their own. Every finding stays."""
    coverage = CampaignFolder(folder).coverage
    if not coverage.is_dir():
        # Someone chose the cases of a plain corpus, for values that coverage cannot see.
        raise OnnxfuzzError(f"{folder} is not a campaign's folder. `onnxfuzz corpus merge` makes one from a corpus.")
    files, complaints = [path for path in case_paths([coverage]) if path.parent == coverage], _Complaints()
    needless, blocks = corpus.minimize(common.runtime_from(runtime, provider, declare), memory, files, complaints)
    for path in () if dry_run else needless:
        path.unlink()
    kept = len(files) - len(needless)
    say(
        console,
        f"{'Would keep' if dry_run else 'Kept'} {kept:,} of {len(files):,} cases in {coverage},"
        f" with all {blocks:,} native blocks.",
    )
    result = {"kept": kept, "removed": list(map(str, needless)), "blocks": blocks}
    complaints.finish(json, result)
