"""On a worker's PYTHONPATH, makes the CPU's kernels behave as a CUDA provider does.

Its context belongs to the process that made it, an input of 13 faults on the device for good, and it lacks Neg.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import _pybind_state as native

RealSession = native.InferenceSession
FAULT = "[ONNXRuntimeError] : 1 : FAIL : CUDA failure 700: an illegal memory access was encountered ; GPU=0"
context = {}


class Session:
    def __init__(self, options, model, *flags):
        if b"Neg" not in model and "NO_CUDA_DRIVER" not in os.environ:
            options = onnxruntime.SessionOptions()  # with fallback, so that the CPU can stand in
            options.intra_op_num_threads = 1
        self._real = RealSession(options, model, *flags)

    def initialize_session(self, providers, options, disabled):
        assert (providers, options) == (["CUDAExecutionProvider"], [{"use_tf32": "0", "device_id": "1"}])
        if context.setdefault("owner", os.getpid()) != os.getpid():
            raise RuntimeError("CUDA failure 3: initialization error ; GPU=0")
        self._real.initialize_session([], [], disabled)
        self.outputs_meta = self._real.outputs_meta

    def run(self, outputs, feeds, options):
        if "faulted" in context or any((value == 13).any() for value in feeds.values()):
            context["faulted"] = True
            raise RuntimeError(FAULT)
        if any((value == 14).any() for value in feeds.values()):
            raise RuntimeError("[ONNXRuntimeError] : 1 : FAIL : CUDA failure 9: invalid configuration argument")
        return self._real.run(outputs, feeds, options)


native.InferenceSession = Session
