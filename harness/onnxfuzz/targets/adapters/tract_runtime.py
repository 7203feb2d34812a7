"""tract, through its Python package."""

from __future__ import annotations

import re
import tempfile
from typing import Any

import numpy as np
import tract
from tract.bindings import dylib_path

# Its deliberate limits: parameters that must be constants, and types and operators that it lacks.
_LIMIT = re.compile(
    r"\bconst(ant)?s?\b|\bknown\b|determined|is variable|can not be typed|Unknown DatumType|unknown ONNX TensorProto"
    r"|Neither sizes nor scales",
    re.IGNORECASE,
)


class Adapter:
    name, version, library = "tract", tract.version(), dylib_path

    def __init__(self, options: dict[str, str]) -> None:
        if options:
            raise ValueError("tract takes no options")
        self._onnx = tract.onnx()

    def load(self, model: bytes) -> bytes:
        """tract must know the shape of each input before it builds a plan, so the work waits for `run`."""
        return model

    def run(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        if not all(isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in feeds.values()):
            raise NotImplementedError("the binding takes only tensors of numbers")
        try:
            outputs = self._outputs(model, feeds)
        except tract.TractError as error:
            if _LIMIT.search(str(error).rpartition("\n")[2]):
                raise NotImplementedError(error) from None
            raise
        return [_array(output) for output in outputs]

    def _outputs(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        graph = self._parse(model)
        inputs = [feeds[graph.input_name(index)] for index in range(graph.input_count())]
        for index, value in enumerate(inputs):
            element = "bool" if value.dtype.kind == "b" else f"{value.dtype.kind}{8 * value.itemsize}"
            graph.set_input_fact(index, ",".join([*map(str, value.shape), element]))
        return graph.into_model().into_runnable().run(inputs)  # type: ignore[no-any-return]

    def _parse(self, model: bytes) -> Any:
        """tract reads only files. One with no name is not left behind by a crash."""
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(model)
            return self._onnx.load(f"/dev/fd/{file.fileno()}")


def _array(tensor: Any) -> Any:
    try:
        return tensor.to_numpy()
    except (ValueError, tract.TractError) as error:
        raise NotImplementedError(f"the binding cannot return this output: {error}") from None
