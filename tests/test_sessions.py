"""Programs on a session, config entries and repeated runs. The defects are fixed and public."""

import json
import subprocess
from dataclasses import replace
from itertools import combinations
from random import Random

import hypothesis
import numpy as np
import pytest
from building import floats, graph_case, one_node

from hypothesis_onnx.case import Case, Graph, Node, Port, Settings, Step
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.program import ACTIONS
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.harness import QUICK
from onnxfuzz.oracle.answers import RACE_RUNS, repeated_for_races
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import worker_environment
from onnxfuzz.store.casefile import CaseFileError, case_text, parse_case
from onnxfuzz.targets.refusals import Refusal
from onnxfuzz.targets.session_config import ENTRIES
from onnxfuzz.testing import Checker
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT
from onnxfuzz.triage.titles import title_of

OTHER = Step("other", values={"x": np.ones((5, 2), np.float32)})
STEPS = [
    OTHER if action == "other" else Step(action, how, numbers[0])
    for action, (ways, numbers) in ACTIONS.items()
    for how in ways
]


def product(*program, **settings):
    values = {"x": floats([1, 2]), "w": floats([1, 2], [3, 4]), "b": floats(5, 6)}
    nodes = (Node("MatMul", ("x", "w"), ("p",)), Node("Add", ("p", "b"), ("y",)))
    delivery = {"x": "symbolic", "w": "constant", "b": "declared"}
    how = Settings("all", arena=True)._replace(**settings)
    return Case(nodes, {"": 17}, values, delivery, (Port("y"),), how, fixed_axes={"x": (1,)}, program=program)


def branch_with_weights(*program):
    def branch(node, **constants):
        return Graph((node,), (), (Port(node.outputs[0], "tensor(float)"),), constants)

    then = branch(Node("Add", ("x", "w"), ("a",)), w=np.arange(64, dtype=np.float32))
    node = Node("If", ("c",), ("y",), {"then_branch": then, "else_branch": branch(Node("Neg", ("x",), ("b",)))})
    values = {"x": np.ones(64, np.float32), "c": np.array(True)}
    ports, delivery = (Port("y", "tensor(float)"),), dict.fromkeys(values, "declared")
    return Case((node,), {"": 17}, values, delivery, ports, Settings("basic"), program=program)


def lookup_product(activations, *bias):
    weights = np.random.default_rng(0).integers(0, 256, (128, 2, 8), np.uint8)
    inputs = (activations, weights, np.full(256, 0.5, np.float32), *bias)
    case = one_node("MatMulNBits", *inputs, domain="com.microsoft", opset=1, K=64, N=128, bits=2, block_size=32)
    node = replace(case.nodes[0], inputs=("x0", "x1", "x2", *("", "", "x3") * len(bias)))
    delivery = dict.fromkeys(case.values, "constant") | {"x0": "declared"}
    return replace(case, nodes=(node,), delivery=delivery, settings=Settings(config=(("mlas.use_lut_gemm", "1"),)))


def two_normalisations():
    text = """g (float16[2, 8] x, float16[8] gain) => (float16[2, 8] y) {
        a = LayerNormalization(x, gain)  b = Add(a, x)  c = LayerNormalization(b, gain)  y = Add(c, b) }"""
    x = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float16)
    return graph_case(text, x=x, gain=np.ones(8, np.float16))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: f"{step.action}-{step.how}")
def test_every_step_is_stored_and_leaves_the_answer_alone(harness, step):
    case = product(step)
    assert parse_case(case_text(case)).case == case and json.loads(case_text(case))["onnxfuzz_case"] >= 2
    trial = harness.examine(case, QUICK, fresh=False)
    is_saved_by_a_session = step.how.startswith(("onnx", "ort", "external", "prepacked"))
    judged_runs = {"run": 2, "together": 9, "bind": 4, "share": 2, "save": 2 if is_saved_by_a_session else 1}
    assert trial.verdict == Verdict.MATCH and trial.outcome.runs == judged_runs.get(step.action, 1)


