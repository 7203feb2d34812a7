"""Passed, failed or inconclusive, with the reason and the evidence, as JSON holds it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hypothesis_onnx.case import case_lines
from onnxfuzz.models.check.departure import Departure
from onnxfuzz.models.check.drift import Drift, combined, drift, drifts
from onnxfuzz.models.check.hearing import Hearing
from onnxfuzz.models.check.nodes import DIFFERS_ANYWAY
from onnxfuzz.models.check.trace import Layer
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.cpus import SATURATION_REMEDY

Summary = dict[str, Any]

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"
STATUS = {PASSED: 0, FAILED: 1, INCONCLUSIVE: 2}
# Of the nodes, and of the elements that they read and write.
_ENOUGH = 0.9


def summary_of(path: Path, tested: list[Hearing], earlier: list[Hearing], ended: str, seconds: float) -> Summary:
    """`ended` says why the work stopped early, if it did."""
    machines = [_machine(each, ended, is_tested=True) for each in tested]
    machines += [_machine(each, ended, is_tested=False) for each in earlier]
    own = machines[: len(tested)]
    worst = next((each for answer in (FAILED, INCONCLUSIVE, PASSED) for each in own if each["answer"] == answer), None)
    answer, reason = (worst["answer"], worst["reason"]) if worst else (INCONCLUSIVE, ended)
    if worst and (base := tested[own.index(worst)].base) and any(base is each for each in earlier):
        reason += _since(worst, next(each for each, one in zip(machines[len(tested) :], earlier) if one is base))
    compared = [each for each in tested if each.base and _drift_of(each)[1]] or tested
    found = [_drift_of(each) for each in compared]
    names = dict.fromkeys(name for _, outputs in found for name in outputs)
    return {
        "command": "check",
        "model": str(path),
        "answer": answer,
        "status": STATUS[answer],
        "reason": reason,
        "compared_with": found[0][0] if found else "",
        "outputs": outputs_record({name: combined(one[name] for _, one in found if name in one) for name in names}),
        "machines": machines,
        "samples": [
            {
                "title": sample.title,
                "given": sample.is_given,
                "shapes": {name: list(getattr(value, "shape", ())) for name, value in sample.feeds.items()},
            }
            for sample in (tested[0].samples if tested else ())
        ],
        "seeded": tested[0].model.outline.seeded if tested else 0,
        "ended": ended,
        "seconds": round(seconds, 2),
    }


def outputs_record(found: Mapping[str, Drift]) -> list[dict[str, Any]]:
    return [
        {"name": name, **{key: _finite(value) for key, value in asdict(each).items()}} for name, each in found.items()
    ]


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _drift_of(hearing: Hearing) -> tuple[str, dict[str, Drift]]:
    if hearing.base and (found := hearing.drift_from(hearing.base)):
        return hearing.base.machine.title, found
    return "its own nodes, unoptimised", (hearing.vouched_by or hearing).from_nodes


def _since(tested: Summary, earlier: Summary) -> str:
    title = earlier["title"]
    if earlier["answer"] == INCONCLUSIVE:
        return f" Whether {title} is right could not be told."
    if tested["answer"] == FAILED and earlier["answer"] == PASSED:
        return f" This is a regression: {title} is right."
    if earlier["answer"] == FAILED:
        return (
            f" {title} fails too." if tested["answer"] == FAILED else f" It is {title} that fails: {earlier['reason']}"
        )
    differs = any(each["differing"] for each in tested["outputs"])
    if tested["answer"] == PASSED:
        return f" The drift from {title} is rounding." if differs else f" The outputs equal those of {title}."
    return ""


def _machine(hearing: Hearing, ended: str, *, is_tested: bool) -> Summary:
    judged = hearing.vouched_by or hearing
    layers = [layer for trace in judged.traces.values() for layer in trace.layers.values()]
    answer, reason = _answer(judged, layers, ended if not hearing.is_finished else "")
    compared_with, outputs = _drift_of(hearing)
    unjudged = Counter((layer.operator, layer.unjudged) for layer in _merged(judged) if layer.unjudged)
    stored = [drifts(each.stored.values, hearing.outputs(at)) for at, each in enumerate(hearing.samples) if each.stored]
    return {
        "title": hearing.machine.title,
        "runtime": hearing.machine.runtime.version,
        "arguments": hearing.machine.runtime.arguments,
        "cpu": hearing.machine.cpu,
        "tested": is_tested,
        "answer": answer,
        "reason": reason,
        "same_as": hearing.vouched_by and hearing.vouched_by.machine.title,
        "compared_with": compared_with,
        "outputs": outputs_record(outputs),
        "stored_error": _finite(combined(each for one in stored for each in one.values()).max_error)
        if stored
        else None,
        "rounding": {name: _finite(reach) for name, reach in judged.rounding.items()},
        "departures": [_departure(each) for each in hearing.departures],
        "samples_run": len(hearing.ran),
        "samples_judged": [trace.sample.title for trace in judged.traces.values() if trace.outputs is not None],
        "nodes": len(_merged(judged)),
        "nodes_judged": len(_merged(judged)) - unjudged.total(),
        "stages": max((trace.stages for trace in judged.traces.values()), default=0),
        "unjudged": [
            {"operator": name, "reason": why, "nodes": count} for (name, why), count in unjudged.most_common()
        ],
        "notes": judged.notes + judged.obstacles[answer == INCONCLUSIVE :],
        "layers": _layers(hearing),
    }


def _merged(hearing: Hearing) -> list[Layer]:
    """Each node once. It counts as judged if it was on any sample."""
    layers: dict[str, Layer] = {}
    for trace in hearing.traces.values():
        layers |= {name: layer for name, layer in trace.layers.items() if name not in layers or not layer.unjudged}
    return list(layers.values())


def _answer(hearing: Hearing, layers: list[Layer], ended: str) -> tuple[str, str]:
    title = hearing.machine.title
    if hearing.departures:
        return FAILED, _failure_text(hearing.departures[0], title)
    if ended:
        return INCONCLUSIVE, ended
    if hearing.obstacles:
        hint = " Give inputs with --inputs." * (not any(each.is_given for each in hearing.samples) and not hearing.ran)
        return INCONCLUSIVE, hearing.obstacles[0].rstrip(".") + "." + hint * ("--declare" not in hearing.obstacles[0])
    if why := hearing.model.outline.undescribed:
        return INCONCLUSIVE, f"The model runs, but its nodes cannot be judged: {why}."
    if doubt := next((each for trace in hearing.traces.values() for each in trace.doubts), None):
        where = f"what {doubt.nodes[-1]} returns by {doubt.relative:.2g}"
        return (
            INCONCLUSIVE,
            f"On {title}, optimisation changes {where}, and no reference can say whether that is rounding.",
        )
    if odd := next((layer for layer in layers if layer.unjudged == DIFFERS_ANYWAY), None):
        return INCONCLUSIVE, f"The node {odd.name} ({odd.operator}) could not be judged: {odd.unjudged}."
    merged = _merged(hearing)
    judged = [layer for layer in merged if not layer.unjudged]
    known = {layer.operator for layer in judged}
    if unknown := next((layer for layer in merged if layer.operator not in known), None):
        return INCONCLUSIVE, f"No {unknown.operator} node could be judged: {unknown.unjudged}."
    if not hearing.traces:
        return INCONCLUSIVE, "Nothing was run."
    shares = (
        len(judged) / (len(merged) or 1),
        sum(each.work for each in judged) / (sum(each.work for each in merged) or 1),
    )
    if any(each.unjudged for each in merged) and min(shares) < _ENOUGH:
        return INCONCLUSIVE, f"Only {shares[0]:.0%} of the nodes, with {shares[1]:.0%} of the work, could be judged."
    which = "Every node" if len(judged) == len(merged) else f"Each of the {len(judged):,} nodes that could be judged"
    return PASSED, f"{which} agrees with its reference, and optimisation changes only rounding."


def _failure_text(departure: Departure, title: str) -> str:
    nodes, operators = departure.nodes, "+".join(list(dict.fromkeys(departure.operators))[:6])
    span = " to ".join(dict.fromkeys([*nodes[:1], *nodes[-1:]]))
    where = f"the node{'s' * (len(nodes) > 1)} {span} ({operators})" if nodes else "the model"
    if departure.is_from_stored:
        return f"On {title}, each node is right, but the outputs differ from those stored in {departure.sample}."
    if departure.saturates:
        return f"On {title}, 8-bit products saturate in {where}. The option session.x64quantprecision avoids it."
    did = {Verdict.WRONG_RESULT: "returns wrong values for", Verdict.REFUSED_VALID: "refuses", Verdict.HANG: "hangs in"}
    cause = f", because of the pass {departure.blamed}" * bool(departure.blamed)
    return f"{title} {did.get(Verdict(departure.verdict), 'crashes in')} {where}{cause}."


def _departure(departure: Departure) -> Summary:
    finding = departure.finding
    return {
        "nodes": departure.nodes,
        "operators": departure.operators,
        "verdict": departure.verdict,
        "pass": departure.blamed or None,
        "sample": departure.sample,
        "expected": departure.expected,
        "happened": departure.happened,
        "alike": departure.alike,
        "remedy": SATURATION_REMEDY if departure.saturates else _remedy(departure.blamed),
        "case": case_lines(finding.case) if finding else [],
        "path": departure.path and str(departure.path),
    }


def _remedy(blamed: str) -> str:
    return blamed and f'Create the session with disabled_optimizers=["{blamed}"], and check again after a fix.'


def _layers(hearing: Hearing) -> list[Summary]:
    """Of the sample that departs, or else the first: each node's own error, and the drift that has built up by then."""
    if not hearing.traces or hearing.vouched_by:
        return []
    at = next((at for at, trace in hearing.traces.items() if trace.departures), next(iter(hearing.traces)))
    theirs = hearing.base.traces[at].layers if hearing.base and at in hearing.base.traces else {}
    return [
        {
            "node": layer.name,
            "operator": layer.operator,
            "error": None if layer.unjudged else min(layer.error, 1.0),
            "drift": min(drift(theirs[name].elements, layer.elements).max_relative, 1.0) if name in theirs else None,
        }
        for name, layer in hearing.traces[at].layers.items()
    ]
