"""Which functions one run enters: a breakpoint on each, for that run only. x86-64 only."""

from __future__ import annotations

import bisect
import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .breakpoints import INT3, writable_code
from .frame_tables import FrameTables
from .native import Image
from .protocol import ENTERED, Outbox


class Footprint:
    """An executor sets the breakpoints and the supervisor serves them, so they share what is known of each."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._starts = FrameTables(ctypes.string_at, image.base).starts
        self._searchable = self._starts.data
        count = len(self._starts)
        shared = memoryview(mmap.mmap(-1, 2 * count + 1))
        self._replaced, self._entered, self._armed = shared[:count], shared[count:-1], shared[-1:]

    @contextmanager
    def recording(self, outbox: Outbox) -> Iterator[None]:
        code = writable_code(self._image)
        replaced = np.asarray(self._replaced)
        replaced[:] = code[self._starts]
        np.asarray(self._entered)[:] = 0
        self._armed[0] = 1
        code[self._starts] = INT3
        try:
            yield
        finally:
            code[self._starts] = replaced
            self.stop()
            outbox.put((ENTERED, self._starts[np.flatnonzero(np.asarray(self._entered))].tolist()))

    def stop(self) -> None:
        self._armed[0] = 0

    def hit(self, address: int) -> bytes | None:
        """Note a hit, and return the byte that belongs at its address. None if the breakpoint is another's."""
        if not self._armed[0]:
            return None
        offset = address - self._image.base
        index = bisect.bisect(self._searchable, offset) - 1
        if self._searchable[index] != offset:
            return None
        self._entered[index] = 1
        return bytes(self._replaced[index : index + 1])
