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

from .backend import OPTIMIZATION_LEVELS
from .lora import LORA_SUFFIX, LoraFile
from .plugin import plugin_device
from .program import Program
from .protocol import LOADING, RUNNING, Request, SessionSettings
from .values import LARGEST_RETURNED, NUMPY_TYPES, SPECIAL_FEEDS, InPlace, RawTensor, SparseTensor, UnfeedableError

_CPU = "CPUExecutionProvider"
_NO_NUMPY_TYPE = re.compile(r"bfloat16|float[84]|int[42]\)").search
_BITS = {16: 16, 21: 4, 22: 4, 23: 4, 25: 2, 26: 2}  # the other types without a NumPy type have 8
_SAVING = {
    "save_and_load",
    "save_and_load_from_memory",
    "save_and_load_minimal",
    "compile_and_load",
    "collect_memory_stats",
    "split_into_streams",
}
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : (\w+) : ")


class OrtBackend:
    def __init__(self, config: dict[str, Any]) -> None:
        onnxruntime.set_default_logger_severity(4)
        self.library = os.path.realpath(library.__file__)
        self._provider, self._provider_options = config["provider"], config["provider_options"]
        self._plugin, self._device_fault = config["plugin"], config["device_fault"]
        self._custom_libraries = config["custom_libraries"]
        self.may_sleep = self._provider != _CPU or bool(self._custom_libraries)
        self._plugin_device: Any = None
        self._selection = ([], []) if self._plugin else ([self._provider], [self._provider_options])
        self._never_applied, self._warm_up_model = config["passes_left_out"], config["warm_up_model"]
        self._options: dict[tuple[Any, ...], Any] = {}
        self._device = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
        self._run_options = native.RunOptions()
        if self._provider == _CPU:
            self._warm_up()

    def start(self) -> None:
        """The CPU's warm-up is shared by all forks. A device's context and a provider's threads survive no fork."""
        if self._provider == _CPU:
            return
        if self._plugin:
            self._plugin_device = plugin_device(self._plugin[0], self._provider, self._plugin[1])
        try:
            self._warm_up()
        except Exception as error:
            # The runtime leaves out a provider that it cannot create, and every case would be unsupported.
            if "CPU EP" in str(error):
                raise RuntimeError(f"{self._provider} runs no model here. Check its options and drivers.") from None
            raise

    def _warm_up(self) -> None:
        session = self.load(self._warm_up_model, SessionSettings("all", 1, False, True, "after", ()))
        self.run(session, {"x": np.zeros(1, np.float32)}, ["y"])

    def load(self, model: bytes | str, settings: SessionSettings) -> Any:
        if isinstance(model, str) and model.endswith(LORA_SUFFIX):
            return LoraFile(model), False
        options = self._new_options(settings) if settings.config else self._usual_options(settings)
        session = native.InferenceSession(options, model, isinstance(model, str), False)
        session.initialize_session(*self._selection, {*settings.disabled_passes, *self._never_applied})
        return session, any(_NO_NUMPY_TYPE(output.type) for output in session.outputs_meta)

    def run(self, loaded: Any, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
        session, raw_outputs = loaded
        if raw_outputs:
            values = {name: self._ort_value(value) for name, value in feeds.items()}
            return [_output(each) for each in session.run_with_ort_values(values, outputs, self._run_options)]
        for name, value in feeds.items():
            if type(value) in SPECIAL_FEEDS:
                if type(value) is InPlace:
                    return self._run_in_place(session, feeds, outputs)
                feeds = {**feeds, name: onnxruntime.OrtValue(self._ort_value(value))}
        return session.run(outputs, feeds, None)  # type: ignore[no-any-return]

    def program(self, request: Request, feeds: dict[str, Any], folder: str, enter: Any) -> Program:
        model, settings = request.model, request.settings
        methods = {method for method, _ in request.program}
        if any(type(value) in SPECIAL_FEEDS for value in feeds.values()):
            raise UnfeedableError("a program takes only inputs that NumPy can hold")
        if isinstance(model, str) and methods & {"add_defaults", *_SAVING}:
            raise UnfeedableError("a program changes and saves only a model that is one file")
        if self._provider != _CPU and methods & _SAVING:
            raise UnfeedableError("only the CPU's optimised models can always be saved")
        providers, provider_options = (each or None for each in self._selection)
        disabled = {*settings.disabled_passes, *self._never_applied}

        def new_session(source: bytes | str, options: Any) -> Any:
            enter(LOADING)
            session = onnxruntime.InferenceSession(
                source, options, providers, provider_options, disabled_optimizers=disabled, enable_fallback=0
            )
            session.disable_fallback()
            enter(RUNNING)
            if any(_NO_NUMPY_TYPE(output.type) for output in session.get_outputs()):
                raise UnfeedableError("a program returns only outputs that NumPy can hold")
            return session

        return Program(model, feeds, lambda: self._new_options(settings), new_session, folder)

    def describe(self, error: Exception) -> tuple[str, str] | None:
        """The status and message of a refusal, or None if the binding raised the error on its own."""
        text = str(error)
        if self._device_fault and re.search(self._device_fault, text):
            # A kernel faulted on the device. That is a crash, and the next case needs a new process.
            os.write(2, text.encode(errors="replace"))
            os._exit(1)
        status = _STATUS.search(text)
        if not status and not isinstance(error, (RuntimeError, MemoryError, IndexError)):
            return None
        return (status[1], text[status.end() :]) if status else ("EXCEPTION", text or type(error).__name__)

    def _run_in_place(self, session: Any, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
        shared = {name: value.input for name, value in feeds.items() if type(value) is InPlace}
        values = {name: self._ort_value(value) for name, value in feeds.items() if name not in shared}
        for name in shared.values():
            fed = feeds.get(name)
            if not isinstance(fed, np.ndarray) or fed.dtype == object:
                raise UnfeedableError("an output shares the memory of an input that is not a fed tensor")
            # A copy, because a write to what was fed counts as damage.
            values[name] = self._ort_value(RawTensor(values[name].element_type(), fed.shape, fed.tobytes()))
        binding = native.SessionIOBinding(session)
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in outputs:
            if name in shared:
                binding.bind_ortvalue_output(name, values[shared[name]])
            else:
                binding.bind_output(name, self._device)
        session.run_with_iobinding(binding, self._run_options)
        return binding.copy_outputs_to_cpu()  # type: ignore[no-any-return]

    def _usual_options(self, settings: SessionSettings) -> Any:
        key = (settings[:4], settings.parallel)
        return self._options.get(key) or self._options.setdefault(key, self._new_options(settings))

    def _new_options(self, settings: SessionSettings) -> Any:
        optimization, threads, arena, prepack = settings[:4]
        options = onnxruntime.SessionOptions()
        level = f"ORT_{OPTIMIZATION_LEVELS[optimization]}"
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = options.enable_mem_pattern = arena
        options.log_severity_level = 4
        if threads > 1:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if settings.parallel:
            options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
            options.inter_op_num_threads = threads
            options.add_session_config_entry("session.inter_op.allow_spinning", "0")
        for key, value in settings.config:
            options.add_session_config_entry(key, value)
        if not prepack:
            options.add_session_config_entry("session.disable_prepacking", "1")
        for path in self._custom_libraries:
            options.register_custom_ops_library(path)
        if self._provider != _CPU and "session.disable_cpu_ep_fallback" not in dict(settings.config):
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if self._plugin:
            options.add_provider_for_devices([self._plugin_device], self._provider_options)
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
    bits = math.prod(shape) * _BITS.get(element_type, 8)
    size = (bits + 7) // 8
    if size > LARGEST_RETURNED:
        return RawTensor(element_type, shape, None)
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    if bits % 8:  # the rest of the last byte may hold anything
        data = data[:-1] + bytes([data[-1] % (1 << bits % 8)])
    return RawTensor(element_type, shape, data)
