"""`onnxfuzz run`."""

import enum
import os
import secrets
import signal
from pathlib import Path
from typing import Annotated

import typer

from hypothesis_onnx.schema import CPU
from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.campaign.folder import CampaignFolder
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, RuntimeOption, VerboseOption
from onnxfuzz.cli.progress import Progress
from onnxfuzz.engines.families import Scope
from onnxfuzz.engines.libfuzzer import require_atheris
from onnxfuzz.report.summary import details, summarize
from onnxfuzz.report.terminal import show_campaign

_DEFAULT_SECONDS = 60.0


class EngineName(enum.StrEnum):
    hypothesis = "hypothesis"
    atheris = "atheris"


def command(
    ops: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Operators to fuzz. Default: all.")] = None,
    time: Annotated[
        float | None, typer.Option(parser=common.parse_duration, metavar="60s", help="How long to run. Default: 60s.")
    ] = None,
    cases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many cases.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: a random one.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: one for each core.")] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The campaign's folder. One in use is resumed.")
    ] = common.DEFAULT_OUT,
    engine: Annotated[EngineName, typer.Option(help="What supplies the choices.")] = EngineName.hypothesis,
    graphs: Annotated[bool, typer.Option("--graphs", help="Give all the time to graphs of several nodes.")] = False,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fuzz this model, and its operators as it uses them.")
    ] = None,
    guidance: Annotated[bool, typer.Option(help="Keep and mutate cases that reach new native code.")] = True,
    count_blocks: Annotated[
        bool, typer.Option("--count-blocks", help="Record coverage even with no guidance.")
    ] = False,
    runtime: RuntimeOption = None,
    provider: ProviderOption = CPU,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
    verbose: VerboseOption = False,
) -> None:
    """Run a fuzzing campaign."""
    if engine is EngineName.atheris:
        require_atheris()
    tested = common.runtime_from(runtime, provider)
    plan = Plan(
        runtime=tested,
        scope=Scope(tuple(tested.catalogue.select(common.operator_names(ops))), graphs, model and model.absolute()),
        seed=secrets.randbelow(1_000_000) if seed is None else seed,
        seconds=time or (None if cases else _DEFAULT_SECONDS),
        cases=cases,
        engine=engine.value,
        guided=guidance,
        memory=memory,
        count_blocks=count_blocks,
    )
    campaign = Campaign(plan, CampaignFolder(out), common.notify)
    # A CI runner cancels with SIGTERM, which deserves a summary as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Progress() as progress:
        campaign.run(jobs or usable_cores(), progress)
    summary = summarize(campaign)
    show_campaign(common.console, campaign, campaign.findings, verbose)
    campaign.folder.store_summary(summary | details(campaign))
    common.write_json(json, summary)
    raise typer.Exit(1 if campaign.findings else 0)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
