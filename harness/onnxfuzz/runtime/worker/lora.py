"""A LoRA adapter's file in the place of a model."""

from __future__ import annotations

from typing import Any

import onnxruntime

from .values import UnfeedableError

LORA_SUFFIX = ".onnx_adapter"


class LoraFile:
    """It is read in both ways that the runtime offers, and then passes for a session with no outputs."""

    def __init__(self, path: str) -> None:
        if not hasattr(onnxruntime, "AdapterFormat"):
            raise UnfeedableError("this release has no LoRA adapters")
        self._read = onnxruntime.AdapterFormat.read_adapter(path)
        self._parameters = self._read.get_parameters()
        self._loaded = onnxruntime.LoraAdapter()
        self._loaded.Load(path)

    def run(self, *_: object) -> list[Any]:
        return []
