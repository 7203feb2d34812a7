"""Where coverage stops: branches taken one way only, and checks that have not failed in functions that have run."""

from random import Random
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import Array
from onnxfuzz.native.atlas import Atlas

_MOST_TRIES = 6


class Lead(NamedTuple):
    case: int  # the number of the kept case that came nearest
    number: int  # that a branch compares with


class Frontier:
    def __init__(self, atlas: Atlas, reached: Array, wanted: Array, rng: Random) -> None:
        """`reached` is the campaign's, and changes as it goes on. Only `wanted` points are worth steering to."""
        self._code, self._function_of, self._reached, self._rng = atlas.code, atlas.function_of_point, reached, rng
        self._checks = np.flatnonzero(wanted[atlas.code.check_points])
        self._hosts = self._function_of[atlas.code.check_points[self._checks]]
        self._first_case = np.full(len(reached), -1, np.int32)
        self._latest_case = np.full(len(atlas.functions), -1, np.int32)
        self._tries = np.zeros(len(atlas.code.numbers), np.int8)
        self._is_open = np.asarray(wanted[atlas.code.ways].any(axis=1))

    def note(self, case: int, points: Array) -> None:
        self._first_case[points] = case
        self._latest_case[self._function_of[points]] = case

    def near_checks(self) -> Array:
        """For each check that has yet to fail in a function that has run, the last case to gain something there."""
        code = self._code
        cases = np.full(len(code.lines), -1, np.int32)
        np.maximum.at(cases, code.check_of_point[self._checks], self._latest_case[self._hosts])
        return np.asarray(cases[(cases >= 0) & ~code.fired(self._reached)])

    def leads(self, is_own: Array, count: int) -> list[Lead]:
        """Some half-taken branches that a target's cases reach, the least tried first. `is_own` marks those cases."""
        candidates = np.flatnonzero(self._is_open)
        ways = self._code.ways[candidates]
        taken = self._reached[ways]
        self._is_open[candidates[taken.all(axis=1)]] = False
        cases = self._first_case[ways].max(axis=1)
        half = np.flatnonzero((taken[:, 0] != taken[:, 1]) & (cases >= 0) & is_own[cases])
        order = sorted(half.tolist(), key=lambda at: self._tries[candidates[at]] + self._rng.random())[:count]
        chosen = candidates[order]
        self._tries[chosen] += 1
        self._is_open[chosen] = self._tries[chosen] < _MOST_TRIES
        return list(map(Lead, cases[order].tolist(), self._code.numbers[chosen].tolist()))
