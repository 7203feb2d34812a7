"""Verdicts from made-up outcomes, and the comparison of tensors."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from building import floats, one_node

from hypothesis_onnx import expect
from hypothesis_onnx.case import Graph, Node, Port
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, FLOAT16, INT64, INT64_MAX
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.rules import Doubt, Refusable
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.verdict import judge
from onnxfuzz.runtime.outcome import Death, Outcome, Refusal, Unread
from onnxfuzz.runtime.wire import decode_reply
from onnxfuzz.runtime.worker import protocol, values
from onnxfuzz.runtime.worker.ort_backend import OrtBackend
from onnxfuzz.targets.limits import Limit, stated_limits
from onnxfuzz.targets.refusals import gist, is_out_of_memory

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("expected", "actual", "aspect"),
    [
        (floats(1, NAN, 0), floats(1, NAN, -0.0), None),
        (floats(1), floats(1 + 2**-23), "values"),
        (floats(1), np.array([1.0]), "type"),
        (floats(1), floats(1).reshape(1, 1), "shape"),
        (np.array([2**53]), np.array([2**53 + 1]), "values"),
        (Close(np.array([2**60]), INT64, slack=1), np.array([2**60 + 1]), None),
        (Close(np.array([2**60]), INT64, slack=1), np.array([2**60 + 2]), "values"),
        (Close(np.array([1.0]), FLOAT), floats(1 + 2**-22), None),
        (Close(np.array([1.0]), FLOAT), floats(1.00001), "values"),
        (Close(np.array([0.0]), FLOAT, scale=1000), floats(0.0001), None),
        (Close(np.array([INF]), FLOAT), floats(3e38), "values"),
        (Close(np.array([INF]), FLOAT), floats(-INF), "values"),
        (Close(np.array([1.0]), FLOAT), floats(NAN), "values"),
        (Close(np.array([NAN]), FLOAT), floats(1), "values"),
        (Close(np.array([NAN, 1]), FLOAT, free=np.array([True, False])), floats(5, 1), None),
        (Close(np.array([65500.0]), FLOAT16), np.array([INF], FLOAT16), None),
        (Close(np.array([60000.0]), FLOAT16), np.array([INF], FLOAT16), "values"),
        ([floats(1)], [floats(1), floats(1)], "shape"),
        (floats(1), None, "type"),
    ],
)
def test_differences(expected, actual, aspect):
    with np.errstate(all="ignore"):
        wrong = difference(expected, actual, [actual])
    assert (wrong and wrong.aspect) == aspect


def one_hot(depth, count=1):
    return one_node("OneHot", np.zeros(count, np.int64), np.array(depth), floats(0, 1))


def refused(status, message):
    return Outcome(refusal=Refusal(status, message, True))


VALID, INVALID, OVERSIZED = one_hot(2), one_hot(INT64_MAX, 3), one_hot(2**40)
NO_BROADCAST = one_node("Add", floats(1, 2), floats(1, 2, 3))
RIGHT = [floats(1, 0).reshape(1, 2)]


@pytest.mark.parametrize(
    ("case", "outcome", "verdict"),
    [
        (VALID, Outcome(RIGHT), "match"),
        (VALID, Outcome([RIGHT[0][:, ::-1]]), "wrong-result"),
        (VALID, Outcome(RIGHT, unstable=True), "unstable"),
        (VALID, Outcome(RIGHT, damage="wrote to its input x0"), "out-of-bounds"),
        (VALID, Outcome(RIGHT, peak_memory=1 << 27), "memory"),
        (VALID, refused("FAIL", "no"), "refused-valid"),
        (VALID, refused("FAIL", "std::bad_alloc"), "memory"),
        (VALID, refused("NOT_IMPLEMENTED", "Could not find an implementation"), "unsupported"),
        (VALID, Outcome(death=Death(signal.SIGFPE)), "crash"),
        (VALID, Outcome(death=Death(signal.SIGSEGV, in_guard=True)), "out-of-bounds"),
        (VALID, Outcome(death=Death(signal.SIGPROF)), "hang"),
        (INVALID, Outcome(RIGHT), "accepted-invalid"),
        (INVALID, refused("INVALID_ARGUMENT", "the size would overflow"), "rejected"),
        (INVALID, refused("FAIL", "[ShapeInferenceError] in its own words"), "rejected"),
        (INVALID, refused("RUNTIME_EXCEPTION", "Integer overflow"), "wrong-error"),
        (INVALID, refused("RUNTIME_EXCEPTION", "vector::_M_range_check"), "wrong-error"),
        (NO_BROADCAST, refused("FAIL", "std::bad_alloc"), "memory"),
        (NO_BROADCAST, refused("FAIL", "cannot broadcast"), "rejected"),
        (OVERSIZED, refused("FAIL", "std::bad_alloc"), "rejected"),
        (OVERSIZED, Outcome(death=Death(signal.SIGPROF)), "unchecked"),
        (OVERSIZED, Outcome(death=Death(signal.SIGSEGV)), "crash"),
        (OVERSIZED, Outcome(RIGHT), "wrong-result"),
    ],
)
def test_verdicts(harness, case, outcome, verdict):
    assert judge(case, expect(case, harness.catalogue), outcome).verdict == verdict


def test_a_message_has_one_gist_on_every_build():
    messages = [
        "/a/pool.h:12 void ort::F(int) const [with T = float] x > 0 was false. Got {1,2} for 7",
        "/b/c/pool.h:99 void ort::F(long) x > 0 was false. Got {3} for -1",
    ]
    assert {gist(Refusal("FAIL", message, True)) for message in messages} == {"x > # was false. Got # for #"}


@pytest.mark.parametrize(("misplaced", "verdict"), [(None, "match"), (5_000_003, "wrong-result")])
def test_an_output_too_large_to_return_is_judged_by_a_sample(harness, misplaced, verdict):
    depth = values.LARGEST_RETURNED // 4 + 1
    output = np.zeros((1, depth), np.float32)
    output[0, misplaced or 0] = 1
    outcome = decode_reply(
        (protocol.RETURNED, [values.from_python(output)], None, 0, 0, False, (), b""), [], own_words=False
    )
    assert type(outcome.outputs[0]) is Unread
    assert judge(one_hot(depth), expect(one_hot(depth), harness.catalogue), outcome).verdict == verdict


def test_a_long_row_of_repeated_values_may_drift(harness):
    x = np.resize(floats(0, 0, 2, 0, 0, 0, -1, 0, 0), 8000).astype(BFLOAT16)
    case = one_node("LayerNormalization", x, np.ones_like(x), opset=17, outputs=("y", "mean", "inverse"))
    assert harness.examine(case).verdict == "match"


def rejudged(harness, case, outcome):
    return harness.rejudged(harness.examine(replace(case), fresh=False), outcome).judgement


def convolution(data, weights):
    return one_node("Conv", data.reshape(1, 1, -1), weights.reshape(1, 1, -1), strides=[2])


def test_a_gist_ends_with_a_whole_word():
    assert gist(Refusal("FAIL", "x" * 55 + " dimension is wrong", True)) == "x" * 55 + " dimension"


@pytest.mark.parametrize(
    ("poison", "outputs", "verdict"),
    [
        (NAN, (NAN, 7), "match"),
        (NAN, (1, 7), "wrong-result"),
        (NAN, (INF, 7), "wrong-result"),
        (NAN, (NAN, NAN), "wrong-result"),
        (NAN, (NAN, 7.01), "wrong-result"),
        (INF, (INF, 7), "match"),
        (INF, (-INF, 7), "wrong-result"),
        (INF, (3e38, 7), "wrong-result"),
        (3e38, (INF, 7), "match"),
        (3e38, (3e38, 8), "wrong-result"),
    ],
)
def test_a_non_finite_input_reaches_its_own_outputs_and_no_others(harness, poison, outputs, verdict):
    case = convolution(floats(poison, 2, 3, 4), floats(1, 1))
    assert harness.examine(case, fresh=False).verdict == "match"
    assert rejudged(harness, case, Outcome([floats(*outputs).reshape(1, 1, 2)])).verdict == verdict


def test_a_kernel_may_skip_nan_whose_weight_is_zero(harness):
    case = convolution(floats(NAN, 2, 3, 4), floats(0, 1))
    for first in (NAN, 2):
        assert rejudged(harness, case, Outcome([floats(first, 4).reshape(1, 1, 2)])).verdict == "match"


def test_a_harmless_breach_is_a_lenient_finding(harness):
    accepted = Outcome([floats(1)])
    harmless = rejudged(harness, one_node("Clip", floats(1), floats(0)), accepted)
    harmful = rejudged(harness, one_node("Clip", floats(1), floats(0, 0)), accepted)
    assert (harmless.verdict, harmless.lenient) == ("accepted-invalid", True)
    assert (harmful.verdict, harmful.lenient) == ("accepted-invalid", False)


@pytest.mark.parametrize(("kind", "if_refused"), [(Doubt, "refused-valid"), (Refusable, "rejected")])
def test_what_the_spec_does_not_settle_is_compared_and_doubtful(harness, monkeypatch, kind, if_refused):
    monkeypatch.setattr(declarations()["Neg"], "doubts", (kind("single", lambda call: call[0].size == 1, ""),))
    settled, unsettled = one_node("Neg", floats(1)), one_node("Neg", floats(1, 2))
    assert harness.examine(unsettled, fresh=False).verdict == "match"
    assert rejudged(harness, unsettled, Outcome([floats(1, 2)])).doubtful
    assert not rejudged(harness, settled, Outcome([floats(1)])).doubtful
    assert rejudged(harness, unsettled, refused("FAIL", "no")).verdict == if_refused
    assert rejudged(harness, settled, refused("FAIL", "no")).verdict == "refused-valid"


def test_a_difference_is_doubtful_only_if_all_of_it_is():
    expected = Close(np.array([1.0, 2.0]), FLOAT, doubtful=np.array([True, False]))
    assert difference(expected, floats(9, 2), []).doubtful
    assert not difference(expected, floats(9, 9), []).doubtful


@pytest.mark.parametrize(("output", "verdict"), [([3], "match"), (3, "match"), ([4], "wrong-result")])
def test_a_flag_may_be_read_as_either_value(harness, output, verdict):
    case = one_node("ReduceSum", floats(1, 2), keepdims=2)
    assert rejudged(harness, case, Outcome([np.array(output, np.float32)])).verdict == verdict


def test_a_check_that_raises_condemns_a_wrong_output_and_itself_on_a_right_one():
    def in_table(actual, _):
        return floats(1, 2)[actual] > 0

    assert difference(Satisfying(INT64, (1,), in_table), np.array([5]), []).aspect == "values"
    with pytest.raises(IndexError):
        difference(Satisfying(INT64, (1,), in_table, np.array([5])), np.array([5]), [])


RELU = one_node("Relu", floats(1))


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"outputs": (Port("y", "tensor(int64)"),)}, "graph-output-types"),
        ({"nodes": (*RELU.nodes, Node("Neg", ("x0",), ("y",)))}, "graph-defined-once"),
        ({"nodes": (Node("Neg", ("x0",), ("x0",)), *RELU.nodes)}, "graph-defined-once"),
        ({"nodes": (Node("Relu", ("z",), ("y",)),)}, "graph-defined"),
        ({"outputs": (Port("z"),)}, "graph-defined"),
    ],
)
def test_a_graph_that_is_not_well_formed_may_be_refused(harness, changes, rule):
    assert harness.examine(replace(RELU, **changes), fresh=False).judgement[:2] == ("rejected", rule)


def in_branch(node, value, kind):
    branch = Graph((node,), (), (Port(node.outputs[0], kind),))
    case = one_node("If", np.array(True), then_branch=branch, else_branch=branch, opset=19)
    return replace(case, values=case.values | {"v": value}, delivery=case.delivery | {"v": "declared"})


@pytest.mark.parametrize("case", [one_node("Neg", floats(1)), in_branch(Node("Neg", ("v",), ("w",)), floats(1), None)])
def test_a_limit_excuses_only_its_own_refusal_in_its_own_releases(harness, monkeypatch, case):
    limit = Limit("single", lambda call: call[0].size == 1, "", "one element")
    monkeypatch.setitem(stated_limits(), "Neg", [limit])
    gap = rejudged(harness, case, refused("FAIL", "not for one element"))
    assert (gap.verdict, gap.gap) == ("unsupported", "Neg: single")
    assert rejudged(harness, case, refused("FAIL", "for another reason")).verdict == "refused-valid"
    assert rejudged(harness, case, Outcome([floats(5)])).verdict == "wrong-result"
    monkeypatch.setitem(stated_limits(), "Neg", [replace(limit, lifted_in=(1, 20))])
    assert rejudged(harness, case, refused("FAIL", "not for one element")).verdict == "refused-valid"


def test_a_missing_kernel_is_a_named_gap(harness):
    trial = harness.examine(one_node("Relu", np.int16([1])), fresh=False)
    assert (trial.verdict, trial.judgement.gap) == ("unsupported", "Relu: no kernel in version 14 for tensor(int16)")


def test_a_defect_inside_a_body_is_that_of_its_node(old_harness):
    # Fixed and public: the end padding of the first axis was left out of the divisor.
    attrs = {"kernel_shape": [2, 1], "pads": [0, 0, 1, 0], "count_include_pad": 1}
    pool = Node("AveragePool", ("v",), ("w",), attrs)
    case = in_branch(pool, floats(1, 2, 3).reshape(1, 1, 3, 1), "tensor(float)")
    assert old_harness.examine(case).signature == "AveragePool: wrong-result: values"


def test_a_memory_error_with_no_words_is_the_workers_and_no_refusal():
    backend = OrtBackend.__new__(OrtBackend)
    backend._device_fault = None
    assert is_out_of_memory(Refusal(*backend.describe(MemoryError()), True))
