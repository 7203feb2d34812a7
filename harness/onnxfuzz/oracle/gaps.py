"""Tell what a runtime lacks, and what the spec leaves open, from the runtime's mistakes."""

import re

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Node, type_of
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.expectation import Expectation, doubts_about, evaluated_calls
from hypothesis_onnx.rules import Refusable
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.structure import declares_other_shapes
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.worker.protocol import UNFEEDABLE
from onnxfuzz.targets import refusals
from onnxfuzz.targets.external_data import external_data_gap
from onnxfuzz.targets.limits import Limit, stated_limits
from onnxfuzz.targets.refusals import Refusal
from onnxfuzz.targets.session_config import config_gap

_Calls = list[tuple[Node, Call]]


def refusal_explained(
    judgement: Judgement, case: Case, expectation: Expectation, outcome: Outcome, catalogue: Catalogue
) -> Judgement:
    """Look again at a refusal that is `refused-valid` or `unsupported` at first sight."""
    refusal = outcome.refusal
    assert refusal
    calls = evaluated_calls(case, catalogue) if expectation.may_be_valid else []
    gap = _stated_gap(case, calls, refusal, catalogue) or external_data_gap(case, refusal)
    if gap := gap or config_gap(case.settings.config, refusal):
        return Judgement(Verdict.UNSUPPORTED, gap=gap)
    if judgement.verdict == Verdict.UNSUPPORTED:
        is_invalid = expectation.kind == "invalid"
        return judgement if is_invalid else judgement._replace(gap=_unlisted_gap(case, calls, refusal))
    may_refuse = (
        any(type(doubt) is Refusable for _, call in calls for doubt in doubts_about(call))
        or _feeds_a_constant(case)
        or declares_other_shapes(case, expectation.outputs or [])
    )
    return Judgement(Verdict.REJECTED) if may_refuse else judgement


def is_in_doubt(case: Case, catalogue: Catalogue) -> bool:
    """Whether the spec has another reading for some node of a valid case."""
    return any(doubts_about(call) for _, call in evaluated_calls(case, catalogue))


def _stated_gap(case: Case, calls: _Calls, refusal: Refusal, catalogue: Catalogue) -> str | None:
    """The limit, as `OPERATOR: NAME`, that a valid case meets and that its refusal names."""
    release = tuple(map(int, re.findall(r"\d+", catalogue.version)[:2]))
    for node, call in calls:
        for limit in stated_limits().get(node.operator, ()):
            stated = limit.since <= release and not (limit.lifted_in and limit.lifted_in <= release)
            # A value far beyond a limit may be refused before the limit is checked.
            is_named = re.search(limit.says, refusal.message) or refusals.is_narrowing(refusal)
            if stated and is_named and _meets(limit, case, node, call):
                return f"{node.operator}: {limit.name}"
    return None


def _meets(limit: Limit, case: Case, node: Node, call: Call) -> bool:
    names = [name for index, name in enumerate(node.inputs) if name and index in limit.unless_declared]
    if limit.unless_declared and all(case.delivery.get(name) in ("declared", "constant") for name in names):
        return False
    return bool(limit.met_by(call))


def _unlisted_gap(case: Case, calls: _Calls, refusal: Refusal) -> str:
    """A name for what the runtime says that it lacks, where no limit describes it."""
    if refusal.status == UNFEEDABLE:
        return "Binding: an input that it cannot feed"
    op_type = refusals.refused_operator(refusal)
    named = [node for node in (*case.nodes, *(node for node, _ in calls)) if node.op_type == op_type]
    node = named[0] if named else case.nodes[0] if len(case.nodes) == 1 else None
    subject = node.operator if node else op_type or "model"
    if not refusals.lacks_kernel(refusal):
        return f"{subject}: {refusals.gist(refusal)}"
    call = next((call for each, call in calls if each is node), None)
    if call is None:
        return f"{subject}: no kernel"
    types = dict.fromkeys(type_of(each) for each in call.inputs if each is not None)
    return f"{subject}: no kernel in version {call.opset}" + (f" for {', '.join(types)}" if types else "")


def _feeds_a_constant(case: Case) -> bool:
    """Whether an input that its schema calls a constant is not one."""
    return any(
        name and case.delivery.get(name) != "constant"
        for node in case.nodes
        if (declaration := declarations().get(node.operator))
        for index, name in enumerate(node.inputs)
        if index in declaration.constants
    )
