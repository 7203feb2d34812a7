import json
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from building import graph_case
from hypothesis import given, settings
from planting import reference_times

from hypothesis_onnx import expect, graphs, model_bytes
from hypothesis_onnx.case import Graph, Settings
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import draw_call
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.composing import draw_graph, regrow
from hypothesis_onnx.generation.graphs.motifs.motif import MOTIFS
from hypothesis_onnx.results import Satisfying
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.oracle.compare import difference
from onnxfuzz.oracle.spread import Spread
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import case_text, parse_case, read_case
from onnxfuzz.targets.passes import PASSES, pass_at_fault
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

# Fixed and public: a zero Pad was folded into MaxPool's pads, which never win.
PAD_INSIDE_OTHERS = """
g (float[1,1,4] x) => (float[1,1,5] y) <int64[6] pads = {0,0,1,0,0,1}, float two = {2}> {
    a = Abs(x)  n = Neg(a)  p = Pad(n, pads)  m = MaxPool<kernel_shape=[2]>(p)  d = Mul(m, two)  y = Tanh(d)
}"""


@pytest.fixture(scope="module")
def drawn(harness):
    choices = Choices(Random(1).random)
    with np.errstate(all="ignore"):
        cases = [draw_graph(choices, harness.catalogue) for _ in range(1500)]
        return cases + [regrow(choices, harness.catalogue, case) for case in cases[:200]]


def test_graphs_are_valid_and_span_the_operators(harness, drawn):
    with np.errstate(all="ignore"):
        assert {expect(case, harness.catalogue).kind for case in drawn} == {"valid"}
    assert min(len(case.nodes) for case in drawn) == 2
    assert len({operator for case in drawn for operator in case.operators}) >= 150


def test_the_runtime_agrees_on_nearly_every_graph(harness, drawn):
    trials = harness.trials([Encoded.of(case) for case in drawn[:500]])
    assert sum(trial.verdict == "match" for trial in trials) >= 465
    assert not harness.faults


def test_graphs_hold_what_optimisers_trip_over(drawn):
    def reads(case):
        return [name for node in case.nodes for name in set(node.inputs) if name and name not in case.values]

    assert any(len(reads(case)) > len(set(reads(case))) for case in drawn)
    assert any(port.name in reads(case) for case in drawn for port in case.outputs)
    assert any(case.fixed_axes.get(name) for case in drawn for name in case.feeds)
    assert any(isinstance(each, Graph) for case in drawn for node in case.nodes for each in node.attrs.values())


@pytest.mark.parametrize("motif", dict.fromkeys(MOTIFS), ids=lambda each: each.build.__name__)
def test_every_motif_usually_fits(harness, motif):
    source, built = Random(2).random, 0
    for _ in range(20):
        graph = Builder(source, harness.catalogue, {"": 21, "com.microsoft": 1, "ai.onnx.ml": 2})
        try:
            with np.errstate(all="ignore"):
                motif.build(graph, graph.input(motif.operand.draw(graph)))
        except MisfitError:
            continue
        built += 1
    assert built >= 8


@settings(max_examples=15)
@given(graphs("MaxPool"))
def test_the_strategy_holds_the_named_operator(case):
    assert len(case.nodes) > 1
    assert any(node.op_type == "MaxPool" for node in case.nodes)


def test_a_stored_graph_is_the_same_model(drawn):
    for case in drawn[:200]:
        assert model_bytes(parse_case(case_text(case).encode()).case) == model_bytes(case)


def test_a_rerun_shares_its_model_only_while_the_constants_are_the_same():
    case = graph_case(PAD_INSIDE_OTHERS)
    for name in ("x", "two"):
        first, changed = Encoded.of(case), replace(case, values=case.values | {name: np.asarray(case.values[name] + 1)})
        second = Encoded.of(changed, first)
        assert second.model == model_bytes(changed)
        assert (second.model is first.model) == (name == "x")


