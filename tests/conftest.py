import json
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from hypothesis import settings

from onnxfuzz.harness import Harness
from onnxfuzz.runtime.resolve import resolve_runtime

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# It has the founding defects, all fixed and public since.
OLD_RELEASE = "1.24.4"


@pytest.fixture(scope="session")
def corpus():
    return Path(__file__).parents[1] / "corpus"


@pytest.fixture
def cli(tmp_path):
    """Runs the real command line in a temporary folder. With `json=True`, the result also has `.json`."""

    def run(*arguments, json=False, **options):
        output = tmp_path / "result.json"
        command = [sys.executable, "-m", "onnxfuzz", *map(str, arguments), *(["--json", output] if json else [])]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, **{"cwd": tmp_path, **options})
        if json:
            assert output.exists(), result.stderr
            result.json = _read_json(output)
            output.unlink()
        return result

    return run


def _read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="session")
def harness():
    """On the installed runtime."""
    with Harness() as running:
        yield running


@pytest.fixture(scope="session")
def harness_of():
    """Gives the harness of a release."""
    with ExitStack() as stack:
        yield cache(lambda release: stack.enter_context(Harness(resolve_runtime(release))))


@pytest.fixture(scope="session")
def old_harness(harness_of):
    return harness_of(OLD_RELEASE)


@pytest.fixture
def processes(tmp_path):
    """Starts modules with a mark in the environment, by which `.alive()` finds all that descend from them."""

    class Processes:
        mark = uuid.uuid4().hex

        def start(self, *arguments, cwd=tmp_path, **environment):
            command = [sys.executable, "-m", *map(str, arguments)]
            env = {**os.environ, "TEST_MARK": self.mark, **environment}
            with open(tmp_path / f"{arguments[0]}.log", "a") as log:
                return subprocess.Popen(command, cwd=cwd, env=env, stdout=log, stderr=log)

        def alive(self):
            every = psutil.process_iter(["environ"])
            return [each for each in every if (each.info["environ"] or {}).get("TEST_MARK") == self.mark]

    started = Processes()
    yield started
    for process in started.alive():
        with suppress(psutil.Error):
            process.kill()
