"""Campaigns under signals, a full disk, and on a Dask cluster over loopback."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from conftest import OLD_RELEASE
from waiting import until

from onnxfuzz.processes import end_children
from onnxfuzz.store.casefile import read_case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="written for Linux's signals and limits")
RUN = ("run", "--ops", "OneHot,MaxpoolWithMask", "--no-guidance", "--seed", "1")
RELU = '<ir_version: 9, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'


def findings_in(tmp_path):
    return set((tmp_path / "onnxfuzz-out" / "findings").glob("*.json"))


def descendant(campaign, depth):
    process = psutil.Process(campaign.pid)
    for _ in range(depth):
        process = process.children()[0]
    return process


def test_ctrl_c_gives_a_summary(processes, tmp_path):
    campaign = processes.start("onnxfuzz", *RUN, "--time", "1h", "--runtime", OLD_RELEASE)
    until(lambda: findings_in(tmp_path))
    campaign.send_signal(signal.SIGINT)
    assert campaign.wait(60) == 1
    assert "Interrupted after" in (tmp_path / "onnxfuzz.log").read_text()
    until(lambda: not processes.alive())


@pytest.mark.parametrize("depth", [1, 2], ids=["job", "supervisor"])
def test_ctrl_c_does_not_wait_for_a_process_that_ignores_it(processes, tmp_path, depth):
    campaign = processes.start("onnxfuzz", "run", "--ops", "Relu", "--no-guidance", "--time", "1h", "--jobs", 1)
    until(lambda: " cases" in (tmp_path / "onnxfuzz.log").read_text())
    descendant(campaign, depth).suspend()
    campaign.send_signal(signal.SIGINT)
    campaign.wait(60)
    assert "Interrupted after" in (tmp_path / "onnxfuzz.log").read_text()
    until(lambda: not processes.alive())


def test_a_child_that_misses_a_signal_is_asked_again():
    script = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)))
print(flush=True)
for _ in range(6000):
    time.sleep(0.01)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        end_children([child], lambda each: each.poll() is None, grace_seconds=30)
    assert child.returncode == 7


def test_killing_any_process_loses_nothing_and_leaves_nothing(processes, cli, tmp_path):
    campaign = processes.start("onnxfuzz", *RUN, "--time", "1h", "--jobs", 1, "--runtime", OLD_RELEASE)

    def kill_at(depth):
        with suppress(psutil.Error, IndexError):
            descendant(campaign, depth).kill()
            return True

    # An executor, its supervisor, the job, and then the coordinator.
    for depth in (3, 2, 1, 0):
        before = len(findings_in(tmp_path))
        until(lambda before=before: len(findings_in(tmp_path)) > before)
        until(lambda depth=depth: kill_at(depth))
    campaign.wait()
    until(lambda: not processes.alive())
    stored = {read_case(path).finding["signature"] for path in findings_in(tmp_path)}
    resumed = cli(*RUN, "--cases", 1, "--runtime", OLD_RELEASE, json=True)
    assert stored <= {finding["signature"] for finding in resumed.json["findings"]}


def endless_model(path):
    """Forty functions, each of which calls the one before it twice."""
    imports = 'opset_import: ["" : 17, "local" : 1]'
    bodies = ["b = Relu(a)", *(f"t = local.f{index}(a) b = local.f{index}(t)" for index in range(40))]
    functions = [f'<domain: "local", {imports}> f{index} (a) => (b) {{ {body} }}' for index, body in enumerate(bodies)]
    graph = f"<ir_version: 9, {imports}> g (float[1] x) => (float[1] y) {{ y = local.f40(x) }}"
    path.write_text("\n".join([graph, *functions]))
    return path


@pytest.mark.slow
def test_functions_that_expand_without_end_cost_one_case_and_the_replay_goes_on(cli, tmp_path):
    (tmp_path / "good.onnxtxt").write_text(RELU)
    result = cli("replay", endless_model(tmp_path / "endless.onnxtxt"), "good.onnxtxt")
    assert "Replayed 2 " in result.stdout and "1 match" in result.stdout and not result.stderr


def test_a_model_reader_does_not_outlive_its_parent(processes, tmp_path):
    (tmp_path / "good.onnxtxt").write_text(RELU)
    (tmp_path / "reading.py").write_text("""
