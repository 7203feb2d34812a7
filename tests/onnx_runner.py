"""Runs test folders under ONNX's checker and backend runner, each in a child process. Prints how each ended, as JSON.

python onnx_runner.py FOLDER...
"""

import json
import os
import signal
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Without this, onnxruntime's backend skips every model that uses one of its own domains.
os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"

import onnx
import onnxruntime.backend
from onnx.backend.test import loader, runner


def outcome(folder):
    try:
        onnx.checker.check_model(folder / "model.onnx", full_check=False)
    except onnx.checker.ValidationError as error:
        return f"fails the checker: {error}"
    with tempfile.TemporaryDirectory() as data:
        Path(data, "simple").mkdir()
        Path(data, "simple", "test_export").symlink_to(folder.resolve())
        # The runner has no option for other tests than those that come with onnx.
        found = loader.load_model_tests(data, "simple")
        with mock.patch.object(runner, "load_model_tests", lambda kind: found * (kind == "simple")):
            test = runner.Runner(onnxruntime.backend).tests("test_export_cpu")
        try:
            test.debug()
        except unittest.SkipTest as error:
            return f"skipped: {error}"
        except Exception as error:
            return f"{'differs' if isinstance(error, AssertionError) else type(error).__name__}: {error}"
    return "passes"


def in_a_child(folder):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_PROF, 3)
        os.dup2(2, 1)
        os.write(writing, outcome(folder).encode()[:1000])
        os._exit(0)
    os.close(writing)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with open(reading, errors="replace") as said:
        return said.read() or ("does not end" if status == -signal.SIGPROF else f"dies: status {status}")


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    print(json.dumps({name: in_a_child(Path(name)) for name in sys.argv[1:]}))
