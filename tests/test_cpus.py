"""Other x86 processors, made by hiding features."""

import json
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from building import floats, graph_case, one_node

from hypothesis_onnx.draw import Choices
from onnxfuzz.engines.cpu_family import CpuFamily
from onnxfuzz.engines.family import Scope
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime import resolve
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import LackingCpuError, resolve_runtime
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.store.baseline import Baseline, Entry
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.targets.cpus import SATURATION, SATURATION_OPTION, levels_below, saturates
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.titles import title_of

RUNTIME = resolve_runtime()
pytestmark = pytest.mark.skipif(bool(reason := RUNTIME.why_not_on("avx2")), reason=reason)
needs_vnni = pytest.mark.skipif(saturates(RUNTIME.features_on("native")), reason="this machine has no VNNI")

A, B = np.array([[255, 255]], np.uint8), np.array([[-128], [-127]], np.int8)
SATURATING = one_node("MatMulInteger", A, B)
EXACT, SATURATED = -65025, -32768


def product_on(harness, cpu, case=SATURATING):
    return harness.outcome(on_cpu(case, cpu)).outputs[0].item()


def test_each_level_runs_its_own_kernel(harness):
    due = {
        "avx512-vnni": EXACT,
        "avx512": SATURATED,
        "avx2-vnni": EXACT,
        "avx2": SATURATED,
        "avx": EXACT,
        "sse4": EXACT,
    }
    levels = RUNTIME.peers_of("native")
    assert {cpu: product_on(harness, cpu) for cpu in levels} == {cpu: due[cpu] for cpu in levels}
    erf = one_node("Erf", floats(*range(32)))
    assert harness.footprint(on_cpu(erf, "sse4")) != harness.footprint(on_cpu(erf, "avx2"))


def test_a_kernel_that_asks_for_the_processor_late_runs_under_coverage():
    case = on_cpu(one_node("MatMul", *[np.ones((40, 40), np.int64)] * 2), "sse4")  # Eigen asks for its caches' sizes
    with Harness(coverage=True) as covered:
        trial = covered.examine(case)
    assert trial.verdict == Verdict.MATCH and trial.outcome.blocks


def test_an_old_release_sees_the_level_too(old_harness):
    assert [product_on(old_harness, cpu) for cpu in ("avx2", "sse4")] == [SATURATED, EXACT]


def test_the_option_that_the_title_names_avoids_saturation(harness):
    constant = replace(SATURATING, delivery={"x0": "declared", "x1": "constant"})
    optimised = constant.settings._replace(optimization="all")
    assert product_on(harness, "avx2", replace(constant, settings=optimised)) == SATURATED
    cured = replace(constant, settings=optimised._replace(config=(SATURATION_OPTION,)))
    assert product_on(harness, "avx2", cured) == EXACT


def test_saturation_is_one_defect_on_every_operator_and_one_baseline_entry_accepts_it(harness):
    dynamic = one_node("DynamicQuantizeMatMul", floats(9, 9)[None], B, floats(1), domain="com.microsoft", opset=1)
    findings = [triage(harness, on_cpu(case, "avx2"), (), 40) for case in (SATURATING, dynamic)]
    assert [each.cause for each in findings] == [SATURATION] * 2
    assert len(set(map(defect_id, findings))) == 1
    assert findings[0].case.settings.cpu == "avx2"
    assert set(findings[0].only_on) <= {"avx2", "avx512"}
    assert "session.x64quantprecision" in title_of(findings[0])
    assert "only on avx2" in title_of(findings[0])
    assert Baseline([Entry(findings[0].signature, "documented")]).covering(findings[1])


def test_saturation_hides_no_other_wrong_result(harness, monkeypatch):
    """A planted fault of the avx2 kernel, which smaller weights show too."""
    run = harness.worker.run

    def faulty(requests, **options):
        outcomes = run(requests, **options)
        for request, outcome in zip(requests, outcomes):
            outcome.outputs = [each + (request.settings.cpu == "avx2") for each in outcome.outputs]
        return outcomes

    monkeypatch.setattr(harness.worker, "run", faulty)
    trial = harness.examine(on_cpu(SATURATING, "avx2"))
    assert (trial.verdict, trial.cause) == (Verdict.WRONG_RESULT, "values")


def test_a_failure_of_every_processor_is_stored_with_none(old_harness, corpus):
    trials = (old_harness.examine(on_cpu(read_case(path).case, "sse4")) for path in sorted(corpus.rglob("*.json")))
    stray = next(trial for trial in trials if trial.verdict == Verdict.OUT_OF_BOUNDS and trial.outcome.death)
    assert stray.outcome.stack
    finding = triage(old_harness, stray.case, (), 0)
    assert (finding.case.settings.cpu, finding.only_on) == ("native", [])


