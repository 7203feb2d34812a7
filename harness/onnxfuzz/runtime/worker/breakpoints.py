"""Native coverage: a breakpoint on each basic block of the runtime, removed at its first hit. x86-64 only."""

from __future__ import annotations

import bisect
import ctypes
import mmap
from typing import Any

import numpy as np

from .native import READ_WRITE_EXECUTE, Image, protect

INT3 = 0xCC


def writable_code(image: Image) -> Any:
    """The library's bytes, up to the end of its code, as an array."""
    if not protect(image.code.start, len(image.code), READ_WRITE_EXECUTE):
        raise OSError(ctypes.get_errno(), "the runtime's code cannot be made writable")
    return np.asarray((ctypes.c_uint8 * (image.code.stop - image.base)).from_address(image.base))


class Breakpoints:
    """Armed once in the supervisor, whose forks inherit them. Blocks are named by their index."""

    def __init__(self, image: Image, blocks_file: str) -> None:
        self._base = image.base
        self._offsets = np.fromfile(blocks_file, np.uint32)[:-1]  # a checksum ends the file
        self._searchable = self._offsets.data
        self._code = writable_code(image)
        self._original = self._code[self._offsets]
        self._code[self._offsets] = INT3
        # Shared with the forks: the counts of hits logged and of hits reported, then the log.
        self._log = memoryview(mmap.mmap(-1, 4 * (len(self._offsets) + 2))).cast("I")
        self._logged = bytearray(len(self._offsets))

    def hit(self, address: int) -> bytes | None:
        """Log a hit, and return the byte that belongs at its address. None if no block starts there."""
        offset = address - self._base
        block = bisect.bisect_left(self._searchable, offset)
        if block == len(self._searchable) or self._searchable[block] != offset:
            return None
        if not self._logged[block]:
            self._logged[block] = 1
            self._log[2 + self._log[0]] = block
            self._log[0] += 1
        self._code[offset] = self._original[block]
        return bytes(self._original[block : block + 1])

    def disarm(self, blocks: bytes) -> None:
        """Spare this process the cost of blocks that another worker has reached."""
        covered = np.frombuffer(blocks, np.uint32)
        armed = covered[self._code[self._offsets[covered]] != self._original[covered]]
        self._code[self._offsets[armed]] = self._original[armed]

    def drain(self) -> bytes:
        """The blocks hit since the last call, as an array of uint32."""
        log = self._log
        logged, reported = log[0], log[1]
        if logged == reported:
            return b""
        log[1] = logged
        return log[2 + reported : 2 + logged].tobytes()
