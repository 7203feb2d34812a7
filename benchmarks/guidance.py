"""What native coverage guidance is worth: guided against unguided, for each engine and three seeds.

python benchmarks/guidance.py [SECONDS for each campaign] [further options of `onnxfuzz run`]
"""

import sys

from running import campaign

if __name__ == "__main__":
    seconds = sys.argv[1] if sys.argv[1:] else 60
    for engine in ("hypothesis", "atheris"):
        for seed in (1, 2, 3):
            # Both sides pay for breakpoints, since that is the only way to count blocks.
            for mode in ("--guidance", "--no-guidance"):
                summary = campaign(
                    "--time", seconds, "--seed", seed, "--engine", engine, mode, "--count-blocks", *sys.argv[2:]
                )
                print(
                    f"{engine} seed {seed} {mode}: {summary['blocks']:,} blocks,"
                    f" {len({finding['signature'] for finding in summary['findings']})} signatures,"
                    f" {summary['cases']:,} cases, {summary['cpu_seconds']:.0f} CPU seconds",
                    flush=True,
                )
