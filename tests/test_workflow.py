"""The workflow for users' repositories: its shell steps run here as they are written."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from test_campaign import COVERAGE

PATH = Path(__file__).parents[1] / "examples" / "github-actions" / "onnxfuzz.yml"
WORKFLOW = yaml.safe_load(PATH.read_text())
KEY = "0123456789abcdef" * 2


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def run_step(job, name, folder, **variables):
    script = next(step["run"] for step in WORKFLOW["jobs"][job]["steps"] if step.get("name") == name)
    environment = {
        **os.environ,
        **{key: str(value) for key, value in WORKFLOW["env"].items()},
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        **variables,
    }
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


@needs("actionlint")
def test_actionlint_accepts_it():
    result = subprocess.run(["actionlint", PATH], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_only_the_encrypted_file_is_cached_or_uploaded():
    steps = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
    assert {step["with"]["path"] for step in steps if "path" in step.get("with", {})} == {"campaign.tar.gpg"}


@pytest.mark.slow
def test_a_failing_gate_publishes_no_reproducer(tmp_path):
    # The old release crashes, and the step has no way to name one.
    shim = tmp_path / "bin" / "onnxfuzz"
    shim.parent.mkdir()
    shim.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m onnxfuzz "$@" --runtime 1.24.4 --jobs 1\n')
    shim.chmod(0o755)
    path = f"{shim.parent}{os.pathsep}{os.environ['PATH']}"
    result = run_step(
        "gate", "Fuzz", tmp_path, OPS="MaxpoolWithMask", GATE_CASES="400", AGAINST=sys.executable, PATH=path
    )
    assert result.returncode == 1 and "MaxpoolWithMask: out-of-bounds" in result.stdout
    summary = (tmp_path / "summary.md").read_text()
    assert "out-of-bounds" in summary
    assert "kernel_shape=" not in result.stdout + result.stderr + summary


@needs("git")
@COVERAGE
def test_a_pull_request_is_reviewed_where_it_changes_the_runtime(tmp_path):
    source = tmp_path / "onnxruntime/core/providers/cpu/ml/normalizer.cc"
    source.parent.mkdir(parents=True)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for text in ("before\n", "after\n"):
        source.write_text(text)
        for command in (["init"], ["add", "."], ["commit", "-m", text]):
            subprocess.run([*git, *command], check=True, capture_output=True)
    result = run_step("gate", "Review the change", tmp_path, AGAINST=sys.executable, REVIEW_TIME="4s")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "normalizer.cc" in (tmp_path / "summary.md").read_text()


@needs("gpg")
def test_the_campaign_is_kept_for_those_who_have_the_key(tmp_path):
    finding = tmp_path / "onnxfuzz-out" / "findings" / "secret.json"
    finding.parent.mkdir(parents=True)
    finding.write_text("reproducer")
    # The path of gpg's socket must be short. Its agent ends when the folder goes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:

        def step(name, key):
            return run_step("nightly", name, tmp_path, KEY=key, GNUPGHOME=home)

        assert step("Decrypt the last campaign", "").returncode == 1
        assert step("Decrypt the last campaign", KEY).returncode == 0
        assert step("Encrypt the campaign", KEY).returncode == 0
        shutil.rmtree(tmp_path / "onnxfuzz-out")
        assert step("Decrypt the last campaign", KEY[::-1]).returncode == 1
        assert not finding.exists()
        assert step("Decrypt the last campaign", KEY).returncode == 0
    assert finding.read_text() == "reproducer"
