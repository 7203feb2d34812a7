"""Hypothesis strategies for ONNX operators: what a case is, and what should happen to it."""

from typing import TYPE_CHECKING, Any

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.expectation import Expectation, expect
from hypothesis_onnx.schemas.catalogue import installed_catalogue

if TYPE_CHECKING:
    from hypothesis_onnx.strategies import cases, graphs

__all__ = ["Case", "Expectation", "cases", "expect", "graphs", "installed_catalogue", "model_bytes"]


def __getattr__(name: str) -> Any:
    # Importing Hypothesis takes longer than replaying a case, so it waits until a strategy is asked for.
    if name in ("cases", "graphs"):
        from hypothesis_onnx import strategies

        return getattr(strategies, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
