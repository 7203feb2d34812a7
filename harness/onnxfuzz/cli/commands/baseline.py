"""`onnxfuzz baseline`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli.common import DEFAULT_OUT, console, runtime_from
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.report.terminal import say
from onnxfuzz.runtime.releases import RELEASE
from onnxfuzz.store.baseline import DEFAULT_NAME, Baseline, Entry, checked_entry, read_json
from onnxfuzz.store.casefile.writing import LARGEST_CASE
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.records import read_finding
from onnxfuzz.triage.defects import named_record

command = typer.Typer(help="Accept known findings, so that only new ones fail.", no_args_is_help=True)

_CLOCK_SLACK = 1.0
_DEFAULT_FILE = Path(DEFAULT_NAME)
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
    runtime: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="The release that has --signature. Default: the installed one."),
    ] = None,
    file: FileOption = _DEFAULT_FILE,
) -> None:
    """Add findings to a baseline, which is made if need be. Entries that it has keep their reasons."""
    baseline = Baseline.read(file) if file.exists() else Baseline()
    records: list[dict[str, Any]] = [{"signature": each} for each in signature or ()]
    if records and (tested := runtime_from(runtime, CPU)).is_release:
        records = [each | {"runtime": tested.version} for each in records]
    for path in paths or ([] if records else [DEFAULT_OUT]):
        records += _findings_in(path)
    entries = [_entry(record, reason) for record in records]
    merged = Baseline([*baseline.entries, *entries])
    merged.write(file)
    new = sorted({entry.signature for entry in entries if not baseline.lists(entry.signature)})
    for each in new:
        say(console, f"accepted  {each}")
    say(console, f"{file} has {len(merged.entries)} entries, {len(new)} of them new.")


@command.command()
def pin(
    release: Annotated[str, typer.Argument(metavar="VERSION", help="The release that they were accepted on.")],
    file: FileOption = _DEFAULT_FILE,
) -> None:
    """Record a release for the entries that name none, such as those of onnxfuzz 0.1."""
    if not RELEASE.fullmatch(release):
        raise OnnxfuzzError(f"{release!r} is not a release such as 1.24.4.")
    entries, version = Baseline.read(file).entries, runtime_from(release, CPU).version
    unpinned = [entry._replace(releases=(version,)) for entry in entries if not (entry.releases or entry.defects)]
    Baseline([*entries, *unpinned]).write(file)
    say(console, f"Pinned {len(unpinned)} of the {len(entries)} entries of {file} to {version}.")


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
        on = f"  on {', '.join(entry.releases)}" if entry.releases else ""
        say(console, f"{entry.signature}  ({entry.reason}){on}")
    say(console, f"{file} has {len(entries)} entries.")


def _entry(record: dict[str, Any], reason: str) -> Entry:
    version = str(record.get("runtime"))
    # A record of onnxfuzz 0.1 does not say whether its runtime was a release, and most were.
    is_release = record.get("released", record.get("provider", CPU) == CPU) and RELEASE.fullmatch(version)
    facts = {"releases": [version] * bool(is_release), "defects": [record["defect"]] if "defect" in record else []}
    return checked_entry({"signature": record["signature"], "reason": reason, **facts}, "A finding")


def _findings_in(path: Path) -> list[dict[str, Any]]:
    if not path.is_dir():
        records = _records_in(path)
    elif (folder := CampaignFolder(path)).findings.is_dir():
        records = [record for each in folder.stored_findings() for record in _records_in(each)]
        if folder.summary.exists():
            # A folder keeps what other runtimes did, and accepting that would hide its return.
            latest, ended = _tested(read_json(folder.summary, "result", LARGEST_CASE)), folder.summary.stat().st_mtime
            # pytest and libFuzzer store findings there too, and write no summary.
            since = {each.stem for each in folder.stored_findings() if each.stat().st_mtime > ended + _CLOCK_SLACK}
            records = [each for each in records if _tested(each) == latest or each.get("id") in since]
    else:
        records = [record for each in sorted(path.glob("*.json")) for record in _records_in(each)]
        if not records and path.name != "findings":
            raise OnnxfuzzError(f"There is no finding in {path}.")
    return [record for record in records if isinstance(record.get("signature"), str)]


def _tested(record: dict[str, Any]) -> tuple[object, str]:
    """The runtime, and the provider without the options that a finding lists after it."""
    return record.get("runtime"), re.split(r"\W", str(record.get("provider")))[0]


def _records_in(path: Path) -> list[dict[str, Any]]:
    """What a finding's file, or the `--json` of a run or a replay, says of each result."""
    document = read_json(path, "result", LARGEST_CASE)
    if "finding" in document:
        return [named_record(read_finding(path))]
    records = document.get("findings", document.get("results"))
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise OnnxfuzzError(f"{path} records no finding. Run `onnxfuzz replay --json FILE` on it, and accept FILE.")
    return [{key: document[key] for key in ("runtime", "released") if key in document} | each for each in records]
