"""A user's file is run as given, or refused with its cause. One replay of many files serves most of these tests."""

import base64
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from building import floats, one_node
from conftest import OLD_RELEASE
from onnx import numpy_helper

from hypothesis_onnx.model_file import file_of
from onnxfuzz.store.casefile import CaseFileError, case_text, parse_case, read_case, reading, writing
from onnxfuzz.testing import Checker, FindingError

SUB = "g (float[2] left, float[2] right) => (float[2] y) { y = Sub(left, right) }"
GATHER = "g (float[3] data, int64[1] idx) => (float[1] y) { y = Gather(data, idx) }"
ADD = "g (float[2] x) => (float[2] y) { y = Add(x, w) }"
LEFT, RIGHT = floats(5, 7), floats(1, 2)


def parsed(text, ir_version=8):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : 18, "own" : 1]>{text}')


def save(folder, model, name="model.onnx"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes((parsed(model) if isinstance(model, str) else model).SerializeToString())
    return folder


def with_data(folder, model, inputs, outputs=(), number=0):
    data = save(folder, model) / f"test_data_set_{number}"
    data.mkdir()
    for side, tensors in (("input", inputs), ("output", outputs)):
        for at, (name, array) in enumerate(tensors):
            (data / f"{side}_{at}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())


def with_archive(folder, model, *unnamed, **arrays):
    np.savez(save(folder, model) / "model.inputs.npz", *unnamed, **arrays)


def with_external(location, text=ADD, **entries):
    model = parsed(text)
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL")
    for key, value in {"location": str(location), **entries}.items():
        weight.external_data.add(key=key, value=value)
    return model


def stored_output_differs(folder):
    with_data(folder, SUB, [("", LEFT), ("", RIGHT)], [("", floats(99, 99))])


def refused_only_as_given(folder, text=ADD):
    """onnx writes and accepts the key `basepath`, which the runtime refuses. The converted model has no such key."""
    (save(folder, with_external("w.bin", text, basepath="")) / "w.bin").write_bytes(RIGHT.tobytes())


def write_models(root):
    stored_output_differs(root / "stored-differs")
    with_data(root / "stored-close", SUB, [("", LEFT), ("", RIGHT)], [("", floats(4.001, 5))])
    with_data(root / "stored-strict", SUB, [("", LEFT), ("", RIGHT)], [("", floats(4.001, 5))])
    (root / "stored-strict" / "data.json").write_text('{"rtol": 1e-6, "atol": 0}')
    with_data(root / "second-set-differs", SUB, [("", LEFT), ("", RIGHT)], [("", floats(4, 5))])
    with_data(root / "second-set-differs", SUB, [("", RIGHT), ("", LEFT)], [("", floats(4, 5))], number=1)
    with_data(root / "named-pb", SUB, [("right", RIGHT), ("left", LEFT)], [("y", floats(4, 5))])
    save(root / "named-pb", SUB.replace("Sub", "Add"), "other.onnx")
    with_data(root / "misnamed-pb", SUB, [("Right", RIGHT), ("Left", LEFT)])
    with_data(root / "missing-pb", SUB, [("", LEFT)])
    with_data(root / "extra-pb", SUB, [("", LEFT)] * 3)
    with_archive(root / "numpy-defaults", GATHER, data=np.array([1.5, 2, 3], ">f8"), idx=np.array([2], np.int32))
    with_archive(root / "misspelt", GATHER, data=floats(1, 2, 3), Idx=[0])
    with_archive(root / "missing", GATHER, data=floats(1, 2, 3))
    with_archive(root / "unnamed", SUB, LEFT, RIGHT)
    with_archive(root / "fraction", GATHER, data=floats(1, 2, 3), idx=[0.5])
    with_archive(root / "other-shape", SUB, left=LEFT, right=floats(1))
    inputs = [f"x{at}" for at in range(40)]
    declared = ", ".join(f"float[8192, 8192] {name}" for name in inputs)
    save(root / "forty-inputs", f"g ({declared}) => (float[8192, 8192] y) {{ y = Sum({', '.join(inputs)}) }}")
    refused_only_as_given(root / "refused-as-given")
    # No reference foresees random numbers.
    refused_only_as_given(root / "refused-unforeseen", ADD.replace("y = Add(x", "r = RandomUniformLike(x) y = Add(r"))
    save(root / "false-type", "g (float[2] x) => (float[2] y) <int32[2] t> { t = Abs(x) y = Neg(t) }")
    save(root / "newer-ir", parsed(SUB, 31))
    function = (
        '<domain: "own", opset_import: ["" : 18]> f <a: float = 0.5> (p) => (q) { q = Elu<alpha: float = @a>(p) }'
    )
    with_archive(root / "default", f"g (float[2] x) => (float[2] y) {{ y = own.f(x) }} {function}", -LEFT)
    classifier = parsed(
        "g (float[1, 1] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [3]>(x) }"
    )
    classifier.opset_import.add(domain="ai.onnx.ml", version=1)
    with_data(root / "maps", classifier, [("x", floats([1]))])
    scores = numpy_helper.from_list([{3: np.float32(1.0001)}])
    (root / "maps" / "test_data_set_0" / "output_0.pb").write_bytes(scores.SerializeToString())
    sparse = parsed(ADD)
    parts = numpy_helper.from_array(floats(3), "w"), numpy_helper.from_array(np.array([1], np.int64))
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2]))
    with_data(root / "sparse", sparse, [("x", LEFT)], [("y", floats(5, 10))])


