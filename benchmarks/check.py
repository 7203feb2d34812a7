"""Run `onnxfuzz check`, and measure its CPU time and the peak memory of all its processes.

    python benchmarks/check.py [--plant] MODEL [the options of check]

`--plant` scales what the middle product or convolution returns by 1.01, as it comes back from the worker.
Memory is the sum of the proportional set sizes, read five times a second. Needs psutil and Linux.
"""

import os
import sys
import threading
import time
from contextlib import suppress

import psutil

from onnxfuzz.cli import main as onnxfuzz

KERNELS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "MatMulInteger", "MatMulNBits", "Scaler")


def plant(measured):
    import numpy as np

    from hypothesis_onnx.subgraphs import all_nodes
    from onnxfuzz.models.check.walk import Walk

    run = Walk.run

    def faulty(walk, case):
        nodes = [node for node in all_nodes(walk.model.graph.nodes) if node.op_type in KERNELS]
        node = nodes[len(nodes) // 2]
        measured["planted"], name = f", planted in {walk.model.name_of(node)}", node.outputs[0]
        values, outcome = run(walk, case)
        if values and name in values:
            values[name] = np.asarray(values[name] * 1.01).astype(values[name].dtype)
        return values, outcome

    Walk.run = faulty


def watch_memory(measured):
    me = psutil.Process()
    while True:
        with suppress(psutil.Error):
            now = sum(each.memory_full_info().pss for each in (me, *me.children(True)))
            measured["peak"], measured["watching"] = max(measured["peak"], now), time.thread_time()
        time.sleep(0.2)


def main():
    measured = {"peak": 0, "watching": 0.0, "planted": ""}
    if "--plant" in sys.argv:
        sys.argv.remove("--plant")
        plant(measured)
    sys.argv.insert(1, "check")
    threading.Thread(target=watch_memory, args=(measured,), daemon=True).start()
    try:
        onnxfuzz()
    finally:
        seconds = sum(os.times()[:4]) - measured["watching"]
        print(f"{seconds:.1f} CPU s, {measured['peak'] >> 20} MB{measured['planted']}")


if __name__ == "__main__":
    main()
