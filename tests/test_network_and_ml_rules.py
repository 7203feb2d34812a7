"""The network and ml operators keep rules, limits and open points apart, and follow NaN."""

from itertools import islice
from random import Random

import numpy as np
import pytest
from building import floats, one_node
from planting import is_caught

from hypothesis_onnx.case import Floats, Map, Strings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import concrete
from hypothesis_onnx.generation.calls import deliver, draw_call
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.reductions import simpler_as_declared
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.titles import title_of

MS = {"domain": "com.microsoft", "opset": 1}
ML = {"domain": "ai.onnx.ml", "opset": 3}


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def signal(*values):
    return floats(*values)[None, None]


def chain(mode, false, true):
    """Three tests of one feature against 2, 5 and 100, and leaves of 10, 20 and 30."""
    return one_node(
        "TreeEnsembleRegressor",
        floats(2, 5, 100, 7)[:, None],
        n_targets=1,
        nodes_treeids=[0] * 6,
        nodes_nodeids=list(range(6)),
        nodes_featureids=[0] * 6,
        nodes_modes=Strings([mode] * 3 + ["LEAF"] * 3),
        nodes_values=Floats([2, 5, 100, 0, 0, 0]),
        nodes_truenodeids=[*true, 0, 0, 0],
        nodes_falsenodeids=[*false, 0, 0, 0],
        target_treeids=[0] * 3,
        target_nodeids=[3, 4, 5],
        target_ids=[0] * 3,
        target_weights=Floats([10, 20, 30]),
        **ML,
    )


def running_sum(x, **attrs):
    return one_node("RNN", x, ones(1, 1, 1), ones(1, 1, 1), activations=Strings(["Relu"]), **attrs)


def of_map(op_type, **attrs):
    return one_node(op_type, Map(np.array([1, 2]), floats(3, 4)), delivery="undeclared", **ML, **attrs)


FORBIDDEN = {
    "pads-or-auto_pad": one_node(
        "ConvTransposeWithDynamicPads", signal(1), signal(1), np.array([0, 0]), auto_pad="SAME_LOWER", **MS
    ),
    "stash-float": one_node("RMSNormalization", floats(1, 2), floats(1, 1), stash_type=7, opset=23),
    "keys-known": of_map("DictVectorizer", int64_vocabulary=[1]),
    "coefficients-surplus": one_node("LinearRegressor", ones(1, 1), coefficients=Floats([1, 2]), **ML),
    "inputdimensions-match": one_node("FeatureVectorizer", ones(1, 2), inputdimensions=[1], **ML),
}


@pytest.mark.parametrize("rule", FORBIDDEN)
def test_a_harmless_breach_is_a_lenient_finding(harness, rule):
    judgement = harness.examine(FORBIDDEN[rule], fresh=False).judgement
    assert (judgement.verdict, judgement.rule, judgement.lenient) == ("accepted-invalid", rule, True)


# Each with the result that the spec gives.
LACKED = {
    "RNN: batch-first": (running_sum(floats(1, 2, 3, 4).reshape(2, 2, 1), hidden_size=1, layout=1), [1, 3, 3, 7]),
    "RNN: hidden_size-left-out": (running_sum(floats(1, 2).reshape(2, 1, 1)), [1, 3]),
    "MaxPool: spatial-rank": (one_node("MaxPool", signal(1, 2)[None, None, None], kernel_shape=[1, 1, 1, 2]), [2]),
    "MaxPool: wide-pad": (one_node("MaxPool", signal(1, 2), kernel_shape=[2], pads=[0, 2], strides=[3]), [2]),
    "GlobalAveragePool: no-channels": (one_node("GlobalAveragePool", ones(1, 0, 2)), []),
    "LRN: even-size": (one_node("LRN", floats(1, 2).reshape(1, 2, 1, 1), size=2, alpha=2.0, beta=1.0), [1 / 6, 0.4]),
    "com.microsoft::ConvTransposeWithDynamicPads: pads-left-out": (
        one_node("ConvTransposeWithDynamicPads", signal(1, 2), signal(1, 1), **MS),
        [1, 3, 2],
    ),
    "ai.onnx.ml::Binarizer: nan": (one_node("Binarizer", floats(np.nan, 1), **ML), [0, 1]),
    "ai.onnx.ml::FeatureVectorizer: inputdimensions-left-out": (one_node("FeatureVectorizer", floats(5), **ML), [5]),
    "ai.onnx.ml::TreeEnsembleRegressor: shared-false-child": (
        chain("BRANCH_NEQ", false=(3, 3, 4), true=(1, 2, 5)),
        [10, 10, 20, 30],
    ),
}


@pytest.mark.parametrize("gap", LACKED)
def test_a_stated_limit_is_a_gap_in_a_valid_case(harness, gap):
    case, due = LACKED[gap]
    trial = harness.examine(case, fresh=False)
    assert (trial.verdict, trial.judgement.gap) == ("unsupported", gap)
    np.testing.assert_allclose(concrete(trial.expectation.outputs[0]).ravel(), due, rtol=1e-6)


