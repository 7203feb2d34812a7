"""`onnxfuzz shrink`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import say, show_finding
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.store.corpus import unused_path, users_keys
from onnxfuzz.store.forms import is_model
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import cases_in
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.shrink import FULL_EFFORT
from onnxfuzz.triage.worst import worst_trial


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A case file or a model that is a finding.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.shrunk.json beside it.")] = None,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Write the simplest case that fails in the same way. The original is kept."""
    with closing(ModelReader()) as models:
        stored = None if is_model(path) else read_case(path, models)
        cases = [stored.case] if stored else cases_in(path, models)
    with Harness(common.runtime_from(runtime, provider, declare), memory=memory) as harness:
        trial = worst_trial(harness, cases)
        if not trial.judgement.is_finding:
            say(console, f"Nothing to shrink: {path} is {trial.verdict} on {harness.runtime.title}.")
            common.write_json(json, {"path": str(path), "verdict": trial.verdict, "rule": trial.judgement.rule})
            raise typer.Exit(2 if trial.verdict == Verdict.UNSUPPORTED else 0)
        # A failure that needs a replay's patience is still a failure, and is kept whole.
        finding = triage(harness, trial.case, (), FULL_EFFORT) or Finding.of(trial, harness.runtime)
    added, notes = (users_keys(stored.finding), stored.notes) if stored else ({}, {})
    text = case_text(finding.case, finding.record | added, notes)
    out = _destination(out, path.with_name(f"{path.stem}.shrunk.json"), text)
    write_whole(out, text, private=True)
    show_finding(console, finding, out, harness.runtime)
    if (file := malformed_file_of(finding.case)) and (given := file_of(trial.case)):
        say(console, f"Shrunk from {given.size:,} bytes to {file.size:,}.")
    elif file_of(finding.case):
        say(console, "The finding needs the model's own file, so it holds the whole model. Look before sharing it.")
    else:
        say(console, f"Shrunk from {trial.case.elements:,} elements to {finding.case.elements:,}.")
    common.write_json(json, {**finding.record, "path": str(out)})
    raise typer.Exit(1)


def _destination(asked: Path | None, usual: Path, text: str) -> Path:
    """Only an empty file, or one with this very text, may be replaced."""
    path = asked or usual
    if path.is_file() and not path.is_symlink() and path.read_bytes() in (b"", text.encode()):
        return path
    if asked and unused_path(asked) != asked:
        raise OnnxfuzzError(f"{asked} exists, and shrink replaces no file. Delete it, or give --out another name.")
    return unused_path(path)
