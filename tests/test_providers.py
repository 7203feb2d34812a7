"""Other execution providers, and other runtimes through adapters."""

import importlib.util
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from building import floats, one_node

from hypothesis_onnx.case import Map, Node, Port, Strings
from hypothesis_onnx.dtypes import BFLOAT16
from hypothesis_onnx.expectation import expect
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.graph import GraphInquiry
from onnxfuzz.oracle.precision import at_precision
from onnxfuzz.oracle.verdict import judge
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.outcome import Outcome, Refusal
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.store.casefile import case_text
from onnxfuzz.targets import providers
from onnxfuzz.targets.other_messages import in_own_words
from onnxfuzz.targets.refusals import CPU_FALLBACK

ADAPTER = """
import os, threading, time
import numpy as np

def poll():  # as a driver's own thread does
    while True:
        time.sleep(0.07)

class Adapter:
    name, version = "toy", "0.1"

    def __init__(self, options):
        self.fault = options.get("fault")

    def load(self, model):
        if b"Neg" not in model:
            raise NotImplementedError

    def run(self, loaded, feeds):
        (x,) = feeds.values()
        if self.fault == "abort":
            os.abort()
        if self.fault == "deadlock":
            threading.Thread(target=poll, daemon=True).start()
            threading.Event().wait()
        if self.fault == "refuse":
            raise ValueError("no")
        if self.fault == "half":
            return [-x.astype(np.float16).astype(x.dtype)]
        return [x if self.fault == "sign" else -x]
"""


@pytest.fixture
def stored(tmp_path):
    def store(case):
        path = tmp_path / "case.json"
        path.write_text(case_text(case))
        return path

    return store


def test_options_keep_commas_and_colons_and_survive_a_round_trip():
    text = 'OpenVINO:device_type=HETERO:GPU,CPU, load_config={"CPU":{"A":"1","B":"2"}}'
    name, options = providers.parse_provider(text)
    assert (name, dict(options)["device_type"]) == ("OpenVINO", "HETERO:GPU,CPU")
    assert dict(options)["load_config"] == '{"CPU":{"A":"1","B":"2"}}'
    assert providers.parse_provider(providers.provider_text(name, options)) == (name, options)


def test_arguments_select_the_same_runtime_again():
    assert resolve_runtime(None, "cpu").arguments == []
    runtime = resolve_runtime(None, "Mine:plugin=my_plugin,plugin_device=1,level=3")
    assert resolve_runtime(None, runtime.arguments[1]) == runtime
    assert runtime.worker_config["provider_options"] == {"level": "3"}
    assert runtime.worker_config["plugin"] == ("my_plugin", 1)
    assert "Relu" in runtime.catalogue.operators


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("Quantum", "has no provider 'Quantum'"),
        ("CPU:a=1,a=2", "twice"),
        ("CPU:computes_in=int8", "computes_in is one of"),
        ("Mine:plugin=x,plugin_device=first", "plugin_device is a number"),
        ("Mine:plugin=no_such_module", "No module named 'no_such_module'"),
        ("onnx.backend", "name the backend"),
        ("missing.py", "missing.py"),
    ],
)
def test_a_bad_provider_is_one_clear_message(cli, stored, provider, words):
    result = cli("replay", stored(one_node("Neg", floats(1))), "--provider", provider)
    assert result.returncode == 2
    assert words in " ".join(result.stderr.split())
    assert "Traceback" not in result.stderr


@pytest.fixture
def mock_cuda(monkeypatch):
    runtime = resolve_runtime()
    options = (*providers.profile_of(providers.CUDA).defaults, ("device_id", "1"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("mock_cuda")), prepend=os.pathsep)
    return replace(runtime, provider=providers.CUDA, provider_options=options)


