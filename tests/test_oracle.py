"""Verdicts from made-up outcomes, and the comparison of tensors."""

import signal

import numpy as np
import pytest
from building import floats, one_node

from hypothesis_onnx import expect
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, FLOAT16, INT64, INT64_MAX
from hypothesis_onnx.results import Close
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.verdict import judge
from onnxfuzz.runtime.outcome import Death, Outcome, Refusal, Unread
from onnxfuzz.runtime.wire import decode_reply
from onnxfuzz.runtime.worker import protocol, values
from onnxfuzz.targets.refusals import gist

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
        (protocol.RETURNED, [values.from_python(output)], None, 0, 0, False, b""), [], own_words=False
    )
    assert type(outcome.outputs[0]) is Unread
    assert judge(one_hot(depth), expect(one_hot(depth), harness.catalogue), outcome).verdict == verdict


def test_a_long_row_of_repeated_values_may_drift(harness):
    x = np.resize(floats(0, 0, 2, 0, 0, 0, -1, 0, 0), 8000).astype(BFLOAT16)
    case = one_node("LayerNormalization", x, np.ones_like(x), opset=17, outputs=("y", "mean", "inverse"))
    assert harness.examine(case).verdict == "match"
