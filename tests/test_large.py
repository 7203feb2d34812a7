"""Real sizes: what is drawn, that it can be judged, and that a failure shrinks to its threshold."""

from dataclasses import replace
from random import Random

import hypothesis
import numpy as np
import pytest
from building import one_node

from hypothesis_onnx import cases
from hypothesis_onnx.case import Floats, Settings, Strings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import expect
from hypothesis_onnx.generation.large import deliver_large, draw_large_call
from hypothesis_onnx.generation.sizes import LARGE, bulk_of
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import PATIENT, QUICK
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.reductions import smaller_integers
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.sizes import cut_to_smallest_sizes


def drawn(catalogue, operator, count):
    choices = Choices(Random(operator).random)
    with np.errstate(all="ignore"):
        return [deliver_large(choices, draw_large_call(choices, operator, catalogue)[0]) for _ in range(count)]


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_every_operator_draws_a_large_call_within_the_limit(harness):
    catalogue = harness.catalogue
    bulks = [bulk_of(drawn(catalogue, each, 1)[0]) for each in catalogue.operators if catalogue.variants(each)]
    assert max(bulks) < LARGE.stop and sum(each in LARGE for each in bulks) > 0.9 * len(bulks)


@pytest.mark.parametrize(
    "operator", ["Conv", "MatMul", "LSTM", "ReduceSum", "com.microsoft::GroupQueryAttention", "LpNormalization"]
)
def test_large_cases_have_threads_and_a_verdict(harness, operator):
    large = drawn(harness.catalogue, operator, 12)
    trials = [harness.examine(case, QUICK, fresh=False) for case in large]
    assert all(bulk_of(case) in LARGE for case in large) and any(case.settings.threads > 1 for case in large)
    assert sum(trial.verdict == Verdict.MATCH for trial in trials) >= 9 and not harness.faults


def test_real_layers_are_drawn(harness):
    images = {next(iter(case.values.values())).shape[1:] for case in drawn(harness.catalogue, "Conv", 300)}
    assert {(3, 224, 224), (64, 56, 56), (512, 7, 7)} <= images


def test_a_reference_takes_on_work_in_proportion_to_its_inputs(harness):
    layer = one_node("Conv", ones(1, 64, 112, 112), ones(16, 64, 3, 3), pads=[1, 1, 1, 1])
    assert harness.examine(layer, QUICK, fresh=False).verdict == Verdict.MATCH
    assert expect(one_node("Expand", ones(1), np.array([3_000_000])), harness.catalogue).kind == "oversized"


def test_a_long_sum_of_equal_terms_may_drift(harness):
    case = one_node("LpNormalization", np.full(100_000, 0.1, np.float32), p=1)
    assert harness.examine(case, QUICK, fresh=False).verdict == Verdict.MATCH


def test_one_lost_update_among_thousands_is_outside_the_tolerance(harness):
    indices = np.zeros((20_000, 1), np.int64)
    case = one_node("ScatterND", ones(1, 2), indices, ones(20_000, 2), opset=18, reduction="add")
    assert expect(case, harness.catalogue).outputs[0].tolerance().max() < 1


def smallest(catalogue, case, fails):
    """`fails` stands for a kernel with a threshold."""
    taken = [case]

    def is_valid(each):
        return expect(each, catalogue).kind == "valid"

    def keeps_failing(each):
        if result := is_valid(each) and fails(*each.values.values(), **each.nodes[0].attrs):
            taken.append(each)
        return result

    assert keeps_failing(case)
    cut_to_smallest_sizes(case, is_valid, keeps_failing)
    return taken[-1]


def shapes(case):
    return [value.shape for value in case.values.values()]


@pytest.mark.parametrize(
    ("case", "fails", "due"),
    [
        (one_node("MatMul", ones(77, 384), ones(384, 384)), lambda a, b: len(b) > 256, [(1, 257), (257, 1)]),
        (one_node("Relu", ones(3, 4113)), lambda x: x.shape[1] > 128 and x.shape[1] % 16 == 1, [(1, 129)]),
        (
            one_node("LSTM", ones(5, 8, 40), ones(1, 400, 40), ones(1, 400, 100), hidden_size=100),
            lambda x, w, r, hidden_size: hidden_size > 32 and x.shape[1] > 4,
            [(1, 5, 1), (1, 132, 1), (1, 132, 33)],
        ),
        (
            one_node("Gather", ones(900, 70), np.arange(899, 0, -3)),
            lambda data, indices: len(indices) >= 100,
            [(1, 1), (100,)],
        ),
    ],
)
def test_a_failure_shrinks_to_its_threshold(harness, case, fails, due):
    assert shapes(smallest(harness.catalogue, case, fails)) == due


