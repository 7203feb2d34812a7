"""Find the node, in the body of a loop or a branch, whose failure is that of the whole."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hypothesis_onnx.case import Case
from hypothesis_onnx.expectation import evaluated_calls
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.verdict import Judgement, Verdict

_CALLS_OF_A_NODE, _CALLS = 3, 16


def inner_cases(case: Case, catalogue: Catalogue) -> Iterator[Case]:
    """The first calls that the reference makes inside the one node of a case, each as a case of its own."""
    made: Counter[int] = Counter()
    for node, call in evaluated_calls(case, catalogue)[1:]:
        if not node.subgraphs and made[id(node)] < _CALLS_OF_A_NODE and made.total() < _CALLS:
            made[id(node)] += 1
            yield replace(call, scope={}).to_case(["undeclared"] * len(call.inputs), case.settings)


def accounts_for(inner: Judgement, outer: Judgement) -> bool:
    """A lesser defect inside must not hide that of the whole. A wrong shape inside can lead to a refusal."""
    if inner.doubtful and not outer.doubtful:
        return False
    return inner.verdict == outer.verdict or (inner.verdict, outer.verdict) == (
        Verdict.WRONG_RESULT,
        Verdict.REFUSED_VALID,
    )
