"""From failures to ranked defects, with none lost on the way."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from building import floats, one_node
from conftest import OLD_RELEASE

from onnxfuzz import Impact, Verdict, defects_of, read_case, read_finding
from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Inquiry, Plan
from onnxfuzz.engines.family import Scope
from onnxfuzz.native.frame import Frame
from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.runtime.worker.protocol import WROTE_INPUT
from onnxfuzz.targets.kinship import error_kind
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.hangs import is_never_just_slow
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.ledger import Knowledge, Step, Suspect
from onnxfuzz.triage.reductions import REDUCTIONS
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.symptom import Symptom
from onnxfuzz.triage.titles import title_of
from onnxfuzz.triage.variants import failing_without, worse_form

RUN = ("run", "--no-guidance", "--seed", 1, "--jobs", 1)


def shrunk(harness, case):
    return triage(harness, case, (), CAMPAIGN_EFFORT)


def dilated(op_type, mode, length=9, **attrs):
    data = np.arange(length, dtype=np.float32).reshape(1, 1, -1)
    return one_node(op_type, data, opset=22, auto_pad=mode, dilations=[2], kernel_shape=[3], **attrs)


@pytest.mark.parametrize("verdict", [Verdict.WRONG_RESULT, Verdict.CRASH, Verdict.ACCEPTED_INVALID])
def test_triage_of_a_signature_grows_rarer_and_never_stops(verdict):
    known, rng, steps = Knowledge(verdict), Random(0), Counter()
    for number in range(100_000):
        suspect = Suspect(Symptom("A", "A", verdict, (number,)), None, luck=rng.random())
        if step := known.step_for(suspect):
            known.learn(suspect.symptom, step, None)
            steps[number * 2 // 100_000] += 1
    assert 0 < steps[1] < steps[0] / 3 < 100


def test_a_failure_that_lacks_what_a_known_defect_needs_is_new(harness):
    finding = shrunk(harness, dilated("MaxPool", "SAME_UPPER"))
    known = Knowledge(finding.verdict)
    known.explain(finding.symptom, finding)
    other = finding.symptom._replace(traits=finding.symptom.traits - {"dilations"})
    assert known.step_for(Suspect(other, None, luck=0.99)) is Step.NEW
    assert known.step_for(Suspect(finding.symptom, None, luck=0.99)) is not Step.NEW


def test_a_known_defect_explains_a_failure_only_if_that_needs_the_same(harness):
    case = dilated("MaxPool", "SAME_UPPER", storage_order=1)
    assert failing_without(harness, case, [frozenset({"dilations"})]) is None
    assert "storage_order" not in failing_without(harness, case, [frozenset({"storage_order"})]).case.nodes[0].attrs


def test_one_fix_is_one_defect_across_operators_and_modes(harness):
    cases = [dilated("MaxPool", "SAME_UPPER"), dilated("LpPool", "SAME_LOWER"), dilated("AveragePool", "SAME_UPPER")]
    strings = one_node("Gather", np.array([["a", "b"]], object), np.array([0]))
    pooling, gather = sorted(
        defects_of(shrunk(harness, each) for each in (*cases, strings)), key=lambda d: -len(d.findings)
    )
    assert len(pooling.findings) == 3 and "dilations" in pooling.title and "kernel_shape" not in pooling.title
    assert (gather.title, gather.impact) == ("Gather returns wrong values with string", Impact.WRONG_RESULT)


def made_up(verdict, **facts):
    case = dilated("MaxPool", "SAME_UPPER", strides=[2], ceil_mode=1)
    return Finding(id="", signature="", ops=["MaxPool"], verdict=verdict, case=case, **facts)


@pytest.mark.parametrize(
    ("features", "is_same"),
    [
        (["dilations", "strides"], True),
        (["dilations", "double", "output Indices", "constant inputs"], True),
        (["dilations", "ceil_mode"], False),
        (["strides"], False),
        (["dilations", "integers", "extreme values"], False),
    ],
)
def test_a_wrong_result_counts_by_its_most_telling_need(features, is_same):
    plain = made_up(Verdict.WRONG_RESULT, cause="values", features=["dilations"])
    assert (defect_id(replace(plain, features=features)) == defect_id(plain)) == is_same


def test_an_error_is_the_same_through_any_layers_and_with_any_names():
    bare = "[ShapeInferenceError] Input 0 of node_1 has no type"
    wrapped = "[ShapeInferenceError] Inference error(s): (op_type:F): [ShapeInferenceError] Input 2 of n_7 has no type"
    assert error_kind(bare) == error_kind(wrapped) != error_kind("[ShapeInferenceError] Input 0 of node_1 is too long")
    assert error_kind("narrowing_error") != error_kind("std::bad_cast")


def test_a_crash_in_an_unnamed_function_counts_by_its_file_and_not_its_address():
    def crash(file, site):
        return made_up(Verdict.CRASH, site=site, frames=[Frame(None, file, None, None, False, site, site)])

    pool, other = (f"onnxruntime/core/providers/cpu/nn/{name}.cc" for name in ("pool", "other"))
    assert defect_id(crash(pool, 16)) == defect_id(crash(pool, 32)) != defect_id(crash(other, 16))


def test_a_crash_that_one_worker_is_spared_is_confirmed_in_another(old_harness, corpus, monkeypatch):
    crash = old_harness.examine(read_case(corpus / "founding" / "mask-kernel-rank.json").case)
    sound = old_harness.examine(one_node("Neg", floats(1)))
    with closing(Job(Plan(old_harness.runtime, Scope(("Neg",)), seed=0, guided=False))) as job:
        monkeypatch.setattr(job._tested.first, "examine", lambda *_, **__: sound)
        assert job.triage(Inquiry(Suspect.of(crash), Step.NEW)).finding.signature == crash.signature


def test_a_write_into_an_input_is_not_called_out_of_bounds():
    finding = made_up(Verdict.OUT_OF_BOUNDS, cause=WROTE_INPUT, access="write")
    assert title_of(finding) == "MaxPool overwrites its caller's input"


def test_a_defect_keeps_its_id_from_release_to_release(harness, old_harness):
    case = dilated("MaxPool", "SAME_UPPER")
    assert defect_id(shrunk(harness, case)) == defect_id(shrunk(old_harness, dilated("MaxPool", "SAME_LOWER", 20)))


def test_shrinking_takes_small_numbers_and_the_oldest_opset_that_fails_alike(harness):
    x, weights = np.ones((1, 1, 4), np.float32), np.ones((1, 1, 2), np.float32)
    finding = shrunk(harness, one_node("Conv", x, weights, opset=22, auto_pad="SAME_UPPER", dilations=[65536]))
    assert (finding.case.nodes[0].attrs["dilations"], finding.case.opsets[""]) == ([2], 7)


def test_a_mild_finding_is_made_to_show_its_worst_form(old_harness):
    x, weights = np.ones((0, 1, 2), np.float32), np.ones((1, 2, 1), np.float32)
    mild = shrunk(old_harness, one_node("ConvTranspose", x, weights, floats(1), delivery="undeclared"))
    assert mild.verdict == Verdict.ACCEPTED_INVALID
    worse = worse_form(old_harness, mild)
    assert (worse.verdict, worse.judgement.rule) == (Verdict.OUT_OF_BOUNDS, mild.rule)


def test_defects_are_ranked_by_what_they_do_to_a_user(old_harness, corpus):
    ranked = {
        "public/Attention-negative-mask": Impact.WRITE,
        "founding/mask-second-channel": Impact.WRONG_RESULT,
        "founding/mask-spatial-mismatch": Impact.CRASH_ON_HOSTILE,
        "public/conv-same-dilation": Impact.REFUSAL,
        "public/matmul-empty-batch": Impact.EDGE_CASE,
        "founding/maxpool-negative-pad": Impact.MISSING_CHECK,
    }
    findings = [shrunk(old_harness, read_case(corpus / f"{name}.json").case) for name in sorted(ranked)]
    defects = defects_of(findings)
    assert [each.impact for each in defects] == list(ranked.values())
    assert defects[4].needs == ["an empty tensor"]


def test_a_campaign_keeps_crashes_apart_and_names_public_reports(cli, tmp_path):
    result = cli(*RUN, "--ops", "Split,Div,Tile", "--cases", 2000, "--runtime", OLD_RELEASE, json=True).json
    assert "https://github.com/microsoft/onnxruntime/pull/29461" in {each["report"] for each in result["defects"]}
    crashes = defaultdict(set)
    for record in (each for each in result["findings"] if each["verdict"] in FATAL):
        crashes[record["defect"]].add((record["ops"][0], record["rule"] or record["premise"]))
        assert defect_id(read_finding(tmp_path / record["path"])) == record["defect"]
    assert len(crashes) >= 3 and all(len(causes) == 1 for causes in crashes.values())


def test_a_rare_defect_is_not_lost_behind_a_common_one(cli):
    found = cli(*RUN, "--ops", "TreeEnsembleRegressor", "--cases", 1500, "--runtime", "1.22.1", json=True).json
    wrong = [each["path"] for each in found["findings"] if each["verdict"] == "wrong-result" and not each["doubtful"]]
    assert "match" in {each["verdict"] for each in cli("replay", *wrong, json=True).json["results"]}


@pytest.mark.parametrize(
    ("shape", "is_sure"), [((2, 3), True), ((2**40, 0), True), ((2**31, 0), False), ((2**40, 2**28, 0), False)]
)
def test_a_number_that_a_loop_could_just_count_to_needs_the_whole_wait(shape, is_sure):
    assert is_never_just_slow(one_node("Neg", np.zeros((0, 0), np.float32), sizes=list(shape))) == is_sure


def test_an_endless_loop_is_not_shrunk_into_a_slow_one(harness):
    finding = shrunk(harness, one_node("Trilu", np.zeros((3, 2**50, 0, 2), np.float32)))
    assert finding.verdict == Verdict.HANG and np.prod(finding.case.values["x0"].shape[:-2]) >= 2**36


def test_a_vast_loop_that_ends_at_the_memory_cap_is_no_hang(harness):
    finding = shrunk(harness, one_node("Unique", np.zeros((2**38, 0), np.float32), axis=0))
    assert finding is None or finding.verdict != Verdict.HANG


def test_every_reduction_of_a_vast_empty_tensor_ends():
    case = one_node("Neg", np.zeros((2**40, 16, 1, 0), np.float32))
    shapes = {each.values["x0"].shape for reduction in REDUCTIONS for each in reduction(case)}
    assert (2**40, 16, 0) in shapes
