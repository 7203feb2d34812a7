"""A tape: the first choices of a strategy, as two bytes each. It is what engines make, keep and mutate."""

from itertools import chain
from random import Random

import numpy as np

from hypothesis_onnx.draw import Choices

TAPE_CHOICES = 96


def tape_choices(tape: bytes, rng: Random) -> Choices:
    """A strategy that needs more choices than the tape has goes on with those of `rng`."""
    fractions = (np.frombuffer(tape, ">u2", len(tape) // 2) / 65536).tolist()
    return Choices(chain(fractions, iter(rng.random, None)).__next__)


def neighbour(tape: bytes, rng: Random, kept: float) -> bytes:
    """A full tape that shares about this part of its choices with another."""
    fresh = rng.randbytes(2 * TAPE_CHOICES)
    if not kept:
        return fresh
    mixed = np.frombuffer(fresh, np.uint16).copy()
    given = np.frombuffer(tape, np.uint16, min(len(tape) // 2, TAPE_CHOICES))
    np.copyto(mixed[: len(given)], given, where=np.frombuffer(rng.randbytes(len(given)), np.uint8) < int(kept * 255))
    return mixed.tobytes()
