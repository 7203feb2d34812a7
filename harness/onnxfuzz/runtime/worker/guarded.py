"""Memory in which a stray access faults or leaves a mark."""

from __future__ import annotations

import ctypes
import mmap
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from .native import IS_AARCH64, PAGE, READ, READ_WRITE, libc, protect
from .protocol import WROTE_BEFORE, WROTE_INPUT, WROTE_PAST

# As a float of any width or as an index, either byte repeated is far from any honest value.
POISONS = (0x7B, 0xCB)
# ONNX Runtime aligns its buffers, and on Arm adds bytes that its kernels may read past the end.
_ALIGNMENT, _ALLOWANCE = 64, 30 if IS_AARCH64 else 0
_MARGIN = 64
# Slots start in the middle of the region, so that an index wrapped at 32 bits still lands inside it.
_REGION = 1 << 38
_GAP = 1 << 18
_LARGEST_KEPT = 1 << 20
_LARGEST_POISONED = 1 << 23
_MAP_NORESERVE = 0x4000
_M_PERTURB = -6

# What was done, to which input if to one, the size of the buffer, and the first byte that changed.
Damage = tuple[str, "str | None", int, int]


class GuardedMemory:
    """Hands out blocks that touch an inaccessible gap at one end and have a poisoned margin at the other."""

    def __init__(self) -> None:
        self.span = _unused_region()
        self.base = self.span.start
        if not self._map(0, PAGE):
            raise OSError(ctypes.get_errno(), "this system does not map memory at a chosen address")
        libc.munmap(self.base, PAGE)
        self.view = memoryview((ctypes.c_char * len(self.span)).from_address(self.base)).cast("B")
        self.guard_before = False
        self.poison = POISONS[0]
        self.damage: Damage | None = None
        self.trap: tuple[str, int] | None = None
        # Told of each block: its slot, address and size, and its name if it is an input.
        self.on_take: Callable[[int, int, int, str | None], None] | None = None
        self.live: dict[int, tuple[int, int, int, int]] = {}
        self._unused = len(self.span) // 2 & -PAGE
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._fills = {poison: bytes([poison]) * (2 * PAGE) for poison in POISONS}

    def take(self, size: int, alignment: int, name: str | None = None) -> int | None:
        """The offset in `view` of a poisoned block."""
        capacity = PAGE << ((size + alignment + _MARGIN) // PAGE).bit_length()
        free = self._free[capacity]
        reused = bool(free)
        if reused:
            slot = free.pop()
        else:
            slot = self._unused
            if slot + capacity + _GAP > len(self.span):
                return None
            self._unused += capacity + _GAP
        before = self.guard_before
        if self.trap in ((WROTE_BEFORE, size), (WROTE_PAST, size)):
            # The buffer touches a page that can be read, so that the write is the first thing to fault.
            before, alignment = self.trap == (WROTE_BEFORE, size), 1
            self._map(slot - PAGE if before else slot + capacity, PAGE, READ)
        if before:
            start = first = slot
            last = slot + size + _MARGIN
        else:
            last = slot + capacity
            start = (last - size) & -alignment
            first = start - _MARGIN
        if capacity > _LARGEST_KEPT:
            if not self._map(first & -PAGE, last - (first & -PAGE)):
                free.append(slot)
                return None
        elif not reused and not self._map(slot, capacity):
            return None
        if last - first <= 2 * PAGE:
            self.view[first:last] = self._fills[self.poison][: last - first]
        elif size <= _LARGEST_POISONED:
            ctypes.memset(self.base + first, self.poison, last - first)
        else:
            self.view[first:start] = self._fills[self.poison][: start - first]
            self.view[start + size : last] = self._fills[self.poison][: last - start - size]
        self.live[start] = (size, slot, capacity, self.poison)
        if self.on_take:
            self.on_take(slot, self.base + start, size, name)
        return start

    def take_input(self, name: str, data: bytes, itemsize: int, padded: bool) -> int | None:
        """A copy of a tensor in a block that ends with it, or else has the padding of the runtime's own buffers."""
        size = len(data)
        start = self.take(size + _ALLOWANCE, _ALIGNMENT, name) if padded and size else self.take(size, itemsize, name)
        if start is not None:
            self.view[start : start + size] = data
            if self.trap == (WROTE_INPUT, size):
                protect(self.base + start, size, READ)
        return start

    def give_back_input(self, name: str, data: bytes, start: int) -> None:
        now = self.view[start : start + len(data)]
        if not data.startswith(now):
            self.damage = WROTE_INPUT, name, len(data), _first_change(data, now)
        self.give_back(start, name)

    def swap_poison(self) -> None:
        """Change what unwritten memory holds, here and in the C library's heap."""
        self.poison = POISONS[self.poison == POISONS[0]]
        libc.mallopt(_M_PERTURB, 0 if self.poison == POISONS[0] else self.poison ^ 0xFF)

    def give_back(self, start: int, name: str | None = None) -> int:
        """Free a block, note any write to its margins, and return its size."""
        size, slot, capacity, poison = self.live.pop(start)
        fill = self._fills[poison]
        if not fill.startswith(margin := self.view[start + size : min(start + size + _MARGIN, slot + capacity)]):
            self.damage = WROTE_PAST, name, size, size + _first_change(fill, margin)
        elif start != slot and not fill.startswith(margin := self.view[start - _MARGIN : start]):
            self.damage = WROTE_BEFORE, name, size, _first_change(fill, margin) - _MARGIN
        if capacity > _LARGEST_KEPT:
            libc.munmap(self.base + slot, capacity)
        self._free[capacity].append(slot)
        return size

    def _map(self, offset: int, size: int, rights: int = READ_WRITE) -> bool:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        address: int = libc.mmap(self.base + offset, size, rights, flags, -1, 0)
        if address not in (self.base + offset, -1):
            libc.munmap(address, size)
        return address == self.base + offset


def _unused_region() -> range:
    """Addresses in the middle of the widest gap between mappings, far from where the system puts new ones.

    They are not reserved, since a reservation would count against `ulimit -v`.
    """
    with open("/proc/self/maps", "rb") as maps:
        edges = [int(edge, 16) for line in maps for edge in line.split()[0].split(b"-")]
    gaps = [(start - stop, stop) for stop, start in zip([0, *edges[1::2]], edges[::2]) if start < 1 << 63]
    width, start = max(gaps)
    size = min(_REGION, width // 2)
    base = (start + (width - size) // 2) & -_GAP
    return range(base, base + size)


def _first_change(before: bytes, now: memoryview) -> int:
    return int(np.argmax(np.frombuffer(before, np.uint8, len(now)) != np.asarray(now)))
