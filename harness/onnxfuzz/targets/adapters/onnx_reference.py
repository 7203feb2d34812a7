"""The reference evaluator of the `onnx` package."""

from __future__ import annotations

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator


class Adapter:
    name, version = "onnx.reference", onnx.__version__

    def __init__(self, options: dict[str, str]) -> None:
        if options:
            raise ValueError("onnx.reference takes no options")
        # The first evaluator builds the table of operators.
        self.load(
            onnx.parser.parse_model('<opset_import: ["": 13]> g (float x) => (y) { y = Relu(x) }').SerializeToString()
        )

    def load(self, model: bytes) -> ReferenceEvaluator:
        return ReferenceEvaluator(onnx.load_from_string(model))

    def run(self, evaluator: ReferenceEvaluator, feeds: dict[str, Any]) -> Any:
        return evaluator.run(None, feeds)
