"""`onnxfuzz run`."""

import re
import secrets
from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.campaign.cluster import ClusterPool
from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.campaign.pool import LocalPool, Pool
from onnxfuzz.cli import common
from onnxfuzz.cli.aiming import aimed
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, VerboseOption
from onnxfuzz.cli.progress import Progress
from onnxfuzz.engines.choice import DEFAULT_ENGINE, EngineName
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.libfuzzer import require_atheris
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS, LARGE_CASES
from onnxfuzz.oracle.answers import SESSIONS
from onnxfuzz.processes import StopRequest
from onnxfuzz.report.campaign_view import show_campaign
from onnxfuzz.report.summary import details, summarize
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.gate import Gate
from onnxfuzz.targets.malformed_file import MALFORMED

_DEFAULT_SECONDS = 60.0


def command(
    ops: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Names or patterns. Default: all.")] = None,
    time: Annotated[
        float | None, typer.Option(parser=common.parse_duration, metavar="60s", help="How long to run. Default: 60s.")
    ] = None,
    cases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many cases.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: a random one.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: one for each core.")] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The campaign's folder. One in use is resumed.")
    ] = common.DEFAULT_OUT,
    engine: Annotated[EngineName, typer.Option(help="What supplies the choices.")] = DEFAULT_ENGINE,
    graphs: Annotated[bool, typer.Option("--graphs", help="Give all the time to graphs of several nodes.")] = False,
    large: Annotated[bool, typer.Option("--large", help="Give all the time to real sizes, with threads.")] = False,
    sessions: Annotated[
        bool, typer.Option("--sessions", help="Give all the time to sessions: options, many runs, binding and saving.")
    ] = False,
    malformed: Annotated[
        bool, typer.Option("--malformed", help="Give all the time to files that break their format's rules.")
    ] = False,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fuzz this model, and its operators as it uses them.")
    ] = None,
    source: common.SourceOption = None,
    diff: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Aim at the files that a diff changes. - reads it from a pipe.")
    ] = None,
    guidance: Annotated[bool, typer.Option(help="Keep and mutate cases that reach new native code.")] = True,
    count_blocks: Annotated[
        bool, typer.Option("--count-blocks", help="Record coverage even with no guidance.")
    ] = False,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler.")] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run part I of N, for a CI matrix.")] = "1/1",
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
    """Run a fuzzing campaign."""
    if engine is EngineName.atheris:
        require_atheris()
    accepted = Baseline.read(baseline) if baseline else None
    tested = common.runtime_from(runtime, provider, declare)
    gate = Gate(accepted, tested, memory, common.notify) if accepted else None
    names = common.operator_names(ops)
    chosen = {GRAPHS: graphs, LARGE_CASES: large, SESSIONS: sessions, MALFORMED: malformed}
    families = tuple(name for name, wanted in chosen.items() if wanted)
    cpus = tested.checked_cpus(cpu)
    lower_cpus = () if cpus else tested.lower_cpus(widespread=bool(cluster))
    scope = Scope(tuple(tested.catalogue.select(names)), families, model and model.absolute(), memory, cpus, lower_cpus)
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    seconds, part = time or (None if cases else _DEFAULT_SECONDS), _parse_shard(shard)
    earlier = common.earlier_runtime(against, tested, cpus)
    if source or diff:
        common.atlas_of(tested)  # made once for a build, which does not count as the campaign's time
        began = perf_counter()
        scope = aimed(scope, tested, common.operator_names(source), diff, seed, seconds)
        seconds = seconds and max(seconds - (perf_counter() - began), seconds / 2)
    plan = Plan(
        runtime=tested,
        scope=scope,
        seed=seed,
        seconds=seconds,
        cases=cases,
        engine=engine,
        guided=guidance,
        memory=memory,
        count_blocks=count_blocks or bool(scope.aim),
        against=earlier,
        accepted_on=gate.other_release if gate and not against else None,
        asked_for=tuple(names),
        shard=part,
        folder=out.absolute(),
    )
    campaign, stop = Campaign(plan, CampaignFolder(out), common.notify), StopRequest()
    try:
        with Progress() as progress:
            campaign.run(lambda: _start_pool(plan, jobs, cluster), progress, stop)
    except KeyboardInterrupt:
        raise OnnxfuzzError("Interrupted before any case was judged.") from None
    summary = summarize(campaign, gate)
    if gate:
        gate.close()
    from onnxfuzz.report.html import write_report

    # Nothing is printed until all is stored: a reader may close the pipe at any line.
    campaign.folder.store_summary(summary | details(campaign))
    report = write_report(out)
    common.write_json(json, summary)
    common.write_for_ci(summary, junit, markdown)
    show_campaign(common.console, campaign, summary, verbose and not quiet, quiet)
    common.notify(f"Report: {report}")
    raise typer.Exit(summary["status"])


def _parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise OnnxfuzzError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}.")
    return int(parts[1]) - 1, int(parts[2])


def _start_pool(plan: Plan, jobs: int | None, cluster: str | None) -> Pool:
    return ClusterPool(plan, cluster, common.notify) if cluster else LocalPool(plan, jobs)
