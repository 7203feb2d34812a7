"""Whether the errors of many elements lean one way.

An approximate rewrite may move each element as far as its bound, but right rounding moves some up and some down.
Truncation, or a scale that is slightly off, stays within the bound and shows only in the mean.
"""

from typing import Any

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.results import wide
from onnxfuzz.oracle.compare import Difference
from onnxfuzz.oracle.spread import Spread, is_numeric

# Equal values are rounded alike, so only different ones count.
_FEWEST_VALUES = 16
# Twice the largest of this many samples is over four standard deviations.
_SAMPLES, _MARGIN = 32, 2
# A kernel that rounds each partial sum has errors that no sample has, and a few of those lean by chance.
_STANDARD_ERRORS = 4


class BiasTest:
    """Compares an output's mean error with those of samples in which the rewrites round as they should."""

    def __init__(self, case: Case, spread: Spread) -> None:
        self._case, self._spread = case, spread
        self._samples: list[list[Any]] = []

    def difference(self, outputs: list[Any]) -> Difference | None:
        for index, (port, centre, actual) in enumerate(zip(self._case.outputs, self._spread.centre, outputs)):
            if not is_numeric(centre) or not is_numeric(actual) or centre.shape != actual.shape:
                continue
            if len(np.unique(wide(centre)[centre != actual])) < _FEWEST_VALUES:
                continue
            leaning, allowed = _leaning(centre, actual), _by_chance(centre, actual)
            for count in range(_SAMPLES):
                if count == len(self._samples):
                    self._samples.append(self._spread.rewritten(count))
                allowed = np.maximum(allowed, _MARGIN * np.abs(_leaning(centre, self._samples[count][index])))
                if not np.any(np.abs(leaning) > allowed):
                    break
            else:
                at = int(np.argmax(np.abs(leaning) > allowed))
                kind = ("mean error", "mean error away from the median")[at]
                return Difference("values", f"{port.name} = a {kind} within {allowed[at]:.3g}", f"{leaning[at]:.3g}")
        return None


def _leaning(centre: Array, other: Array) -> Array:
    return np.asarray(_errors(centre, other).mean(axis=1))


def _by_chance(centre: Array, other: Array) -> Array:
    """How far the mean of such errors may be from zero, if they are independent."""
    errors = _errors(centre, other)
    return np.asarray(_STANDARD_ERRORS * errors.std(axis=1) / np.sqrt(errors.shape[1]))


def _errors(centre: Array, other: Array) -> Array:
    """A row of the errors, and one of those away from the median, which shows a wrong scale."""
    due, got = wide(centre), wide(other)
    finite = np.isfinite(due) & np.isfinite(got)
    if not finite.any():
        return np.zeros((2, 1))
    errors = (got - due)[finite]
    return np.array([errors, errors * np.sign(due[finite] - np.median(due[finite]))])
