"""Motifs inside control flow, combined with each other, and aimed at several operators."""

from random import Random

import numpy as np
import pytest
from building import graph_case

from hypothesis_onnx import expect
from hypothesis_onnx.case import Sequence
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.expectation import concrete
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.generation.graphs.hollowing import with_smaller_bodies
from hypothesis_onnx.generation.graphs.parts import is_control_flow
from hypothesis_onnx.generation.graphs.unrolling import unrolled
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.oracle.compare import difference
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
LOOP = """g (float[300] x) => (float[300] y) <int64 trips = {3}> {
    y = Loop<body = b (int64 i, bool c, float[300] v) => (bool d, float[300] w) { d = Identity(c)  %s }>(trips, , x)
}"""
COUNTING = np.arange(1, 301, dtype=np.float32)


def drawn(harness, count, *operators):
    choices = Choices(Random(3).random)
    with np.errstate(all="ignore"):
        return [draw_graph(choices, harness.catalogue, operators) for _ in range(count)]


def operators_in(nodes):
    return {node.operator for node in all_nodes(nodes)}


@pytest.mark.parametrize("operator", CONTROL_FLOW)
def test_a_motif_goes_into_any_body_with_its_constants_in_either_scope(harness, operator):
    cases = drawn(harness, 40, operator, "DequantizeLinear", "MatMul")
    bodies = [
        (case, body) for case in cases for node in case.nodes if node.op_type == operator for body in node.subgraphs
    ]
    holding = [(case, body) for case, body in bodies if {"DequantizeLinear", "MatMul"} <= operators_in(body.nodes)]
    scales = [(case, body, node.inputs[1]) for case, body in holding for node in body.nodes if "Deq" in node.op_type]
    assert any(name in body.constants for _, body, name in scales)
    assert any(case.delivery.get(name) == "constant" for case, _, name in scales)


@pytest.mark.parametrize("operator", CONTROL_FLOW)
def test_unrolling_keeps_the_results(harness, operator):
    choices, flat = Choices(Random(4).random), 0
    with np.errstate(all="ignore"):
        calls = [deliver(choices, draw_call(choices, operator, harness.catalogue)) for _ in range(40)]
        for case in calls + drawn(harness, 20, operator, "Add"):
            written_out = unrolled(case, harness.catalogue).case
            if expect(case, harness.catalogue).outputs and expect(written_out, harness.catalogue).outputs:
                flat += not any(map(is_control_flow, written_out.nodes))
                due, after = (expect(each, harness.catalogue).outputs for each in (case, written_out))
                assert not any(difference(one, concrete(other), []) for one, other in zip(due, after, strict=True))
    assert flat >= 30


def test_rounding_that_a_body_magnifies_is_no_finding(harness):
    trial = harness.examine(graph_case(LOOP % "a = Log(v)  e = Exp(a)  w = Floor(e)", x=COUNTING))
    assert not np.array_equal(trial.outcome.outputs[0], trial.expectation.outputs[0].value)
    assert trial.verdict == "match"


def test_a_small_error_of_a_body_is_a_finding(harness):
    trial = harness.examine(graph_case(LOOP % "a = Sqrt(v)  w = Add(a, v)", x=COUNTING))
    assert trial.verdict == "match"
    assert harness.rejudged(trial, Outcome([trial.outcome.outputs[0] * np.float32(1.001)])).verdict == "wrong-result"


def test_rounding_that_can_end_a_loop_early_is_no_finding(harness):
    text = """g (float x) => (float y) <int64 trips = {3}, bool go = {1}> {
        y = Loop<body = b (int64 i, bool c, float v) => (bool d, float w) {
            a = Log(x)  e = Exp(a)  d = Less(e, x)  w = Add(v, x)
        }>(trips, go, x)
    }"""
    trial = harness.examine(graph_case(text, x=np.array(7, np.float32)))
    for result in (14, 28):
        assert not harness.rejudged(trial, Outcome([np.array(result, np.float32)])).judgement.is_finding


def test_a_defect_that_needs_no_body_loses_it(old_harness):
    # Fixed and public: a zero Pad was folded into MaxPool's pads, which never win.
    text = """g (float[2,1,1,4] x) => (float[2,1,1,5] y) <int64[6] pads = {0,0,1,0,0,1}> {
        y = Scan<num_scan_inputs = 1, body = b (float[1,1,4] v) => (float[1,1,5] m) {
            a = Abs(v)  n = Neg(a)  p = Pad(n, pads)  m = MaxPool<kernel_shape=[2]>(p)
        }>(x)
    }"""
    finding = triage(old_harness, graph_case(text, 11), (), CAMPAIGN_EFFORT)
    assert finding.signature == "MaxPool+Pad: wrong-result: values, by Pad_Fusion"


def test_a_defect_that_needs_a_body_loses_the_other_nodes_of_it(harness_of):
    # Public: the fusion into MatMulNBits looks for its constants in the branch alone.
    text = """g (float[1,16] x, bool c) => (float[1,1] y)
    <uint8[16,1] w = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}, float s = {0.5}> {
        y = If<then_branch = t () => (float[1,1] a) {
            n = Neg(x)  d = DequantizeLinear(w, s)  p = MatMul(n, d)  a = Tanh(p)
        }, else_branch = e () => (float[1,1] b) { m = Exp(x)  b = ReduceMax(m) }>(c)
    }"""
    finding = triage(harness_of("1.27.0"), graph_case(text), (), CAMPAIGN_EFFORT)
    assert operators_in(finding.case.nodes) - {"Identity"} == {"If", "DequantizeLinear", "MatMul"}


def test_a_body_that_declares_a_vast_output_can_be_shrunk(harness):
    text = """g (float[1] x, bool c) => (float[1] y) {
        y = If<then_branch = t () => (float[4294967297,2] a) { n = Neg(x)  a = Abs(n) },
               else_branch = e () => (float[1] b) { b = Exp(x) }>(c)
    }"""
    smaller = list(with_smaller_bodies(graph_case(text), harness.catalogue))
    assert smaller and max(case.elements for case in smaller) < 10


@pytest.mark.parametrize(
    "operators",
    [("Gemm", "DequantizeLinear", "QuantizeLinear"), ("SequenceMap", "CenterCropPad"), ("Pad", "Conv", "Relu")],
)
def test_named_operators_come_together(harness, operators):
    assert sum(set(operators) <= operators_in(case.nodes) for case in drawn(harness, 50, *operators)) >= 40


def test_an_operand_may_be_dequantized_along_an_axis(harness):
    readers = set()
    for case in drawn(harness, 500):
        nodes = [node for node in case.nodes if node.op_type == "DequantizeLinear" and "axis" in node.attrs]
        readers |= {each.op_type for node in nodes for each in case.nodes if node.outputs[0] in each.inputs}
    assert len(readers - {"MatMul", "Gemm", "Conv", "QuantizeLinear", "Transpose", "Reshape"}) >= 4


@pytest.mark.parametrize(("length", "kind"), [(3, "valid"), (2, "unspecified")])
def test_the_body_of_an_empty_sequence_must_still_fit_its_inputs(harness, length, kind):
    text = """g (seq(float[]) s, float[N] x) => (seq(float[]) y) {
        y = SequenceMap<body = b (float[3] v, float[3] w) => (float[3] z) { z = Add(v, w) }>(s, x)
    }"""
    case = graph_case(text, s=Sequence(FLOAT, []), x=np.ones(length, FLOAT))
    assert expect(case, harness.catalogue).kind == kind
