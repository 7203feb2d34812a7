"""The campaign's native coverage, and the cases that gained it."""

from array import array
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np

from hypothesis_onnx.dtypes import Array
from onnxfuzz.campaign.frontier import Frontier
from onnxfuzz.campaign.plan import Covering, Plan, Slice
from onnxfuzz.native.atlas import Atlas
from onnxfuzz.store.folder import CampaignFolder, file_stem

_TAPES, _SEEDS, _STORED = 12, 6, 300
_FRESH_SLICES = 3
_CASES_PER_LEAD = 64
_BLOCKS_PER_CHECK = 100

T = TypeVar("T")


class Guidance:
    def __init__(self, plan: Plan, folder: CampaignFolder, atlas: Atlas | None) -> None:
        """There is no atlas where there is no coverage."""
        self.blocks, self.atlas = 0, atlas
        self._folder, self._rng, aim = folder, Random(plan.seed), plan.scope.aim
        self.reached = np.zeros(len(atlas.code.offsets) if atlas else 0, bool)
        self.aimed = np.frombuffer(aim.points if aim else b"", np.uint32)
        # What is worth keeping a case for. With an aim, that is only its code.
        self._wanted = np.full_like(self.reached, not aim)
        self._wanted[self.aimed] = True
        self._frontier = Frontier(atlas, self.reached, self._wanted, self._rng) if atlas else None
        self._operators = set(plan.families.operators)
        self._numbers = {target: number for number, target in enumerate(plan.targets)}
        self._blocks_of: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._tapes: defaultdict[str, list[bytes]] = defaultdict(list)
        for family, tape in aim.tapes if aim else ():
            self._tapes[family].append(tape)
        self._aimed_families = set(self._tapes)
        self._cases: defaultdict[str, list[Path]] = defaultdict(list)
        # Every kept case, and the number of its target.
        self._kept, self._kept_by = list[Path](), array("i")
        self._slices: Counter[str] = Counter()
        self._not_yet_replayed = folder.stored_coverage()
        self.stored = sum(map(len, self._not_yet_replayed.values()))

    def resume(self, work: Slice) -> None:
        """Have a slice run stored cases first. Tapes go stale with any change of a strategy, so none is stored."""
        work.covered = bytes(self._blocks_of[work.target])
        waiting = self._not_yet_replayed[file_stem(work.target)]
        work.stored = _contents(waiting[:_STORED])
        self._cases[work.target] += waiting[:_STORED]
        del waiting[:_STORED]

    def guide(self, work: Slice) -> None:
        """While fresh draws still gain much, they beat mutants of what they gained, so a target starts with none."""
        self._slices[work.target] += 1
        work.is_aimed = work.target in self._aimed_families
        if self._slices[work.target] <= _FRESH_SLICES and not work.is_aimed:
            return
        work.tapes = self._sample(self._tapes[work.target], _TAPES)
        seeds = self._sample(self._cases[work.target], _SEEDS)
        if self._frontier and self._kept and work.target in self._operators:
            is_own = np.array(self._kept_by) == self._numbers[work.target]
            seeds += [self._kept[case] for case in self._sample(self._near_checks(work.target), _SEEDS)]
            for case, number in self._frontier.leads(is_own, work.cases // _CASES_PER_LEAD):
                work.leads += [(text, number) for text in _contents([self._kept[case]])]
        work.seeds = _contents(seeds)

    def unfired_near(self, target: str) -> int:
        """How many checks have yet to fail in the functions that a target's cases run."""
        return len(self._near_checks(target))

    def _near_checks(self, target: str) -> list[int]:
        if not (self._frontier and target in self._operators):
            return []
        cases = self._frontier.near_checks().tolist()
        return [case for case in cases if self._kept_by[case] == self._numbers[target]]

    def add(self, covering: list[Covering]) -> int:
        """Keep the cases that reached points new to the campaign. Returns what they gained, counted in blocks."""
        gained = 0
        for target, blocks, tape, fingerprint, text, is_stored in covering:
            hit = np.frombuffer(blocks, np.uint32)
            new = hit[~self.reached[hit]]
            if not (new.size and self.atlas and self._frontier):
                continue
            self.reached[new] = True
            self.blocks += self.atlas.code.count_blocks(new)
            self._blocks_of[target] += new.tobytes()
            if not (wanted := new[self._wanted[new]]).size:
                continue
            gained += 0 if is_stored else _worth(wanted, self.atlas)
            self._tapes[target] += [tape] * bool(tape)
            if text is not None:
                self._frontier.note(len(self._kept), new)
                self._kept.append(self._folder.store_coverage(target, fingerprint, text))
                self._kept_by.append(self._numbers[target])
                self._cases[target].append(self._kept[-1])
        return gained

    def _sample(self, kept: list[T], count: int) -> list[T]:
        """The latest are the likeliest: they reached the rarest code."""
        return [kept[int(len(kept) * self._rng.random() ** 0.4)] for _ in range(min(count, len(kept)))]


def _worth(points: Array, atlas: Atlas) -> int:
    blocks = atlas.code.count_blocks(points)
    return blocks + _BLOCKS_PER_CHECK * (len(points) - blocks)


def _contents(paths: list[Path]) -> list[bytes]:
    contents = []
    for path in paths:
        with suppress(OSError):  # the user may tidy the folder at any time
            contents.append(path.read_bytes())
    return contents
