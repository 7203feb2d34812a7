"""Estimate how likely a provider is to take a case, from those that it has taken and refused."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

# How far a feature is trusted before anything is known of it. Providers lack many operators, and little else.
_OF_AN_OPERATOR, _OF_THE_REST = 0.6, 0.985
# What is known of a feature elsewhere counts as this many of a subject's own cases.
_WEIGHT_OF_OTHERS = 0.7


class Operator(NamedTuple):
    name: str


Features = Sequence[Hashable]


class Odds:
    """A case is taken if each of its features is. A subject is an operator or a family of cases.

    What holds for most subjects, such as a type that is refused, is assumed of a new one until it shows otherwise.
    """

    def __init__(self) -> None:
        # How often a feature was taken, and how often it was to blame: by subject, and under None for all.
        self._counts: defaultdict[str | None, dict[Hashable, tuple[float, float]]] = defaultdict(dict)

    def of_feature(self, subject: str, feature: Hashable) -> float:
        taken, blamed = self._counts[None].get(feature, (0, 0))
        first_guess = _OF_AN_OPERATOR if type(feature) is Operator else _OF_THE_REST
        elsewhere = (taken + first_guess) / (taken + blamed + 1)
        taken, blamed = self._counts[subject].get(feature, (0, 0))
        return (taken + _WEIGHT_OF_OTHERS * elsewhere) / (taken + blamed + _WEIGHT_OF_OTHERS)

    def of(self, subject: str, features: Features) -> float:
        return math.prod([self.of_feature(subject, each) for each in features])

    def note_taken(self, subject: str, features: Features) -> None:
        for each in features:
            self._add(subject, each, 1, 0)

    def acquit(self, subject: str) -> None:
        """Forget the blame within a subject, so that its refusals can be weighed again."""
        for feature, (_, blamed) in list(self._counts[subject].items()):
            self._add(subject, feature, 0, -blamed)

    def note_refused(self, subject: str, features: Features) -> None:
        """Each feature is blamed as far as it is likely to be the only cause."""
        odds = [self.of_feature(subject, each) for each in features]
        of_all = math.prod(odds)
        for each, own in zip(features, odds):
            self._add(subject, each, 0, (1 - own) * of_all / own / (1 - of_all or 1))

    def _add(self, subject: str, feature: Hashable, taken: float, blamed: float) -> None:
        for counts in (self._counts[subject], self._counts[None]):
            before = counts.get(feature, (0, 0))
            counts[feature] = (before[0] + taken, before[1] + blamed)
