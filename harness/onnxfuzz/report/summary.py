"""The result of a campaign or a replay as plain data: the content of `--json` and of `campaign.json`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.campaign.plan import Row
from onnxfuzz.campaign.shortfalls import needing_guards, shortfalls
from onnxfuzz.models.relevance import met_by_model
from onnxfuzz.native.reach import FileReach, packed, reach_of
from onnxfuzz.native.sources import sources_named
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.gate import Gate
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.triage.comparison import REGRESSED
from onnxfuzz.triage.defects import defects_of, named_record
from onnxfuzz.triage.finding import Finding

_FUNCTIONS_OF_A_FILE = 5
_SECONDS_OF_A_CHECK = 30
_CHECKS = ("guard_pages", "coverage", "stacks")


def summarize(campaign: Campaign, gate: Gate | None) -> dict[str, Any]:
    plan, tally, triage = campaign.plan, campaign.tally, campaign.triage
    kernels = plan.runtime.catalogue.kernels
    operators = [target for target in plan.targets if target in kernels]
    meant_valid, not_accepted = tally.meant_valid()
    accepted = tally.accepted_operators
    findings = list(triage.findings.values())
    listing = _listing(findings, campaign.folder.path_of, gate, compared=bool(plan.against))
    if plan.scope.model:
        seconds = 0 if campaign.interrupted else max(_SECONDS_OF_A_CHECK, campaign.seconds)
        met = met_by_model(findings, plan.scope.model, plan.runtime, seconds)
        for record in listing["findings"]:
            record["met_by_model"] = met[record["id"]]
    changes = triage.changes.all
    # A kernel that has gone is a regression too, though it is no finding.
    fails = any(not each.get("accepted") for each in listing["findings"]) or any(
        each.kind == REGRESSED and not each.finding for each in changes
    )
    checks_off = campaign.checks_off
    cannot_tell = needing_guards(campaign) if "guard_pages" in checks_off else []
    return {
        **standing(fails, shortfalls(campaign, gate.baseline if gate else Baseline())),
        **({"not_seen": gate.not_seen(findings, [*tally.by_operator, *tally.in_graphs])} if gate else {}),
        **({"against": plan.against.version, "changes": [each.record for each in changes]} if plan.against else {}),
        **tested(plan.runtime, checks_off, plan.scope.cpus, coverage=plan.guided or plan.count_blocks),
        "cpus": plan.cpus,
        "engine": plan.engine,
        "seed": plan.seed,
        "guided": plan.guided and "coverage" not in checks_off,
        "interrupted": campaign.interrupted,
        "seconds": round(campaign.seconds, 3),
        "cpu_seconds": round(campaign.cpu_seconds, 3),
        "coordinator_cpu_seconds": round(campaign.own_cpu_seconds, 3),
        "triage_seconds": round(campaign.triage_seconds, 3),
        "slices": campaign.slices,
        "cases": tally.cases,
        "verdicts": dict(tally.verdicts.most_common()),
        "operators": {operator: dict(counts) for operator, counts in tally.by_operator.items()},
        **listing,
        "fixed": [
            {key: record[key] for key in ("id", "defect", "title", "runtime")}
            for record in map(named_record, triage.no_longer_failing)
            if record["signature"] and record["id"] not in cannot_tell
        ],
        "gaps": [{"operator": op, "gap": gap, "cases": count} for (op, gap), count in tally.gaps.most_common()],
        "unconfirmed": campaign.unconfirmed,
        "blocks": campaign.guidance.blocks,
        **({"aimed_at": msgspec.to_builtins(aimed_files(campaign))} if plan.scope.aim else {}),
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
    allowed: dict[str, dict[int, tuple[str, ...]]] = {}
    for operator, opset in sorted({(row.operator, row.opset) for row in campaign.tally.rows}):
        if schema := campaign.plan.runtime.catalogue.schema(operator, opset):
            allowed.setdefault(operator, {})[opset] = schema.types[schema.inputs[0].type] if schema.inputs else ("",)
    return {
        **_reach(campaign),
        "allowed": allowed,
        "timeline": [moment._asdict() for moment in campaign.timeline],
        "columns": [*Row._fields, "cases"],
        "rows": [[*row, count] for row, count in campaign.tally.rows.items() if count],
    }


def aimed_files(campaign: Campaign) -> list[FileReach]:
    patterns = campaign.plan.scope.aim.patterns if campaign.plan.scope.aim else ()
    atlas, files, _ = sources_named(campaign.plan.runtime.build.atlas, patterns, with_partners=True)
    return [
        each for each in reach_of(atlas, campaign.guidance.reached, _FUNCTIONS_OF_A_FILE).files if each.file in files
    ]


def _reach(campaign: Campaign) -> dict[str, Any]:
    atlas, reached = campaign.guidance.atlas, campaign.guidance.reached
    if atlas is None or not campaign.guidance.blocks:
        return {}
    reach = reach_of(atlas, reached, _FUNCTIONS_OF_A_FILE)
    return {"reach": msgspec.to_builtins(reach), "points": packed(atlas.code, reached)}


def standing(fails: bool, shortfalls: Iterable[str]) -> dict[str, Any]:
    """The exit status. It is 0 only if nothing counts against the work, and all of the work was done."""
    reasons = list(shortfalls)
    return {"status": 1 if fails else 2 if reasons else 0, "reasons": reasons}


def tested(runtime: Runtime, checks_off: Mapping[str, str], cpus: Sequence[str], *, coverage: bool) -> dict[str, Any]:
    return {
        "runtime": runtime.version,
        "provider": runtime.provider,
        "cpu": ",".join(cpus) or NATIVE,
        "host_features": sorted(runtime.features_on(NATIVE)),
        "runtime_arguments": runtime.arguments,
        "released": runtime.is_release,
        "checks": {check: check not in checks_off and (coverage or check != "coverage") for check in _CHECKS},
        "checks_off": dict(checks_off),
    }


def excused(finding: Finding, gate: Gate | None, *, compared: bool) -> dict[str, bool]:
    """With a baseline or another runtime, whether a finding is one that does not count."""
    if gate is None and not compared:
        return {}
    return {"accepted": (compared and not finding.regressed) or bool(gate and gate.accepting(finding))}


def _listing(
    findings: list[Finding], path_of: Callable[[Finding], Path], gate: Gate | None, *, compared: bool
) -> dict[str, Any]:
    defects, records = [], []
    for defect in defects_of(findings):
        own = [
            named_record(each) | {"path": str(path_of(each))} | excused(each, gate, compared=compared)
            for each in defect.findings
        ]
        defects.append(defect.record | {"accepted": all(each.get("accepted") for each in own)})
        records += own
    return {"defects": defects, "findings": records}
