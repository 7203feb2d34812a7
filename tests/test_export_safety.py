"""`export` overwrites nothing of the user's, and leaks no reproducer of a crash."""

import json
import shutil
import stat
import subprocess

import pytest

SUM = '<ir_version: 10, opset_import: ["": 14]> g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }'
NEGATION = '<ir_version: 10, opset_import: ["": 14]> g (float[2] a) => (float[2] y) { y = Neg(a) }'


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_an_exports_own_unedited_files_are_replaced(cli, tmp_path):
    names = ("again", "edited", "own-model", "own-data", "link")
    for name in names:
        (tmp_path / f"{name}.onnxtxt").write_text(SUM)
    out = tmp_path / "out"
    assert cli("export", "again.onnxtxt", "edited.onnxtxt", "--out", out).returncode == 0
    (out / "again/notes.txt").write_text("mine")
    with open(out / "edited/test.cc", "a") as file:
        file.write("// mine\n")
    for path in ("own-model/model.onnx", "own-data/test_data_set_0/input_7.pb"):
        (out / path).parent.mkdir(parents=True)
        (out / path).write_text("mine")
    (out / "link").mkdir()
    (out / "link/model.onnx").symlink_to(tmp_path / "link.onnxtxt")
    (tmp_path / "again.onnxtxt").write_text(NEGATION)
    before = {name: contents(out / name) for name in names[1:]}

    result = cli("export", *(f"{name}.onnxtxt" for name in names), "--out", out, json=True)
    assert result.returncode == 2
    assert [each["path"] for each in result.json["errors"]] == [f"{name}.onnxtxt" for name in names[1:]]
    assert "test.cc would be replaced" in result.stderr
    assert {name: contents(out / name) for name in names[1:]} == before
    assert sorted(path.name for path in (out / "again/test_data_set_0").iterdir()) == ["input_0.pb", "output_0.pb"]
    assert "Neg" in (out / "again/test.cc").read_text() and (out / "again/notes.txt").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_stages_no_reproducer_of_a_crash(cli, corpus, tmp_path):
    project = tmp_path / "project"
    (project / "shared").mkdir(parents=True)
    (project / "shared/notes.txt").write_text("mine")
    (project / "shared/.gitignore").write_text("*.log\n")
    # It no longer crashes this runtime, but its file says that it crashed another.
    case = json.loads((corpus / "founding/mask-kernel-rank.json").read_text())
    for name in ("alone", "shared"):
        (tmp_path / f"{name}.json").write_text(json.dumps(case | {"finding": {"verdict": "crash", "signature": ""}}))
    assert cli("export", "alone.json", "shared.json", "--out", project).returncode == 0
    for command in (["init", "-q"], ["add", "-A"]):
        subprocess.run(["git", *command], cwd=project, check=True)
    staged = subprocess.check_output(["git", "ls-files"], cwd=project, text=True).split()
    assert staged == ["shared/.gitignore", "shared/notes.txt"]
    assert (project / "shared/.gitignore").read_text().startswith("*.log\n")
    modes = [stat.S_IMODE((project / name).stat().st_mode) for name in ("alone", "alone/test.cc", "shared/test.cc")]
    assert modes == [0o700, 0o600, 0o600]