def write_links(root):
    """Every path that leaves a folder leads to `outside.bin`, which this test makes."""
    outside = root.parent / "outside.bin"
    outside.write_bytes(RIGHT.tobytes())
    blobs, snapshot = save(root / "hub" / "blobs", with_external("model.onnx_data"), "a1"), root / "hub" / "snapshot"
    (blobs / "b2").write_bytes(RIGHT.tobytes())
    with_data(snapshot, ADD, [("x", LEFT)], [("y", LEFT + RIGHT)])
    (snapshot / "model.onnx").unlink()
    (snapshot / "model.onnx").symlink_to("../blobs/a1")
    (snapshot / "model.onnx_data").symlink_to("../blobs/b2")
    save(root / "dots", with_external("../../outside.bin"))
    save(root / "absolute", with_external(outside))
    (save(root / "link", with_external("w.bin")) / "w.bin").symlink_to(outside)
    (save(root / "linked-folder", with_external("up/outside.bin")) / "up").symlink_to(root.parent / "elsewhere")
    (root.parent / "elsewhere").mkdir()
    (root.parent / "elsewhere" / "outside.bin").write_bytes(RIGHT.tobytes())
    hidden = parsed("g (float[2] x) => (float[2] y) { w = Constant<value_float = 1.0>() y = Add(x, w) }")
    tensor = with_external("../../outside.bin").graph.initializer[0]
    values = onnx.SparseTensorProto(values=tensor, indices=numpy_helper.from_array(np.arange(2)), dims=[2])
    hidden.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("sparse_value", values))
    save(root / "in-attribute", hidden)
    with_data(root / "input-outside", ADD.replace("w", "x"), [("x", LEFT)])
    (root / "input-outside" / "test_data_set_0" / "input_0.pb").write_bytes(
        with_external("../../../outside.bin").graph.initializer[0].SerializeToString()
    )
    content = base64.b64encode(with_external("../outside.bin").SerializeToString()).decode()
    values = {"x": {"type": "float", "shape": [2], "data": [1, 2]}}
    for name, beside in (("stored-dots", {}), ("stored-beside", {"../outside.bin": ""})):
        stored = {"onnxfuzz_case": 2, "values": values, "file": {"base64": content, "beside": beside}}
        (root / f"{name}.json").write_text(json.dumps(stored))


def write_forms(root):
    forms = save(root / "forms", SUB, "UPPER.ONNX")
    for name in ("a.json", "b.textproto", "c.pb", "d.onnxtext"):
        onnx.save(parsed(SUB), forms / name)
    (forms / "CASE.JSON").write_text(case_text(one_node("Abs", LEFT)))
    (forms / "config.pbtxt").write_text('name: "of another program"')
    (forms / "config.json").write_text('{"hidden_size": 8}')
    (forms / "linked").symlink_to(save(root.parent / "shared-models", SUB))
    (forms / "loop").symlink_to(forms)


