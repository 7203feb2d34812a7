"""A Dask cluster on loopback against local jobs on the same cores, and what a slice costs its coordinator.

python benchmarks/cluster.py [SECONDS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from running import campaign

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def dask(*arguments):
    return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *LOOPBACK], stderr=subprocess.DEVNULL)


def main(seconds, folder):
    arguments = ("--time", seconds, "--seed", 1, "--ops", "Add,Relu,Transpose,MatMul,Softmax,Concat,Slice,ReduceMean")
    local = campaign(*arguments)
    file = folder / "scheduler.json"
    processes = [dask("scheduler", "--port", "0", "--scheduler-file", file)]
    try:
        while not (file.exists() and file.read_text()):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        processes += [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(os.cpu_count())]
        time.sleep(5)
        scheduler = psutil.Process(processes[0].pid)
        before = sum(scheduler.cpu_times()[:2])
        remote = campaign(*arguments, "--cluster", address)
        costs = {"scheduler": sum(scheduler.cpu_times()[:2]) - before, "coordinator": remote["coordinator_cpu_seconds"]}
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()
    rates = [each["cases"] / each["seconds"] for each in (local, remote)]
    print(f"local {rates[0]:,.0f} cases a second, cluster {rates[1]:,.0f}: {rates[1] / rates[0]:.0%}")
    for name, cost in costs.items():
        print(f"{name}: {1000 * cost / remote['slices']:.1f} ms of CPU for each of {remote['slices']} slices")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else 60, Path(scratch))