def test_a_graph_whose_rounding_has_no_bound_matches_if_each_node_does(harness, monkeypatch):
    text = """g (float[3] x) => (int64[1, n] y) <float one = {1}> {
        e = Exp(x)  above = Greater(e, one)  y = NonZero(above) }"""
    case = graph_case(text, x=np.array([1e-9, 1, -1], np.float32))
    exp, greater = declarations()["Exp"], declarations()["Greater"]
    monkeypatch.setattr(exp, "reference", reference_times(exp.reference, 1 + 2e-7))  # within rounding, and above one
    assert harness.examine(case).verdict == "match"
    monkeypatch.setattr(greater, "reference", lambda call: Satisfying(np.dtype(bool), (3,), example=call[0] > 1))
    assert harness.examine(case).verdict == "unchecked"


def test_a_finding_loses_its_other_nodes_and_names_the_pass(old_harness, harness):
    case = graph_case(PAD_INSIDE_OTHERS, 11)
    finding = triage(old_harness, case, (), CAMPAIGN_EFFORT)
    assert finding.signature == "MaxPool+Pad: wrong-result: values, by Pad_Fusion"
    assert harness.examine(case).verdict == "match"


def test_a_kernels_defect_in_a_graph_is_the_one_node_finding(old_harness):
    # Fixed and public: the end padding of the first axis was left out of the divisor.
    text = """g (float[1,1,3,1] x) => (float[1,1,3,1] y) {
        e = Exp(x)  p = AveragePool<kernel_shape=[2,1], pads=[0,0,1,0], count_include_pad=1>(e)  y = Sqrt(p)
    }"""
    case = graph_case(text, 19)
    assert old_harness.examine(case).signature == "AveragePool: wrong-result: values"
    assert triage(old_harness, case, (), CAMPAIGN_EFFORT).ops == ["AveragePool"]


@pytest.mark.parametrize(
    "last",
    ["y = Floor(b)", "e = Equal(b, x) y = Cast<to=1>(e)", "d = Sub(b, x) y = Sign(d)", "d = Sub(b, x) y = Div(x, d)"],
)
def test_magnified_rounding_is_no_finding(harness, last):
    text = f"g (float[300] x) => (float[300] y) {{ a = Log(x) b = Exp(a) {last} }}"
    trial = harness.examine(graph_case(text, x=np.arange(1, 301, dtype=np.float32)))
    assert not np.array_equal(trial.outcome.outputs[0], getattr(trial.expectation.outputs[0], "value", None))
    assert not trial.judgement.is_finding


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("only_rounding").iterdir()), ids=lambda each: each.stem
)
def test_a_graph_that_differs_only_by_rounding_matches(harness, path):
    assert harness.examine(read_case(path).case).verdict == "match"


def test_a_cache_that_cannot_be_bound_in_place_makes_a_case_unspecified(harness):
    call = draw_call(Choices(lambda: 0.0), "com.microsoft::SparseAttention", harness.catalogue)
    case = call.to_case(["declared"] * len(call.inputs), Settings())
    assert harness.examine(case).verdict == "match"
    assert harness.examine(replace(case, outputs=case.outputs[:1])).verdict == "rejected"


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("left_open").iterdir()), ids=lambda each: each.stem)
def test_a_graph_that_reads_one_of_several_right_results_is_no_finding(harness, path):
    assert harness.examine(read_case(path).case).verdict in ("match", "unchecked")


def test_rounding_is_followed_past_an_empty_result_of_a_body(harness):
    text = """g (float[0] x) => (float[0] y) <int64 trips = {1}> {
        small = Cast<to=17>(x)
        looped = Loop<body = b (int64 i, bool c, float8e4m3fn[0] v) => (bool d, float8e4m3fn[0] w) {
            d = Identity(c)  w = Identity(v)
        }>(trips, , small)
        y = Cast<to=1>(looped)
    }"""
    spread = Spread(graph_case(text, 19, x=np.zeros(0, np.float32)), harness.catalogue, lambda node, scope: None)
    spread.sample()
    assert spread.expected[0].rounded().shape == (0,)


