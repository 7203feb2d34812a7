from random import Random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxfuzz.engines.families import WHOLE_MODEL, Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.harness import Harness
from onnxfuzz.models.relevance import met_by_model
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.onnx_reading import LARGEST_MODEL
from onnxfuzz.triage.finding import Finding

QUICKLY = ("--no-guidance", "--jobs", "1", "--seed", "1")
NETWORK = """
g (float[batch,3,height,width] x) => (float[batch,8] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
    c = Conv<kernel_shape=[3,3]>(x, w)  t = Tanh(c)  p = Pad(t, pads)  m = MaxPool<kernel_shape=[2,2]>(p)
    a = GlobalAveragePool(m)  f = Flatten(a)  y = Softmax(f)
}"""
ENCODER = """
g (int64[batch,length] ids, int64[batch,length] mask) => (float[batch,length,64] y) {
    e = Gather(w, ids)  last = Constant<value = int64[1] {2}>()  u = Unsqueeze(mask, last)  k = Cast<to=1>(u)
    y = Mul(e, k)
}"""


def saved(path, text, weights=None, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]>{text}')
    if weights:
        contents = np.random.default_rng(0).normal(size=weights).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(contents, "w"))
    onnx.save(model, path, **options)
    return path


@pytest.fixture
def network(tmp_path):
    return saved(tmp_path / "réseau 1.onnx", NETWORK, (8, 3, 3, 3), save_as_external_data=True, size_threshold=500)


@pytest.mark.slow
def test_a_finding_in_a_model_is_cut_down_to_its_cause(cli, tmp_path, network):
    result = cli("run", "--model", network, "--graphs", "--runtime", "1.24.4", "--cases", "150", *QUICKLY, json=True)
    cases = [read_case(tmp_path / each["path"]).case for each in result.json["findings"]]
    at = [[node.op_type for node in case.nodes] for case in cases].index(["Pad", "MaxPool"])
    assert result.json["findings"][at]["met_by_model"] == "yes"

    # Padding with zeros changes no maximum after a Relu, so that model never meets the same defect.
    runtime = resolve_runtime("1.24.4")
    with Harness(runtime) as harness:
        finding = Finding.of(harness.examine(cases[at]), runtime)
    rectified = saved(tmp_path / "rectified.onnx", NETWORK.replace("Tanh", "Relu"), (8, 3, 3, 3))
    assert met_by_model([finding], rectified, runtime, 600) == {finding.id: "no"}
    assert met_by_model([finding], rectified, runtime, 0) == {finding.id: "perhaps"}


def test_each_column_of_a_pipeline_gets_the_categories_of_its_own_encoder(harness, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 13, "ai.onnx.ml" : 1]>
    g (string[n,1] size, string[n,1] colour) => (float[n,2] a, float[n,3] b) <int64 first = {0}, int64 last = {1}> {
        both = Concat<axis=1>(size, colour)  s = Gather<axis=1>(both, first)  c = Gather<axis=1>(both, last)
        a = ai.onnx.ml.OneHotEncoder<cats_strings=["S", "L"], zeros=0>(s)
        b = ai.onnx.ml.OneHotEncoder<cats_strings=["red", "green", "blue"], zeros=0>(c)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "pipeline.onnx")
    families = Families(Scope(model=tmp_path / "pipeline.onnx"), harness.catalogue, harness.runtime)
    (first,) = families.first_cases
    assert (set(first.feeds["size"].flat), set(first.feeds["colour"].flat)) == ({"S", "L"}, {"red", "green", "blue"})
    rest = Random(1)
    drawn = [each.case.feeds for _ in range(10) for each in families.from_tape(WHOLE_MODEL, b"", rest)]
    assert sum(set(each["size"].flat) <= {"S", "L"} for each in drawn) > 30


def test_a_sound_model_raises_no_alarm(cli, tmp_path):
    path = saved(tmp_path / "encoder.onnx", ENCODER, (50, 64))
    result = cli("run", "--model", path, "--graphs", "--cases", "300", *QUICKLY, json=True)
    assert result.returncode == 0
    assert result.json["operators"][WHOLE_MODEL]["match"] > 50


def test_inputs_keep_to_the_declared_shapes_and_reach_the_whole_table(harness, tmp_path):
    families = Families(Scope(model=saved(tmp_path / "m.onnx", ENCODER, (50, 64))), harness.catalogue, harness.runtime)
    rest = Random(1)
    feeds = [each.case.feeds for _ in range(40) for each in families.from_tape(WHOLE_MODEL, b"", rest)]
    assert all(each["ids"].shape == each["mask"].shape for each in feeds)
    assert len({each["ids"].shape for each in feeds}) > 10
    assert any(49 in each["ids"] for each in feeds)


def test_operators_start_from_the_models_own_calls(harness, network):
    families = Families(Scope(model=network), harness.catalogue, harness.runtime)
    operators = {"Conv", "Tanh", "Pad", "MaxPool", "GlobalAveragePool", "Flatten", "Softmax"}
    assert families.shares.keys() == {WHOLE_MODEL, "graphs", *operators}
    own, *mutants = families.from_tape("MaxPool", b"", Random(1))
    assert own.case.nodes[0].attrs == {"kernel_shape": [2, 2]}
    assert harness.examine(own.case).verdict == "match"
    assert mutants


def test_a_large_call_is_scaled_down_and_stays_valid(harness, tmp_path):
    families = Families(Scope(model=saved(tmp_path / "m.onnx", ENCODER, (30000, 64))), harness.catalogue)
    case = families.from_tape("Gather", b"", Random(1))[0].case
    assert case.elements < 5000
    assert harness.examine(case).verdict == "match"


def test_a_model_beyond_the_memory_cap_still_runs(harness, tmp_path):
    reader = ModelReader()
    (case,) = reader.read(saved(tmp_path / "m.onnx", ENCODER, (300_000, 64)))
    reader.close()
    with type(harness)(harness.runtime, memory=64 << 20) as capped:
        assert capped.trials([Encoded.of(case)])[0].verdict == "match"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("g (float[n] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }", (), "m.inputs.npz"),
        ("g (float[2] x) => (float[2] y) { y = Relu(x) }", ("--ops", "Conv"), "does not use Conv"),
        (None, (), "Cannot read"),
    ],
)
def test_a_model_that_cannot_be_fuzzed_gets_one_message(cli, tmp_path, text, options, message):
    path = saved(tmp_path / "m.onnx", text) if text else tmp_path / "missing.onnx"
    result = cli("run", "--model", path, *options, "--cases", "10", *QUICKLY)
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())
    assert "Traceback" not in result.stderr


def test_external_data_beyond_the_limit_is_refused_unread(cli, network):
    (data,) = (each for each in network.parent.iterdir() if each != network)
    with data.open("wb") as file:
        file.truncate(LARGEST_MODEL + 1)
    result = cli("run", "--model", network, *QUICKLY)
    assert result.returncode == 2
    assert "external data is over the limit" in " ".join(result.stderr.split())


def test_inputs_beside_the_model_are_used(cli, tmp_path):
    path = saved(tmp_path / "m.onnx", "g (float[n] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }")
    np.savez(tmp_path / "m.inputs.npz", x=np.ones(7, np.float32))
    result = cli("run", "--model", path, "--cases", "100", *QUICKLY, json=True)
    assert result.json["operators"]["Reshape"]["match"]