def test_a_case_has_the_lowest_format_that_holds_it():
    later = [
        product(Step("plan", "priority")),
        product(config=(("optimization.minimal_build_optimizations", "apply"),)),
    ]
    for case, version in [(product(Step("save", "ort")), 2), *((each, 3) for each in later)]:
        assert json.loads(case_text(case))["onnxfuzz_case"] == version and parse_case(case_text(case)).case == case
    assert json.loads(case_text(product()))["onnxfuzz_case"] == 1
    for setting in ({"runs": 2}, {"parallel": True}, {"config": (("mlas.use_lut_gemm", "1"),)}):
        text = case_text(product(**setting))
        assert json.loads(text)["onnxfuzz_case"] == 2 and parse_case(text).case == product(**setting)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"settings": {"config": {"session.optimized_model_filepath": "1"}}}, "unknown key"),
        ({"settings": {"config": {"mlas.use_lut_gemm": "../x"}}}, "a number in quotes"),
        ({"settings": {"runs": 0}}, "runs must lie"),
        ({"program": [{"action": "sleep"}]}, "action must be one of"),
        ({"program": [{"action": "save", "how": "/../x"}]}, "the how of save"),
        ({"program": [{"action": "together", "number": 500}]}, "from 2 to 8"),
        ({"program": [{"action": "run", "values": {}}]}, "takes no values"),
        ({"program": [{"action": "run"}] * 65}, "over 64 steps"),
    ],
)
def test_a_bad_program_or_entry_is_refused(edit, words):
    with pytest.raises(CaseFileError, match=words):
        parse_case(json.dumps(json.loads(case_text(product())) | edit))


def test_the_runtime_has_every_config_entry_and_takes_its_values(harness):
    library = harness.runtime.library.read_bytes()
    assert [key for key in ENTRIES if key.encode() not in library] == []
    for entry in ((key, value) for key in ENTRIES for value in ENTRIES[key].values):
        assert harness.examine(product(config=(entry,)), QUICK, fresh=False).verdict == Verdict.MATCH, entry


def test_no_two_entries_make_a_finding_of_a_valid_model(harness):
    pairs = combinations([(key, entry.values[0]) for key, entry in ENTRIES.items()], 2)
    judgements = [harness.examine(product(config=pair), QUICK, fresh=False).judgement for pair in pairs]
    assert [each.gap for each in judgements if each.verdict != Verdict.MATCH] == ["config: one way to assign layers"]


@pytest.mark.parametrize("key", ["session.enable_moe_expert_counting", "session.enable_moe_expert_statistics"])
@pytest.mark.parametrize(("way", "gap"), [("declared", None), ("undeclared", "config: a declared number of experts")])
def test_counting_experts_needs_their_number(harness, key, way, gap):
    weights = np.ones((2, 4, 4), np.float32)
    inputs = (np.ones((1, 4), np.float32), floats([1, 2]), weights, np.ones((2, 4), np.float32), weights)
    case = one_node("MoE", *inputs, domain="com.microsoft", opset=1)
    case = replace(case, delivery=dict.fromkeys(case.delivery, way), settings=Settings(config=((key, "1"),)))
    judgement = harness.examine(case, QUICK, fresh=False).judgement
    assert (judgement.gap, judgement.is_finding) == (gap, False)


def test_a_program_shrinks_to_the_step_that_fails(harness, old_harness):
    case = branch_with_weights(Step("refuse", "terminated"), Step("save", "prepacked", 16), Step("bind"), Step("run"))
    finding = triage(old_harness, case, (), CAMPAIGN_EFFORT)
    assert finding.verdict == Verdict.REFUSED_VALID and finding.case.program == (Step("save", "external"),)
    assert title_of(finding).endswith("given a model saved with external data")
    assert "onnxfuzz-models" not in finding.happened
    assert harness.examine(finding.case).verdict == Verdict.MATCH


def test_a_failure_that_needs_no_program_is_the_plain_case(old_harness):
    case = lookup_product(np.ones((1, 64), np.float32), np.full(128, 100, np.float32))
    finding = Finding.of(old_harness.examine(replace(case, program=(Step("bind"),))), old_harness.runtime)
    assert finding.verdict == Verdict.WRONG_RESULT and not finding.case.program
    assert title_of(finding).endswith("given mlas.use_lut_gemm=1")


def test_lookup_tables_may_round(harness):
    case = lookup_product(np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32))
    trial = harness.examine(case)
    assert trial.verdict == Verdict.MATCH
    off = Outcome([trial.outcome.outputs[0] + np.float32(2)])
    assert harness.rejudged(trial, off).verdict == Verdict.WRONG_RESULT


def test_a_wrong_second_run_is_not_blamed_on_threads(harness, harness_of):
    case = replace(two_normalisations(), settings=Settings("all", threads=2, arena=True), program=(Step("run"),))
    finding = triage(harness_of("1.18.1"), case, (), 60)
    assert "later run" in title_of(finding) and finding.case.settings.threads == 1 and finding.case.settings.arena
    assert harness.examine(finding.case).verdict == Verdict.MATCH


