"""libFuzzer's side: how its inputs are mutated, and how it learns which to keep.

An input is two bytes that choose a target, then a tape.
"""

from collections.abc import Callable
from random import Random
from types import FunctionType

from onnxfuzz.engines.tapes import TAPE_CHOICES

LONGEST_INPUT = 2 + 2 * TAPE_CHOICES
_REWARDS_AT_A_TIME = 256


def mutated_input(data: bytes, target: int, rng: Random, fresh_share: float) -> bytes:
    """libFuzzer's own mutation of the tape, or now and then a new input for the target at this position."""
    import atheris

    if len(data) < 4 or rng.random() < fresh_share:
        return target.to_bytes(2, "big") + rng.randbytes(LONGEST_INPUT - 2)
    # Strategies seldom read far into a tape, so edits go to a stretch near its start.
    end = rng.choice((10, 18, 34, 66))
    return data[:2] + bytes(atheris.Mutate(data[2:end], end - 2)).ljust(end - 2, b"\0") + data[end:]


class Rewards:
    """libFuzzer keeps an input that reaches new Python code, so each reward calls a function for the first time."""

    def __init__(self) -> None:
        self._unused = _instrumented_functions()

    def give(self) -> None:
        """Make libFuzzer keep the current input."""
        self._unused.pop(0)()  # libFuzzer may miss the newest function, so the oldest goes first
        # libFuzzer learns of new functions between inputs, so they are made before they are needed.
        self._unused = self._unused or _instrumented_functions()


def _nothing() -> None:
    pass


def _instrumented_functions() -> list[Callable[[], None]]:
    import atheris

    return [atheris.instrument_func(FunctionType(_nothing.__code__, {})) for _ in range(_REWARDS_AT_A_TIME)]
