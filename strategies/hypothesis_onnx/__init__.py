"""Hypothesis strategies for ONNX operators: what a case is, and what should happen to it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Graph, Node, Port, Settings
from hypothesis_onnx.custom import CustomSchema
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.expectation import Expectation, expect
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.rules import Assumption, Doubt, Refusable, Rule
from hypothesis_onnx.schemas.catalogue import Catalogue, installed_catalogue

if TYPE_CHECKING:
    from hypothesis_onnx.onnx_example import OnnxExample, to_onnx
    from hypothesis_onnx.strategies import Family, cases, families, graphs

__all__ = [  # noqa: RUF022 - grouped by subject
    # Strategies
    "cases",
    "families",
    "graphs",
    # What they give
    "Case",
    "Family",
    "Graph",
    "Node",
    "Port",
    "Settings",
    # A case as a model
    "OnnxExample",
    "model_bytes",
    "to_onnx",
    # What should happen to it
    "Close",
    "Expectation",
    "Satisfying",
    "expect",
    # The operators of a runtime
    "Catalogue",
    "installed_catalogue",
    # Declaring an operator
    "Assumption",
    "Call",
    "Confined",
    "CustomSchema",
    "Doubt",
    "Draw",
    "Propagates",
    "Refusable",
    "Rule",
    "declare",
]

# Importing Hypothesis or onnx takes longer than replaying a case, so each waits until one of these is asked for.
_IMPORTED_ON_USE = {
    **dict.fromkeys(("cases", "families", "graphs", "Family"), "strategies"),
    **dict.fromkeys(("OnnxExample", "to_onnx"), "onnx_example"),
}


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_IMPORTED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
