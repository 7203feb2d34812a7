"""Planted faults that show only when a session closes, or that use no CPU time."""

import sys
from dataclasses import replace

import pytest
from building import floats, one_node

from hypothesis_onnx.case import Settings
from onnxfuzz.harness import Harness
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.triage.confirm import triage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="deadlocks are seen through /proc")

# The operator chooses the fault.
PLANTED = """
import os, threading, time
from onnxruntime.capi import _pybind_state as native

class Session(native.InferenceSession):
    def __init__(self, options, model, *rest):
        super().__init__(options, model, *rest)
        self.model = model

    def __del__(self):
        if b"Neg" in self.model:
            threading.Event().wait()
        if b"Abs" in self.model:
            os.abort()
        if b"Floor" in self.model:
            for _ in range(300):
                time.sleep(0.002)

native.InferenceSession = Session
"""


@pytest.fixture
def planted(harness, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(PLANTED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Harness(harness.runtime) as faulty:
        yield faulty


@pytest.mark.parametrize(("op_type", "verdict"), [("Neg", "hang"), ("Abs", "crash"), ("Floor", "match")])
def test_closing_a_session_counts_against_the_case_that_used_it(planted, op_type, verdict):
    batch = [Encoded.of(one_node(each, floats(1))) for each in (op_type, "Ceil")]
    assert [trial.verdict for trial in planted.trials(batch)] == [verdict, "match"]


def test_a_deadlock_becomes_a_finding(planted):
    case = replace(one_node("Neg", floats(1)), settings=Settings(threads=2))
    finding = triage(planted, case, (), effort=1)
    assert finding.signature == "Neg: hang: deadlock"
    assert "every thread waited" in finding.happened
