"""`onnxfuzz check`, on small models of the kinds that teams ship."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from hypothesis_onnx import results
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.generation import slices
from hypothesis_onnx.results import Satisfying
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.models.check import model as check_module
from onnxfuzz.models.check.checking import Check
from onnxfuzz.models.check.drift import drift
from onnxfuzz.models.check.model import Machine
from onnxfuzz.report.check.assertion import check_model
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.targets.providers import CUDA

DECODER = """
g (int64[b, n] input_ids, int64[b, t] attention_mask, float[b, p, 64] past_key)
=> (float[b, n, 64] y, float[b, t, 64] present_key) {
    embedded = Gather(table, input_ids)
    key = MatMul(embedded, w)
    present_key = Concat<axis = 1>(past_key, key)
    turned = Transpose<perm = [0, 2, 1]>(present_key)
    scores = MatMul(embedded, turned)
    kept = Cast<to = 1>(attention_mask)
    one = Constant<value = int64[1] {1}>()
    mask = Unsqueeze(kept, one)
    masked = Mul(scores, mask)
    weights = Softmax(masked)
    y = MatMul(weights, present_key)
}"""
NOISY = (
    "g (float[b, 64] x) => (float[b, 64] y) { h = MatMul(x, w) \n noise = RandomNormalLike(h) \n y = Add(h, noise) }"
)


HALF = """g (int64[b, n] input_ids) => (float16[b, n, 9000] y) {
    e = Gather(words, input_ids)
    product = MatMul(e, square)
    first = Add(product, e)
    second = Sub(first, product)
    turned = Transpose(words)
    y = MatMul(second, turned)
}"""
PACKED = """g (int64[b, n] input_ids, int64[b, t] attention_mask,
    float[b, 1, p, 64] past_key, float[b, 1, p, 64] past_value)
