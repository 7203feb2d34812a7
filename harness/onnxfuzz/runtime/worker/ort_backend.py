"""ONNX Runtime, through the native module under its Python API, whose wrapper would double the cost of a session."""

from __future__ import annotations

import ctypes
import math
import os
import re
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import _pybind_state as native
from onnxruntime.capi import onnxruntime_pybind11_state as library

from .values import NUMPY_TYPES, RawTensor, SparseTensor, UnfeedableError

_CPU = "CPUExecutionProvider"
_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_NO_NUMPY_TYPE = re.compile(r"bfloat16|float[84]|int[42]\)").search
_BITS = {16: 16, 21: 4, 22: 4, 23: 4, 25: 2, 26: 2}  # the other types without a NumPy type have 8
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : (\w+) : ")
# Relu of a float input, which every release loads: the first session initialises much that forks can share.
WARM_UP_MODEL = bytes.fromhex(
    "080742040a00100d3a260a0e0a0178120179220452656c753a005a090a017812040a02080162030a0179120463617365"
)


class OrtBackend:
    def __init__(self, config: dict[str, Any]) -> None:
        onnxruntime.set_default_logger_severity(4)
        self.library = os.path.realpath(library.__file__)
        self._provider = config["provider"]
        self._provider_options = config["provider_options"]
        self._custom_libraries = config.get("custom_libraries", ())
        self._options: dict[tuple[Any, ...], Any] = {}
        self._device = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
        self._run_options = native.RunOptions()
        session = self.load(WARM_UP_MODEL, ("all", 1, False, True, "after", ()))
        self.run(session, {"x": np.zeros((), np.float32)}, ["y"])

    def load(self, model: bytes, settings: tuple[Any, ...]) -> Any:
        options = self._options.get(settings[:4]) or self._new_options(*settings[:4])
        session = native.InferenceSession(options, model, False, False)
        session.initialize_session([self._provider], [self._provider_options], set(settings[5]))
        return session, any(_NO_NUMPY_TYPE(output.type) for output in session.outputs_meta)

    def run(self, loaded: Any, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
        session, raw_outputs = loaded
        if raw_outputs:
            values = {name: self._ort_value(value) for name, value in feeds.items()}
            return [_output(each) for each in session.run_with_ort_values(values, outputs, self._run_options)]
        for name, value in feeds.items():
            if type(value) in (RawTensor, SparseTensor):
                feeds = {**feeds, name: onnxruntime.OrtValue(self._ort_value(value))}
        return session.run(outputs, feeds, None)  # type: ignore[no-any-return]

    def describe(self, error: Exception) -> tuple[str, str] | None:
        """The status and message of a refusal, or None if the binding raised the error on its own."""
        text = str(error)
        status = _STATUS.search(text)
        if status:
            return status[1], text[status.end() :]
        return ("EXCEPTION", text) if isinstance(error, (RuntimeError, MemoryError, IndexError)) else None

    def _new_options(self, optimization: str, threads: int, arena: bool, prepack: bool) -> Any:
        options = self._options[optimization, threads, arena, prepack] = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{_LEVELS[optimization]}")
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = options.enable_mem_pattern = arena
        options.log_severity_level = 4
        if threads > 1:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not prepack:
            options.add_session_config_entry("session.disable_prepacking", "1")
        for path in self._custom_libraries:
            options.register_custom_ops_library(path)
        if self._provider != _CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return options

    def _ort_value(self, value: Any) -> Any:
        try:
            if type(value) is SparseTensor:
                shape = np.array(value.shape, np.int64)
                sparse = native.SparseTensor.sparse_coo_from_numpy(shape, value.values, value.indices, self._device)
                return native.OrtValue.ort_value_from_sparse_tensor(sparse)
            if type(value) is not RawTensor:
                return native.OrtValue.ortvalue_from_numpy(value, self._device)
            made = native.OrtValue.ortvalue_from_shape_and_onnx_type(value.shape, value.element_type, self._device)
        except Exception as error:
            raise UnfeedableError(str(error)) from None
        ctypes.memmove(made.data_ptr(), value.data, len(value.data))
        return made


def _output(value: Any) -> Any:
    if not value.is_tensor():
        raise UnfeedableError("the binding cannot return this value")
    element_type, shape = value.element_type(), tuple(value.shape())
    if element_type in NUMPY_TYPES:
        return value.numpy()
    size = (math.prod(shape) * _BITS.get(element_type, 8) + 7) // 8
    return RawTensor(element_type, shape, ctypes.string_at(value.data_ptr(), size) if size else b"")
