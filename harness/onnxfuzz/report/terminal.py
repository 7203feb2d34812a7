"""Results in a terminal. Names and messages come from strangers, so they are printed as text, never as markup."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from hypothesis_onnx.case import Case
from onnxfuzz.oracle.explain import case_lines
from onnxfuzz.oracle.verdict import FINDINGS, VERDICTS
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.finding import FATAL, Finding, grouped_by_cause

if TYPE_CHECKING:
    from onnxfuzz.campaign.coordinator import Campaign

_SHOWN_IN_FULL = 12
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
SECURITY_NOTE = (
    "A crash or an out-of-bounds access in a current release may be a vulnerability."
    " Report it privately: https://github.com/microsoft/onnxruntime/security"
)


def say(console: Console, line: str = "", style: str = "") -> None:
    console.print(Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], line), style), soft_wrap=True)


def verdict_style(verdict: str) -> str:
    return "bold red" if verdict in FATAL else "bold yellow" if verdict in FINDINGS else ""


def counted(verdicts: Counter[str]) -> str:
    return ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in VERDICTS if verdicts[verdict])


def replay_command(path: Path, runtime: Runtime) -> str:
    return shlex.join(["onnxfuzz", "replay", str(path), *runtime.arguments])


def show_evidence(console: Console, case: Case, expected: str, happened: str) -> None:
    for position, line in enumerate(case_lines(case)):
        say(console, f"  {'' if position else 'case':9} {line}")
    say(console, f"  expected  {expected}")
    say(console, f"  happened  {happened}")


def show_campaign(console: Console, campaign: "Campaign", findings: list[Finding], verbose: bool) -> None:
    groups = grouped_by_cause(findings)
    in_full = [[finding] for finding in findings] if verbose else groups[:_SHOWN_IN_FULL]
    for group in in_full:
        _show_group(console, campaign, group)
    if not verbose:
        _show_briefly(console, groups[_SHOWN_IN_FULL:])
    else:
        _show_operators(console, campaign)
    _show_totals(console, campaign, findings, len(groups), verbose)


def show_finding(console: Console, finding: Finding, path: Path, runtime: Runtime) -> None:
    padding = " (only within alignment padding)" if finding.within_padding else ""
    say(console)
    say(console, finding.signature + padding, verdict_style(finding.verdict))
    show_evidence(console, finding.case, finding.expected, finding.happened)
    say(console, f"  reproduce {replay_command(path, runtime)}")


def _show_group(console: Console, campaign: "Campaign", group: list[Finding]) -> None:
    show_finding(console, group[0], campaign.folder.path_of(group[0]), campaign.plan.runtime)
    if group[1:]:
        say(console, f"  related   {_listed(each.id for each in group[1:])}")


def _show_briefly(console: Console, groups: list[list[Finding]]) -> None:
    if groups:
        say(console)
        say(console, f"{len(groups)} more causes, by operator (--verbose shows each):", "bold")
    for verdict in FINDINGS:
        names = Counter(group[0].case.nodes[-1].op_type for group in groups if group[0].verdict == verdict)
        if names:
            listed = ", ".join(name + f" ({count})" * (count > 1) for name, count in sorted(names.items()))
            console.print(Text.assemble((f"  {verdict}: ", verdict_style(verdict)), _CONTROL.sub("", listed)))


def _show_operators(console: Console, campaign: "Campaign") -> None:
    tally, kernels = campaign.tally, campaign.plan.runtime.catalogue.kernels
    kernels_run = Counter(operator for operator, _ in tally.kernels_run)
    say(console)
    for operator, verdicts in tally.by_operator.items():
        meant, refused = tally.meant_valid(operator)
        cost = 1e6 * campaign.schedule.seconds.get(operator, 0) / verdicts.total()
        say(
            console,
            f"{operator}: {meant - refused} of {meant} meant-valid accepted; {kernels_run[operator]} of"
            f" {len(kernels.get(operator, ()))} kernels; {cost:.0f} us a case with triage; {counted(verdicts)}",
        )


def _show_totals(console: Console, campaign: "Campaign", findings: list[Finding], causes: int, verbose: bool) -> None:
    plan, tally = campaign.plan, campaign.tally
    say(console)
    for where, trace in campaign.faults.items():
        say(console, f"A fault of onnxfuzz left some cases unchecked: {where}", "yellow")
        for line in trace.splitlines()[-9:] if verbose else ():
            say(console, f"  {line}")
    blocks = f", reaching {campaign.guidance.blocks:,} native blocks" if campaign.guidance.blocks else ""
    say(
        console,
        f"{'Interrupted after' if campaign.interrupted else 'Judged'} {tally.cases:,} cases on onnxruntime"
        f" {plan.runtime.version} in {campaign.seconds:.0f} s{blocks} (seed {plan.seed}).",
    )
    if tally.cases:
        say(console, f"Verdicts: {counted(tally.verdicts)}.")
    accepted = tally.accepted_operators
    if never := [each for each in plan.targets if each in plan.runtime.catalogue.kernels and each not in accepted]:
        say(console, f"No accepted case for {len(never)} operator(s): {_listed(never, 20)}.")
    if campaign.ledger.unconfirmed:
        say(console, f"{campaign.ledger.unconfirmed} failure(s) did not repeat in a fresh worker.")
    if any(finding.verdict in FATAL for finding in findings):
        say(console, SECURITY_NOTE)
    outcome = f"{len(findings)} finding(s) with {causes} cause(s), in {campaign.folder.findings}" if findings else ""
    say(console, outcome or "No findings.", "bold red" if findings else "bold green")


def _listed(names: Iterable[str], limit: int = 4) -> str:
    every = list(names)
    return ", ".join(every[:limit]) + f" and {len(every) - limit} more" * (len(every) > limit)
