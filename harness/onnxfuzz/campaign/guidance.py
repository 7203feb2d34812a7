"""The campaign's native coverage, and the cases that gained it."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np

from onnxfuzz.campaign.plan import Covering, Slice
from onnxfuzz.engines.family import Aim
from onnxfuzz.native.code_map import CodeMap
from onnxfuzz.store.folder import CampaignFolder, file_stem

_TAPES, _SEEDS, _STORED = 12, 6, 300
_FRESH_SLICES = 3

T = TypeVar("T")


class Guidance:
    def __init__(self, folder: CampaignFolder, seed: int, code: CodeMap | None, aim: Aim | None) -> None:
        self.blocks, self.code = 0, code
        self._folder = folder
        self._rng = Random(seed)
        self.reached = np.zeros(len(code.offsets) if code else 0, bool)
        self.aimed = np.frombuffer(aim.points if aim else b"", np.uint32)
        # What is worth keeping a case for. With an aim, that is only its code.
        self._wanted = np.full_like(self.reached, not aim)
        self._wanted[self.aimed] = True
        self._blocks_of: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._tapes: defaultdict[str, list[bytes]] = defaultdict(list)
        for family, tape in aim.tapes if aim else ():
            self._tapes[family].append(tape)
        self._aimed_families = set(self._tapes)
        self._cases: defaultdict[str, list[Path]] = defaultdict(list)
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
        work.seeds = _contents(self._sample(self._cases[work.target], _SEEDS))

    def add(self, covering: list[Covering]) -> int:
        """Keep the cases that reached blocks new to the campaign. Returns how many blocks they gained."""
        gained = 0
        for target, blocks, tape, fingerprint, text, is_stored in covering:
            hit = np.frombuffer(blocks, np.uint32)
            new = hit[~self.reached[hit]]
            if not new.size:
                continue
            self.reached[new] = True
            self.blocks += self.code.count_blocks(new) if self.code else 0
            self._blocks_of[target] += new.tobytes()
            if not (wanted := int(self._wanted[new].sum())):
                continue
            gained += 0 if is_stored else wanted
            self._tapes[target] += [tape] * bool(tape)
            if text is not None:
                self._cases[target].append(self._folder.store_coverage(target, fingerprint, text))
        return gained

    def _sample(self, kept: list[T], count: int) -> list[T]:
        """The latest are the likeliest: they reached the rarest code."""
        return [kept[int(len(kept) * self._rng.random() ** 0.4)] for _ in range(min(count, len(kept)))]


def _contents(paths: list[Path]) -> list[bytes]:
    contents = []
    for path in paths:
        with suppress(OSError):  # the user may tidy the folder at any time
            contents.append(path.read_bytes())
    return contents