=> (float[b, n, 5000] y, float[b, 1, t, 64] present_key, float[b, 1, t, 64] present_value) <int64[1] one = {1}> {
    e = Gather(table, input_ids)
    count = ReduceSum(attention_mask, one)
    last = Sub(count, one)
    lengths = Cast<to = 6>(last)
    longest = ReduceMax<keepdims = 0>(count)
    total = Cast<to = 6>(longest)
    a, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        e, e, e, past_key, past_value, lengths, total)
    y = com.microsoft.MatMulNBits<K = 64, N = 5000, bits = 4, block_size = 32, accuracy_level = 4>(a, codes, scales)
}"""


def plant(monkeypatch, name, fault=lambda value: value * 1.01):
    run = Machine.run

    def faulty(self, model, case):
        outcome = run(self, model, case)
        pairs = zip(case.outputs, outcome.outputs)
        return replace(outcome, outputs=[fault(each) if port.name == name else each for port, each in pairs])

    monkeypatch.setattr(Machine, "run", faulty)


def saved(path, graph, weights=(), **options):
    opsets = '"": 17, "com.microsoft": 1, "ai.onnx.ml": 3'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in dict(weights).items())
    random = np.random.default_rng(0)
    shapes = {
        name: shape
        for name, shape in {"table": (50, 64), "w": (64, 64)}.items()
        if f"{name}," in graph or f"{name})" in graph
    }
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name))
    onnx.save(model, path, **options)
    return path


def test_a_decoder_passes_over_several_steps_and_every_report_says_so(tmp_path):
    model = saved(tmp_path / "decoder.onnx", DECODER, save_as_external_data=True, location="weights")
    options = ["--json", "a.json", "--junit", "a.xml", "--markdown", "a.md", "--out", "out"]
    done = subprocess.run(
        [sys.executable, "-m", "onnxfuzz", "check", model, *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads((tmp_path / "a.json").read_text())
    assert (summary["answer"], summary["machines"][0]["nodes_judged"]) == ("passed", 10)
    assert summary["samples"][-1]["shapes"] == {"input_ids": [2, 1], "attention_mask": [2, 39], "past_key": [2, 38, 64]}
    assert summary["outputs"][0]["name"] == "y" and summary["outputs"][0]["max_error"] < 1e-5
    assert ElementTree.parse(tmp_path / "a.xml").getroot().get("failures") == "0"
    assert "check: passed" in (tmp_path / "a.md").read_text()
    assert "<circle" in (tmp_path / "out" / "check-decoder.onnx.html").read_text()


def test_a_fault_of_one_per_cent_fails_and_names_its_node(tmp_path, monkeypatch):
    plant(monkeypatch, "scores")
    with pytest.raises(AssertionError, match=r"FAILED: .* the node scores \(MatMul\)"):
        check_model(saved(tmp_path / "decoder.onnx", DECODER))


def test_a_float16_model_in_the_hugging_face_cache_passes_until_a_product_is_off(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = (random.standard_normal((1024, 1024), "f") / 32).astype("e")
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    weights = {"words": np.resize(rows, (9000, 1024)), "square": rows}
    saved(snapshot / "model.onnx", HALF, weights, save_as_external_data=True, location="model.onnx_data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../blobs/{number}")
    np.savez(tmp_path / "real.npz", input_ids=[[3, 8999]])
    assert check_model(snapshot / "model.onnx", inputs=tmp_path / "real.npz")["machines"][0]["unjudged"] == []
    plant(monkeypatch, "product")
    with pytest.raises(AssertionError, match=r"(?s)FAILED: .* the node product \(MatMul\).*1.0% too large"):
        check_model(snapshot / "model.onnx")


def test_a_decoder_with_four_bit_weights_and_grouped_attention_is_judged_whole(tmp_path):
    random = np.random.default_rng(0)
    weights = {"codes": random.integers(0, 256, (5000, 2, 16), "u1"), "scales": random.random(10_000, "f")}
    assert check_model(saved(tmp_path / "packed.onnx", PACKED, weights))["machines"][0]["unjudged"] == []


def binary_forest(trees, depth):
    """Full trees with shares of votes at their leaves, as a converter writes a random forest."""
    random, ids = np.random.default_rng(0), np.tile(np.arange(2 ** (depth + 1) - 1), trees)
    is_leaf, tree = ids >= 2**depth - 1, np.cumsum(ids == 0) - 1
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": ids,
        "nodes_featureids": ids % 4,
        "nodes_values": random.normal(size=len(ids)).round(2),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "class_treeids": tree[is_leaf],
        "class_nodeids": ids[is_leaf],
        "class_ids": 0 * ids[is_leaf],
        "class_weights": (random.random(is_leaf.sum()) / trees).round(4) + 0.001,
    }
    attrs = ", ".join(f"{name} = {json.dumps(each.tolist())}" for name, each in lists.items())
    return f"""g (float[b, 4] x) => (int64[b] label, float[b, 2] shares) {{
        label, shares = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [0, 1], {attrs}>(x) }}"""


def test_a_large_forest_is_judged_and_a_wrong_label_fails_it(tmp_path, monkeypatch):
    np.savez(tmp_path / "rows.npz", x=np.random.default_rng(0).normal(size=(1000, 4)))
    model = saved(tmp_path / "forest.onnx", binary_forest(20, 7))
    assert check_model(model, inputs=tmp_path / "rows.npz")["machines"][0]["unjudged"] == []
    plant(monkeypatch, "label", lambda labels: 1 - labels)
    with pytest.raises(AssertionError, match=r"FAILED: .* the node label \(ai.onnx.ml::TreeEnsembleClassifier\)"):
        check_model(saved(tmp_path / "small.onnx", binary_forest(3, 2)))


def test_a_node_with_an_output_that_nothing_judges_does_not_pass(tmp_path, monkeypatch):
    declaration = declarations()["ai.onnx.ml::TreeEnsembleClassifier"]
    whole = declaration.reference
    monkeypatch.setattr(declaration, "reference", lambda call: (Satisfying(np.dtype("i8"), (-1,)), whole(call)[1]))
    with pytest.raises(AssertionError, match=r"INCONCLUSIVE: .* one of its outputs"):
        check_model(saved(tmp_path / "forest.onnx", binary_forest(3, 2)))


def test_a_scan_over_a_thousand_stored_rows_is_judged(tmp_path, monkeypatch):
    graph = """g (float[4] x) => (float[1200, 4] gaps) {
        same, gaps = Scan<num_scan_inputs = 1, body = step (float[4] point, float[4] row)
            => (float[4] kept, float[4] gap) { kept = Identity(point) \n gap = Sub(point, row) }>(x, rows) }"""
    model = saved(tmp_path / "nearest.onnx", graph, {"rows": np.random.default_rng(0).random((1200, 4), "f")})
    plant(monkeypatch, "gaps")
    with pytest.raises(AssertionError, match=r"FAILED: .* \(Scan\)"):
        check_model(model)


def test_every_step_of_a_long_recurrence_is_compared(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.1, (1, 256, 64)).astype("f") for name in ("inner", "outer")}
    graph = "g (float[60, 1, 64] x) => (float[60, 1, 1, 64] y) { y = LSTM<hidden_size = 64>(x, outer, inner) }"
    model = saved(tmp_path / "lstm.onnx", graph, weights)
    assert check_model(model)["machines"][0]["unjudged"] == []
    plant(monkeypatch, "y", lambda y: np.concatenate([y[:-1], y[-1:] * 1.01]))
    with pytest.raises(AssertionError, match="1 LSTM node: it drifts from its reference"):
        check_model(model)


@pytest.mark.parametrize(
    "call",
    [
        "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "Conv<group = 6>(x, depthwise, bias)",
        "ConvTranspose<strides = [2, 2]>(x, dense, bias)",
        "BatchNormalization(x, bias, bias, bias, bias)",
        'Resize<mode = "linear">(x, , , sizes)',
        'Resize<mode = "linear">(x, , scales)',
    ],
)
def test_a_large_image_is_judged_channel_by_channel(tmp_path, monkeypatch, call):
    monkeypatch.setattr(slices, "_ELEMENTS", 100)
    monkeypatch.setattr(slices, "_MATRIX_ELEMENTS", 100)
    monkeypatch.setattr(results, "ELEMENT_LIMIT", 3000)
    monkeypatch.setattr(results, "_HIGHEST_LIMIT", 0)
    monkeypatch.setattr(results, "_PATIENT_LIMIT", 0)
    random = np.random.default_rng(0)
    shapes = {"depthwise": (6, 1, 3, 3), "dense": (6, 6, 2, 2), "bias": (6,)}
    weights = {name: random.random(shape, "f") for name, shape in shapes.items()}
    weights |= {"sizes": np.array([4, 6, 20, 20]), "scales": np.array([1, 1, 2, 2], "f")}
    used = {name: value for name, value in weights.items() if name in call.rpartition("(")[2]}
    model = saved(tmp_path / "image.onnx", f"g (float[4, 6, 16, 16] x) => (float[n, c, h, w] y) {{ y = {call} }}", used)
    assert check_model(model)["machines"][0]["unjudged"] == []


def test_random_operators_are_seeded_so_that_the_outputs_are_compared(tmp_path):
    np.savez(tmp_path / "real.npz", x=np.ones((3, 64)))
    summary = check_model(saved(tmp_path / "noisy.onnx", NOISY), inputs=tmp_path)
    assert (summary["seeded"], summary["samples"][0]["title"]) == (1, "real.npz")
    assert summary["outputs"][0]["max_error"] < 1e-5


def test_stored_outputs_are_compared(tmp_path):
    model = saved(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    for number, last in enumerate((-2, -2.1)):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for name, values in {"input": [1, 2], "output": [-1, last]}.items():
            onnx.save_tensor(numpy_helper.from_array(np.array(values, "f")), folder / f"{name}_0.pb")
    assert check_model(model, inputs=tmp_path / "test_data_set_0")["machines"][0]["stored_error"] == 0
    with pytest.raises(AssertionError, match=r"FAILED: .* differ from those stored in test_data_set_1"):
        check_model(model)


def test_nodes_that_a_provider_does_not_take_run_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("mock_cuda")), prepend=os.pathsep)
    model = saved(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { h = Relu(x) \n y = Neg(h) }")
    runtime = replace(resolve_runtime(), provider=CUDA, provider_options=(("use_tf32", "0"), ("device_id", "1")))
    request = check_module._request
    # The mock looks into a model's bytes.
    monkeypatch.setattr(
        check_module, "_request", lambda one, *rest: request(model.read_bytes() if type(one) is str else one, *rest)
    )
    assert Check(model, runtime).run()["answer"] == "passed"


def test_inputs_that_the_model_cannot_take_are_inconclusive(tmp_path):
    model = saved(tmp_path / "table.onnx", "g (int64[n] ids) => (float[n, 64] y) { y = Gather(table, ids) }")
    np.savez(tmp_path / "table.inputs.npz", ids=[50])
    with pytest.raises(AssertionError, match=r"INCONCLUSIVE: .*y \(Gather\) does not take"):
        check_model(model)


def test_the_time_limit_is_inconclusive_and_a_cut_file_is_an_error(tmp_path):
    model = saved(tmp_path / "noisy.onnx", NOISY)
    with pytest.raises(AssertionError, match="INCONCLUSIVE: The time limit"):
        check_model(model, seconds=0.05)
    model.write_bytes(model.read_bytes()[:5000])
    with pytest.raises(OnnxfuzzError, match="cut short"):
        check_model(model)


def test_drift_counts_changed_top_1_and_never_hides_nan():
    found = drift(np.array([[1.0, 2.0], [4.0, 1.0]]), np.array([[3.0, 2.0], [4.0, 1.0]]))
    assert (found.max_error, found.max_relative, found.changed, found.choices) == (2, 1, 1, 2)
    assert drift(np.ones(2), np.array([1, np.nan])).max_error == np.inf
    assert drift(np.array([np.nan]), np.array([np.nan])).differing == 0


def test_a_signal_without_its_last_axis_is_judged_as_exporters_mean_it(tmp_path):
    graph = """g (float[1, 64] audio) => (float[1, 15, 5, 2] y) {
        step = Constant<value = int64 {4}>()
        length = Constant<value = int64 {8}>()
        whole = Shape(audio)
        signal = Reshape(audio, whole)
        y = STFT(signal, step, "", length)
    }"""
    assert check_model(saved(tmp_path / "speech.onnx", graph))["machines"][0]["unjudged"] == []
