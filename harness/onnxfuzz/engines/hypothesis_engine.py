"""The default engine: Hypothesis draws tapes, and each gives many neighbours.

An example costs Hypothesis several times what a case costs to judge, which is why one example is not one case.
"""

from collections.abc import Sequence

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from hypothesis_onnx.case import Case
from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.tapes import neighbour
from onnxfuzz.files import cache_folder

_FAMILIES_PER_BATCH = 24
_EXAMPLES = 48
# Hypothesis repeats and zeroes parts of a list, which gives equal extents and plain options together.
_TAPES = st.lists(st.binary(min_size=8, max_size=8), min_size=2, max_size=12).map(b"".join)
_KEPT_OF_EXAMPLE = (0, 0, 0.3, 0.6)
_KEPT_OF_COVERING = (0.95, 0.9, 0.8, 0.6)
_SHARE_OF_TAPES, _SHARE_OF_CASES = 0.3, 0.15


class HypothesisEngine:
    def __init__(self, seed: int) -> None:
        self._examples = _examples(seed)

    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        rng = sink.rng
        while sink.wanted > 0:
            for _ in range(_FAMILIES_PER_BATCH):
                if sink.wanted <= 0:
                    break
                pick = rng.random()
                if tapes and pick < _SHARE_OF_TAPES:
                    sink.add_tape(target, neighbour(rng.choice(tapes), rng, rng.choice(_KEPT_OF_COVERING)))
                elif cases and pick > 1 - _SHARE_OF_CASES:
                    sink.add_mutants(target, rng.choice(cases))
                else:
                    sink.add_tape(target, neighbour(rng.choice(self._examples), rng, rng.choice(_KEPT_OF_EXAMPLE)))
            sink.run()


def _examples(seed: int) -> list[bytes]:
    """A tape means something else to each operator, so one stock of them serves the whole campaign."""
    set_hypothesis_home_dir(cache_folder() / "hypothesis")
    drawn: list[bytes] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_EXAMPLES,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(_TAPES)
    def collect(tape: bytes) -> None:
        drawn.append(tape)

    collect()
    return drawn
