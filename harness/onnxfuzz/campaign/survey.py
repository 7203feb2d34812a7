"""Learn which cases reach some source files, by running a few of every kind with their breakpoints set again."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from onnxfuzz.engines.families import FAMILIES, Families
from onnxfuzz.engines.family import Aim, Scope
from onnxfuzz.engines.tapes import neighbour
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS, Harness
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import Runtime

_CALLS = 6  # of each operator
# Code that more operators than this reach says nothing about any of them.
_MOST_SHARING = 48
# A linker keeps one copy of small functions that are alike, so a few points say nothing either.
_LEAST_POINTS = 16
_MOST_IN_FOCUS, _LEAST_EXCESS = 8, 0.2
_CASES, _CASES_OF_GRAPHS = 300, 1800  # for each family, counted as a slice counts them
_TAPES_OF_A_POINT, _SHARE_OF_NEIGHBOURS, _KEPT_OF_TAPE = 3, 0.3, 0.85
# A kind of case that adds less than this would mostly find defects of other code.
_LEAST_CREDIT = 0.1


class _Probe(NamedTuple):
    tape: bytes
    operators: set[str]
    points: set[int]  # those that few earlier probes of its family had reached


def survey(runtime: Runtime, scope: Scope, aim: Aim, seed: int, patience: float) -> Aim:
    """The aim with its targets, or with none if no case comes near or every case does.

    `patience` is the most seconds to spend on one family.
    """
    with Harness(runtime, memory=scope.memory, coverage=True) as harness, np.errstate(all="ignore"):
        if reason := harness.worker.checks_off.get("coverage"):
            raise OnnxfuzzError(f"Cannot aim at source files without coverage: {reason}.")
        return _Survey(harness, scope, aim, Random(seed), patience).learnt()


class _Survey:
    def __init__(self, harness: Harness, scope: Scope, aim: Aim, rng: Random, patience: float) -> None:
        self._harness, self._scope, self._aim, self._rng, self._patience = harness, scope, aim, rng, patience
        self._watched = set(memoryview(aim.points).cast("I"))
        self._common = 0  # how many points are no longer watched, since most operators reach them
        self._credited: set[int] = set()  # each to the plainest kind of case that reaches it

    def learnt(self) -> Aim:
        scores, others = self._scores_of_operators(), set(memoryview(self._aim.other_points).cast("I"))
        of_operators, is_of_kernels = len(self._credited), bool(self._credited - others)
        if is_of_kernels and not self._scope.families:  # a family would only make the same calls, at a higher cost
            self._watched &= others
        telling = self._telling_operators()
        focus = (
            [*telling, *sorted(scores, key=scores.__getitem__, reverse=True)]
            if is_of_kernels or not telling
            else telling
        )
        aim = replace(self._aim, focus=tuple(dict.fromkeys(focus))[:_MOST_IN_FOCUS])
        families = self._families(replace(self._scope, aim=aim))
        kinds = [kind for kind in FAMILIES if kind.name in families.shares]
        joining = {kind.name: kind.share for kind in kinds if kind.joins_chosen_operators and is_of_kernels}
        found = {
            kind.name: self._credit(families, kind.name)
            for kind in kinds
            if kind.name not in joining and not kind.starts_late
        }
        least = _LEAST_CREDIT * len(self._credited & self._watched)
        found = {name: each for name, each in found.items() if each[1] and (each[0] > least or self._scope.families)}
        shares = {name: credit + 1.0 for name, (credit, _) in found.items()}
        if is_of_kernels or of_operators > least:
            # A kernel has far more code than a pass that is changed along with it.
            total = (sum(shares.values()) if is_of_kernels else 0) or of_operators
            weights = {operator: scores[operator] ** (1 / 3) for operator in families.operators if operator in scores}
            shares |= {operator: total * weight / sum(weights.values()) for operator, weight in weights.items()}
            shares |= {name: total * share for name, share in joining.items()}
        if not shares or 3 * len(self._credited) < self._common:
            return self._aim
        unit = sum(shares.values()) / len(shares)
        ordered = sorted(((target, share / unit) for target, share in shares.items()), key=lambda each: -each[1])
        tapes = tuple((name, tape) for name, (_, kept) in found.items() for tape in kept)
        return replace(aim, shares=tuple(ordered), tapes=tapes)

    def _families(self, scope: Scope) -> Families:
        return Families(scope, self._harness.catalogue, self._harness.runtime)

    def _scores_of_operators(self) -> dict[str, float]:
        """A point counts for more the fewer operators reach it."""
        families = self._families(replace(self._scope, families=()))
        reaching: defaultdict[int, list[str]] = defaultdict(list)
        for operator in families.operators:
            tapes = (self._fresh_tape() for _ in range(_CALLS))
            calls = [each for tape in tapes for each in self._drawn(families, operator, tape)[0]]
            for point in self._points(calls, self._watched):
                reaching[point].append(operator)
                if len(reaching[point]) > _MOST_SHARING:
                    self._watched.remove(point)
                    self._common += 1
        scores, counts = defaultdict[str, float](float), Counter[str]()
        for point in self._watched & reaching.keys():
            self._credited.add(point)
            counts.update(reaching[point])
            for operator in reaching[point]:
                scores[operator] += 1 / len(reaching[point])
        least = min(_LEAST_POINTS, max(counts.values(), default=0) / 2)
        return {operator: score for operator, score in sorted(scores.items()) if counts[operator] >= least}

    def _telling_operators(self) -> list[str]:
        """Those that graphs hold far more often when they reach code that no single node does."""
        families = self._families(self._scope)
        probes = list(self._probes(families, GRAPHS, near=False)) if GRAPHS in families.shares else []
        deep = [each for each in probes if each.points - self._credited]
        usual, held = (Counter(name for each in group for name in each.operators) for group in (probes, deep))
        excess = {name: count / len(deep) - usual[name] / len(probes) for name, count in sorted(held.items())}
        telling = [name for name in excess if excess[name] > _LEAST_EXCESS and name in families.catalogue.operators]
        return sorted(telling, key=excess.__getitem__, reverse=True)[: _MOST_IN_FOCUS // 2]

    def _credit(self, families: Families, target: str) -> tuple[int, list[bytes]]:
        """How many points a family adds, and the tapes that reach those, or else any that reach the code."""
        probes = [each for each in self._probes(families, target, near=True) if each.points]
        added = set[int]().union(*(each.points for each in probes)) - self._credited
        self._credited |= added
        return len(added), [each.tape for each in probes if each.points & added or not added]

    def _probes(self, families: Families, target: str, *, near: bool) -> Iterator[_Probe]:
        """With `near`, some are neighbours of those that reached the code."""
        rng, hits, watched, reaching = self._rng, Counter[int](), set(self._watched), list[bytes]()
        cases, until = _CASES_OF_GRAPHS if target == GRAPHS else _CASES, time.perf_counter() + self._patience
        while watched and cases > 0 and time.perf_counter() < until:
            is_near = near and reaching and rng.random() < _SHARE_OF_NEIGHBOURS
            tape = neighbour(rng.choice(reaching), rng, _KEPT_OF_TAPE) if is_near else self._fresh_tape()
            drawn, cost = self._drawn(families, target, tape)
            cases -= cost
            points = self._points(drawn, watched)
            hits.update(points)
            watched -= {point for point in points if hits[point] >= _TAPES_OF_A_POINT}
            reaching += [tape] * bool(points - self._credited)
            yield _Probe(tape, {name for each in drawn for name in each.case.operators}, points)

    def _fresh_tape(self) -> bytes:
        return neighbour(b"", self._rng, 0)

    def _drawn(self, families: Families, target: str, tape: bytes) -> tuple[list[Encoded], int]:
        """A tape's cases and their cost. The campaign reports a strategy that raises."""
        with suppress(Exception):
            family = families.from_tape(target, tape, self._rng)
            kept = family[:1] if target == GRAPHS or target in families.operators else family
            return Encoded.all_of(each.case for each in kept), sum(each.cost for each in family) or 1
        return [], 1

    def _points(self, cases: list[Encoded], watched: set[int]) -> set[int]:
        reached = self._harness.reached_by(cases, np.fromiter(watched, np.uint32).tobytes())
        return watched.intersection(memoryview(reached).cast("I"))
