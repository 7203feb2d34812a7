"""Tell a runtime's stated limit from its refusal of a valid case by mistake."""

import re

from hypothesis_onnx.case import Case
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.expectation import call_of, doubts_about
from hypothesis_onnx.rules import Rule
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.spread import reference_values
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.targets.limits import stated_limits


def stated_gap(case: Case, outcome: Outcome, catalogue: Catalogue) -> str | None:
    """The limit, as `OPERATOR: NAME`, that a valid case meets and that its refusal names."""
    assert outcome.refusal
    release = tuple(map(int, re.findall(r"\d+", catalogue.version)[:2]))
    for node, scope in reference_values(case, catalogue):
        for limit in stated_limits().get(node.operator, ()):
            stated = limit.since <= release and not (limit.lifted_in and limit.lifted_in <= release)
            named = stated and re.search(limit.says, outcome.refusal.message)
            if named and limit.met_by(call_of(node, scope, case.opsets, catalogue)):
                return f"{node.operator}: {limit.name}"
    return None


def doubts_in(case: Case, catalogue: Catalogue) -> list[Rule]:
    """What the spec does not settle about the nodes of a valid case."""
    calls = (call_of(node, scope, case.opsets, catalogue) for node, scope in reference_values(case, catalogue))
    return [doubt for call in calls for doubt in doubts_about(call)]


def feeds_a_constant(case: Case) -> bool:
    """Whether an input that its schema calls a constant is not one."""
    return any(
        name and case.delivery.get(name) != "constant"
        for node in case.nodes
        if (declaration := declarations().get(node.operator))
        for index, name in enumerate(node.inputs)
        if index in declaration.constants
    )
