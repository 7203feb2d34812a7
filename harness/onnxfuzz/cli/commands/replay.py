"""`onnxfuzz replay`."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, VerboseOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.report.terminal import counted, say, show_baseline, show_evidence, verdict_style
from onnxfuzz.store.baseline import Baseline, against_baseline
from onnxfuzz.store.replay import case_paths, replay
from onnxfuzz.triage.comparison import KINDS, change_between

# With more files than this, only findings and changes get a line.
_LISTED = 100


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Case files, models and folders. Default: onnxfuzz-out/findings."),
    ] = None,
    baseline: common.BaselineOption = None,
    runtime: RuntimeOption = None,
    against: common.AgainstOption = None,
    provider: ProviderOption = CPU,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
    junit: common.JunitOption = None,
    markdown: common.MarkdownOption = None,
    verbose: VerboseOption = False,
    quiet: common.QuietOption = False,
) -> None:
    """Judge stored cases and models again."""
    accepted = Baseline.read(baseline) if baseline else None
    given = paths or [common.DEFAULT_OUT / "findings"]
    files = case_paths(given)
    if not files and not all(path.name in ("findings", "coverage") for path in given):
        raise OnnxfuzzError(f"There is no case file or model in {', '.join(map(str, given))}.")
    results: list[dict[str, Any]] = []
    errors: list[dict[str, str]] = []
    operators: set[str] = set()
    with ExitStack() as stack:
        harness = stack.enter_context(Harness(common.runtime_from(runtime, provider, declare), memory=memory))
        other = (
            stack.enter_context(Harness(common.runtime_from(against, provider, declare), memory=memory))
            if against
            else None
        )
        for path, trial, error, before in replay(harness, files, other):
            if trial is None:
                common.complain(error)
                errors.append({"path": str(path), "error": error})
                continue
            result = _result(path, trial, before)
            results.append(result)
            operators.update(trial.case.operators)
            new = trial.judgement.is_finding and not (accepted and accepted.accepts(trial.signature))
            if new or verbose or result.get("change") or len(files) <= _LISTED:
                say(console, _line(result, quiet), verdict_style(trial.verdict) if new else "")
            if verbose or (new and len(files) <= _LISTED and not quiet):
                show_evidence(console, trial.case, trial.expected, trial.happened)
    for where in harness.faults:
        common.notify(f"A fault of onnxfuzz left a case unchecked: {where}")
    findings = [result for result in results if "signature" in result]
    summary = {"runtime": harness.runtime.version, "results": results, "errors": errors}
    summary |= against_baseline(findings, accepted, operators)
    if results or not errors:
        verdicts = counted(Counter(result["verdict"] for result in results))
        say(console, f"Replayed {len(results):,} on {harness.runtime.title}: {verdicts or 'no cases'}.")
    if other:
        summary["against"] = other.runtime.version
        changes = Counter(result["change"] for result in results)
        say(console, f"Since {other.runtime.title}: {', '.join(f'{changes[kind]} {kind}' for kind in KINDS)}.")
    known = sum(bool(finding.get("accepted")) for finding in findings)
    show_baseline(console, known, summary.get("not_seen", []), quiet)  # type: ignore[arg-type]
    common.write_json(json, summary)
    common.write_for_ci(summary, junit, markdown)
    raise typer.Exit(2 if errors else 1 if len(findings) > known else 0)


def _result(path: Path, trial: Trial, before: Trial | None) -> dict[str, Any]:
    result = {"path": str(path), "verdict": trial.verdict, "rule": trial.judgement.rule, "gap": trial.judgement.gap}
    if trial.judgement.is_finding:
        result |= {"signature": trial.signature, "expected": trial.expected, "happened": trial.happened}
    if before:
        change = change_between(before, trial)
        result |= {"against_verdict": before.verdict, "change": change.kind if change else None}
        if change and change.detail:
            result["difference"] = change.detail
    return result


def _line(result: dict[str, Any], quiet: bool) -> str:
    line = f"{result['verdict']:16} {result['path']}"
    if result["rule"] and not quiet:
        line += f" ({result['rule']})"
    if result.get("change"):
        line += f": {result['change']}, " + result.get("difference", f"was {result['against_verdict']}")
    return line