def test_a_sticky_cuda_error_is_a_crash_that_costs_one_case(mock_cuda):
    batch = [Encoded.of(one_node("Relu", floats(value))) for value in (1, 13, 2, 14, 3)]
    with Harness(mock_cuda) as harness:
        trials = harness.trials(batch)
    assert [trial.verdict for trial in trials] == ["match", "crash", "match", "refused-valid", "match"]
    assert "illegal memory access" in trials[1].outcome.death.log


@pytest.mark.parametrize("delivery", ["declared", "constant"])
def test_the_cpu_never_answers_for_another_provider(mock_cuda, delivery):
    with Harness(mock_cuda) as harness:
        assert (
            harness.examine(one_node("Neg", floats(1), delivery=delivery, optimization="all")).verdict == "unsupported"
        )


def test_a_node_that_only_the_optimiser_makes_may_fall_back_too(harness):
    case = one_node("Neg", floats(1), optimization="all")
    case = replace(case, nodes=(*case.nodes, Node("Relu", ("y",), ("z",))), outputs=(Port("z"),))
    expectation = expect(case, harness.catalogue)
    outcome = Outcome(refusal=Refusal("FAIL", f"... but {CPU_FALLBACK} by the user.", False))
    runner = SimpleNamespace(catalogue=harness.catalogue, outcome=harness.outcome, earlier=None)
    inquiry = GraphInquiry(runner, case, expectation, outcome, thorough=False, blaming=False)
    assert inquiry.judgement(judge(case, expectation, outcome)).verdict == "unsupported"


def test_a_provider_that_takes_no_node_is_refused_at_once(mock_cuda, monkeypatch):
    monkeypatch.setenv("NO_CUDA_DRIVER", "1")
    with Harness(mock_cuda) as harness, pytest.raises(OnnxfuzzError, match="runs no model here"):
        harness.examine(one_node("Relu", floats(1)))


@pytest.mark.parametrize(
    ("options", "op_type", "verdict"),
    [
        ("", "Neg", "match"),
        ("", "Abs", "unsupported"),
        (":fault=sign", "Neg", "wrong-result"),
        (":fault=refuse", "Neg", "refused-valid"),
        (":fault=abort", "Neg", "crash"),
        (":fault=half", "Neg", "wrong-result"),
        (":fault=half,computes_in=float16", "Neg", "match"),
        (":fault=sign,computes_in=float16", "Neg", "wrong-result"),
    ],
)
def test_an_adapter_of_ones_own(tmp_path, options, op_type, verdict):
    adapter = tmp_path / "my adapté.py"
    adapter.write_text(ADAPTER)
    with Harness(resolve_runtime(None, f"{adapter}{options}")) as harness:
        assert harness.runtime.title == "toy 0.1"
        assert harness.examine(one_node(op_type, floats(0.1, 3.3))).verdict == verdict


def test_a_campaign_on_an_adapter_stores_findings_that_replay(cli, tmp_path):
    (tmp_path / "toy.py").write_text(ADAPTER)
    provider = ["--provider", "toy.py:fault=sign"]
    run = cli("run", "--ops", "Neg", "--cases", 60, "--seed", 1, "--jobs", 1, *provider, json=True)
    wrong = [finding["path"] for finding in run.json["findings"] if finding["verdict"] == "wrong-result"]
    assert cli("replay", wrong[0], *provider).returncode == 1
    assert cli("replay", wrong[0]).returncode == 0


@pytest.mark.parametrize("provider", ["onnx.reference", "onnx.backend:module=onnxruntime.backend", "tract"])
def test_ready_adapters(provider):
    if provider == "tract" and not importlib.util.find_spec("tract"):
        pytest.skip("tract is not installed")
    with Harness(resolve_runtime(None, provider)) as harness:
        assert not any("microsoft" in operator for operator in harness.catalogue.operators)
        for delivery in ("undeclared", "symbolic", "constant"):
            assert harness.examine(one_node("Sub", floats(1, 2), floats(5), delivery=delivery)).verdict == "match"
        assert harness.examine(one_node("Sub", floats(1, 2), floats(1, 2, 3))).verdict == "rejected"


