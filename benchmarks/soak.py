"""Watch a long campaign: memory, disk, faults of the harness, and how many of its findings replay.

python benchmarks/soak.py OUT --time 1h --runtime 1.22.1
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from running import ONNXFUZZ

SAMPLES_PER_LINE = 150


def resident_megabytes(pid: int) -> list[int]:
    sizes = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                sizes.append(process.memory_info().rss >> 20)
    return sizes or [0]


def main() -> None:
    out, arguments = Path(sys.argv[1]), sys.argv[2:]
    campaign = subprocess.Popen([*ONNXFUZZ, "run", "--quiet", "--out", out, *arguments], stdout=subprocess.DEVNULL)
    began, samples = time.monotonic(), []
    while campaign.poll() is None:
        time.sleep(2)
        samples.append(resident_megabytes(campaign.pid))
        if len(samples) == SAMPLES_PER_LINE or campaign.poll() is not None:
            disk = sum(path.stat().st_size for path in out.rglob("*.json")) >> 20
            totals = sorted(map(sum, samples))
            print(
                f"{(time.monotonic() - began) / 60:.0f} min: median {totals[len(totals) // 2]} MB in all processes,"
                f" at most {max(map(max, samples))} MB in one, {disk} MB on disk",
                flush=True,
            )
            samples = []
    summary = json.loads((out / "campaign.json").read_text())
    replay = [*ONNXFUZZ, "replay", out / "findings", *summary["runtime_arguments"], "--json", out / "replayed.txt"]
    subprocess.run(replay, stdout=subprocess.DEVNULL)
    results = json.loads((out / "replayed.txt").read_text())["results"]
    verdicts = {Path(each["path"]).stem: each["verdict"] for each in results}
    alike = sum(verdicts[finding["id"]] == finding["verdict"] for finding in summary["findings"])
    print(f"status {campaign.returncode}, {summary['cases']:,} cases in {summary['cpu_seconds']:.0f} CPU seconds")
    print(f"faults of the harness: {list(summary['faults'])}")
    print(f"{alike} of {len(summary['findings'])} findings replay with their verdict")


if __name__ == "__main__":
    main()
