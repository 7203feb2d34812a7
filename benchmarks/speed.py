"""Judged cases per CPU second, as a share of the floor, and how long users wait.

python benchmarks/speed.py [SECONDS for each campaign]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import FOUNDING, ONNXFUZZ, campaign, every_operator, floor, wall_seconds


def rates(seconds, folder):
    for name, arguments in {
        "founding operators": ("--ops", FOUNDING),
        "founding operators, atheris": ("--ops", FOUNDING, "--engine", "atheris"),
        "all operators": ("--ops", every_operator()),
        "graphs": ("--graphs",),
        "default": (),
    }.items():
        before = floor()
        summary = campaign("--time", seconds, "--seed", 1, *arguments, out=folder / name)
        rate, base = summary["cases"] / summary["cpu_seconds"], (before + floor()) / 2
        print(f"{name}: {share(rate, base)}; {summary['blocks']:,} blocks", flush=True)


def share(rate, base):
    return f"{rate:,.0f} cases per CPU second, {rate / base:.3f} of a floor of {base:,.0f}"


def first_progress(folder):
    began = time.perf_counter()
    command = [*ONNXFUZZ, "run", "--out", folder / "warm"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if " cases" in line)
        shown = time.perf_counter()
        process.terminate()
        process.communicate()
    print(f"first progress after {shown - began:.2f} s; interrupted in {time.perf_counter() - shown:.2f} s")


def replays(folder):
    stored = sorted((folder / "all operators" / "coverage").iterdir())
    print(f"replay of one case: {wall_seconds('replay', stored[0]):.2f} s")
    for count in (1000, 10_000):
        copies = folder / str(count) / "coverage"
        copies.mkdir(parents=True)
        for index in range(count):
            shutil.copy(stored[index * 7919 % len(stored)], copies / f"case-{index}.json")
        merged = wall_seconds("corpus", "merge", copies.parent, "--out", folder / f"merged {count}")
        print(f"{count:,} cases: replay {wall_seconds('replay', copies):.2f} s, merge {merged:.2f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rates(sys.argv[1] if sys.argv[1:] else 60, Path(scratch))
        first_progress(Path(scratch))
        replays(Path(scratch))
