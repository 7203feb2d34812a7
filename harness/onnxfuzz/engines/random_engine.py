"""The default engine: seeded random tapes, and neighbours of the tapes and cases that reached new native code."""

from collections.abc import Sequence
from random import Random

from hypothesis_onnx.case import Case
from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.tapes import neighbour

_FAMILIES_PER_BATCH = 24
_PATTERNS, _BLOCK_BYTES = 256, 8
_KEPT_OF_PATTERN = (0, 0, 0.3, 0.6)
_KEPT_OF_COVERING = (0.95, 0.9, 0.8, 0.6)
# Of tapes and of cases that reached new code, by whether the slice is aimed.
_SHARES = {False: (0.3, 0.15), True: (0.75, 0.2)}


class RandomEngine:
    def __init__(self, seed: int) -> None:
        rng = Random(seed)
        # A tape means something else to each operator, so one stock of them serves the whole campaign.
        self._patterns = [_patterned_tape(rng) for _ in range(_PATTERNS)]

    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        rng, (share_of_tapes, share_of_cases) = sink.rng, _SHARES[sink.is_aimed]
        while sink.wanted > 0:
            for _ in range(_FAMILIES_PER_BATCH):
                if sink.wanted <= 0:
                    break
                pick = rng.random()
                if tapes and pick < share_of_tapes:
                    sink.add_tape(target, neighbour(rng.choice(tapes), rng, rng.choice(_KEPT_OF_COVERING)))
                elif cases and pick > 1 - share_of_cases:
                    sink.add_mutants(target, rng.choice(cases))
                else:
                    sink.add_tape(target, neighbour(rng.choice(self._patterns), rng, rng.choice(_KEPT_OF_PATTERN)))
            sink.run()


def _patterned_tape(rng: Random) -> bytes:
    """Blocks of choices that repeat or are zero, which gives equal extents and plain options together."""
    blocks = [bytes(_BLOCK_BYTES)]
    for _ in range(rng.randint(2, 12)):
        blocks.append(rng.choice(blocks) if rng.random() < 0.3 else rng.randbytes(_BLOCK_BYTES))
    return b"".join(blocks[1:])
