"""What libFuzzer's inputs mean, and how it learns which were worth keeping.

An input is two bytes that choose a target, then a tape.
"""

import importlib.util
import platform
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any

from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.tapes import TAPE_CHOICES
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS

LONGEST_INPUT = 2 + 2 * TAPE_CHOICES
_COUNTERS = 1 << 15
# A batch of one family would spend more on its round trip than on its cases.
_FAMILIES = 3
_COMMON_INPUTS, _GRAPH_FACTOR = 40, 20


def require_atheris() -> None:
    if importlib.util.find_spec("atheris") is None:
        here = f"Python {platform.python_version()} on {sys.platform} {platform.machine()}"
        raise OnnxfuzzError(
            f"The atheris engine needs Atheris, which has wheels only for Linux x86-64 and is not installed for {here}."
            " The default engine works everywhere."
        )


class Target:
    """libFuzzer sees no native code, so an input that reaches some gets a counter of its own."""

    def __init__(self, targets: Sequence[str]) -> None:
        require_atheris()
        import atheris

        self._atheris: Any = atheris
        self._targets = targets
        self._counters = [atheris._reserve_counter() for _ in range(_COUNTERS)]
        self._used = 0
        self._inputs: Counter[str] = Counter()
        self._behaviours: set[tuple[Any, ...]] = set()

    def fresh_input(self, target: str, rng: Random) -> bytes:
        return self._targets.index(target).to_bytes(2, "big") + rng.randbytes(LONGEST_INPUT - 2)

    def name_in(self, data: bytes) -> str:
        return self._targets[int.from_bytes(data[:2], "big") % len(self._targets)]

    def run(self, sink: CaseSink, data: bytes) -> bool:
        """Judge an input's cases, and say whether they did anything new. An input always gives the same cases."""
        target, tape = self.name_in(data), data[2:]
        sink.rng.seed(zlib.crc32(data))
        # The other families keep less and less of the tape.
        for family in range(_FAMILIES):
            kept = tape[: len(tape) >> 2 * family] if family else tape
            sink.add_tape(target, kept + sink.rng.randbytes(max(2 * TAPE_CHOICES - len(kept), 0)))
        trials = sink.run()
        known = len(self._behaviours)
        self._behaviours.update((target, *trial.judgement[:3]) for trial in trials)
        self._inputs[target] += 1
        # A target's first inputs all reach new blocks, as do most graphs, and would crowd out the rare ones.
        rare = self._inputs[target] > _COMMON_INPUTS * (_GRAPH_FACTOR if target.startswith(GRAPHS) else 1)
        return len(self._behaviours) > known or (rare and any(trial.outcome.blocks for trial in trials))

    def reward(self) -> None:
        """Make libFuzzer keep the current input."""
        self._atheris._trace_branch(self._counters[self._used % _COUNTERS])
        self._used += 1

    def mutate(self, data: bytes, target: str, rng: Random, fresh_share: float) -> bytes:
        """libFuzzer's own mutation of the tape, or now and then a new input for `target`."""
        if len(data) < 4 or rng.random() < fresh_share:
            return self.fresh_input(target, rng)
        # Strategies seldom read far into a tape, so edits go to a stretch near its start.
        end = rng.choice((10, 18, 34, 66))
        return data[:2] + bytes(self._atheris.Mutate(data[2:end], end - 2)).ljust(end - 2, b"\0") + data[end:]
