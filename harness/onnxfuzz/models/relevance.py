"""Whether the model that a campaign fuzzed can itself meet a finding."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hypothesis_onnx.model_file import file_of
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.models.check.answer import PASSED, Summary
from onnxfuzz.models.check.checking import Check
from onnxfuzz.models.check.trace import MOST_DEPARTURES
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.triage.finding import Finding

YES, NO, PERHAPS = "yes", "no", "perhaps"


def met_by_model(findings: Sequence[Finding], model: Path, runtime: Runtime, seconds: float) -> dict[str, str]:
    """By id. A valid call may need values or sizes that the model never produces, which a check settles."""
    met = {each.id: YES if file_of(each.case) else NO if each.kind == "invalid" else PERHAPS for each in findings}
    if not (unsettled := [each for each in findings if met[each.id] == PERHAPS]) or not seconds:
        return met
    cpus = list(dict.fromkeys(each.case.settings.cpu for each in unsettled))
    try:
        machines = dict(zip(cpus, Check(model, runtime, cpus=cpus, seconds=seconds, shrinks=False).run()["machines"]))
    except (OnnxfuzzError, OSError):  # which must not cost a campaign its results
        return met
    return met | {each.id: _met(each, machines[each.case.settings.cpu]) for each in unsettled if machines}


def _met(finding: Finding, machine: Summary) -> str:
    departures = machine["departures"]
    if any(_is_alike(finding, each) for each in departures):
        return YES
    # After a departure, a check still judges single nodes, but no longer the optimiser.
    is_one_kernel = len(finding.case.nodes) == 1 and not finding.blamed
    went_on = departures and machine["samples_judged"] and len(departures) < MOST_DEPARTURES
    is_cleared = machine["answer"] == PASSED or (is_one_kernel and went_on)
    return NO if is_cleared and all(each["operator"] not in finding.ops for each in machine["unjudged"]) else PERHAPS


def _is_alike(finding: Finding, departure: dict[str, Any]) -> bool:
    if departure["verdict"] != finding.verdict or (departure["pass"] or "") != finding.blamed:
        return False
    return bool(finding.blamed) or set(finding.ops) <= set(departure["operators"])
