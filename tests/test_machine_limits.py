"""The machine's limits, a damaged cache and pip's settings never pass for the runtime's doing."""

import os
import socket
import sys
import zipfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from building import one_node
from conftest import OLD_RELEASE

from hypothesis_onnx.case import Settings
from onnxfuzz.harness import Harness
from onnxfuzz.processes import CORES
from onnxfuzz.runtime.cache import cached
from onnxfuzz.store.casefile import case_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
resource = pytest.importorskip("resource")

# Root has no limit on processes. A worker changes user once it has imported everything, before it forks for cases.
AS_NOBODY = """
import ctypes, gc, os, resource, sys
def become_nobody():
    if gc.get_freeze_count() and not os.getuid():
        resource.setrlimit(resource.RLIMIT_NPROC, (40, 40))
        os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 1)  # or it could not trace its own child
if sys.orig_argv[1].endswith("launch.py"):
    os.register_at_fork(before=become_nobody)
"""


def relu(folder, threads):
    path = folder / f"relu-{threads}.json"
    path.write_text(case_text(replace(one_node("Relu", np.float32([1, -1])), settings=Settings(threads=threads))))
    return path


def limited(**limits):
    def apply():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return apply


@pytest.mark.parametrize("limits", [{"AS": 4 << 30, "STACK": 128 << 10}, {"AS": 64 << 30, "STACK": 1 << 30}])
def test_verdicts_are_the_same_under_limits(cli, tmp_path, corpus, limits):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] in range(limits["STACK"]):
        pytest.skip("this machine allows no such stack")
    paths = [corpus / "founding" / "mask-spatial-mismatch.json", *(relu(tmp_path, threads) for threads in (34, 64, 1))]
    result = cli("replay", *paths, "--runtime", OLD_RELEASE, json=True, preexec_fn=limited(**limits))
    assert [each["verdict"] for each in result.json["results"]] == ["out-of-bounds", "match", "match", "match"]


def test_less_memory_than_a_case_may_need_is_an_error(cli, tmp_path):
    result = cli("replay", relu(tmp_path, 1), "--memory", "4G", preexec_fn=limited(AS=4 << 30))
    assert result.returncode == 2
    assert "ulimit -v" in result.stderr


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="it takes a user with few other processes")
def test_a_thread_that_the_machine_refuses_is_no_finding(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_NOBODY)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    result = cli("replay", relu(tmp_path, 2), relu(tmp_path, 64), env={**os.environ, "PYTHONPATH": path})
    assert result.returncode == 2
    assert "allows no more processes or threads" in result.stderr
    assert result.stdout.split()[0] == "match"


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:8], lambda data: bytes(len(data))])
def test_a_damaged_cache_file_is_made_again(tmp_path, damage):
    path, content = tmp_path / "file", bytes(range(16))
    cached(path, lambda: content)
    assert cached(path, lambda: b"not needed") == content
    path.write_bytes(damage(path.read_bytes()))
    assert cached(path, lambda: b"made again") == b"made again"


def test_a_command_gets_past_an_empty_cache_file(cli, tmp_path, harness):
    name = harness.runtime.build.cache_path("json").name
    (tmp_path / "cache" / "builds").mkdir(parents=True)
    (tmp_path / "cache" / "builds" / name).touch()
    result = cli("replay", relu(tmp_path, 1), env={**os.environ, "ONNXFUZZ_CACHE": str(tmp_path / "cache")})
    assert result.returncode == 0
    assert (tmp_path / "cache" / "builds" / name).stat().st_size


def with_index(tmp_path, url, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    own = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url, "ONNXFUZZ_CACHE": str(tmp_path / "cache")}
    return {**inherited, **own, "no_proxy": "*", **settings}


def publish(index, name, *versions):
    """Wheels with one file, which is enough to see what gets installed."""
    (index / name).mkdir(parents=True)
    for version in versions:
        record = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(index / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", "pass")
            wheel.writestr(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{record}/RECORD", f"{name}/__init__.py,,4\n")
    links = "".join(f'<a href="{each.name}">x</a>' for each in (index / name).iterdir())
    (index / name / "index.html").write_text(links)


def test_the_newest_of_a_series_is_installed_whatever_pip_is_set_to_and_mended(cli, tmp_path):
    publish(tmp_path / "index", "onnxruntime", "1.24.1", "1.24.9", "1.24.10", "1.25.0")
    publish(tmp_path / "index", "numpy", "2.0.0")
    (tmp_path / "pins.txt").write_text("onnxruntime==1.25.0\nnumpy==1.0\n")
    settings = {"PIP_USER": "1", "PIP_QUIET": "2", "PIP_CONSTRAINT": str(tmp_path / "pins.txt"), "PIP_PREFIX": "x"}
    environment = with_index(tmp_path, (tmp_path / "index").as_uri(), **settings)
    for _ in range(2):
        result = cli("replay", relu(tmp_path, 1), "--runtime", "1.24", env=environment)
        installed = list(tmp_path.glob("cache/runtimes/1.24.10-*/onnxruntime/__init__.py"))
        assert [each.read_text() for each in installed] == ["pass"], result.stderr
        installed[0].write_text("")


@pytest.mark.parametrize("release", ["1.24", "1.24.4"])
def test_an_unreachable_index_is_named(cli, tmp_path, release):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = with_index(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        result = cli("replay", relu(tmp_path, 1), "--runtime", release, env=environment)
    assert result.returncode == 2
    assert "cannot reach its package index" in " ".join(result.stderr.split())


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_the_threads_of_a_case_get_every_core_though_its_job_keeps_to_one():
    case = one_node("Relu", np.zeros(4, np.float32))
    os.sched_setaffinity(0, CORES[:1])
    try:
        with Harness() as harness:
            allowed = []
            for threads in (2, 1):
                harness.outcome(replace(case, settings=case.settings._replace(threads=threads)))
                (executor,) = psutil.Process(harness.worker.first._process.pid).children()
                allowed.append(executor.cpu_affinity())
    finally:
        os.sched_setaffinity(0, CORES)
    assert allowed == [CORES, CORES[:1]]
