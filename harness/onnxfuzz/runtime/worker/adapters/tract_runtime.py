"""tract, through its Python package."""

from __future__ import annotations

import tempfile
from typing import Any

import numpy as np
import tract
from tract.bindings import dylib_path


class Adapter:
    name, version, library = "tract", tract.version(), dylib_path

    def __init__(self, options: dict[str, str]) -> None:
        if options:
            raise ValueError("tract takes no options")
        self._onnx = tract.onnx()

    def load(self, model: bytes) -> bytes:
        """tract must know the rank of each input before it builds a plan, so the work waits for `run`."""
        return model

    def run(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        if not all(isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in feeds.values()):
            raise NotImplementedError("the binding takes only tensors of numbers")
        graph = self._parse(model)
        inputs = [feeds[graph.input_name(index)] for index in range(graph.input_count())]
        for index, value in enumerate(inputs):
            if ".." in str(graph.input_fact(index)):
                element = "bool" if value.dtype.kind == "b" else f"{value.dtype.kind}{8 * value.itemsize}"
                graph.set_input_fact(index, ",".join([*map(str, value.shape), element]))
        return [_array(output) for output in graph.into_model().into_runnable().run(inputs)]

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
