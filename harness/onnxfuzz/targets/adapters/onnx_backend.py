"""Any module with the `onnx.backend` interface."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np
import onnx


class Adapter:
    def __init__(self, options: dict[str, str]) -> None:
        if "module" not in options:
            raise ValueError("name the backend, as in onnx.backend:module=onnxruntime.backend")
        self.name, self._device = options.pop("module"), options.pop("device", "CPU")
        self._backend, self._options = importlib.import_module(self.name), options
        self.version = getattr(sys.modules[self.name.partition(".")[0]], "__version__", "unversioned")
        if not self._backend.supports_device(self._device):
            raise ValueError(f"{self.name} has no device {self._device!r}")

    def load(self, model: bytes) -> bytes:
        """Backends call ONNX's checker, which wants a shape on each input and output, so the work waits for `run`."""
        return model

    def run(self, model: bytes, feeds: dict[str, Any]) -> Any:
        proto = onnx.load_from_string(model)
        for port in proto.graph.input:
            value, declared = feeds[port.name], port.type.tensor_type
            if isinstance(value, np.ndarray) and port.type.HasField("tensor_type") and not declared.HasField("shape"):
                port.type.CopyFrom(onnx.helper.make_tensor_type_proto(declared.elem_type, value.shape))
        proto = onnx.shape_inference.infer_shapes(proto)
        try:
            prepared = self._backend.prepare(proto, self._device, **self._options)
        except onnx.checker.ValidationError as error:
            if "is required but missing" in str(error):
                raise NotImplementedError("the checker wants an output's shape, which cannot be inferred") from None
            raise
        return prepared.run([feeds[port.name] for port in proto.graph.input])
