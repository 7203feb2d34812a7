"""End campaigns at random moments, and check that none passes with a failure in hand or loses one.

python benchmarks/stops.py [CAMPAIGNS]
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from running import ONNXFUZZ

from onnxfuzz.oracle.verdict import FATAL, FINDINGS

# A quarter of these cases fail, so there is always triage to cut short.
CAMPAIGN = [
    *ONNXFUZZ,
    "run",
    "--ops",
    "OneHot",
    "--runtime",
    "1.24.4",
    "--no-guidance",
    "--jobs",
    "1",
    "--cases",
    "500",
]


def kind(verdict):
    return "fatal" if verdict in FATAL else verdict


def stop(seed, ending, delay, out):
    command = [*CAMPAIGN, "--seed", str(seed), "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as campaign:
        while not out.exists() and campaign.poll() is None:
            time.sleep(0.01)
        time.sleep(delay)
        if campaign.poll() is not None:
            return None
        if ending == "killed job":
            for job in psutil.Process(campaign.pid).children():
                with suppress(psutil.NoSuchProcess):
                    job.kill()
        else:
            campaign.send_signal(getattr(signal, ending))
    return campaign.returncode


def main(campaigns, scratch):
    chance, counts, seed = random.Random(1), Counter(), 0
    while counts["campaigns"] < campaigns:
        seed, ending = seed + 1, chance.choice(["SIGTERM", "SIGINT", "killed job"])
        out = scratch / str(seed)
        status = stop(seed, ending, chance.uniform(0, 1.5), out)
        if status is None:
            continue
        summary = out / "campaign.json"
        verdicts = json.loads(summary.read_text())["verdicts"] if summary.exists() else {}
        seen = {kind(verdict) for verdict in verdicts if verdict in FINDINGS}
        files = [*out.glob("findings/*.json"), *out.glob("unconfirmed/*.json")]
        stored = {kind(json.loads(path.read_text())["finding"]["verdict"]) for path in files}
        counts.update(["campaigns", ending, f"exit status {status}"])
        counts["saw a failure"] += bool(seen)
        counts["left no summary"] += not summary.exists()
        counts["passed with a failure"] += bool(seen) and status == 0
        counts["lost a kind of failure"] += bool(seen - stored)
        if seen - stored:
            print("lost", seed, ending, *seen - stored, flush=True)
    print(dict(counts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 200, Path(folder))