def write_edited_cases(root):
    relu, neg = {"op": "Relu", "inputs": ["x"], "outputs": ["t"]}, {"op": "Neg", "inputs": ["t"], "outputs": ["y"]}
    tensor = {"type": "float", "shape": [2], "data": [1, -1]}
    clean = {"onnxfuzz_case": 1, "opsets": {"": 13}, "nodes": [relu, neg], "values": {"x": tensor}, "outputs": ["y"]}
    edits = {
        "annotated": {"note": "mine", "finding": {"ticket": 7}},
        "unsorted": {"nodes": [neg, relu]},
        "whole-float": {"nodes": [relu | {"op": "Elu", "attrs": {"alpha": 2}}, neg]},
        "pointed-integers": {"nodes": [relu | {"op": "Transpose", "attrs": {"perm": [0.0]}}, neg]},
        "attribute": {"nodes": [relu | {"op": "Elu", "attrs": {"alhpa": 0.5}}, neg]},
        "top-key": {"setting": {}},
        "node-key": {"nodes": [relu, neg | {"attributes": {}}]},
        "value-key": {"values": {"x": tensor | {"delivry": "constant"}}},
        "operator": {"nodes": [relu | {"op": "ReLU"}, neg]},
        "no-opset": {"nodes": [relu | {"op": "com.microsoft::Gelu"}, neg]},
        "undefined-input": {"nodes": [relu | {"inputs": ["X"]}, neg]},
        "undefined-output": {"outputs": ["z"]},
        "defined-twice": {"nodes": [relu, neg, neg]},
        "cycle": {"nodes": [relu | {"inputs": ["y"]}, neg]},
        "no-outputs": {"outputs": []},
        "infinity": {"finding": {"x": float("inf")}},
    }
    for name, edit in edits.items():
        (root / f"{name}.json").write_text(json.dumps(clean | edit))
    (root / "key-twice.json").write_text(json.dumps(clean)[:-1] + ', "outputs": ["t"]}')


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """The result or the error of each file, by its path, and what was printed as errors."""
    root = tmp_path_factory.mktemp("given") / "files"
    for write in (write_models, write_links, write_forms, write_edited_cases):
        write(root)
    command = [sys.executable, "-m", "onnxfuzz", "replay", ".", "--json", "../result.json"]
    run = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert run.returncode == 2 and "Traceback" not in run.stderr
    result = json.loads((root.parent / "result.json").read_text())
    return {each["path"].removesuffix("/model.onnx"): each for each in result["results"] + result["errors"]}, run.stderr


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ("stored-differs", "wrong-result"),
        ("stored-close", "match"),
        ("stored-strict", "wrong-result"),
        ("second-set-differs", "wrong-result"),
        ("named-pb", "match"),
        ("named-pb/other.onnx", "match"),
        ("numpy-defaults", "match"),
        ("refused-as-given", "refused-valid"),
        ("refused-unforeseen", "refused-valid"),
        ("false-type", "rejected"),
        *((name, "rejected") for name in ("dots", "absolute", "in-attribute")),
        ("newer-ir", "unsupported"),
        ("default", "match"),
        ("sparse", "match"),
        ("maps", "match"),
        ("hub/snapshot", "match"),
        *((f"forms/{name}", "match") for name in ("UPPER.ONNX", "CASE.JSON", "a.json", "b.textproto", "c.pb")),
        ("forms/d.onnxtext", "match"),
        ("forms/linked", "match"),
        ("annotated.json", "match"),
        ("unsorted.json", "match"),
        ("whole-float.json", "match"),
        ("pointed-integers.json", "match"),
    ],
)
def test_verdict(replayed, path, verdict):
    assert replayed[0][path].get("verdict") == verdict, replayed[0][path]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("misnamed-pb", "Did you mean 'right'?"),
        ("missing-pb", "no value for the input 'right'"),
        ("extra-pb", "input_2.pb is one too many"),
        ("misspelt", "no input 'Idx'. Did you mean 'idx'?"),
        ("missing", "no value for the input 'idx'"),
        ("unnamed", "arr_0 is an array without a name"),
        ("fraction", "cannot hold 0.5"),
        ("other-shape", "'right' has the shape [1], and the model declares [2]"),
        ("forty-inputs", "elements in all, over the limit"),
        *((name, "outside the model's folder") for name in ("link", "linked-folder", "input-outside")),
        *((name, "outside the model's folder") for name in ("stored-dots.json", "stored-beside.json")),
        ("top-key.json", "unknown key 'setting'. Did you mean 'settings'?"),
        ("node-key.json", "unknown key 'attributes'"),
        ("value-key.json", "unknown key 'delivry'"),
        ("operator.json", "no operator ReLU. Did you mean Relu?"),
        ("attribute.json", "no attribute 'alhpa'. Did you mean 'alpha'?"),
        ("no-opset.json", "lack the domain 'com.microsoft'"),
        ("undefined-input.json", "nothing defines 'X'"),
        ("undefined-output.json", "nothing defines 'z'"),
        ("defined-twice.json", "'y' is defined twice"),
        ("cycle.json", "computed from itself"),
        ("no-outputs.json", "no outputs"),
        ("infinity.json", "NaN or Infinity"),
        ("key-twice.json", "'outputs' occurs twice"),
    ],
)
def test_error(replayed, path, words):
    assert words in replayed[0][path].get("error", ""), replayed[0][path]


