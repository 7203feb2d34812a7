"""Memory in which a stray access faults or leaves a mark, for inputs and for the runtime's own tensors."""

from __future__ import annotations

import ctypes
import errno
import mmap
from collections import defaultdict
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_void_p

from .native import NO_ACCESS, PAGE, READ_WRITE, Image, libc, protect

# As a float of any width or as an index, either byte repeated is far from any honest value.
POISONS = (0x7B, 0xCB)
# ONNX Runtime aligns its buffers, and adds bytes that its kernels may read past the end.
ALIGNMENT, OVERREAD_ALLOWANCE = 64, 30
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
        return self.take(size + OVERREAD_ALLOWANCE, ALIGNMENT) if padded and size else self.take(size, itemsize)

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

    def check_tail(self, address: int, used: int) -> None:
        """Note a write between the end of an output and the end of the larger block that holds it."""
        start = address - self.base
        block = self.live.get(start)
        if block and block[0] - used == OVERREAD_ALLOWANCE and block[0] <= _LARGEST_POISONED:
            tail = self.view[start + used : start + block[0]]
            if not self._fills[block[3]].startswith(tail):
                self.damage = "wrote past the end of an output"


class RuntimeHeap:
    """Serves the runtime's tensors, constants and scratch buffers from guarded memory, within a budget.

    They all come from `posix_memalign`, so it is enough to redirect that and `free` in the library's import table.
    """

    def __init__(self, memory: GuardedMemory, image: Image, imports: dict[str, list[int]]) -> None:
        self._memory = memory
        self.budget = self.used = self.peak = 0
        self.denied = False
        self._hooks = {
            "posix_memalign": CFUNCTYPE(c_int, POINTER(c_void_p), c_size_t, c_size_t)(self._allocate),
            "free": CFUNCTYPE(None, c_size_t)(self._release),
        }
        self._entries = []
        for name, hook in self._hooks.items():
            for offset in imports[name]:
                protect(image.base + offset, 8, READ_WRITE)
                entry = c_void_p.from_address(image.base + offset)
                self._entries.append((entry, entry.value, ctypes.cast(hook, c_void_p).value))
        self.active = False

    def activate(self, active: bool) -> None:
        """Redirect or restore the imports. Restoring is safe only while `used` is 0."""
        for entry, original, hook in self._entries:
            entry.value = hook if active else original
        self.active = active

    def _allocate(self, result: ctypes._Pointer[c_void_p], alignment: int, size: int) -> int:
        used = self.used + size
        start = self._memory.take(size, alignment) if used <= self.budget else None
        if start is None:
            self.denied = True
            return errno.ENOMEM
        self.used = used
        if used > self.peak:
            self.peak = used
        result[0] = self._memory.base + start
        return 0

    def _release(self, address: int) -> None:
        memory = self._memory
        if address - memory.base in memory.live:
            self.used -= memory.give_back(address - memory.base)
        elif address in memory.span:
            memory.damage = "freed a buffer that it did not own"
        elif address:
            libc.free(address)