def test_a_race_has_one_signature_whichever_run_is_wrong(harness):
    right = harness.examine(replace(one_node("Sqrt", floats(2)), settings=Settings(threads=2)), QUICK, fresh=False)
    (root,) = right.outcome.outputs

    def with_answers(*answers):
        first, *others = (Outcome([value], times=times) for value, times in answers)
        return harness.rejudged(right, replace(first, others=tuple(others)))

    early, late = with_answers((root + 1, 1), (root, 199)), with_answers((root, 199), (root + 1, 1))
    assert early.verdict == Verdict.WRONG_RESULT and early.signature == late.signature
    assert early.happened == late.happened and late.happened.endswith("(in 1 of 200 runs)")
    assert repeated_for_races(late).settings.runs == RACE_RUNS
    assert with_answers((root, 3), (np.nextafter(root, np.float32(2)), 1)).verdict == Verdict.MATCH


def test_a_kernel_that_is_lost_in_saving_is_a_finding_and_a_limit_of_the_binding_is_not(harness):
    trial = harness.examine(product(Step("save", "ort")), QUICK, fresh=False)
    lost = Outcome(refusal=Refusal("NOT_IMPLEMENTED", "Could not find an implementation for Gemm(13)", False), times=1)
    assert harness.rejudged(trial, replace(trial.outcome, others=(lost,))).verdict == Verdict.REFUSED_VALID
    narrow = graph_case("g (float[1] x) => (bfloat16[1] y) { a = Neg(x)  y = Cast<to=16>(a) }", x=floats(1))
    assert harness.examine(replace(narrow, program=(Step("run"),))).verdict == Verdict.UNSUPPORTED


def test_the_family_draws_every_step_and_mostly_the_default_options(harness):
    families, choices = Families(Scope(families=("sessions",)), harness.catalogue), Choices(Random(0).random)
    with np.errstate(all="ignore"):
        cases = [each.case for _ in range(600) for each in families.from_choices("sessions", choices, choices)]
    steps = [(case, step) for case in cases for step in case.program]
    assert {(step.action, step.how) for _, step in steps} == {(step.action, step.how) for step in STEPS}
    assert sum(case.settings.optimization == "all" and case.settings.arena for case in cases) > len(cases) / 2
    assert any(case.settings.parallel for case in cases) and any(case.settings.config for case in cases)
    others = [(case.values[name], value) for case, step in steps for name, value in step.values.items()]
    assert any(getattr(own, "shape", ()) != getattr(other, "shape", ()) for own, other in others)
    shares = Families(Scope(), harness.catalogue).shares
    assert shares["sessions"] / sum(shares.values()) == pytest.approx(0.08)


def test_an_exported_script_takes_the_steps(cli, harness, tmp_path):
    unsaved = [step for step in STEPS if step.action not in ("save", "other")]
    other = Step("other", values={"x": np.zeros(64, np.float32)})
    saved = [
        Step("save", how) for how in ("streams", "profile", "memory-stats", "ort-bytes", "ort-minimal", "external")
    ]
    case = branch_with_weights(other, *unsaved, *saved)
    (tmp_path / "saved.json").write_text(case_text(case))
    (export,) = cli("export", "saved.json", "--runtime", "1.24.4", json=True).json["exports"]
    assert export["script"]["shows"] and set(export["skipped"]) == {"cpp", "onnx"}
    script = tmp_path / export["folder"] / "repro.py"
    assert "def save_and_load" in script.read_text() and "def compile_and_load" not in script.read_text()
    fixed = subprocess.run([*harness.runtime.command, script], capture_output=True, text=True, env=worker_environment())
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr


def test_shrinking_keeps_the_dropped_bias(old_harness):
    case = lookup_product(np.ones((1, 64), np.float32), np.full(128, 100, np.float32))
    finding = triage(old_harness, case, (), 40)
    assert finding.verdict == Verdict.WRONG_RESULT and len(finding.case.nodes[0].inputs) == 6


@hypothesis.settings(max_examples=15, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(data=hypothesis.strategies.data())
def test_sessions_are_a_strategy_under_pytest(harness, data):
    case = data.draw(Checker(harness).sessions("Relu"))
    assert case.program and "Relu" in {node.op_type for node in all_nodes(case.nodes)}


def test_an_entry_that_allows_one_run_at_a_time_is_a_stated_limit(harness):
    trial = harness.examine(product(Step("together", number=2), threads=2), QUICK, fresh=False)
    refusal = Refusal("FAIL", "Concurrent Runs are not supported while MoE expert tracking is enabled.", True)
    refused = replace(trial.outcome, others=(Outcome(refusal=refusal, times=1),))
    assert harness.rejudged(trial, refused).verdict == Verdict.UNSUPPORTED
