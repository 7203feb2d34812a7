"""Why a run that has no finding to show may still not pass."""

from collections.abc import Iterator
from pathlib import Path

from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.replay import recorded_finding

# Without guard pages, these pass on a runtime that still has them.
_NEED_GUARDS = (Verdict.OUT_OF_BOUNDS, Verdict.UNSTABLE, Verdict.MEMORY)


def shortfalls(campaign: Campaign, baseline: Baseline) -> Iterator[str]:
    """A sentence for each part of the work that was not done."""
    plan, triage, unconfirmed = campaign.plan, campaign.triage, campaign.folder.unconfirmed
    if campaign.interrupted:
        yield "The campaign was interrupted."
    if campaign.failure:
        yield campaign.failure
    yield from _unjudged(campaign)
    if plan.scope.aim and not campaign.guidance.reached[campaign.guidance.aimed].any():
        yield "No case reached the code that the campaign was aimed at."
    if unfinished := len(triage.unfinished):
        yield f"{unfinished:,} failure(s) were not confirmed. They are in {unconfirmed}; run again to finish them."
    # A failure that comes and goes cannot be shown to be a regression, and a baseline may know it.
    unsteady = [each for each in triage.not_repeated if not (plan.against or baseline.lists(each))]
    if unsteady:
        yield f"{len(unsteady):,} failure(s) did not repeat in a fresh worker. They are in {unconfirmed}."
    if triage.not_rechecked:
        yield f"{triage.not_rechecked:,} stored case(s) were not tried again."
    if triage.needing_other_cpus:
        yield f"{triage.needing_other_cpus:,} stored case(s) need a CPU that this machine cannot run."
    if triage.unreadable:
        yield f"{len(triage.unreadable):,} stored finding(s) could not be read."
    if "guard_pages" in campaign.checks_off and (unseen := len(needing_guards(campaign))):
        yield f"{unseen:,} stored finding(s) need guard pages, which are off."
    if campaign.lost_slices:
        yield f"{campaign.lost_slices:,} batch(es) of cases killed every job that took them."
    if campaign.faults:
        yield f"{len(campaign.faults):,} fault(s) of onnxfuzz left cases unjudged."


def needing_guards(campaign: Campaign) -> list[str]:
    return [each.id for each in campaign.triage.no_longer_failing if each.verdict in _NEED_GUARDS]


def why_unseen(path: Path, trial: Trial, harness: Harness) -> str:
    """Why a stored finding that passes now may still be there."""
    reason = harness.worker.checks_off.get("guard_pages")
    if reason and not trial.judgement.is_finding and recorded_finding(path).get("verdict") in _NEED_GUARDS:
        return f"Cannot judge {path}: its finding needs guard pages, and {reason}."
    return ""


def _unjudged(campaign: Campaign) -> Iterator[str]:
    """A refusal says little: a runtime that refuses everything would refuse every invalid case rightly."""
    plan, tally = campaign.plan, campaign.tally
    if not tally.cases:
        yield "No case was judged."
        return
    ran = (
        tally.accepted_operators
        | tally.in_graphs
        | {op for each in campaign.triage.findings.values() for op in each.ops}
    )
    catalogue = plan.runtime.catalogue
    selections = {name: set(catalogue.select([name])) & set(plan.targets) for name in plan.asked_for}
    if missed := [name for name, operators in selections.items() if operators and operators.isdisjoint(ran)]:
        yield f"The runtime ran no case of {', '.join(missed)}."
    elif not ran:
        yield "The runtime ran no case."
