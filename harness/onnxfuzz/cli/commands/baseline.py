"""`onnxfuzz baseline`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxfuzz.cli.common import DEFAULT_OUT, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.report.terminal import say
from onnxfuzz.store.baseline import Baseline, checked_entry, read_json
from onnxfuzz.store.casefile.reading import LARGEST_FILE
from onnxfuzz.store.folder import CampaignFolder

command = typer.Typer(help="Accept known findings, so that only new ones fail.", no_args_is_help=True)

_DEFAULT_FILE = Path("onnxfuzz-baseline.json")
FileOption = Annotated[Path, typer.Option("--baseline", metavar="FILE", help="The baseline.")]


@command.command()
def accept(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why these findings are accepted.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Campaign folders, findings, or results of --json. Default: onnxfuzz-out."
        ),
    ] = None,
    signature: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Accept this signature, such as one from a CI log.")
    ] = None,
    file: FileOption = _DEFAULT_FILE,
) -> None:
    """Add findings to a baseline, which is made if need be. Entries that it has keep their reasons."""
    baseline = Baseline.read(file) if file.exists() else Baseline()
    signatures = list(signature or ())
    for path in paths or ([] if signatures else [DEFAULT_OUT]):
        signatures += _signatures_in(path)
    new = [checked_entry(each, reason, "A finding") for each in sorted(set(signatures)) if not baseline.lists(each)]
    Baseline([*baseline.entries, *new]).write(file)
    for entry in new:
        say(console, f"accepted  {entry.signature}")
    say(console, f"{file} has {len(baseline.entries) + len(new)} entries, {len(new)} of them new.")


@command.command()
def remove(
    signatures: Annotated[list[str], typer.Argument(metavar="SIGNATURE...")], file: FileOption = _DEFAULT_FILE
) -> None:
    """Let findings with these signatures fail again."""
    baseline, unwanted = Baseline.read(file), set(signatures)
    if unknown := [each for each in signatures if not baseline.lists(each)]:
        raise OnnxfuzzError(f"{file} has no entry {unknown[0]!r}.")
    kept = [entry for entry in baseline.entries if entry.signature not in unwanted]
    Baseline(kept).write(file)
    say(console, f"Removed {len(unwanted)}; {file} has {len(kept)} entries.")


@command.command("list")
def list_entries(file: FileOption = _DEFAULT_FILE) -> None:
    """Show each accepted signature and its reason."""
    entries = Baseline.read(file).entries
    for entry in entries:
        say(console, f"{entry.signature}  ({entry.reason})")
    say(console, f"{file} has {len(entries)} entries.")


def _signatures_in(path: Path) -> list[str]:
    if not path.is_dir():
        records = _records_in(path)
    elif (folder := CampaignFolder(path)).findings.is_dir():
        records = [record for each in folder.stored_findings() for record in _records_in(each)]
        if folder.summary.exists():
            # A folder keeps what other runtimes did, and accepting that would hide its return.
            latest = _tested(read_json(folder.summary, "result", LARGEST_FILE))
            records = [each for each in records if _tested(each) == latest]
    else:
        records = [record for each in sorted(path.glob("*.json")) for record in _records_in(each)]
        if not records and path.name != "findings":
            raise OnnxfuzzError(f"There is no finding in {path}.")
    return [record["signature"] for record in records if isinstance(record.get("signature"), str)]


def _tested(record: dict[str, Any]) -> tuple[object, str]:
    """The runtime, and the provider without the options that a finding lists after it."""
    return record.get("runtime"), re.split(r"\W", str(record.get("provider")))[0]


def _records_in(path: Path) -> list[dict[str, Any]]:
    """What a finding's file, or the `--json` of a run or a replay, says of each result."""
    document = read_json(path, "result", LARGEST_FILE)
    records = [document["finding"]] if "finding" in document else document.get("findings", document.get("results"))
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise OnnxfuzzError(f"{path} records no finding. Run `onnxfuzz replay --json FILE` on it, and accept FILE.")
    return records
