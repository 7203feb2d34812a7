"""A campaign's result as plain data: the content of `--json` and of `campaign.json`."""

from typing import Any

from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.campaign.plan import Row
from onnxfuzz.store.baseline import Baseline, against_baseline


def summarize(campaign: Campaign, baseline: Baseline | None) -> dict[str, Any]:
    plan, tally = campaign.plan, campaign.tally
    kernels = plan.runtime.catalogue.kernels
    operators = [target for target in plan.targets if target in kernels]
    meant_valid, not_accepted = tally.meant_valid()
    accepted = tally.accepted_operators
    findings = [{**each.record, "path": str(campaign.folder.path_of(each))} for each in campaign.findings]
    changes = [each.record for each in campaign.changes.all]
    return {
        **against_baseline(findings, baseline, [*tally.by_operator, *tally.in_graphs]),
        **({"against": plan.against.version, "changes": changes} if plan.against else {}),
        "runtime": plan.runtime.version,
        "provider": plan.runtime.provider,
        "runtime_arguments": plan.runtime.arguments,
        "engine": plan.engine,
        "seed": plan.seed,
        "guided": plan.guided,
        "interrupted": campaign.interrupted,
        "seconds": round(campaign.seconds, 3),
        "cpu_seconds": round(campaign.cpu_seconds, 3),
        "coordinator_cpu_seconds": round(campaign.own_cpu_seconds, 3),
        "triage_seconds": round(campaign.triage_seconds, 3),
        "slices": campaign.slices,
        "cases": tally.cases,
        "verdicts": dict(tally.verdicts.most_common()),
        "operators": {operator: dict(counts) for operator, counts in tally.by_operator.items()},
        "findings": findings,
        "unconfirmed": campaign.ledger.unconfirmed,
        "blocks": campaign.guidance.blocks,
        "kernels": sum(len(kernels[operator]) for operator in operators),
        "kernels_run": len(tally.kernels_run),
        "meant_valid": meant_valid,
        "meant_valid_not_accepted": not_accepted,
        "never_accepted": [operator for operator in operators if operator not in accepted],
        "operators_in_graphs": sorted(tally.in_graphs),
        "faults": campaign.faults,
    }


def details(campaign: Campaign) -> dict[str, Any]:
    """What a report needs beyond the summary."""
    return {
        "timeline": [moment._asdict() for moment in campaign.timeline],
        "columns": [*Row._fields, "cases"],
        "rows": [[*row, count] for row, count in campaign.tally.rows.items() if count],
    }
