"""A fuzzing and conformance harness for ONNX Runtime."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxfuzz.errors import OnnxfuzzError
    from onnxfuzz.harness import Harness
    from onnxfuzz.oracle.trial import Trial
    from onnxfuzz.oracle.verdict import Verdict
    from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
    from onnxfuzz.store.baseline import Baseline
    from onnxfuzz.store.casefile import read_case
    from onnxfuzz.store.records import read_finding
    from onnxfuzz.triage.defects import Defect, defects_of
    from onnxfuzz.triage.finding import Finding
    from onnxfuzz.triage.impact import Impact

__all__ = [  # noqa: RUF022 - grouped by purpose
    # Judging cases
    "Harness",
    "Runtime",
    "resolve_runtime",
    "Trial",
    "Verdict",
    # What a campaign finds
    "Finding",
    "Defect",
    "defects_of",
    "Impact",
    # Files
    "read_case",
    "read_finding",
    "Baseline",
    # Errors
    "OnnxfuzzError",
]
_HOMES = {
    "errors": ["OnnxfuzzError"],
    "harness": ["Harness"],
    "oracle.trial": ["Trial"],
    "oracle.verdict": ["Verdict"],
    "runtime.resolve": ["Runtime", "resolve_runtime"],
    "store.baseline": ["Baseline"],
    "store.casefile": ["read_case"],
    "store.records": ["read_finding"],
    "triage.defects": ["Defect", "defects_of"],
    "triage.finding": ["Finding"],
    "triage.impact": ["Impact"],
}


def __getattr__(name: str) -> Any:
    # Every pytest run of an environment imports this package for its plugin, so nothing loads until it is used.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
