"""Results in a terminal. Names and messages come from strangers, so they are printed as text, never as markup."""

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from hypothesis_onnx.case import Case, case_lines
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, VERDICTS
from onnxfuzz.report.text import plural, printable
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.comparison import KINDS, REGRESSED
from onnxfuzz.triage.defects import defects_of
from onnxfuzz.triage.finding import Finding

if TYPE_CHECKING:
    from onnxfuzz.campaign.coordinator import Campaign

_SHOWN_IN_FULL = 12
SECURITY_NOTE = (
    "A crash or an out-of-bounds access in a current release may be a vulnerability."
    " Report it privately: https://github.com/microsoft/onnxruntime/security"
)


def say(console: Console, line: str = "", style: str = "") -> None:
    console.print(Text(printable(line), style), soft_wrap=True)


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


def show_campaign(console: Console, campaign: "Campaign", result: dict[str, Any], verbose: bool, quiet: bool) -> None:
    """`result` is the campaign's summary, which says what a baseline accepts."""
    accepted = {each["id"] for each in result["findings"] if each.get("accepted")}
    findings = [finding for finding in campaign.triage.findings.values() if finding.id not in accepted]
    groups = [defect.findings for defect in defects_of(findings)]
    if quiet:
        for finding in findings:
            say(console, public_name(finding.signature), verdict_style(finding.verdict))
    elif verbose:
        for finding in findings:
            _show_group(console, campaign, [finding])
        _show_operators(console, campaign)
    else:
        # Beside another runtime, the regressions are what the reader came for.
        in_full = 0 if campaign.plan.against else _SHOWN_IN_FULL
        for group in groups[:in_full]:
            _show_group(console, campaign, group)
        _show_briefly(console, groups[in_full:])
    if campaign.plan.against and not quiet:
        _show_changes(console, campaign, campaign.plan.against, verbose)
    _show_totals(console, campaign, verbose, quiet)
    show_baseline(console, len(accepted), result.get("not_seen", []), quiet)
    if any(finding.verdict in FATAL for finding in findings) and not campaign.plan.runtime.adapter:
        say(console, SECURITY_NOTE)
    noun = "new finding" if "not_seen" in result else "finding"
    outcome = f"{plural(len(findings), noun)} with {plural(len(groups), 'cause')}, in {campaign.folder.findings}"
    for reason in result["reasons"]:
        say(console, reason, "yellow")
    if findings or not result["status"]:
        say(console, outcome if findings else f"No {noun}s.", "bold red" if findings else "bold green")


def public_name(signature: str) -> str:
    """A signature, less the rule that would tell a stranger how to cause a crash."""
    operators, verdict, _ = signature.split(": ", 2)
    return f"{operators}: {verdict}" if verdict in FATAL else signature


def show_baseline(console: Console, accepted: int, not_seen: list[dict[str, str]], quiet: bool) -> None:
    if accepted:
        say(console, f"The baseline accepts {plural(accepted, 'finding')}.")
    if not_seen:
        say(console, f"In the baseline but not seen, so fixed or not reached: {len(not_seen)}")
    for entry in not_seen[: 0 if quiet else 20]:
        say(console, f"  {entry['signature']}")


def _show_changes(console: Console, campaign: "Campaign", against: Runtime, verbose: bool) -> None:
    changes = campaign.triage.changes.all
    regressions = [each for each in changes if each.kind == REGRESSED]
    for each in regressions[: None if verbose else _SHOWN_IN_FULL]:
        if each.finding:
            show_finding(console, each.finding, each.path, campaign.plan.runtime)
    say(console)
    say(console, f"From {against.title} to {campaign.plan.runtime.title}:", "bold")
    for kind in KINDS:
        listed = [each for each in changes if each.kind == kind]
        say(console, f"  {len(listed)} {kind}", "bold red" if listed and kind == REGRESSED else "bold")
        shown = listed if verbose or kind == REGRESSED else listed[:_SHOWN_IN_FULL]
        for each in shown:
            say(console, f"    {each.summary} ({each.path})")
        if len(listed) > len(shown):
            say(console, f"    and {len(listed) - len(shown)} more")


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
        say(console, f"{plural(len(groups), 'cause')} in brief (--verbose shows each):", "bold")
    for verdict in FINDINGS:
        names = Counter(group[0].case.nodes[-1].op_type for group in groups if group[0].verdict == verdict)
        if names:
            listed = ", ".join(name + f" ({count})" * (count > 1) for name, count in sorted(names.items()))
            console.print(Text.assemble((f"  {verdict}: ", verdict_style(verdict)), printable(listed)))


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
            f" {len(kernels.get(operator, ()))} kernels; {cost:.0f} us a case; {counted(verdicts)}",
        )


def _show_totals(console: Console, campaign: "Campaign", verbose: bool, quiet: bool) -> None:
    plan, tally = campaign.plan, campaign.tally
    say(console)
    for where, trace in campaign.faults.items():
        say(console, f"A fault of onnxfuzz left some cases unchecked: {where}", "yellow")
        for line in trace.splitlines()[-9:] if verbose else ():
            say(console, f"  {line}")
    blocks = f", reaching {campaign.guidance.blocks:,} native blocks" if campaign.guidance.blocks else ""
    say(
        console,
        f"{'Interrupted after' if campaign.interrupted else 'Judged'} {tally.cases:,} cases on"
        f" {plan.runtime.title} in {campaign.seconds:.0f} s{blocks}{'' if quiet else f' (seed {plan.seed})'}.",
    )
    if tally.cases:
        say(console, f"Verdicts: {counted(tally.verdicts)}.")
    accepted = tally.accepted_operators
    if never := [each for each in plan.targets if each in plan.runtime.catalogue.kernels and each not in accepted]:
        say(console, f"No accepted case for {plural(len(never), 'operator')}: {_listed(never, 20)}.")


def _listed(names: Iterable[str], limit: int = 4) -> str:
    every = list(names)
    return ", ".join(every[:limit]) + f" and {len(every) - limit} more" * (len(every) > limit)
