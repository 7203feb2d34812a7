"""What native coverage guidance is worth: guided against unguided, for each engine and three seeds.

python benchmarks/guidance.py [SECONDS for each campaign] [SHARDS] [with-graphs]

Each seed takes one shard of the operators, so a campaign stands for one that many times as long.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from running import campaign, every_operator

SECONDS = sys.argv[1] if sys.argv[1:] else 30
SHARDS = sys.argv[2] if sys.argv[2:] else 30
SCOPE = () if sys.argv[3:] else ("--ops", every_operator())


def measure(choice):
    engine, seed, mode = choice
    # Both sides pay for breakpoints, since that is the only way to count blocks.
    options = ("--engine", engine, "--seed", seed, "--shard", f"{seed}/{SHARDS}", mode, "--count-blocks")
    summary = campaign("--time", SECONDS, "--jobs", 1, *options, *SCOPE)
    return (
        f"{engine} seed {seed} {mode}: {summary['blocks']:,} blocks,"
        f" {len({finding['signature'] for finding in summary['findings']})} signatures,"
        f" {summary['cases']:,} cases, {summary['cpu_seconds']:.0f} CPU seconds"
    )


if __name__ == "__main__":
    # A pair runs side by side, so that both meet the same load.
    with ThreadPoolExecutor(2) as pool:
        for line in pool.map(measure, product(("random", "atheris"), (1, 2, 3), ("--guidance", "--no-guidance"))):
            print(line, flush=True)
