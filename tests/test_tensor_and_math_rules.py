"""The tensor and math operators keep rules, limits and open points apart, and follow NaN and overflow."""

from dataclasses import replace

import numpy as np
import pytest
from building import floats, one_node
from planting import is_caught

from hypothesis_onnx.case import Port, Sequence
from hypothesis_onnx.expectation import concrete, expect
from onnxfuzz.oracle.verdict import judge
from onnxfuzz.runtime.outcome import Outcome

MS = {"domain": "com.microsoft", "opset": 1}
INF, NAN = np.inf, np.nan


def ints(*values):
    return np.array(values, np.int64)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def resized(x, scales, **attrs):
    return one_node("Resize", x, floats(), floats(*scales), opset=18, **attrs)


FORBIDDEN = {
    "k-positive": one_node("TopK", floats(1, 2), ints(0), outputs=("values", "indices")),
    "shapes-agree": one_node("Concat", ones(2, 2), ones(0, 3), axis=0, delivery="undeclared"),
    "axes-range": one_node("ReduceSum", ones(), ints(0), delivery="undeclared"),
    "condition-length": one_node("Compress", floats(1), np.array([True, True])),
    "tuple-not-empty": one_node("GatherND", floats(1), ones(1, 0, dtype=np.int64)),
    "seed-range": one_node("MurmurHash3", ones(1, dtype=np.int32), seed=-1, **MS),
}


@pytest.mark.parametrize("rule", FORBIDDEN)
def test_a_harmless_breach_is_a_lenient_finding(harness, rule):
    judgement = harness.examine(FORBIDDEN[rule], fresh=False).judgement
    assert (judgement.verdict, judgement.rule, judgement.lenient) == ("accepted-invalid", rule, True)


# Each with the result that the spec gives.
LACKED = {
    "Pad: reflects-again": (one_node("Pad", floats(1, 2), ints(3, 0), mode="reflect"), [2, 1, 2, 1, 2]),
    "Resize: filtered-axes": (resized(ones(1, 1, 1), (1, 1, 2), mode="cubic"), [1, 1]),
    "Resize: exclude-outside": (resized(floats(0, 4)[None], (1, 2), mode="linear", exclude_outside=1), [0, 1, 3, 4]),
    "Resize: antialias-nearest": (resized(floats(3, 4), (2,), antialias=1), [3, 3, 4, 4]),
    "GridSample: spatial-rank": (one_node("GridSample", floats(2, 4)[None, None], 0 * ones(1, 1, 1), opset=20), [3]),
    "Cast: unused-saturate": (one_node("Cast", floats(2), to=6, saturate=0, opset=19), [2]),
    "CumSum: exclusive-values": (one_node("CumSum", floats(1, 2), np.array(0), exclusive=2), [1, 3]),
    "ReduceMax: empty-bools": (one_node("ReduceMax", ones(0, dtype=bool), opset=20), [False]),
    "com.microsoft::CDist: metric": (one_node("CDist", ones(1, 2), 3 * ones(1, 2), metric="cityblock", **MS), [4]),
    "com.microsoft::GatedAdd: projected-mode": (
        one_node("GatedAdd", ones(1, 1), 4 * ones(1, 1), ones(1, 2), floats(1, -1)[:, None], **MS),
        [3],
    ),
}


@pytest.mark.parametrize("gap", LACKED)
def test_a_stated_limit_is_a_gap_in_a_valid_case(harness, gap):
    case, due = LACKED[gap]
    trial = harness.examine(case, fresh=False)
    assert (trial.verdict, trial.judgement.gap) == ("unsupported", gap)
    np.testing.assert_allclose(concrete(trial.expectation.outputs[0]).ravel(), due)


@pytest.mark.parametrize("operator", ["MemcpyToHost", "MemcpyFromHost"])
def test_an_internal_node_may_be_refused(harness, operator):
    case = one_node(operator, Sequence(np.dtype(np.float64), []), delivery="undeclared")
    case = replace(case, outputs=(Port("y", "seq(tensor(double))"),))
    assert harness.examine(case, fresh=False).judgement.gap == f"{operator}: internal"


def judged_with(harness, case, output):
    """The judgement, had the runtime returned this output."""
    trial = harness.examine(case, fresh=False)
    with np.errstate(all="ignore"):
        return judge(case, trial.expectation, replace(trial.outcome, outputs=[output]))


