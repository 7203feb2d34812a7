"""The plugin, as another repository uses it."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from onnxfuzz.store.baseline import Baseline, Entry
from onnxfuzz.store.casefile import read_case

OLD = ("--onnxfuzz-runtime", "1.24.4")
CRASH = "com.microsoft::MaxpoolWithMask: crash: kernel-rank"
PROPERTIES = """
from hypothesis import settings
from onnxfuzz.testing import property_tests

settings.register_profile("short", derandomize=True, max_examples=10, phases=["generate", "shrink"])
settings.load_profile("short")
test_sound = property_tests("Relu")
test_defective = property_tests("OneHot", settings=settings(max_examples=3000, report_multiple_bugs=False))
"""
CORPUS = """
from onnxfuzz.testing import corpus_tests

test_corpus = corpus_tests("cases")
"""


@pytest.fixture
def run_pytest(tmp_path):
    """The result has `.outcomes`: for each test's name, `passed`, `failure`, `error` or `skipped`."""

    def run(source, *arguments):
        (tmp_path / "test_theirs.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "--junitxml", "junit.xml", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        tests = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
        result.outcomes = {test.get("name"): next((each.tag for each in test), "passed") for test in tests}
        return result

    return run


@pytest.fixture
def cases(corpus, tmp_path):
    (tmp_path / "cases").mkdir()
    for name, copy in (("mask-kernel-rank", "crash"), ("onehot-depth-one", "sound")):
        shutil.copy(corpus / "founding" / f"{name}.json", tmp_path / "cases" / f"{copy}.json")
    return tmp_path / "cases"


def test_nothing_heavy_is_imported_for_those_who_do_not_use_it(run_pytest):
    source = """
import sys

def test_imports():
    ours = {name for name in sys.modules if name.startswith(("onnx", "hypothesis_onnx", "numpy"))}
    assert ours == {"onnxfuzz", "onnxfuzz.pytest_plugin"}
"""
    assert run_pytest(source).outcomes == {"test_imports": "passed"}


@pytest.mark.slow
def test_a_failing_property_is_stored_and_replays_under_xdist(run_pytest, cli, tmp_path):
    result = run_pytest(PROPERTIES, *OLD, "-n", "2")
    assert result.outcomes == {"test_defective[OneHot]": "failure", "test_sound[Relu]": "passed"}
    stored = {str(path): read_case(path).finding for path in tmp_path.glob("onnxfuzz-out/findings/*.json")}
    assert stored and all(f"onnxfuzz replay {path} --runtime 1.24.4" in result.stdout for path in stored)
    replayed = cli("replay", *stored, "--runtime", "1.24.4", json=True).json["results"]
    assert [each["signature"] for each in replayed] == [finding["signature"] for finding in stored.values()]


def test_a_native_crash_fails_one_test_and_quiet_does_not_tell_how(run_pytest, cases, tmp_path):
    (cases / "cut.json").write_text('{"onnxfuzz_case": 1, "nod')
    result = run_pytest(CORPUS, *OLD, "--onnxfuzz-quiet")
    assert result.outcomes == {
        "test_corpus[crash.json]": "failure",
        "test_corpus[cut.json]": "failure",
        "test_corpus[sound.json]": "passed",
    }
    assert "MaxpoolWithMask: crash" in result.stdout
    published = result.stdout + (tmp_path / "junit.xml").read_text()
    assert "kernel_shape" not in published and "kernel-rank" not in published


def test_an_accepted_finding_is_an_expected_failure(run_pytest, cases, tmp_path):
    Baseline([Entry(CRASH, "fixed upstream")]).write(tmp_path / "known.json")
    (tmp_path / "pytest.ini").write_text("[pytest]\nonnxfuzz_runtime = 1.24.4\nonnxfuzz_baseline = known.json\n")
    result = run_pytest(CORPUS, "-rx")
    assert result.returncode == 0 and "1 passed, 1 xfailed" in result.stdout
    assert "fixed upstream" in result.stdout


def test_a_reference_that_raises_fails_the_test(run_pytest):
    source = """
from hypothesis import given, settings, strategies as st
from hypothesis_onnx.declaration import declarations

declarations()["Relu"].reference = lambda call: 1 / 0

@settings(deadline=None, derandomize=True, phases=["generate"])
@given(data=st.data())
def test_relu(onnxfuzz, data):
    onnxfuzz.check(data.draw(onnxfuzz.cases("Relu", mutated=False)))
"""
    result = run_pytest(source)
    assert result.outcomes == {"test_relu": "failure"} and "ZeroDivisionError" in result.stdout


@pytest.mark.slow
def test_the_first_example_of_the_docs_passes_once_its_findings_are_accepted(run_pytest, cli):
    page = (Path(__file__).parents[1] / "docs" / "pytest.md").read_text()
    source = page.partition("```python\n")[2].partition("```")[0]
    # A hundred examples need not meet a defect.
    runs = (run_pytest(source, *OLD, "-k", "not MaxPool", f"--hypothesis-seed={seed}") for seed in range(10))
    first = next(run for run in runs if run.returncode)
    assert first.outcomes == {"test_corpus[empty]": "skipped", "test_operators[OneHot]": "failure"}
    assert cli("baseline", "accept", "--reason", "reported upstream").returncode == 0
    second = next(runs)
    assert second.returncode == 0, second.stdout
