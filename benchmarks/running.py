"""What the benchmarks share: running the command line, and the floor that speed is quoted against."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from onnxfuzz.native.reach import Reach
from onnxfuzz.runtime.resolve import resolve_runtime

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ONNXFUZZ = [sys.executable, "-m", "onnxfuzz"]
FOUNDING = "com.microsoft::MaxpoolWithMask,ai.onnx::MaxPool,ai.onnx::AveragePool,LpPool,OneHot"


def campaign(*arguments, out=None):
    """The summary of `onnxfuzz run`, by default in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        subprocess.run([*ONNXFUZZ, "run", "--out", folder, *map(str, arguments)], capture_output=True)
        return json.loads((folder / "campaign.json").read_text())


def gains(summary):
    """What a campaign reached and found, in one line."""
    kernels = msgspec.convert(summary["reach"], Reach).kernels
    return (
        f"{summary['blocks']:,} blocks, {kernels.fired:,} of {kernels.checks:,} kernel checks,"
        f" {len(summary['defects']):,} defects, {summary['cases']:,} cases, {summary['cpu_seconds']:.0f} CPU seconds"
    )


def every_operator():
    """A value for `--ops`, which leaves graphs out."""
    return ",".join(each if "::" in each else f"ai.onnx::{each}" for each in resolve_runtime().catalogue.operators)


def wall_seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([*ONNXFUZZ, *map(str, arguments)], capture_output=True)
    return time.perf_counter() - began


def floor():
    """Sessions made and run per CPU second with nothing else: one small MaxPool, one thread, no optimisation."""
    import numpy as np
    import onnxruntime
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    node = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2], pads=[1, 0, 0, 0])
    graph = helper.make_graph([node], "floor", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 1
    feeds = {"x": np.zeros((1, 2, 6, 6), np.float32)}

    def rate(count=2000):
        began = time.process_time()
        for _ in range(count):
            onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)
        return count / (time.process_time() - began)

    return statistics.median(rate() for _ in range(7))
