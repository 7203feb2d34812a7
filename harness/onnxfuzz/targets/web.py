"""How onnxruntime-web takes a session's options, and how it refuses."""

import re
from typing import Any

from hypothesis_onnx.case import Settings

WASM = "wasm"
_STATUSES = (
    *("OK", "FAIL", "INVALID_ARGUMENT", "NO_SUCHFILE", "NO_MODEL", "ENGINE_ERROR", "RUNTIME_EXCEPTION"),
    *("INVALID_PROTOBUF", "MODEL_LOADED", "NOT_IMPLEMENTED", "INVALID_GRAPH", "EP_FAIL"),
)
# For a type that it lacks, and for an output that is not a tensor.
_BEYOND_THE_BINDING = ("unsupported data type", "Can't access output tensor data")
_ERROR = re.compile(r"ERROR_CODE: (\d+), ERROR_MESSAGE: ")


def session_options(settings: Settings) -> dict[str, Any]:
    config = dict(settings.config)
    if not settings.prepack:
        config["session.disable_prepacking"] = "1"
    if settings.threads > 1:
        config["session.intra_op.allow_spinning"] = "0"
    if settings.disabled_passes:
        config["optimization.disable_specified_optimizers"] = ";".join(settings.disabled_passes)
    return {
        "executionProviders": [WASM],
        "graphOptimizationLevel": "disabled" if settings.optimization == "none" else settings.optimization,
        "enableCpuMemArena": settings.arena,
        "enableMemPattern": settings.arena,
        "executionMode": "parallel" if settings.parallel else "sequential",
        "logSeverityLevel": 4,
        "extra": config,
    }


def status_of(text: str) -> tuple[str, str] | None:
    """The status and message of a refusal, or None if the error is the binding's own and names no limit."""
    if text.startswith(_BEYOND_THE_BINDING):
        return "NOT_IMPLEMENTED", text
    if not (error := _ERROR.search(text)):
        return None
    return dict(enumerate(_STATUSES)).get(int(error[1]), "FAIL"), text[error.end() :]
