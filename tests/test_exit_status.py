"""Status 0 means that the work was done and that nothing counts against it."""

import importlib.util
import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from building import floats, one_node
from conftest import OLD_RELEASE
from waiting import until

from onnxfuzz.cli.common import parse_duration
from onnxfuzz.store.casefile import case_text, read_case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="written for Linux's signals")
QUICK = ("run", "--no-guidance", "--seed", 1, "--jobs", 1)
# Its first case fails. Triage then waits, for as long as the file `stall` exists, where a test can catch it.
STALLING = """
import os, pathlib, time
from hypothesis_onnx.declaration import declarations, declare
from onnxfuzz.campaign.job import Job

declare("com.example::Unused", lambda draw: None)
declarations()["Neg"].reference = lambda call: call[0] * 0 + 1
triage = Job.triage

def stalling(self, inquiry):
    while os.path.exists("stall"):
        pathlib.Path(f"triaging-{os.getpid()}").touch()
        time.sleep(0.02)
    return triage(self, inquiry)

Job.triage = stalling
"""
LACKING = """
class Adapter:
    name, version = "lacking", "1"

    def __init__(self, options):
        pass

    def load(self, model):
        raise NotImplementedError

    run = load
"""


@pytest.mark.parametrize("ending", ["signal", "killed jobs"])
def test_a_failure_whose_triage_is_cut_short_is_kept_and_finished_later(processes, cli, tmp_path, ending):
    (tmp_path / "planted.py").write_text(STALLING)
    (tmp_path / "stall").touch()
    arguments = (*QUICK, "--ops", "Neg", "--declare", "planted.py")
    campaign = processes.start("onnxfuzz", *arguments, "--cases", 4, "--json", "first.json")
    until(lambda: list(tmp_path.glob("triaging-*")))
    if ending == "signal":
        campaign.send_signal(signal.SIGTERM)

    def has_ended():
        for mark in tmp_path.glob("triaging-*") if ending == "killed jobs" else ():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(mark.name.partition("-")[2])).kill()
            mark.unlink()
        return campaign.poll() is not None

    until(has_ended)
    first, kept = json.loads((tmp_path / "first.json").read_text()), tmp_path / "onnxfuzz-out" / "unconfirmed"
    assert campaign.returncode == first["status"] == 2
    assert first["unconfirmed"] == len(list(kept.iterdir())) > 0
    assert "No findings" not in (tmp_path / "onnxfuzz.log").read_text()
    (tmp_path / "stall").unlink()
    resumed = cli(*arguments, "--time", "0.000001", json=True)
    assert (resumed.returncode, resumed.json["cases"]) == (1, 0)
    assert resumed.json["findings"][0]["signature"] == "Neg: wrong-result: values" and not list(kept.iterdir())


def test_a_run_that_judges_nothing_does_not_pass(cli):
    result = cli(*QUICK, "--ops", "Neg", "--time", "0.000001", "--markdown", "/dev/stdout", json=True)
    assert (result.returncode, result.json["reasons"]) == (2, ["No case was judged."])
    assert "No findings" not in result.stdout and "✅" not in result.stdout


def test_a_runtime_that_lacks_what_was_asked_for_does_not_pass(cli, tmp_path):
    (tmp_path / "lacking.py").write_text(LACKING)
    (tmp_path / "case.json").write_text(case_text(one_node("Abs", floats(1))))
    run = cli(*QUICK, "--ops", "Neg", "--cases", 20, "--provider", "lacking.py", json=True)
    assert (run.returncode, run.json["reasons"]) == (2, ["The runtime ran no case of Neg."])
    assert cli("replay", "case.json", "--provider", "lacking.py").returncode == 2


def test_a_fault_of_the_harness_does_not_pass(cli, tmp_path):
    (tmp_path / "planted.py").write_text(STALLING.replace("call[0] * 0 + 1", "1 / 0"))
    (tmp_path / "case.json").write_text(case_text(one_node("Neg", floats(1))))
    assert cli(*QUICK, "--ops", "Neg", "--cases", 20, "--declare", "planted.py").returncode == 2
    assert cli("replay", "case.json", "--declare", "planted.py").returncode == 2


RAISING = """
from onnxfuzz.triage.shrink import Shrinker
Shrinker.shrink = lambda _: 1 / 0
"""
LOOPING = """
import signal
from onnxfuzz.triage.shrink import Shrinker

def loop(_):
    signal.setitimer(signal.ITIMER_VIRTUAL, signal.getitimer(signal.ITIMER_VIRTUAL)[0] / 1000)  # to be over sooner
    while True:
        pass

Shrinker.shrink = loop
"""


