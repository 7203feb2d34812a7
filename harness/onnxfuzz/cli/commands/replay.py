"""`onnxfuzz replay`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, VerboseOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.report.replaying import Replay
from onnxfuzz.report.terminal import counted, say, show_baseline, show_evidence, verdict_style
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.gate import Gate
from onnxfuzz.store.replay import listing
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.triage.comparison import KINDS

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
    cpu: common.CpuOption = None,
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
    found = listing(given)
    if found.skipped:
        common.notify(found.note)
    # A campaign that found nothing leaves these empty.
    if not found.files and not all(path.name in ("findings", "coverage") for path in given):
        raise OnnxfuzzError(f"There is no case file or model in {', '.join(map(str, given))}.")
    tested = common.runtime_from(runtime, provider, declare)
    cpus = tested.checked_cpus(cpu)
    earlier = common.earlier_runtime(against, tested, cpus)
    gate = Gate(accepted, tested, memory, common.notify) if accepted else None
    is_short = len(found.files) <= _LISTED
    with closing(Replay(tested, earlier, gate, memory, cpus)) as replay:
        for result, trial in replay.judge(found.files):
            if trial is None:
                common.complain(result["error"])
                continue
            counts = trial.judgement.is_finding and not result.get("accepted")
            if counts or verbose or result.get("change") or is_short:
                say(console, _line(result, quiet), verdict_style(trial.verdict) if counts else "")
            if not quiet and (verbose or (counts and is_short)):
                show_evidence(console, trial.case, trial.expected, trial.happened)
        summary: dict[str, Any] = replay.summary() | {"skipped": list(map(str, found.skipped))}
    common.write_json(json, summary)
    common.write_for_ci(summary, junit, markdown)
    _show_totals(summary, tested, earlier, quiet)
    raise typer.Exit(summary["status"])


def _line(result: dict[str, Any], quiet: bool) -> str:
    where = "" if result["cpu"] == NATIVE else f" on {result['cpu']}"
    line = f"{result['verdict']:16} {result['path']}{where}"
    if (why := result["rule"] or result["gap"]) and not quiet:
        line += f" ({why})"
    if "refusal" in result and not quiet:
        line += f": the runtime refuses this file, with {result['refusal']}"
    if result.get("change"):
        difference = None if quiet else result.get("difference")
        line += f": {result['change']}, {difference or 'was ' + result['against_verdict']}"
    return line


def _show_totals(summary: dict[str, Any], tested: Runtime, earlier: Runtime | None, quiet: bool) -> None:
    results = summary["results"]
    for check, reason in summary["checks_off"].items():
        say(console, f"Ran without {check.replace('_', ' ')}: {reason}.", "yellow")
    if results or not summary["errors"]:
        verdicts = counted(Counter(result["verdict"] for result in results))
        say(console, f"Replayed {len(results):,} on {tested.title}: {verdicts or 'no cases'}.")
    if refused := sum("refusal" in result for result in results):
        say(console, f"The runtime refused {refused:,} malformed or unreadable file(s). They did not run.", "yellow")
    if earlier:
        changes = Counter(result["change"] for result in results)
        say(console, f"Since {earlier.title}: {', '.join(f'{changes[kind]} {kind}' for kind in KINDS)}.")
    if "not_seen" in summary:
        show_baseline(console, sum(bool(each.get("accepted")) for each in results), summary["not_seen"], quiet)
    for reason in summary["reasons"]:
        say(console, reason, "yellow")
