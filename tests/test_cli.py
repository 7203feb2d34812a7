"""The smaller commands, and bad input."""

import json
import shutil

import numpy as np
import pytest
from building import floats, one_node
from conftest import OLD_RELEASE

from onnxfuzz.store.casefile import case_text, read_case

RELU = '<ir_version: 8, opset_import: ["" : 13]>\ng (float[N, 3] X) => (float[] Y) {\n  Y = Relu(X)\n}\n'


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--ops", "MaxPol"], "Did you mean MaxPool"),
        (["run", "--runtime", "1.24.99"], "Cannot install onnxruntime 1.24.99"),
        (["run", "--runtime", "pyhton"], "neither a release"),
        (["run", "--out", "file/below"], "Cannot write to the folder file/below"),
        (["run", "--shard", "3/2"], "--shard takes I/N"),
        (["run", "--baseline", "file"], "not a valid baseline"),
        (["replay", "damaged.json"], "damaged.json is not a valid case file"),
        (["replay", "damaged.onnxtxt"], "Cannot read damaged.onnxtxt"),
        (["replay", "absent.json"], "absent.json does not exist"),
        (["shrink", "damaged.json"], "damaged.json is not a valid case file"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(cli, tmp_path, arguments, words):
    for name in ("file", "damaged.json", "damaged.onnxtxt"):
        (tmp_path / name).write_text(case_text(one_node("Abs", floats(1)))[:90])
    result = cli(*arguments)
    assert result.returncode == 2
    (message,) = [line for line in result.stderr.splitlines() if not line.startswith("Installing")]
    assert words in message


def test_one_bad_file_does_not_stop_a_replay(cli, tmp_path):
    text = case_text(one_node("Abs", floats(1)))
    (tmp_path / "a.json").write_text(text[:90])
    (tmp_path / "b.json").write_text(text)
    (tmp_path / "index.json").write_text("[]")
    (tmp_path / "modèle c.onnxtxt").write_text(RELU, "utf-8-sig", newline="\r\n")
    result = cli("replay", ".", json=True)
    assert result.returncode == 2
    assert [each["path"] for each in result.json["errors"]] == ["a.json"]
    assert [each["verdict"] for each in result.json["results"]] == ["match", "match"]


def test_inputs_beside_a_model_are_used_but_never_unpickled_or_fetched_from_elsewhere(cli, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "relu.onnxtxt").write_text(RELU)
    np.savez(folder / "relu.inputs.npz", X=np.full((1, 3), 42, np.float32))
    assert "42.0" in cli("replay", folder, "--verbose").stdout
    shutil.move(folder / "relu.inputs.npz", tmp_path / "outside.npz")
    (folder / "relu.inputs.npz").symlink_to(tmp_path / "outside.npz")
    assert "outside the model's folder" in cli("replay", folder).stderr
    (folder / "relu.inputs.npz").unlink()
    np.savez(folder / "relu.inputs.npz", X=np.array([print], object))
    assert "allow_pickle" in cli("replay", folder).stderr


def test_shrink_keeps_the_failure_and_the_original(cli, tmp_path, corpus):
    original = shutil.copy(corpus / "founding" / "mask-spatial-mismatch.json", tmp_path / "case.json")
    result = cli("shrink", "case.json", "--runtime", OLD_RELEASE, json=True)
    assert (result.returncode, result.json["verdict"], result.json["rule"]) == (1, "out-of-bounds", "mask-spatial")
    assert read_case(original).case.elements == 96
    assert read_case(tmp_path / "case.shrunk.json").case.elements <= 8
    assert cli("shrink", "case.json").returncode == 0


def test_shrink_replaces_no_file_and_keeps_notes(cli, tmp_path, corpus):
    document = json.loads((corpus / "founding" / "mask-second-channel.json").read_text())
    text = json.dumps({**document, "comment": "from a user", "finding": {"ticket": 7}})
    for name in ("case.json", "case.shrunk.json"):
        (tmp_path / name).write_text(text)
    refused = cli("shrink", "case.json", "--out", "case.json")
    assert refused.returncode == 2 and "replaces no file" in refused.stderr
    assert cli("shrink", "case.json", json=True).json["path"] == "case.shrunk-2.json"
    assert (tmp_path / "case.json").read_text() == (tmp_path / "case.shrunk.json").read_text() == text
    _, record, notes = read_case(tmp_path / "case.shrunk-2.json")
    assert (record["ticket"], notes) == (7, {"comment": "from a user"})


def test_ops_lists_opsets_types_rules_and_reference(cli):
    facts = cli("ops", "OneHot", json=True).json["operators"]["OneHot"]
    assert {9, 11} <= set(facts["opsets"]) and "string" in facts["types"] and facts["reference"] == "NumPy"
    assert "size-overflow" in {rule["name"] for rule in facts["rules"]}


def test_a_strangers_names_cannot_steer_the_terminal(cli, tmp_path):
    (tmp_path / "case.json").write_text(case_text(one_node("Abs", floats(1), outputs=("\x1b[2J[bold]",))))
    assert r"\x1b[2J[bold]" in cli("replay", "case.json", "--verbose").stdout