@pytest.mark.parametrize("fault", [RAISING, LOOPING], ids=["raising", "looping"])
def test_a_fault_in_triage_keeps_the_failure_and_the_summary(cli, tmp_path, fault):
    (tmp_path / "planted.py").write_text(STALLING + fault)
    result = cli(*QUICK, "--ops", "Neg", "--cases", 2, "--declare", "planted.py", json=True)
    assert result.returncode == 2 and ("ZeroDivisionError" in str(result.json["faults"])) == (fault is RAISING)
    assert result.json["unconfirmed"] == len(list((tmp_path / "onnxfuzz-out/unconfirmed").iterdir())) > 0
    assert "were not confirmed" in str(result.json["reasons"])


def test_a_stored_finding_is_not_fixed_by_a_fault_in_triage(cli, tmp_path):
    arguments = (*QUICK, "--ops", "Neg", "--declare", "planted.py")
    (tmp_path / "planted.py").write_text(STALLING)
    assert cli(*arguments, "--cases", 2).returncode == 1
    (tmp_path / "planted.py").write_text(STALLING + RAISING)
    again = cli(*arguments, "--time", "0.000001", json=True)
    assert again.returncode == 2 and not again.json["fixed"]


def test_a_closed_pipe_loses_nothing_and_changes_no_status(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "onnxfuzz", *map(str, QUICK), "--ops", "Neg", "--cases", "50", "--json", "r.json"]
    assert subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=writing, timeout=120).returncode == 0
    os.close(writing)
    assert all(
        (tmp_path / name).exists() for name in ("r.json", "onnxfuzz-out/campaign.json", "onnxfuzz-out/report.html")
    )


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="Atheris has no wheel here")
@pytest.mark.parametrize(("operator", "status"), [("OneHot", 1), ("Neg", 0)])
def test_libfuzzer_that_keeps_going_ends_with_its_verdict(tmp_path, operator, status):
    command = [sys.executable, "-m", "onnxfuzz.cli.libfuzzer_target", "--ops", operator, "--runtime", OLD_RELEASE]
    result = subprocess.run([*command, "--keep-going", "-runs=40", "-seed=1"], cwd=tmp_path, capture_output=True)
    assert result.returncode == status
    assert [each.name for each in tmp_path.iterdir()] == ["onnxfuzz-out"]


def test_a_folder_that_is_in_use_keeps_its_files_and_leaks_none_of_ours(cli, corpus, tmp_path):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    git("init")
    (tmp_path / ".gitignore").write_text("*.o")
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "findings").mkdir()
    document = json.loads((corpus / "founding" / "onehot-empty-prefix.json").read_text())
    document["note"] = document["finding"]["ticket"] = "see my notes"
    (tmp_path / "findings" / "old.json").write_text(json.dumps(document))
    assert cli(*QUICK, "--ops", "OneHot", "--cases", 60, "--runtime", OLD_RELEASE, "--out", ".").returncode == 1
    git("add", "-A")
    assert git("ls-files").split() == [".gitignore", "mine.txt"]
    assert (tmp_path / ".gitignore").read_text().startswith("*.o\n")
    _, record, notes = read_case(tmp_path / "findings" / "old.json")
    assert record["ticket"] == notes["note"] == "see my notes" and record["frames"]
    ours = [*(tmp_path / "findings").iterdir(), tmp_path / "campaign.json", tmp_path / "report.html"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in ours} == {0o600}


def test_a_users_model_is_not_copied_for_its_coverage(cli, tmp_path):
    model = '<ir_version: 9, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) <float[1] w = {7.125}>'
    (tmp_path / "model.onnxtxt").write_text(model + "{ a = Mul(x, w) y = Relu(a) }")
    result = cli("run", "--model", "model.onnxtxt", "--cases", 60, "--seed", 1, "--jobs", 1, json=True)
    assert result.json["cases"] and not list((tmp_path / "onnxfuzz-out" / "coverage").iterdir())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1h30m", 5400), ("30sec", 30), ("1d", 86400), ("2 Hours 5 min", 7500), ("90", 90), (".5s", 0.5)],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["1h30", "soon", "0s", "-5m", "1,5h", "1e3"])
def test_a_duration_that_is_not_clear_is_refused(text):
    with pytest.raises(Exception, match="not a positive amount"):
        parse_duration(text)