def test_a_chain_of_errors_is_told_by_its_cause():
    chain = "Failed analyse for node #3\n\nCaused by:\n    0: Infering facts\n    1: Impossible to unify"
    assert in_own_words("FAIL", chain) == ("FAIL", "Impossible to unify")
    assert in_own_words("FAIL", "Type i4 is not supported")[0] == "NOT_IMPLEMENTED"


@pytest.mark.parametrize(
    ("op_type", "dtype", "inputs", "returned", "verdict"),
    [
        ("Floor", "f8", [1 - 1e-12], 1, "match"),
        ("Floor", "f8", [0.5], 1, "wrong-result"),
        ("Exp", "f8", [1], np.float32(np.e), "match"),
        ("Exp", "f8", [1], 2.7183, "unchecked"),
        ("Exp", "f8", [1], 2.73, "wrong-result"),
        ("Exp", "f4", [1], 2.7183, "unchecked"),
        ("Exp", "f4", [1], 2.73, "wrong-result"),
        ("Add", "i8", [2**40, 1], 1, "unchecked"),
        ("Add", "i8", [2**20, 1], 1, "wrong-result"),
        ("NonZero", "i8", [2**32], [], "unchecked"),
        ("NonZero", "i8", [2**30], [], "wrong-result"),
        ("Add", "u1", [254, 254], 255, "unchecked"),
        ("Add", "u1", [100, 100], 255, "wrong-result"),
    ],
)
def test_openvino_is_held_to_32_bits_and_no_less(harness, op_type, dtype, inputs, returned, verdict):
    case = one_node(op_type, *(np.array([each], dtype) for each in inputs))
    outcome = Outcome([np.array([returned], dtype)])
    strict = judge(case, expect(case, harness.catalogue), outcome)
    assert strict.verdict == "wrong-result"
    precision = providers.precision_of(providers.OPENVINO, {})
    assert at_precision(precision, strict, case, outcome, harness.catalogue).verdict == verdict


def test_an_empty_output_that_numpy_cannot_shape_is_no_crash(harness):
    case = one_node("ConstantOfShape", np.array([0, 2**29, 2, 2**32]), opset=21, value=np.ones(1, BFLOAT16))
    assert not harness.examine(case).judgement.is_finding


@pytest.mark.parametrize(("dtype", "verdict"), [("f4", "match"), ("f8", "unsupported"), ("i8", "unsupported")])
def test_only_maps_of_floats_are_fed(harness, dtype, verdict):
    given = Map(np.array(["a"], object), np.ones(1, dtype))
    case = one_node("DictVectorizer", given, domain="ai.onnx.ml", opset=1, string_vocabulary=Strings(["a"]))
    assert harness.examine(case).verdict == verdict


def test_outputs_that_share_the_memory_of_inputs(harness):
    token, cache, one = np.ones((1, 1, 8), "f4"), np.zeros((1, 1, 16, 8), "f4"), np.ones(1, "i4")
    layout = np.array([[0, 1]], "i4"), np.array([[0]], "i4")
    inputs = token, token, 2 * token, cache, cache, *layout, one, one
    attrs = {"num_heads": 1, "kv_num_heads": 1, "sparse_block_size": 16}
    case = one_node("SparseAttention", *inputs, domain="com.microsoft", opset=1, outputs=("y", "k", "v"), **attrs)
    outcome = harness.outcome(case)
    assert not outcome.damage
    assert outcome.outputs[2][0, 0, :2, 0].tolist() == [2, 0]
    assert harness.examine(replace(case, delivery={**case.delivery, "x3": "constant"})).verdict == "unsupported"


def test_a_deadlock_off_the_cpu_is_seen_without_waiting_for_the_stall_limit(tmp_path):
    (tmp_path / "toy.py").write_text(ADAPTER)
    with Harness(resolve_runtime(None, f"{tmp_path / 'toy.py'}:fault=deadlock")) as harness:
        assert harness.examine(one_node("Neg", floats(1))).deadlocked
