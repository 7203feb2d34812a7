"""What is left where Linux's facilities are missing. They are taken away from the worker to simulate that."""

import os
import platform

import pytest
from conftest import OLD_RELEASE

IN_WORKER = """
import os, signal, sys
if sys.orig_argv[1:2] and sys.orig_argv[1].endswith("launch.py") and len(sys.orig_argv) == 3:
    sys.path.insert(0, sys.orig_argv[2])
    import ctypes, numpy, onnxruntime
"""
LIKE_MACOS = '    sys.platform = "darwin"\n'
LIKE_WINDOWS = '    sys.platform = "win32"\n    del os.fork, signal.setitimer\n'
NO_PTRACE = "    ctypes.CDLL.ptrace = ctypes.CFUNCTYPE(ctypes.c_long)(lambda: -1)\n"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the crash is a division by zero")


def environment(tmp_path, lack):
    (tmp_path / "sitecustomize.py").write_text(IN_WORKER + lack)
    return {**os.environ, "PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("lack", [LIKE_MACOS, LIKE_WINDOWS])
def test_a_crash_still_costs_one_case(cli, tmp_path, corpus, lack):
    names = ("onehot-empty-prefix", "onehot-depth-one", "mask-second-channel")
    paths = [corpus / "founding" / f"{name}.json" for name in names]
    result = cli("replay", *paths, "--runtime", OLD_RELEASE, json=True, env=environment(tmp_path, lack))
    assert [each["verdict"] for each in result.json["results"]] == ["crash", "match", "wrong-result"]


def test_without_ptrace_a_campaign_runs_unguided_and_says_so_once(cli, tmp_path):
    arguments = ("run", "--ops", "OneHot", "--cases", 500, "--seed", 1, "--runtime", OLD_RELEASE)
    result = cli(*arguments, json=True, env=environment(tmp_path, NO_PTRACE))
    assert result.stderr.count("without coverage: this system forbids ptrace") == 1
    assert result.json["blocks"] == 0 and result.json["verdicts"]["crash"]
    assert result.json["checks"] == {"guard_pages": True, "coverage": False, "stacks": False}
