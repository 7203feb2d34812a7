"""A gate fails for what is new, and only for that."""

import json
import sys

import pytest
from conftest import OLD_RELEASE

from onnxfuzz.store.baseline import Baseline, Entry

FILE = "onnxfuzz-baseline.json"
GATE = ("run", "--no-guidance", "--seed", 1, "--jobs", 1)
POOL_VALUES = "AveragePool: wrong-result: values"
# Stands for a build of one's own, which no release can speak for.
BUILD = """
import numpy as np, onnx, os
from onnx.reference import ReferenceEvaluator

class Adapter:
    name, version = "build", "1.0"

    def __init__(self, options):
        self.broken = [np.dtype(name) for name in os.environ["BROKEN"].split()]

    def load(self, model):
        return ReferenceEvaluator(onnx.load_from_string(model))

    def run(self, loaded, feeds):
        return [np.asarray(each + 1) if each.dtype in self.broken else each for each in loaded.run(None, feeds)]
"""


def test_against_the_same_runtime_its_old_defects_do_not_fail(cli):
    result = cli(*GATE, "--ops", "MaxpoolWithMask", "--cases", 300, "--against", sys.executable, json=True)
    assert result.json["findings"] and result.returncode == 0
    assert cli("replay", "--against", sys.executable).returncode == 0 and cli("replay").returncode == 1


def test_against_a_runtime_that_is_free_of_a_defect_it_fails(cli, corpus):
    case = corpus / "public" / "averagepool-end-pad-divisor.json"
    assert cli("replay", case, "--runtime", OLD_RELEASE, "--against", sys.executable).returncode == 1
    assert cli("replay", case, "--against", OLD_RELEASE).returncode == 0


@pytest.mark.parametrize(("releases", "status"), [((), 1), (("installed",), 1), ((OLD_RELEASE,), 0)])
def test_a_baseline_accepts_no_failure_that_its_runtime_did_not_have(cli, corpus, tmp_path, harness, releases, status):
    releases = tuple(harness.runtime.version if each == "installed" else each for each in releases)
    Baseline([Entry(POOL_VALUES, "SAME padding", releases)]).write(tmp_path / FILE)
    case = corpus / "public" / "averagepool-end-pad-divisor.json"
    assert cli("replay", case, "--runtime", OLD_RELEASE, "--baseline", FILE).returncode == status


def test_entries_of_format_1_can_be_pinned_to_their_release(cli, corpus, tmp_path):
    entries = [{"signature": POOL_VALUES, "reason": "old"}]
    (tmp_path / FILE).write_text(json.dumps({"onnxfuzz_baseline": 1, "accepted": entries}))
    assert cli("baseline", "pin", OLD_RELEASE).returncode == 0
    assert Baseline.read(tmp_path / FILE).entries == [Entry(POOL_VALUES, "old", (OLD_RELEASE,))]


@pytest.mark.slow
def test_an_accepted_defect_hides_no_new_one_in_a_campaign(cli, tmp_path):
    run = (*GATE, "--ops", "ai.onnx::AveragePool", "--cases", 600)
    assert cli(*run).returncode == 1
    cli("baseline", "accept", "onnxfuzz-out", "--signature", POOL_VALUES, "--reason", "known")
    assert cli(*run, "--baseline", FILE, "--out", "same").returncode == 0
    old = cli(*run, "--baseline", FILE, "--out", "old", "--runtime", OLD_RELEASE, json=True).json["findings"]
    assert any(each["regressed"] and not each["accepted"] for each in old if each["signature"] == POOL_VALUES)
    accepted = [each["path"] for each in old if each["accepted"]]
    assert all("signature" in each for each in cli("replay", *accepted, json=True).json["results"])


@pytest.mark.slow
def test_where_no_release_can_be_asked_a_baseline_accepts_only_its_own_defects(cli, tmp_path, monkeypatch):
    (tmp_path / "build.py").write_text(BUILD)

    def gate(broken, *arguments):
        monkeypatch.setenv("BROKEN", broken)
        return cli(*GATE, "--ops", "Neg", "--cases", 150, "--provider", "build.py", *arguments).returncode

    assert gate("float64") == 1
    cli("baseline", "accept", "--reason", "known")
    assert gate("float64", "--baseline", FILE, "--out", "same") == 0
    assert gate("float64 int32", "--baseline", FILE, "--out", "worse") == 1
