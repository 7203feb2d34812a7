"""Judged cases per CPU second through each way in, for small and for large cases of the same operators.

python benchmarks/interfaces.py [SECONDS for each] [OPERATOR...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from running import campaign

from hypothesis_onnx import cases
from onnxfuzz import Harness

SECONDS = sys.argv[1] if sys.argv[1:] else 10
OPERATORS = sys.argv[2:] or ["Relu", "Sigmoid", "Transpose"]  # a finding would end the property test early
EXAMPLES = {"small": 1000, "large": 100}
TESTS = """
from hypothesis import settings
from onnxfuzz.testing import property_tests

test_operators = property_tests(*{operators}, size={size!r}, settings=settings(max_examples={examples}, database=None))
"""


def cpu_seconds():
    return sum(os.times()[:4])


def command_line(size, engine):
    options = ("--ops", ",".join(OPERATORS), "--engine", engine, *["--large"] * (size == "large"))
    summary = campaign("--time", SECONDS, "--seed", 1, *options)
    return summary["cases"] / summary["cpu_seconds"]


def under_pytest(size):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(TESTS.format(operators=OPERATORS, size=size, examples=EXAMPLES[size]))
        began = cpu_seconds()
        subprocess.run(
            [sys.executable, "-m", "pytest", "--hypothesis-seed=1"], cwd=folder, check=True, capture_output=True
        )
        return len(OPERATORS) * EXAMPLES[size] / (cpu_seconds() - began)


def from_library(size, **options):
    began, count = cpu_seconds(), EXAMPLES[size]
    with Harness() as harness:

        @settings(max_examples=count, database=None, deadline=None, suppress_health_check=list(HealthCheck))
        @given(cases(*OPERATORS, size=size))
        def check(case):
            harness.examine(case, **options)

        check()
    return count / (cpu_seconds() - began)


if __name__ == "__main__":
    for size in EXAMPLES:
        for engine in ("random", "atheris", "hypothesis"):
            print(f"{size}, run --engine {engine}: {command_line(size, engine):,.0f}", flush=True)
        print(f"{size}, property_tests: {under_pytest(size):,.0f}", flush=True)
        print(f"{size}, Harness.examine: {from_library(size):,.0f}", flush=True)
        print(f"{size}, Harness.examine(fresh=False): {from_library(size, fresh=False):,.0f}", flush=True)