@pytest.mark.parametrize(
    ("case", "wrong"),
    [
        (one_node("Gemm", floats(INF, 1)[None], ones(2, 1)), floats(3e38)[None]),
        (one_node("Gemm", ones(1, 1), ones(1, 1), floats(INF)), ones(1, 1)),
        (one_node("Einsum", floats(NAN, 1), equation="i->"), ones()),
        (one_node("ReduceSumSquare", floats(1e30, 1e30)), floats(3e38)),
        (one_node("ReduceSum", floats(3e38, 3e38, -3e38, NAN)), floats(3e38)),
        (one_node("ReduceProd", floats(1e30, 1e30, 0.5)), floats(1)),
        (one_node("ReduceProd", floats(1e-30, 1e-30, 2)), floats(1e-20)),
        (one_node("LeakyRelu", floats(-1), alpha=2.0**100), floats(-1)),
        (one_node("ScatterElements", floats(0, 0), ints(1, 1), floats(5, 6)), floats(0, 11)),
    ],
    ids=lambda each: getattr(each, "operators", [""])[0],
)
def test_a_result_that_no_order_of_operations_changes_is_checked(harness, case, wrong):
    assert harness.examine(case, fresh=False).verdict == "match"
    assert judged_with(harness, case, wrong).verdict == "wrong-result"


def test_a_sum_that_overflows_in_only_some_orders_stays_open(harness):
    case = one_node("ReduceSum", floats(3e38, 3e38, -3e38))
    assert not any(judged_with(harness, case, floats(each)).is_finding for each in (3e38, INF))


def test_a_minimum_that_depends_on_where_nan_stands_is_doubtful(harness):
    data = floats(1, 0, NAN, 0, 2, 0, 0, 1, 0, 0, 0, 0, -2, 3, -INF, NAN, 0, 0).reshape(3, 2, 3)
    judgement = harness.examine(one_node("ReduceMin", data, ints(0), opset=20), fresh=False).judgement
    assert (judgement.verdict, judgement.doubtful) == ("wrong-result", True)


@pytest.mark.parametrize("operator", ["Gelu", "Sin", "Cos", "Sigmoid", "Softmax"])
def test_one_percent_is_caught_in_float16(harness, operator):
    trial = harness.examine(one_node(operator, np.array([0.1, 1.5, 8], np.float16), opset=20), fresh=False)
    assert trial.verdict == "match"
    assert is_caught(trial, 0.01)


@pytest.mark.parametrize(("rows", "branches"), [(1, 2**62), (4, 2**62), (3, 2**63 - 1)])
def test_an_empty_tensor_split_into_vast_dimensions_is_unspecified(harness, rows, branches):
    case = one_node("HyperConnectionPreMix", ones(rows, 0), ones(rows, 0), num_branches=branches, **MS)
    expectation = expect(case, harness.catalogue)
    assert expectation.kind == "unspecified"
    assert "an empty tensor has dimensions" in expectation.reason


def test_an_output_whose_type_nothing_fixes_must_be_declared(harness):
    case = one_node("MultiHeadAttention", *[ones(1, 1, 1)] * 3, num_heads=1, delivery="undeclared", **MS)
    case = replace(case, nodes=(replace(case.nodes[0], outputs=("y", "", "", "qk")),))
    untyped = harness.examine(replace(case, outputs=(Port("y"), Port("qk"))), fresh=False)
    assert untyped.judgement.gap == "com.microsoft::MultiHeadAttention: undeclared-qk"
    typed = harness.examine(replace(case, outputs=(Port("y"), Port("qk", "tensor(float)"))), fresh=False)
    assert typed.outcome.outputs is not None


def test_an_operand_may_overflow_if_it_is_scaled_first(harness):
    right = np.array([[1, 1], [np.finfo(np.float32).max, 1]], np.float32)
    case = one_node("FusedMatMul", floats(1, 0).reshape(1, 2), right, alpha=2.0, **MS)
    expectation = expect(case, harness.catalogue)
    verdicts = [judge(case, expectation, Outcome([floats(*row)[None]])).verdict for row in ((NAN, 2), (2, NAN))]
    assert verdicts == ["match", "wrong-result"]
