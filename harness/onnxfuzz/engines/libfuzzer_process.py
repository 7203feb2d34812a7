"""libFuzzer in a process of its own, since it never returns and wants the main thread's signals.

It sends each input to the job that started it, and gets back whether to keep it and which target is next.
"""

import os
import sys
from multiprocessing.connection import Connection
from random import Random

from onnxfuzz.engines.libfuzzer_inputs import LONGEST_INPUT, Rewards, mutated_input

_FLAGS = (
    "-verbosity=0",
    # It waits for as long as the job does other work. Atheris takes a time-out of 0 for a very short one.
    f"-timeout={10**8}",
    # No mutant can earn the same reward again, so the entropic schedule would starve the inputs that were kept.
    "-entropic=0",
    "-rss_limit_mb=0",
    "-len_control=0",
    f"-max_len={LONGEST_INPUT}",
    f"-exact_artifact_path={os.devnull}",
)
_FRESH_SHARE = 0.5


def serve(job: Connection, seed: int) -> None:
    import atheris

    rng, rewards, target = Random(seed), Rewards(), 0

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        return mutated_input(data, target, rng, _FRESH_SHARE)[:longest]

    def test_one_input(data: bytes) -> None:
        nonlocal target
        try:
            job.send(data)
            keep, target = job.recv()
        except (EOFError, OSError):
            os._exit(0)  # libFuzzer takes any other way out for a crash
        if keep:
            rewards.give()

    atheris.Setup(["onnxfuzz", f"-seed={seed % 2**31 + 1}", *_FLAGS], test_one_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
