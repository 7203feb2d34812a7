"""Score the stacks of crashes, and the names in them.

    python benchmarks/stack_names.py symbols LIBRARY   names from a stripped copy, against the library's symbol table
    python benchmarks/stack_names.py named FOLDER      how many memory findings name a kernel, pass or file
    python benchmarks/stack_names.py gdb FOLDER        the stacks of 30 findings, against gdb's

LIBRARY is an `onnxruntime_pybind11_state` that has its symbols, as conda-forge's does. FOLDER holds findings.
"""

import pickle
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from onnxfuzz.harness import DEFAULT_MEMORY, PATIENT, Harness
from onnxfuzz.native.cxx_names import symbol_name
from onnxfuzz.native.library import Library
from onnxfuzz.native.recovery import name_functions
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import read_case
from onnxfuzz.targets.source_tree import is_plumbing

# A worker that neither forks nor traces, so that gdb can.
UNTRACED_WORKER = """
import os
from onnxfuzz.runtime.worker import supervisor, tracer
tracer.can_trace = lambda: False
del os.fork
inbox = supervisor._inbox()
supervisor._inbox = lambda: inbox
supervisor.main()
"""


def score_symbols(path):
    truth = defaultdict(set)
    for line in subprocess.run(["nm", "--defined-only", path], capture_output=True, text=True).stdout.splitlines():
        address, _, symbol = line.split()
        truth[int(address, 16)].add(symbol_name(symbol))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["strip", "-o", f"{folder}/stripped", path], check=True)
        named = name_functions(Library(Path(folder, "stripped")))
    scores = Counter()
    for start, naming in named.items():
        if naming.function:
            scores["guessed functions" if naming.guess else "functions", naming.function in truth[start]] += 1
        if naming.kernel and not naming.guess:
            scores["kernels", any(naming.kernel in name.split("::") for name in truth[start])] += 1
    for kind in ("functions", "kernels", "guessed functions"):
        right, total = scores[kind, True], scores[kind, True] + scores[kind, False]
        print(f"{kind}: {right} of {total} agree ({right / total:.1%})")


def memory_findings(harness, folder):
    """Each finding that is still a crash or out of bounds, and its trial."""
    for path in sorted(Path(folder).glob("*.json")):
        if re.search("-(crash|out-of-bounds)-", path.name):
            trial = harness.examine(read_case(path).case)
            if trial.verdict in ("crash", "out-of-bounds"):
                yield path, trial


def score_named(folder):
    counts = Counter()
    with Harness() as harness:
        for path, trial in memory_findings(harness, folder):
            frames = harness.runtime.frames(trial.outcome.stack)
            telling = [each for each in frames if each.kernel or (each.file and not is_plumbing(each.file))]
            how = "named" if any(not each.guess for each in telling) else "guessed" if telling else "unnamed"
            counts[how] += 1
            if how != "named":
                print(f"{how}: {path.name}")
    print(f"of {counts.total()} memory findings: {dict(counts)}")


def gdb_stack(harness, trial):
    request = harness._request(Encoded.of(trial.case), trial.expectation, PATIENT)
    config = {**harness.runtime.worker_config, "memory": DEFAULT_MEMORY, "blocks": None}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "worker.py").write_text(UNTRACED_WORKER)
        Path(folder, "requests").write_bytes(pickle.dumps(config) + pickle.dumps(([request.to_wire()], b"", False)))
        script = f"run {folder}/worker.py <{folder}/requests >/dev/null 2>&1"
        commands = (script, "frame apply all -q p/x $pc", "info proc mappings")
        options = [word for command in commands for word in ("-ex", command)]
        command = ["gdb", "-batch", "-nx", "-iex", "set auto-load off", *options, sys.executable]
        printed = subprocess.run(command, capture_output=True, text=True).stdout
    spans = re.findall(rf"^\s*(0x\w+)\s+(0x\w+).*{re.escape(str(harness.runtime.library))}$", printed, re.MULTILINE)
    if not spans:
        return None
    base, end = int(spans[0][0], 16), int(spans[-1][1], 16)
    counters = [int(each, 16) for each in re.findall(r"^\$\d+ = (0x\w+)", printed, re.MULTILINE)]
    # gdb gives return addresses, and onnxfuzz the last byte of each call.
    return tuple(at - base - bool(depth) for depth, at in enumerate(counters) if base <= at < end)


def score_gdb(folder):
    counts = Counter()
    with Harness() as harness:
        deaths = [(path, trial) for path, trial in memory_findings(harness, folder) if trial.outcome.death]
        for path, trial in random.Random(0).sample(deaths, min(30, len(deaths))):
            theirs = gdb_stack(harness, trial)
            agrees = bool(theirs) and theirs == trial.outcome.stack
            counts[trial.outcome.death.signal_name, "agree" if agrees else "differ"] += 1
            if not agrees:
                print(f"{path.name}:\n  onnxfuzz {trial.outcome.stack}\n  gdb      {theirs}")
    print(dict(counts))


if __name__ == "__main__":
    {"symbols": score_symbols, "named": score_named, "gdb": score_gdb}[sys.argv[1]](sys.argv[2])