def test_a_stored_output_is_shown_beside_the_real_one(replayed):
    result = replayed[0]["stored-differs"]
    assert "99.0" in result["expected"] and "4.0" in result["happened"]


def test_skipped_files_are_named_and_a_models_own_data_is_not(replayed):
    results, printed = replayed
    assert "forms/config.json" in printed and "forms/config.pbtxt" in printed
    assert "stored-differs/test_data_set_0" not in printed
    assert not any(path.startswith("forms/loop") for path in results)


def test_a_finding_that_needs_the_file_survives_shrink_corpus_and_export(cli, tmp_path):
    stored_output_differs(tmp_path / "models" / "differs")
    refused_only_as_given(tmp_path / "models" / "refused")
    for name in ("differs", "refused"):
        assert cli("shrink", f"models/{name}/model.onnx", "--out", f"kept/{name}.json").returncode == 1
    assert cli("corpus", "add", "models", "--to", "kept/corpus").returncode == 0
    assert cli("export", "kept/differs.json", "kept/refused.json", "--format", "onnx", "--out", "out").returncode == 0
    file = file_of(read_case(tmp_path / "kept" / "refused.json").case)
    assert file.content == (tmp_path / "models" / "refused" / "model.onnx").read_bytes()
    assert file.beside == {"w.bin": RIGHT.tobytes()}
    (tmp_path / "models").rename(tmp_path / "moved")
    verdicts = [each["verdict"] for each in cli("replay", "kept", "out", json=True).json["results"]]
    assert sorted(verdicts) == ["refused-valid"] * 3 + ["wrong-result"] * 3


def test_bisect_and_a_campaign_run_the_file_as_given(cli, tmp_path):
    stored_output_differs(tmp_path / "differs")
    bisected = cli("bisect", "differs/model.onnx", "--releases", OLD_RELEASE, json=True)
    assert bisected.json["verdicts"] == {OLD_RELEASE: "wrong-result"}
    with_data(tmp_path / "external", with_external("w.bin"), [("x", LEFT)], [("y", floats(99, 99))])
    (tmp_path / "external" / "w.bin").write_bytes(RIGHT.tobytes())
    (tmp_path / "temp").mkdir()
    arguments = ("--model", "external/model.onnx", "--cases", 2, "--jobs", 1, "--no-guidance")
    run = cli("run", *arguments, json=True, env={**os.environ, "TMPDIR": str(tmp_path / "temp")})
    assert run.returncode == 1
    assert "Add: wrong-result: stored values" in [each["signature"] for each in run.json["findings"]]
    assert not list((tmp_path / "temp").glob("onnxfuzz-models-*"))


def test_a_finding_that_nodes_can_show_is_stored_in_format_1(cli, tmp_path):
    text = 'g (float[1,1,6] x) => (float[1,1,6] y) { y = Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, x) }'
    save(tmp_path, text)
    assert cli("corpus", "add", "model.onnx", json=True).json["results"][0]["verdict"] == "refused-valid"
    assert json.loads((tmp_path / "corpus" / "model.json").read_text())["onnxfuzz_case"] == 1


def test_no_case_is_written_that_could_not_be_read(monkeypatch):
    assert reading.LARGEST_CASE == writing.LARGEST_CASE > (2 << 30) * 4 / 3
    text = case_text(one_node("Abs", LEFT))
    monkeypatch.setattr(writing, "LARGEST_CASE", len(text) - 1)
    with pytest.raises(CaseFileError, match="over the limit"):
        case_text(parse_case(text).case)


def test_pytest_runs_the_file_as_given(harness, tmp_path):
    stored_output_differs(tmp_path)
    with pytest.raises(FindingError, match="stored values"):
        Checker(harness).replay(tmp_path / "model.onnx")
