"""What native coverage guidance is worth: default campaigns with and without it, for three seeds.

python benchmarks/guidance.py [SECONDS for each campaign] [SHARDS]

Each seed takes one shard of the operators, so a campaign stands for one that many times as long.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from running import campaign, gains

from onnxfuzz.processes import CORES

SECONDS = sys.argv[1] if sys.argv[1:] else 60
SHARDS = sys.argv[2] if sys.argv[2:] else 10


def measure(choice):
    seed, mode = choice
    # Both sides pay for breakpoints, since that is the only way to count blocks.
    options = ("--seed", seed, "--shard", f"{seed}/{SHARDS}", mode, "--count-blocks")
    return f"seed {seed} {mode}: {gains(campaign('--time', SECONDS, '--jobs', 1, *options))}"


if __name__ == "__main__":
    # A pair runs side by side, so that both meet the same load.
    with ThreadPoolExecutor(min(len(CORES), 2)) as pool:
        for line in pool.map(measure, product((1, 2, 3), ("--guidance", "--no-guidance"))):
            print(line, flush=True)