def test_a_forest_shrinks_to_the_number_of_trees_that_it_needs(harness):
    trees, zeros = list(range(200)), [0] * 200
    case = one_node(
        "TreeEnsembleRegressor",
        ones(3, 2),
        domain="ai.onnx.ml",
        opset=3,
        n_targets=1,
        nodes_treeids=trees,
        nodes_modes=Strings(["LEAF"] * 200),
        nodes_values=Floats([0.0] * 200),
        target_treeids=trees,
        target_weights=Floats([1.0] * 200),
        **dict.fromkeys(("nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"), zeros),
        **dict.fromkeys(("target_nodeids", "target_ids"), zeros),
    )
    least = smallest(harness.catalogue, case, lambda x, nodes_treeids, **_: len(nodes_treeids) > 80)
    assert len(least.nodes[0].attrs["target_weights"]) == 81


def test_a_real_defect_shrinks_to_the_block_size_that_it_needs(old_harness):
    """Blocks of over 256 weights were never dequantised, until a later release."""
    weights = np.full((96, 2, 512), 0x99, np.uint8)
    sizes = {"K": 2048, "N": 96, "block_size": 1024}
    case = one_node("MatMulNBits", ones(7, 2048), weights, ones(96, 2), domain="com.microsoft", opset=1, **sizes)
    finding = triage(old_harness, case, (), CAMPAIGN_EFFORT)
    assert finding.case.nodes[0].attrs == {"K": 1, "N": 1, "block_size": 512}


def test_large_cases_get_a_tenth_of_a_campaign_or_all_of_it(harness, tmp_path):
    shares = Families(Scope(), harness.catalogue).shares
    assert shares["large"] == pytest.approx(0.1 * sum(shares.values()))
    assert list(Families(Scope(("Relu",), ("large",)), harness.catalogue).shares) == ["large"]
    with pytest.raises(OnnxfuzzError, match=r"--large .* --model"):
        Families(Scope(families=("large",), model=tmp_path / "model.onnx"), harness.catalogue)


def test_the_command_line_runs_large_cases_in_a_shard(cli):
    options = ("--ops", "Relu,Transpose", "--cases", 12, "--jobs", 1, "--no-guidance", "--seed", 1, "--shard", "2/2")
    result = cli("run", "--large", *options, json=True)
    assert result.returncode == 0 and result.json["verdicts"]["match"] >= 10


@pytest.mark.parametrize("operator", ["TreeEnsembleRegressor", "LabelEncoder"])
def test_hypothesis_has_room_for_long_attribute_lists(operator):
    def has_long_list(case):
        return any(isinstance(each, list) and len(each) > 500 for each in case.nodes[0].attrs.values())

    only_generating = hypothesis.settings(phases=[hypothesis.Phase.generate])
    assert hypothesis.find(cases(operator, size="large", mutated=False), has_long_list, settings=only_generating)


def test_a_hang_is_called_only_once_the_plainest_kernel_would_have_ended(harness):
    def seconds(left, right, budget):
        case = one_node("MatMul", np.ones(left, np.float16), np.ones(right, np.float16))
        return harness._request(Encoded.of(case), harness.expectation(case), budget).seconds

    slowest_product = 2e-8
    assert seconds((2048, 64), (64, 2048), PATIENT) > 2048 * 64 * 2048 * slowest_product
    assert seconds((2048, 64), (64, 2048), QUICK) < 1
    assert seconds((2048, 64), (63, 2048), PATIENT) < 3 and seconds((2, 2), (2, 2), PATIENT) < 2.1


def test_a_loose_reference_is_backed_by_one_thread(harness):
    left = np.random.default_rng(0).normal(size=(8, 512)).astype(np.float32)
    weights = np.random.default_rng(1).integers(0, 256, (256, 16, 16), np.uint8)
    attrs = {"K": 512, "N": 256, "bits": 4, "block_size": 32, "accuracy_level": 4}
    case = one_node("MatMulNBits", left, weights, ones(256, 16), domain="com.microsoft", opset=1, **attrs)
    verdicts = []
    for threads in (1, 2):
        trial = harness.examine(replace(case, settings=Settings(threads=threads)), QUICK, fresh=False)
        off = trial.outcome.outputs[0].copy()
        off[3, 64:128] *= np.float32(1.01)
        verdicts += [trial.verdict, harness.rejudged(trial, replace(trial.outcome, outputs=[off])).verdict]
    assert verdicts == [Verdict.MATCH] * 3 + [Verdict.WRONG_RESULT]


def test_colliding_indices_are_run_more_often(harness):
    runs = {name: {case.settings.runs for case in drawn(harness.catalogue, name, 8)} for name in ("ScatterND", "Abs")}
    assert max(runs["ScatterND"]) == 64 and max(runs["Abs"]) == 4


def test_shrinking_leaves_the_keys_of_a_table_alone():
    case = one_node("LabelEncoder", np.array([7]), keys_int64s=[7, 9], values_floats=Floats([1, 2]), default_int64=5)
    simpler = [each.nodes[0].attrs for each in smaller_integers(case)]
    assert {tuple(attrs["keys_int64s"]) for attrs in simpler} == {(7, 9)}
    assert any(attrs["default_int64"] == 0 for attrs in simpler)
