"""ONNX's own node tests calibrate the oracle: no rule may refuse one, and references must reproduce their outputs.

The exceptions are listed in `node_test_disagreements/`, each with the sentence of the spec that decides it.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase as NodeTest

from hypothesis_onnx.case import Case, Settings, operator_name
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import FLOATS, epsilon
from hypothesis_onnx.expectation import expect
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.schemas.catalogue import installed_catalogue
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.compare import difference
from onnxfuzz.store.onnx_reading.conversion import case_from_proto, value_from_python

# The share of node tests on which the oracle may give no answer.
UNJUDGED_LIMIT = 0.03
BODY_ULPS = 2

DISAGREEMENTS: dict[str, str] = {
    name: sentence
    for path in sorted(Path(__file__).with_name("node_test_disagreements").glob("*.json"))
    for name, sentence in json.loads(path.read_text(encoding="utf-8")).items()
}


class Judgement(NamedTuple):
    kind: str  # agrees, disagrees or unjudged
    detail: str = ""


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def is_declared(model: onnx.ModelProto) -> bool:
    """Whether each operator is declared, and the runtime knows the very version that the model means."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for domain, op_type in {(node.domain, node.op_type) for node in nodes_in(model.graph)}:
        operator = operator_name(domain, op_type)
        schema = installed_catalogue().schema(operator, opsets.get(domain, 0))
        if operator not in declarations() or schema is None or schema.deprecated:
            return False
        if schema.version != onnx.defs.get_schema(op_type, opsets[domain], domain).since_version:
            return False
    return True


@cache
def node_tests() -> dict[str, list[NodeTest]]:
    """The tests by operator. One that spells out a function's body is filed under that function.

    The onnx package generates its tests once per process, so they cannot be generated an operator at a time.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = {test.name: test for test in collect_testcases()}
    by_operator: dict[str, list[NodeTest]] = {}
    for name, test in every.items():
        if is_declared(test.model):
            subject = every[name.partition("_expanded")[0]].model.graph.node[0]
            by_operator.setdefault(subject.op_type, []).append(test)
    return by_operator


def allowing_rounding(result: Any, test: NodeTest) -> Any:
    """A result with the test's own tolerance added, since the test's outputs are rounded computations too."""
    if isinstance(result, np.ndarray) and result.dtype in FLOATS:
        result = Close(wide(result), result.dtype, ulps=0)
    if isinstance(result, Close) and result.dtype in FLOATS:
        size = np.nan_to_num(np.abs(result.value), posinf=0)
        slack = result.slack + test.atol + test.rtol * size
        if "_expanded" in test.name and result.dtype.itemsize > 1:
            # The outputs are those of the function, while its body rounds after every node.
            slack = slack + BODY_ULPS * epsilon(result.dtype) * np.max(size, initial=1)
        return replace(result, slack=slack)
    return result


def plain(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def case_of(test: NodeTest) -> Case:
    inputs = zip(test.model.graph.input, test.data_sets[0][0])
    return case_from_proto(test.model, {port.name: plain(value) for port, value in inputs})


def judge(test: NodeTest) -> Judgement:
    graph = test.model.graph
    ((_, outputs),) = test.data_sets
    expectation = expect(case_of(test), installed_catalogue())
    if expectation.kind == "invalid":
        return Judgement("disagrees", f"breaks the rule {expectation.rules[0].name}")
    if expectation.outputs is None:
        reason = "no reference" if expectation.kind == "valid" else expectation.reason or expectation.kind
        return Judgement("unjudged", reason)
    published = [value_from_python(plain(value), port.type) for port, value in zip(graph.output, outputs)]
    for port, result, value in zip(graph.output, expectation.outputs, published, strict=True):
        if (found := difference(allowing_rounding(result, test), value, published)) is not None:
            return Judgement("disagrees", f"{port.name}: {found}")
    return Judgement("agrees")


@cache
def judgements(operator: str) -> dict[str, Judgement]:
    with np.errstate(all="ignore"):
        return {test.name: judge(test) for test in node_tests()[operator]}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "operator" in metafunc.fixturenames:
        metafunc.parametrize("operator", sorted(node_tests()))


def test_oracle_agrees(operator: str) -> None:
    judged = judgements(operator)
    disagreeing = {name: each.detail for name, each in judged.items() if each.kind == "disagrees"}
    unlisted = [f"{name}: {detail}" for name, detail in disagreeing.items() if name not in DISAGREEMENTS]
    assert not unlisted, "\n".join(unlisted)
    stale = sorted((judged.keys() & DISAGREEMENTS.keys()) - disagreeing.keys())
    assert not stale, f"listed as disagreements, but no longer disagreeing: {stale}"
    if all(each.kind == "unjudged" for each in judged.values()):
        pytest.skip(f"none of its tests is judged: {sorted({each.detail for each in judged.values()})}")


def test_few_are_left_unjudged() -> None:
    every = [(operator, each) for operator in node_tests() for each in judgements(operator).values()]
    unjudged = Counter(f"{operator}: {each.detail}" for operator, each in every if each.kind == "unjudged")
    listing = "\n".join(f"{count:4} {reason}" for reason, count in unjudged.most_common())
    print(f"{unjudged.total()} of {len(every)} node tests are unjudged\n{listing}")
    assert unjudged.total() <= UNJUDGED_LIMIT * len(every)


def test_listed_disagreements_name_a_test_and_a_reason() -> None:
    known = {test.name for tests in node_tests().values() for test in tests}
    assert not DISAGREEMENTS.keys() - known
    assert all(DISAGREEMENTS.values())


@pytest.mark.parametrize("guard", ["after", "before"])
def test_memory_checks_stay_quiet(harness: Harness, guard: str) -> None:
    cases = {test.name: case_of(test) for tests in node_tests().values() for test in tests}
    verdicts = {
        name: harness.examine(replace(case, settings=Settings(guard=guard)), fresh=False).verdict
        for name, case in cases.items()
    }
    alarms = {name: each for name, each in verdicts.items() if each in ("out-of-bounds", "unstable", "memory", "crash")}
    assert not alarms
    assert Counter(verdicts.values())["match"] > 1000