def test_a_level_that_the_machine_lacks_is_an_error(harness, monkeypatch):
    monkeypatch.setattr(resolve, "_host_features", lambda python: frozenset({"avx", "avx2"}))
    with pytest.raises(LackingCpuError, match="Cannot run on avx512: this machine lacks avx512"):
        RUNTIME.checked_cpus(["AVX2, avx512"])
    assert set(RUNTIME.lower_cpus()) == {"avx", "sse4"}
    assert "avx512" not in levels_below(frozenset({"avx", "avx2", "avx512", "avx512-vnni"}), widespread=True)


def test_replay_judges_a_file_on_each_cpu_and_never_passes_one_that_it_cannot_run(cli, tmp_path):
    (tmp_path / "case.json").write_text(case_text(SATURATING))
    (tmp_path / "future.json").write_text(case_text(on_cpu(SATURATING, "avx1024")))
    results = cli("replay", "case.json", "--cpu", "avx2,sse4", json=True).json["results"]
    assert [(each["cpu"], each["verdict"]) for each in results] == [("avx2", "wrong-result"), ("sse4", "match")]
    unknown = cli("replay", "future.json")
    assert unknown.returncode == 2
    assert "Cannot run on avx1024" in unknown.stderr


@needs_vnni
def test_two_machines_are_compared_and_the_exported_script_shows_their_difference(cli, tmp_path):
    options = ["--ops", "MatMulInteger", "--cases", "400", "--no-guidance", "--seed", "1", "--jobs", "1"]
    summary = cli("run", *options, "--cpu", "avx2", "--against", sys.executable, json=True).json
    counted = [each for each in summary["findings"] if not each["accepted"]]
    assert (summary["status"], summary["cpu"]) == (1, "avx2")
    assert {(each["cause"], each["cpu"]) for each in counted} == {(SATURATION, "avx2")}
    page = (tmp_path / "onnxfuzz-out" / "report.html").read_text()
    assert "only on avx2" in page
    assert f'<th>avx2</th><td><a href="#defect-{counted[0]["defect"]}"' in page
    (export,) = cli("export", counted[0]["path"], "--format", "script", json=True).json["exports"]
    script = subprocess.run([sys.executable, tmp_path / export["folder"] / "repro.py"], capture_output=True, text=True)
    assert (script.returncode, script.stdout[:7]) == (1, "DEFECT:"), json.dumps(export)


def test_the_share_of_lower_levels_soon_meets_saturation_and_nothing_that_only_looks_like_it(harness):
    family = CpuFamily(Scope(lower_cpus=("avx2",)), harness.catalogue)
    choices = Choices(Random(1).random)
    with np.errstate(all="ignore"):
        cases = [each.case for _ in range(3) for each in family.draw(choices, choices)]
    wrong = [each for each in harness.trials(Encoded.all_of(cases)) if each.verdict == Verdict.WRONG_RESULT]
    assert sum(each.cause == SATURATION for each in wrong) >= 3
    others = [each.case for each in wrong if each.cause != SATURATION]
    assert all(harness.examine(on_cpu(case, "sse4")).judgement.is_finding for case in others)


def test_a_fused_graph_that_saturates_is_the_same_defect(harness):
    graph = graph_case(
        """g (uint8[1, 2] a) => (float[1, 1] y)
        <int8[2, 1] b = {-128, -127}, float s = {1}, uint8 u = {0}, int8 i = {0}> {
            left = DequantizeLinear (a, s, u)
            right = DequantizeLinear (b, s, i)
            y = MatMul (left, right)
        }""",
        a=A,
    )
    assert harness.examine(on_cpu(graph, "sse4")).verdict == Verdict.MATCH
    assert harness.examine(on_cpu(graph, "avx2")).signature.endswith(SATURATION)


PRODUCT = """<int8[2, 1] b = {-128, -127}, float s = {1}, uint8 u = {0}, int8 i = {0}> {
    left = DequantizeLinear (a, s, u)
    right = DequantizeLinear (b, s, i)
    product = MatMul (left, right)
"""


@pytest.mark.parametrize(
    "node",
    [
        f"Loop (once, yes) <body = b (int64 n, bool go) => (bool on, float[1, 1] product) {PRODUCT}"
        " on = Identity (go) }>",
        f"If (yes) <then_branch = t () => (float[1, 1] product) {PRODUCT} }},"
        " else_branch = e () => (float[1, 2] other) { other = Cast <to = 1> (a) }>",
    ],
    ids=["Loop", "If"],
)
def test_so_is_one_that_saturates_in_a_body(harness, node):
    header = "g (uint8[1, 2] a, bool yes, int64 once) => (y)"
    graph = graph_case(f"{header} {{ y = {node} }}", a=A, yes=np.array(True), once=np.array(1))
    assert harness.examine(on_cpu(graph, "sse4")).verdict == Verdict.MATCH
    assert harness.examine(on_cpu(graph, "avx2")).signature.endswith(SATURATION)
