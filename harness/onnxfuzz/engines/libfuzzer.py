"""What libFuzzer's inputs mean, and which of them are worth keeping."""

import importlib.util
import platform
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any

from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.libfuzzer_inputs import LONGEST_INPUT, Rewards, mutated_input
from onnxfuzz.engines.tapes import TAPE_CHOICES
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS

__all__ = ["LONGEST_INPUT", "InputJudge", "Target", "require_atheris"]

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


class InputJudge:
    def __init__(self, targets: Sequence[str]) -> None:
        require_atheris()
        self._targets = targets
        self._inputs: Counter[str] = Counter()
        self._behaviours: set[tuple[Any, ...]] = set()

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


class Target(InputJudge):
    """For a libFuzzer that runs in this very process."""

    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__(targets)
        self.reward = Rewards().give

    def mutate(self, data: bytes, target: str, rng: Random, fresh_share: float) -> bytes:
        return mutated_input(data, self._targets.index(target), rng, fresh_share)