def test_any_member_of_a_wide_tie_may_win(harness):
    text = "g (float16[40,64] x) => (float16[40,64] y) { e = Exp(x) y = Hardmax(e) }"
    case = graph_case(text, x=np.ones((40, 64), np.float16))
    spread = Spread(case, harness.catalogue, lambda node, scope: None)
    for _ in range(50):
        spread.sample()
    winners = np.eye(40, 64, 24, np.float16)
    assert difference(spread.expected[0], winners, []) and not difference(spread.foreseen[0], winners, [])
    assert difference(spread.foreseen[0], 9 * winners, [])


@pytest.mark.parametrize(("factor", "allowed"), [(1, True), (3, False)])
def test_only_weights_that_stay_dequantized_excuse_8_bit_rounding(harness, factor, allowed):
    case = read_case(Path(__file__).with_name("only_rounding") / "no-op-after-quantized-weights.json").case
    case = replace(case, values=case.values | {"const_5": np.array(factor, np.float32)})
    spread = Spread(case, harness.catalogue, lambda node, scope: None)
    spread.sample()
    (expected,) = spread.expected
    assert (difference(expected, expected.rounded() * np.float32(1.001), []) is None) == allowed


def test_float16_that_overflows_only_on_paper_is_no_finding(harness):
    text = "g (float[1] x, float16[1] z) => (float[1] y) { h = Cast<to=10>(x) d = Sub(h, z) y = Cast<to=1>(d) }"
    assert not harness.examine(graph_case(text, x=np.float32([1e10]))).judgement.is_finding


def test_a_defect_behind_a_discontinuity_is_still_found(old_harness):
    text = PAD_INSIDE_OTHERS.replace("Tanh", "Floor")
    assert old_harness.examine(graph_case(text, 11, x=np.float32([[[3.3, 4.2, 5.1, 6.4]]]))).verdict == "wrong-result"


def test_the_blame_falls_on_the_last_pass_that_a_failure_needs():
    assert pass_at_fault(lambda off: {"ConstantFolding", "Pad_Fusion"}.isdisjoint(off)) == "Pad_Fusion"
    assert pass_at_fault(lambda off: PASSES[-1] not in off) == PASSES[-1]
    assert pass_at_fault(lambda off: True) == pass_at_fault(lambda off: False) == ""


def test_shares_of_time(harness):
    shares = Families(Scope(), harness.catalogue).shares
    assert shares["graphs"] / sum(shares.values()) == pytest.approx(0.3)
    of_one = Families(Scope(("Relu",)), harness.catalogue).shares
    assert "Relu" in of_one and "graphs" not in of_one
    assert list(Families(Scope(("Relu",), ("graphs",)), harness.catalogue).shares) == ["graphs"]


@pytest.mark.slow
def test_a_campaign_finds_an_optimiser_defect_that_replays(cli, tmp_path):
    options = ("--runtime", "1.22.1", "--no-guidance", "--jobs", "1", "--seed", "1", "--cases", "900")
    result = cli("run", "--graphs", *options, json=True)
    paths = [tmp_path / each["path"] for each in result.json["findings"]]
    blamed = [path for path in paths if json.loads(path.read_text())["finding"]["blamed"]]
    assert read_case(blamed[0]).case.settings.optimization != "none"
    assert cli("replay", "--runtime", "1.22.1", blamed[0]).returncode == 1


def test_rounding_may_change_the_shape_of_a_value_that_a_rewrite_moves(harness):
    text = """g (float[4] x) => (float16 y) <float limit = {2}> {
        root = Sqrt(x)  kept = Greater(root, limit)  some = Compress(root, kept)
        half = Cast<to=10>(some)  y = ReduceMax<keepdims=0>(half) }"""
    case = graph_case(text, x=np.array([4, 4, 9, 25], np.float32))
    spread = Spread(case, harness.catalogue, lambda node, known: None)
    for _ in range(4):
        spread.sample()
    assert not difference(spread.expected[0], np.array(5, np.float16), [])
    assert difference(spread.expected[0], np.array(6, np.float16), [])
