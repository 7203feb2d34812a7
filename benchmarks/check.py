"""Measure `onnxfuzz check` on real models: its answer, its CPU time, and the peak memory of all its processes.

    python benchmarks/check.py MODEL... [--against 1.22.1] [--plant]

`--plant` scales what the middle product or convolution returns by 1.01, as it comes back from the worker.
Needs psutil, and Linux for the proportional set size.
"""

import argparse
import os
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.models.check.checking import Check
from onnxfuzz.models.check.walk import Walk
from onnxfuzz.runtime.resolve import resolve_runtime

KERNELS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "MatMulInteger", "Scaler")


def plant(planted):
    run = Walk.run

    def faulty(walk, case):
        nodes = [node for node in all_nodes(walk.model.graph.nodes) if node.op_type in KERNELS]
        node = nodes[len(nodes) // 2]
        planted["node"], name = walk.model.name_of(node), node.outputs[0]
        values, outcome = run(walk, case)
        if values and name in values:
            values[name] = np.asarray(values[name] * 1.01).astype(values[name].dtype)
        return values, outcome

    Walk.run = faulty


def watch_memory(peak, done):
    me = psutil.Process()
    while not done.wait(0.2):
        with suppress(psutil.Error):
            peak[0] = max(peak[0], sum(each.memory_full_info().pss for each in (me, *me.children(True))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--against")
    parser.add_argument("--plant", action="store_true")
    options, planted = parser.parse_args(), {}
    if options.plant:
        plant(planted)
    for model in options.models:
        peak, done, before = [0], threading.Event(), sum(os.times()[:4])
        threading.Thread(target=watch_memory, args=(peak, done), daemon=True).start()
        summary = Check(model, resolve_runtime(), options.against and resolve_runtime(options.against)).run()
        done.set()
        seconds, size = sum(os.times()[:4]) - before, model.stat().st_size >> 20
        print(f"{model.name} ({size} MB): {summary['answer']}, {seconds:.1f} CPU s, {peak[0] >> 20} MB", flush=True)
        if options.plant:
            named = [each["nodes"] for each in summary["machines"][0]["departures"][:1]]
            print(f"  planted in {planted['node']}, named {named}", flush=True)


if __name__ == "__main__":
    main()