import os, pathlib
from onnxfuzz.store.model_files import ModelReader
reader = ModelReader()
reader.read(pathlib.Path("good.onnxtxt"))
os._exit(7)
""")
    assert processes.start("reading").wait(120) == 7
    until(lambda: not processes.alive())


def test_a_full_disk_is_a_clear_error_and_leaves_no_half_file(cli, tmp_path, old_harness):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    # Under this limit Python would store cut-off bytecode, which breaks later imports.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    result = cli(*RUN, "--cases", 2000, "--runtime", OLD_RELEASE, preexec_fn=fill_disk, env=env)
    assert result.returncode == 2
    assert "Cannot write" in result.stderr and "Traceback" not in result.stderr
    assert not list((tmp_path / "onnxfuzz-out" / "findings").iterdir())


@pytest.mark.slow
def test_two_campaigns_share_a_folder(processes, tmp_path):
    both = [processes.start("onnxfuzz", *RUN, "--cases", 800, "--jobs", 1, "--runtime", OLD_RELEASE) for _ in range(2)]
    assert [each.wait(120) for each in both] == [1, 1]
    assert all(read_case(path).finding for path in findings_in(tmp_path))
    assert json.loads((tmp_path / "onnxfuzz-out" / "campaign.json").read_text())["cases"] == 800


@pytest.fixture
def scheduler(processes, tmp_path):
    """Its address, and the command for a worker."""
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    file = tmp_path / "scheduler.json"
    processes.start("dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", file)
    address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
    return address, ("dask", "worker", address, *loopback, "--nthreads", 1, "--no-nanny")


def test_a_cluster_that_judges_nothing_does_not_pass(processes, scheduler, cli, tmp_path):
    address, worker = scheduler
    arguments = ("run", "--ops", "Relu", "--no-guidance", "--cluster", address)
    alone = cli(*arguments, "--time", "0.3s", json=True)
    assert (alone.returncode, alone.json["reasons"]) == (2, ["No case was judged."])
    lacking = tmp_path / "lacking"
    lacking.mkdir()
    (lacking / "onnxfuzz.py").write_text("raise ModuleNotFoundError(\"No module named 'onnxfuzz'\")")
    processes.start(*worker, cwd=lacking, PYTHONPATH=str(lacking))
    until(lambda: "Registered to" in (tmp_path / "dask.log").read_text())
    refused = cli(*arguments, "--cases", 100)
    assert refused.returncode == 2 and "cannot import onnxfuzz" in refused.stderr


@pytest.mark.slow
def test_a_cluster_refuses_another_version_and_survives_a_lost_worker(processes, scheduler, cli, tmp_path, old_harness):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    address, worker = scheduler
    doomed = processes.start(*worker, cwd=elsewhere)
    processes.start(*worker, cwd=elsewhere)
    processes.start(*worker, cwd=elsewhere, PYTHONPATH=old_harness.runtime.site)
    until(lambda: (tmp_path / "dask.log").read_text().count("Registered to") == 3)
    arguments = (*RUN, "--cases", 3000)
    campaign = processes.start("onnxfuzz", *arguments, "--cluster", address, "--json", "cluster.json")
    until(lambda: findings_in(tmp_path))
    doomed.kill()
    assert campaign.wait(240) == 1
    assert f"it has onnxruntime {OLD_RELEASE}" in (tmp_path / "onnxfuzz.log").read_text()
    remote = json.loads((tmp_path / "cluster.json").read_text())
    local = cli(*arguments, "--out", "local", json=True).json
    assert remote["operators"] == local["operators"]
    assert [each["id"] for each in remote["findings"]] == [each["id"] for each in local["findings"]]
    assert not list(elsewhere.rglob("*.json"))
