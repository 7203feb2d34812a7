"""SIGKILL random processes of a campaign at random moments, and check what is left each time.

python benchmarks/kills.py [KILLS]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from running import ONNXFUZZ

from onnxfuzz.store.casefile import read_case

MARK = uuid.uuid4().hex
GRACE_SECONDS = 5


def marked():
    every = psutil.process_iter(["environ"])
    return [each for each in every if (each.info["environ"] or {}).get("KILLS_MARK") == MARK]


def left_behind():
    deadline = time.monotonic() + GRACE_SECONDS
    while (left := marked()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return len(left)


def main(kills, out):
    rest, counts, stored, campaign = random.Random(1), Counter(), set(), None
    command = [*ONNXFUZZ, "run", "--time", "1h", "--runtime", "1.22.1", "--out", out]
    while counts["kills"] < kills:
        if campaign is None:
            environment = {**os.environ, "KILLS_MARK": MARK}
            campaign = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(rest.uniform(0.05, 2.0))
        if campaign.poll() is not None:
            counts["campaigns that ended by themselves"] += 1
            campaign = None
            continue
        victim = rest.choice(marked())
        with suppress(psutil.NoSuchProcess):
            victim.kill()
            counts["kills"] += 1
        if victim.pid == campaign.pid or counts["kills"] == kills:
            campaign.kill()
            campaign.wait()
            campaign = None
            counts["kills of the coordinator"] += 1
            counts["processes left"] += left_behind()
        now = set(out.glob("findings/*.json"))
        counts["findings lost"] += len(stored - now)
        stored = now
        for path in now:
            read_case(path)  # raises unless the file is whole
    print({**counts, "findings, all whole": len(stored)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 100, Path(scratch))
