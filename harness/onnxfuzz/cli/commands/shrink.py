"""`onnxfuzz shrink`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, console
from onnxfuzz.files import write_whole
from onnxfuzz.harness import Harness
from onnxfuzz.report.terminal import say, show_finding
from onnxfuzz.store.folder import finding_text
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import cases_in
from onnxfuzz.triage.confirm import triage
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
        cases = cases_in(path, models)
    with Harness(common.runtime_from(runtime, provider, declare), memory=memory) as harness:
        trial = worst_trial(harness, cases)
        finding = triage(harness, trial.case, (), FULL_EFFORT) if trial.judgement.is_finding else None
    if finding is None:
        say(console, f"Nothing to shrink: {path} is {trial.verdict} on {harness.runtime.title}.")
        common.write_json(json, {"path": str(path), "verdict": trial.verdict, "rule": trial.judgement.rule})
        return
    out = out or path.with_name(f"{path.stem}.shrunk.json")
    write_whole(out, finding_text(finding))
    show_finding(console, finding, out, harness.runtime)
    say(console, f"Shrunk from {trial.case.elements:,} elements to {finding.case.elements:,}.")
    common.write_json(json, {**finding.record, "path": str(out)})
    raise typer.Exit(1)
