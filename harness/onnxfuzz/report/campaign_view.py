"""The end of a campaign in a terminal: one screen, unless more is asked for."""

import shlex
from collections import Counter
from typing import Any

import msgspec
from rich.console import Console

from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.models.relevance import NO, PERHAPS, YES
from onnxfuzz.native.reach import FileReach
from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.report.defect_view import show_ranking
from onnxfuzz.report.published import Publication
from onnxfuzz.report.reach_view import show_files
from onnxfuzz.report.terminal import SECURITY_NOTE, counted, replay_command, say, show_baseline, show_finding
from onnxfuzz.report.text import listed, plural
from onnxfuzz.targets.cpus import NATIVE, is_emulated
from onnxfuzz.triage.comparison import KINDS

_WORST, _FEW = 10, 3


def show_campaign(console: Console, campaign: Campaign, summary: dict[str, Any], verbose: bool, quiet: bool) -> None:
    """`summary` says what counts. `quiet` withholds what JUnit and Markdown do."""
    result = Publication.of(summary, withholding=quiet)
    if verbose:
        _show_everything(console, campaign, result)
    shown = result.new if verbose or quiet else result.new[:_WORST]
    if len(shown) < len(result.new):
        say(console, f"The {len(shown)} worst defects:", "bold")
    show_ranking(console, shown)
    lost = result.lost if verbose or quiet else result.lost[:_FEW]
    for line in lost:
        say(console, f"Regression: {line}", "bold red")
    if shown or lost:
        say(console)
    _show_totals(console, campaign, result)
    if "aimed_at" in summary:
        show_files(console, msgspec.convert(summary["aimed_at"], list[FileReach]), verbose=verbose, most=_FEW)
    if against := campaign.plan.against:
        changes = Counter(each["kind"] for each in summary["changes"])
        say(console, f"Since {against.title}: {', '.join(f'{changes[kind]} {kind}' for kind in KINDS)}.")
    if summary["fixed"]:
        say(console, f"Fixed in this build: {plural(len(summary['fixed']), 'stored finding')}.", "green")
    _show_accepted(console, summary, result, verbose, quiet)
    if met := Counter(each["met_by_model"] for each in summary["findings"] if "met_by_model" in each):
        unsettled = f" For {met[PERHAPS]} that is not settled: run `onnxfuzz check`." * bool(met[PERHAPS])
        say(console, f"Findings that the model itself meets: {met[YES]}. That it does not: {met[NO]}.{unsettled}")
    if any(each.verdict in FATAL for each in result.new) and not campaign.plan.runtime.adapter:
        say(console, SECURITY_NOTE)
    _show_outcome(console, campaign, result)


def _show_everything(console: Console, campaign: Campaign, result: Publication) -> None:
    for name in (name for defect in result.new for name in defect.names):
        finding = campaign.triage.findings[name]
        show_finding(console, finding, campaign.folder.path_of(finding), campaign.plan.runtime)
    say(console)
    _show_operators(console, campaign)
    for gap in result.gaps:
        say(console, f"Gap in {gap.operator}, met by {plural(gap.cases, 'valid case')}: {gap.gap}")
    for change in campaign.triage.changes.all:
        say(console, f"{change.kind}: {change.summary} ({change.path})")
    for trace in campaign.faults.values():
        for line in trace.splitlines()[-9:]:
            say(console, f"  {line}")
    say(console)


def _show_operators(console: Console, campaign: Campaign) -> None:
    tally, kernels = campaign.tally, campaign.plan.runtime.catalogue.kernels
    kernels_run = Counter(operator for operator, _ in tally.kernels_run)
    for operator, verdicts in tally.by_operator.items():
        meant, refused = tally.meant_valid(operator)
        cost = 1e6 * campaign.schedule.seconds.get(operator, 0) / verdicts.total()
        say(
            console,
            f"{operator}: {meant - refused} of {meant} meant-valid accepted; {kernels_run[operator]} of"
            f" {len(kernels.get(operator, ()))} kernels; {cost:.0f} us a case; {counted(verdicts)}",
        )


def _show_totals(console: Console, campaign: Campaign, result: Publication) -> None:
    plan, tally = campaign.plan, campaign.tally
    blocks = f", reaching {campaign.guidance.blocks:,} native blocks" if campaign.guidance.blocks else ""
    seed = "" if result.seed is None else f" (seed {result.seed})"
    say(
        console,
        f"{'Interrupted after' if campaign.interrupted else 'Judged'} {tally.cases:,} cases on"
        f" {plan.runtime.title} in {campaign.seconds:.0f} s{blocks}{seed}.",
    )
    if plan.cpus != [NATIVE]:
        say(console, f"CPUs: {', '.join(cpu + ' (emulated)' * is_emulated(cpu) for cpu in plan.cpus)}.")
    if tally.cases:
        say(console, f"Verdicts: {counted(tally.verdicts)}.")
    accepted = tally.accepted_operators
    if never := [each for each in plan.targets if each in plan.runtime.catalogue.kernels and each not in accepted]:
        names = (each.rpartition("::")[2] for each in never)
        say(console, f"No accepted case for {plural(len(never), 'operator')}: {listed(names, _FEW)}.")
    if result.gaps:
        say(console, f"Valid cases met {plural(len(result.gaps), 'gap')} of the runtime, which the report lists.")
    for where in result.faults[:_FEW]:
        say(console, f"A fault of onnxfuzz left some cases unchecked: {where}", "yellow")
    for line in result.checks_off:
        say(console, line, "yellow")


def _show_accepted(console: Console, summary: dict[str, Any], result: Publication, verbose: bool, quiet: bool) -> None:
    accepted = sum(bool(each.get("accepted")) for each in summary["findings"])
    if "against" in summary:
        if accepted:
            say(console, f"Not counted: {plural(accepted, 'finding')} that the other runtime or the baseline has too.")
        accepted = 0
    # With defects to read, the entries that were not seen would push them off the screen.
    is_brief = bool(result.new) and not verbose
    show_baseline(console, accepted, summary.get("not_seen", []), quiet, most=0 if is_brief else _WORST)


def _show_outcome(console: Console, campaign: Campaign, result: Publication) -> None:
    for reason in result.reasons:
        say(console, reason, "yellow")
    headline = result.headline.capitalize()
    if not result.new:
        say(console, f"{headline}.", "bold red" if result.status else "bold green")
        return
    findings = plural(sum(len(each.names) for each in result.new), "finding")
    say(console, f"{headline} with {findings}, in {campaign.folder.findings}", "bold red")
    worst = campaign.folder.path_of(campaign.triage.findings[result.new[0].names[0]])
    say(console, f"To reproduce: {replay_command(worst, campaign.plan.runtime)}")
    say(console, f"Next: {shlex.join(['onnxfuzz', 'show', result.new[0].id, '--out', str(campaign.folder.path)])}")
