"""Where an x86-64 library's breakpoints go: on each basic block, and on each check's path of failure."""

import io
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.dtypes import Array

# What a point is. Clean-up is a block that can neither return nor fail a check, as those that unwind the stack.
BLOCK, CLEAN_UP, START_UP, CHECK = range(4)


class CodeMap(NamedTuple):
    """A point is known by its index in `offsets`. One check of the source may be compiled to several points."""

    offsets: Array
    kinds: Array
    check_points: Array
    check_of_point: Array  # for each of `check_points`, its index in `files` and `lines`
    files: Array
    lines: Array
    ways: Array  # of each branch on a comparison with a number, the two points that it can go to
    numbers: Array

    def to_bytes(self) -> bytes:
        stored = io.BytesIO()
        np.savez(stored, *self)
        return stored.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "CodeMap":
        return cls(*np.load(io.BytesIO(content)).values())

    @property
    def digest(self) -> str:
        """The same for one build on every machine."""
        return f"{zlib.crc32(self.offsets.data):08x}"

    def count_blocks(self, points: Array) -> int:
        return int(np.count_nonzero(self.kinds[points] != CHECK))

    def fired(self, reached: Array) -> Array:
        """For each check, whether it has failed. `reached` says so for each point."""
        return np.bincount(self.check_of_point[reached[self.check_points]], minlength=len(self.lines)) > 0


def map_code(path: Path) -> CodeMap:
    from onnxfuzz.native.flow import Flow
    from onnxfuzz.native.library import Library

    flow = Flow(Library(path))
    checks = [place for place in flow.places if place.is_check]
    calls = np.array([place.address for place in checks], np.uint32)
    offsets = np.union1d(flow.blocks, calls).astype(np.uint32)
    kinds = np.where(flow.starts_up(offsets), START_UP, np.where(flow.cleans_up(offsets), CLEAN_UP, BLOCK))
    kinds[~np.isin(offsets, flow.blocks)] = CHECK
    sources = {source: number for number, source in enumerate(sorted({place[1:3] for place in checks}))}
    compared = np.array(flow.comparisons, np.int64).reshape(-1, 3)
    ways = np.minimum(np.searchsorted(offsets, compared[:, :2]), len(offsets) - 1).astype(np.uint32)
    matter = np.isin(kinds[ways], (BLOCK, CHECK)).all(axis=1)
    return CodeMap(
        offsets,
        kinds.astype(np.uint8),
        np.searchsorted(offsets, calls),
        np.array([sources[place[1:3]] for place in checks], np.int64),
        np.array([file for file, _ in sources], np.bytes_),
        np.array([line for _, line in sources], np.int64),
        ways[matter],
        compared[matter, 2],
    )
