"""Learn which cases reach some source files, by running a few of every kind with their breakpoints set again."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np

from onnxfuzz.engines.families import FAMILIES, Families
from onnxfuzz.engines.family import Aim, Scope
from onnxfuzz.engines.tapes import neighbour
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS, Harness
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import Runtime

_CALLS, _FURTHER_TAPES = 6, 300  # of each operator, and of those that reach the code together
# Code that more operators than this reach says nothing about any of them.
_MOST_SHARING = 48
_LEAST_SCORE = 0.03  # of the best operator's
_MOST_IN_FOCUS = 8
# For each family, counted as a slice counts them. Where operators reach little of the code, families get more.
_CASES, _MORE_CASES = 150, 900
_WELL_REACHED = 0.25
_TAPES_OF_A_POINT, _SHARE_OF_NEIGHBOURS, _KEPT_OF_TAPE = 2, 0.3, 0.85
# A family that adds less than this would mostly find defects of other code.
_LEAST_CREDIT = 0.04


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
        self._size = len(self._watched)
        self._credited: set[int] = set()  # each to the plainest kind of case that reaches it

    def learnt(self) -> Aim:
        scores = self._scores_of_operators()
        aim = replace(self._aim, focus=tuple(sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_IN_FOCUS]))
        families = self._families(replace(self._scope, aim=aim))
        scores = {operator: score**0.5 for operator, score in scores.items() if operator in families.operators}
        of_operators = len(self._credited)
        is_of_kernels = of_operators > _WELL_REACHED * self._size
        shares, tapes = {}, list[tuple[str, bytes]]()
        for kind in (kind for kind in FAMILIES if kind.name in families.shares):
            if kind.joins_chosen_operators and is_of_kernels:
                shares[kind.name] = kind.share * of_operators
            elif not kind.starts_late:
                before, cases = len(self._credited), _CASES if is_of_kernels else _MORE_CASES
                reaching = self._tapes_that_reach(families, kind.name, cases * (3 if kind.name == GRAPHS else 1))
                credit = len(self._credited) - before
                if credit > _LEAST_CREDIT * len(self._credited) or (reaching and self._scope.families):
                    shares[kind.name] = max(credit, _LEAST_CREDIT * len(self._credited))
                    tapes += [(kind.name, tape) for tape in reaching]
        shares |= {operator: of_operators * score / sum(scores.values()) for operator, score in scores.items()}
        if not shares or len(self._credited) < self._size - len(self._watched):
            return self._aim
        unit = sum(shares.values()) / len(shares)
        ordered = sorted(((target, share / unit) for target, share in shares.items()), key=lambda each: -each[1])
        return replace(aim, shares=tuple(ordered), tapes=tuple(tapes))

    def _families(self, scope: Scope) -> Families:
        return Families(scope, self._harness.catalogue, self._harness.runtime)

    def _scores_of_operators(self) -> dict[str, float]:
        """A point counts for more the fewer operators reach it."""
        families = self._families(replace(self._scope, families=()))
        reaching: defaultdict[int, list[str]] = defaultdict(list)
        for operator in families.operators:
            tapes = (self._fresh_tape() for _ in range(_CALLS))
            calls = [each for tape in tapes for each in self._drawn(families, operator, tape, mutants=False)[0]]
            for point in self._points(calls, self._watched):
                reaching[point].append(operator)
                if len(reaching[point]) > _MOST_SHARING:
                    self._watched.remove(point)
        scores: defaultdict[str, float] = defaultdict(float)
        for point in self._watched & reaching.keys():
            self._credited.add(point)
            for operator in reaching[point]:
                scores[operator] += 1 / len(reaching[point])
        least = _LEAST_SCORE * max(scores.values(), default=0)
        chosen = {operator: score for operator, score in sorted(scores.items()) if score > least}
        # Or a family would get the credit for each type and mode that those few calls missed.
        for operator in chosen:
            tapes = (self._fresh_tape() for _ in range(_FURTHER_TAPES // len(chosen)))
            further = [each for tape in tapes for each in self._drawn(families, operator, tape)[0]]
            self._credited |= self._points(further, self._watched - self._credited)
        return chosen

    def _tapes_that_reach(self, families: Families, target: str, cases: int) -> list[bytes]:
        """Those that reach what no plainer case does, or else any that reach the code."""
        rng, hits, watched, plainer = self._rng, Counter[int](), set(self._watched), set(self._credited)
        deep: list[bytes] = []
        shallow: list[bytes] = []
        until = time.perf_counter() + self._patience
        while cases > 0 and time.perf_counter() < until:
            is_near = deep and rng.random() < _SHARE_OF_NEIGHBOURS
            tape = neighbour(rng.choice(deep), rng, _KEPT_OF_TAPE) if is_near else self._fresh_tape()
            drawn, cost = self._drawn(families, target, tape)
            cases -= cost
            if points := self._points(drawn, watched):
                (shallow if points <= plainer else deep).append(tape)
                hits.update(points)
                watched -= {point for point in points if hits[point] >= _TAPES_OF_A_POINT}
                self._credited |= points
        return deep or shallow

    def _fresh_tape(self) -> bytes:
        return neighbour(b"", self._rng, 0)

    def _drawn(
        self, families: Families, target: str, tape: bytes, *, mutants: bool = True
    ) -> tuple[list[Encoded], int]:
        """A tape's cases and their cost. The campaign reports a strategy that raises."""
        with suppress(Exception):
            family = families.from_tape(target, tape, self._rng)
            kept = family[:1] if target == GRAPHS or not mutants else family
            return Encoded.all_of(each.case for each in kept), sum(each.cost for each in family) or 1
        return [], 1

    def _points(self, cases: list[Encoded], watched: set[int]) -> set[int]:
        reached = self._harness.reached_by(cases, np.fromiter(watched, np.uint32).tobytes())
        return watched.intersection(memoryview(reached).cast("I"))