CHECKED = {
    "shared child": (chain("BRANCH_EQ", false=(1, 2, 5), true=(3, 3, 4)), [10, 10, 20, 30]),
    "NaN in a window": (one_node("Conv", signal(np.nan, 1, 2), signal(1, 1)), [np.nan, 3]),
    "NaN in a row": (
        one_node("LayerNormalization", floats(np.nan, 1, 1, 3).reshape(2, 2), floats(1, 1), opset=17),
        [np.nan, np.nan, -1, 1],
    ),
    "high power": (one_node("GlobalLpPool", signal(2, 2), p=20), [2 * 2 ** (1 / 20)]),
    "groups": (
        one_node(
            "GroupNormalization", floats(1, 3).reshape(1, 2, 1), floats(1, 2), floats(0, 0), num_groups=1, opset=21
        ),
        [-1, 2],
    ),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_result_that_the_spec_decides_is_checked(harness, name):
    case, due = CHECKED[name]
    trial = harness.examine(case, fresh=False)
    assert trial.verdict == "match"
    np.testing.assert_allclose(concrete(trial.expectation.outputs[0]).ravel(), due, rtol=1e-4)
    assert is_caught(trial, 1e-4, np.dtype(np.float32))


def binary_stump(weights, transform):
    """As converters write two classes: every vote is for the first, and stands for the second."""
    return one_node(
        "TreeEnsembleClassifier",
        floats(-1, 1)[:, None],
        outputs=("label", "scores"),
        classlabels_int64s=[0, 1],
        nodes_treeids=[0] * 3,
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0] * 3,
        nodes_modes=Strings(["BRANCH_LEQ", "LEAF", "LEAF"]),
        nodes_values=Floats([0] * 3),
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0],
        class_nodeids=[1, 2],
        class_ids=[0, 0],
        class_weights=Floats(weights),
        post_transform=transform,
        **ML,
    )


@pytest.mark.parametrize(
    ("weights", "transform", "labels", "second"),
    [
        ((0.25, 0.75), "NONE", [0, 1], [0.25, 0.75]),
        ((np.log(1.5), np.log(0.25)), "LOGISTIC", [1, 0], [0.6, 0.2]),
        ((np.log(1.5), np.log(4)), "LOGISTIC", [1, 1], [0.6, 0.8]),
    ],
)
def test_a_binary_classifier_has_one_right_label_and_pair_of_scores(harness, weights, transform, labels, second):
    trial = harness.examine(binary_stump(weights, transform), fresh=False)
    label, scores = trial.expectation.outputs
    assert label.tolist() == labels and not np.any(scores.free)
    np.testing.assert_allclose(scores.value, [(1 - each, each) for each in second], rtol=1e-6)


def test_the_logistic_function_that_a_release_skipped_on_positive_weights_is_missed(old_harness):
    # Public: https://github.com/microsoft/onnxruntime/issues/27533
    assert old_harness.examine(binary_stump((1, 2), "LOGISTIC")).verdict == "wrong-result"
    assert old_harness.examine(binary_stump((-1, 2), "LOGISTIC")).verdict == "match"


@pytest.mark.parametrize("op_type", ["TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"])
@np.errstate(all="ignore")
def test_a_pruned_forest_is_valid_and_smaller(harness, op_type):
    choices, pruned = Choices(Random(0).random), 0
    for _ in range(20):
        case = deliver(choices, draw_call(choices, f"ai.onnx.ml::{op_type}", harness.catalogue))
        if harness.expectation(case).kind == "valid":
            for smaller in islice(simpler_as_declared(case, harness.catalogue), 8):
                assert harness.expectation(smaller).kind == "valid"
                assert len(smaller.nodes[0].attrs["nodes_modes"]) < len(case.nodes[0].attrs["nodes_modes"])
                pruned += 1
    assert pruned >= 40


def test_a_finding_keeps_only_the_part_of_a_forest_that_it_needs(old_harness):
    finding = triage(old_harness, binary_stump((1, 2), "LOGISTIC"), (), CAMPAIGN_EFFORT)
    assert finding.case.nodes[0].attrs["nodes_modes"] == ["LEAF"]
    assert title_of(finding) == "TreeEnsembleClassifier returns wrong values with post_transform=LOGISTIC"


@pytest.mark.parametrize(("x", "gamma"), [(np.array([9], np.float32), 1), (np.full(8, -(2**63)), 0)])
def test_a_sign_that_underflow_or_overflow_decides_is_no_finding(harness, x, gamma):
    attrs = {"coefficients": Floats([1e-30]), "rho": Floats([0]), "support_vectors": Floats([1] * len(x))}
    attrs |= {"kernel_type": "RBF", "kernel_params": Floats([gamma, 0, 1]), "vectors_per_class": [1, 0]}
    case = one_node("SVMClassifier", x, outputs=("label", "scores"), classlabels_ints=[0, 1], **attrs, **ML)
    assert harness.examine(case, fresh=False).verdict == ("match" if gamma else "unchecked")


def test_a_text_that_is_no_number_is_a_wrong_cast(harness):
    trial = harness.examine(of_map("CastMap", cast_to="TO_STRING"), fresh=False)
    assert trial.verdict == "match"
    assert not np.all(trial.expectation.outputs[0].check(np.array([["3", "four"]], object), []))


def test_drawn_trees_share_children(harness):
    choices = Choices(Random(0).random)
    calls = [draw_call(choices, "ai.onnx.ml::TreeEnsembleRegressor", harness.catalogue) for _ in range(60)]
    # In a tree with no shared child, there is one more leaf than there are branches.
    shared = [
        call
        for call in calls
        if 2 * call.attrs["nodes_modes"].count("LEAF")
        < len(call.attrs["nodes_modes"]) + len(set(call.attrs["nodes_treeids"]))
    ]
    trials = harness.trials(Encoded.all_of([deliver(choices, call) for call in shared]))
    assert {trial.expectation.kind for trial in trials} == {"valid"}
    assert sum(trial.verdict == "match" for trial in trials) >= 3
