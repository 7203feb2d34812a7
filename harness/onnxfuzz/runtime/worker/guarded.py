"""Memory in which a stray access faults or leaves a mark."""

from __future__ import annotations

import ctypes
import mmap
import platform
from collections import defaultdict

from .native import NO_ACCESS, PAGE, READ_WRITE, libc, protect

# As a float of any width or as an index, either byte repeated is far from any honest value.
POISONS = (0x7B, 0xCB)
# ONNX Runtime aligns its buffers, and on Arm adds bytes that its kernels may read past the end.
_ALIGNMENT, _ALLOWANCE = 64, 30 if platform.machine() == "aarch64" else 0
_MARGIN = 64
# Slots start in the middle of the reservation, so that an index wrapped at 32 bits still lands inside it.
_RESERVATION = 1 << 38
_GAP = 1 << 18
_LARGEST_KEPT = 1 << 20
_LARGEST_POISONED = 1 << 23
_MAP_NORESERVE = 0x4000
_M_PERTURB = -6


class GuardedMemory:
    """Hands out blocks that touch an inaccessible gap at one end and have a poisoned margin at the other."""

    def __init__(self) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        self.base: int = libc.mmap(None, _RESERVATION, NO_ACCESS, flags, -1, 0)
        if self.base == -1:
            raise OSError(ctypes.get_errno(), "no address space for guard pages")
        self.span = range(self.base, self.base + _RESERVATION)
        self.view = memoryview((ctypes.c_char * _RESERVATION).from_address(self.base)).cast("B")
        self.guard_before = False
        self.poison = POISONS[0]
        self.damage = ""
        self.live: dict[int, tuple[int, int, int, int]] = {}
        self._unused = _RESERVATION // 2
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._fills = {poison: bytes([poison]) * (2 * PAGE) for poison in POISONS}

    def take(self, size: int, alignment: int) -> int | None:
        """The offset in `view` of a poisoned block."""
        capacity = PAGE << ((size + alignment + _MARGIN) // PAGE).bit_length()
        free = self._free[capacity]
        reused = bool(free)
        if reused:
            slot = free.pop()
        else:
            slot = self._unused
            if slot + capacity + _GAP > _RESERVATION:
                return None
            self._unused += capacity + _GAP
        if self.guard_before:
            start = first = slot
            last = slot + size + _MARGIN
        else:
            last = slot + capacity
            start = (last - size) & -alignment
            first = start - _MARGIN
        if capacity > _LARGEST_KEPT:
            if not protect(self.base + first, last - first, READ_WRITE):
                free.append(slot)
                return None
        elif not reused and not protect(self.base + slot, capacity, READ_WRITE):
            return None
        if last - first <= 2 * PAGE:
            self.view[first:last] = self._fills[self.poison][: last - first]
        elif size <= _LARGEST_POISONED:
            ctypes.memset(self.base + first, self.poison, last - first)
        else:
            self.view[first:start] = self._fills[self.poison][: start - first]
            self.view[start + size : last] = self._fills[self.poison][: last - start - size]
        self.live[start] = (size, slot, capacity, self.poison)
        return start

    def take_input(self, size: int, itemsize: int, padded: bool) -> int | None:
        """A block that ends with the tensor, or else has the padding of the runtime's own buffers."""
        return self.take(size + _ALLOWANCE, _ALIGNMENT) if padded and size else self.take(size, itemsize)

    def swap_poison(self) -> None:
        """Change what unwritten memory holds, here and in the C library's heap."""
        self.poison = POISONS[self.poison == POISONS[0]]
        libc.mallopt(_M_PERTURB, 0 if self.poison == POISONS[0] else self.poison ^ 0xFF)

    def give_back(self, start: int) -> int:
        """Free a block, note any write to its margins, and return its size."""
        size, slot, capacity, poison = self.live.pop(start)
        fill = self._fills[poison]
        if not fill.startswith(self.view[start + size : min(start + size + _MARGIN, slot + capacity)]):
            self.damage = "wrote past the end of a buffer"
        elif start != slot and not fill.startswith(self.view[start - _MARGIN : start]):
            self.damage = "wrote before the start of a buffer"
        if capacity > _LARGEST_KEPT:
            libc.madvise(self.base + slot, capacity, mmap.MADV_DONTNEED)
            protect(self.base + slot, capacity, NO_ACCESS)
        self._free[capacity].append(slot)
        return size
