"""Approximate rewrites get the room that their arithmetic needs, and no more."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from building import floats, graph_case, one_node

from hypothesis_onnx import model_bytes
from onnxfuzz.harness import PATIENT
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.targets.passes import PASSES, REQUIRED_PASSES, RULE_SETS


def with_output(harness, trial, output):
    return harness.rejudged(trial, Outcome([output]), PATIENT._replace(blaming=False))


def test_an_integer_kernel_that_truncates_is_a_finding(old_harness, harness):
    # Fixed and public: the pair around a linear Resize was dropped.
    text = """g (uint8[1,1,1,2] q) => (uint8[1,1,1,4] r) <float s = {0.5}, uint8 z = {0}, int64[4] n = {1,1,1,4}> {
        x = DequantizeLinear(q, s, z)  y = Resize<mode="linear">(x, "", "", n)  r = QuantizeLinear(y, s, z)
    }"""
    case = graph_case(text, q=np.uint8([[[[10, 17]]]]))
    assert old_harness.examine(case).verdict == "wrong-result"
    assert harness.examine(case).verdict == "match"


@pytest.fixture(scope="module")
def float_weights(harness):
    random = np.random.default_rng(0)
    weights = ", ".join(map(str, random.normal(size=24 * 20).round(4)))
    text = f"""g (uint8[12,24] q) => (int8[12,20] r)
        <float s = {{0.02}}, uint8 z = {{128}}, float t = {{0.22}}, int8 o = {{0}}, float[24,20] w = {{{weights}}}> {{
        x = DequantizeLinear(q, s, z)  y = Gemm(x, w)  r = QuantizeLinear(y, t, o)
    }}"""
    return harness.examine(graph_case(text, q=random.integers(0, 256, (12, 24), np.uint8)))


def test_weights_may_be_quantised(float_weights):
    assert not np.array_equal(float_weights.outcome.outputs[0], float_weights.expectation.outputs[0].rounded())
    assert float_weights.verdict == "match"


def test_quantised_weights_may_not_give_zeros(harness, float_weights):
    zeros = np.zeros_like(float_weights.outcome.outputs[0])
    assert with_output(harness, float_weights, zeros).verdict == "wrong-result"


def test_errors_within_the_bound_may_not_lean_one_way(harness, float_weights):
    lower = np.maximum(float_weights.outcome.outputs[0], -127) - np.int8(1)
    assert "mean error" in with_output(harness, float_weights, lower).expected


def test_merged_pairs_may_round_once_but_not_truncate(harness):
    text = """g (float[900] x) => (float[900] y) <float s = {0.05}, float t = {0.04}, int8 z = {0}> {
        a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, t, z)  y = DequantizeLinear(c, t, z)
    }"""
    x = np.random.default_rng(0).normal(size=900).astype(np.float32)
    trial = harness.examine(graph_case(text, x=x))
    assert trial.verdict == "match"
    assert np.allclose(trial.outcome.outputs[0], np.rint(x / 0.04) * 0.04)
    assert with_output(harness, trial, np.floor(x / 0.04) * np.float32(0.04)).verdict == "wrong-result"
    unoptimized = harness.examine(replace(trial.case, settings=trial.case.settings._replace(optimization="none")))
    assert with_output(harness, unoptimized, trial.outcome.outputs[0]).verdict == "wrong-result"


def test_every_pass_that_the_runtime_logs_is_listed():
    script = (
        "import sys, onnxruntime as ort; options = ort.SessionOptions(); options.log_severity_level = 1;"
        "ort.InferenceSession(sys.stdin.buffer.read(), options)"
    )
    model = model_bytes(graph_case("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    log = subprocess.run([sys.executable, "-c", script], input=model, capture_output=True, check=True).stderr.decode()
    logged = set(re.findall(r"GraphTransformer (\w+) modified", log))
    assert len(logged) > 40
    assert logged <= {*PASSES, *REQUIRED_PASSES, *RULE_SETS}


@pytest.mark.parametrize(
    ("entry", "nodes"),
    [
        (
            "optimization.enable_gelu_approximation",
            "b = Add(x, bias)  d = Div(b, root)  e = Erf(d)  a = Add(e, one)  m = Mul(b, a)  y = Mul(m, half)",
        ),
        ("optimization.enable_cast_chain_elimination", "a = Cast<to=6>(x)  b = Cast<to=11>(a)  y = Cast<to=1>(b)"),
        (
            "session.enable_quant_qdq_cleanup",
            "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  a = Abs(d)"
            "  r = QuantizeLinear(a, s, z)  y = DequantizeLinear(r, s, z)",
        ),
    ],
)
def test_a_lossy_rewrite_is_allowed_only_when_it_is_asked_for(harness, entry, nodes):
    constants = "float s = {0.01}, int8 z = {1}, float root = {1.4142135}, float one = {1}, float half = {0.5}"
    text = f"g (float[1,1,300] x, float[300] bias) => (float[1,1,300] y) <{constants}> {{ {nodes} }}"
    case = graph_case(text, x=np.linspace(0, 4, 300, dtype=np.float32).reshape(1, 1, -1))
    asked = harness.examine(replace(case, settings=case.settings._replace(config=((entry, "1"),))))
    assert asked.verdict == "match"
    assert harness.rejudged(harness.examine(case), asked.outcome).verdict == "wrong-result"


def test_weights_in_a_body_excuse_8_bit_rounding_of_data_from_outside_it(harness):
    text = """g (uint8[1,5] q, bool c) => (float[1,1] y) <float s = {1}> {
        x = DequantizeLinear(q, s)
        y = If<then_branch = t () => (float[1,1] a) <int8[5,1] w = {1,2,3,4,5}, float r = {1}> {
            d = DequantizeLinear(w, r)  a = MatMul(x, d)
        }, else_branch = e () => (float[1,1] b) { b = ReduceMax(x) }>(c)
    }"""
    trial = harness.examine(graph_case(text, q=np.uint8([[1, 2, 3, 4, 5]]), c=np.array(True)))
    assert trial.verdict == "match"
    assert with_output(harness, trial, np.float32([[55.05]])).verdict == "match"
    assert with_output(harness, trial, np.float32([[56]])).verdict == "wrong-result"


def test_a_lone_gelu_may_be_approximated_only_when_that_is_asked_for(harness):
    case = one_node("BiasGelu", floats(1), floats(1), domain="com.microsoft", opset=1, delivery="declared")
    settings = case.settings._replace(optimization="all", config=(("optimization.enable_gelu_approximation", "1"),))
    asked = harness.examine(replace(case, settings=settings))
    assert asked.verdict == "match"
    assert harness.rejudged(harness.examine(case), asked.outcome).verdict == "wrong-result"
    assert with_output(harness, asked, floats(1.956)).verdict == "wrong-result"
