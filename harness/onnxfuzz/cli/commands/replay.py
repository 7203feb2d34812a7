"""`onnxfuzz replay`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schema import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, VerboseOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import FINDINGS
from onnxfuzz.replay import case_paths, replay
from onnxfuzz.report.terminal import counted, say, show_evidence, verdict_style

# With more files than this, only findings get a line.
_LISTED = 100


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Case files, models and folders. Default: onnxfuzz-out/findings."),
    ] = None,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
    verbose: VerboseOption = False,
) -> None:
    """Judge stored cases and models again."""
    given = paths or [common.DEFAULT_OUT / "findings"]
    files = case_paths(given)
    if not files and not all(path.name in ("findings", "coverage") for path in given):
        raise OnnxfuzzError(f"There is no case file or model in {', '.join(map(str, given))}.")
    results: list[dict[str, Any]] = []
    errors: list[dict[str, str]] = []
    with Harness(common.runtime_from(runtime, provider), memory=memory) as harness:
        for path, trial, error in replay(harness, files):
            if trial is None:
                common.complain(error)
                errors.append({"path": str(path), "error": error})
                continue
            rule, failed = trial.judgement.rule, trial.judgement.is_finding
            result = {"path": str(path), "verdict": trial.verdict, "rule": rule}
            if failed:
                result |= {"signature": trial.signature, "expected": trial.expected, "happened": trial.happened}
            results.append(result)
            if failed or verbose or len(files) <= _LISTED:
                say(
                    console, f"{trial.verdict:16} {path}" + (f" ({rule})" if rule else ""), verdict_style(trial.verdict)
                )
            if verbose or (failed and len(files) <= _LISTED):
                show_evidence(console, trial.case, trial.expected, trial.happened)
        for where in harness.faults:
            common.notify(f"A fault of onnxfuzz left a case unchecked: {where}")
        version = harness.runtime.version
    verdicts = Counter(result["verdict"] for result in results)
    if results or not errors:
        say(console, f"Replayed {len(results):,} on onnxruntime {version}: {counted(verdicts) or 'no cases'}.")
    common.write_json(json, {"runtime": version, "results": results, "errors": errors})
    raise typer.Exit(2 if errors else 1 if any(verdict in FINDINGS for verdict in verdicts) else 0)
