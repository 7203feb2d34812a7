"""Whether the gates of docs/ci.md fail for what is new, and only for that.

python benchmarks/gates.py against [SEEDS]   # the installed release against itself, and 1.24.4 against it
python benchmarks/gates.py baseline [CASES]  # what a baseline of the installed release accepts of older ones
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from running import ONNXFUZZ, campaign

from onnxfuzz.oracle.verdict import FINDINGS
from onnxfuzz.runtime.resolve import resolve_runtime

GATE = ("--ops", "MaxpoolWithMask,MaxPool,AveragePool,LpPool,OneHot,Conv,Gather,Softmax,Slice,MatMul", "--no-guidance")


def against(scratch, seeds="20"):
    gate = (*GATE, "--cases", 10_000, "--against", resolve_runtime().version)
    statuses = Counter()
    for seed in range(1, int(seeds) + 1):
        summary = campaign(*gate, "--seed", seed)
        statuses[summary["status"]] += 1
        print(f"seed {seed}: exit status {summary['status']}", *summary["reasons"], flush=True)
    print("against itself:", dict(statuses))
    print("1.24.4 against it: exit status", campaign(*gate, "--seed", 1, "--runtime", "1.24.4")["status"])


def replayed(folder, *options):
    result = folder.parent / "replayed.json"
    subprocess.run([*ONNXFUZZ, "replay", folder, "--json", result, *options], capture_output=True)
    return json.loads(result.read_text())["results"]


def baseline(scratch, cases="100000"):
    accepted = scratch / "baseline.json"
    campaign(*GATE, "--cases", cases, "--seed", 1, out=scratch / "now")
    subprocess.run([*ONNXFUZZ, "baseline", "accept", scratch / "now", "--reason", "present", "--baseline", accepted])
    for release in ("1.22.1", "1.24.4"):
        findings = scratch / release / "findings"
        campaign(*GATE, "--cases", 10_000, "--seed", 2, "--runtime", release, out=findings.parent)
        cured = {each["path"] for each in replayed(findings) if each["verdict"] not in FINDINGS}
        results = replayed(findings, "--runtime", release, "--baseline", accepted)
        let_through = {each["path"] for each in results if each.get("accepted")}
        print(f"{release}: {len(results)} findings, {len(cured)} cured, {len(let_through)} accepted;", end=" ")
        print(f"{len(cured & let_through)} cured and accepted", *sorted(cured & let_through), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"against": against, "baseline": baseline}[sys.argv[1]](Path(folder), *sys.argv[2:])
