"""Serve the runtime's tensors, constants and scratch buffers from guarded memory, within a budget.

They come from `posix_memalign` in older releases and from aligned `operator new` in newer ones, so it is enough to
redirect those, and what frees them, in the library's import table.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_size_t

from .guarded import GuardedMemory
from .native import (
    IS_AARCH64,
    IS_X86_64,
    NO_ACCESS,
    READ_WRITE,
    Image,
    address_of,
    executable,
    import_entry,
    libc,
    protect,
)
from .protocol import ALIGNED_DELETES, ALIGNED_NEW, FREED_FOREIGN

_LARGEST_MIRAGE, _MIRAGE_END = 1 << 30, 1 << 18


class RuntimeHeap:
    def __init__(self, memory: GuardedMemory, image: Image, imports: dict[str, list[int]]) -> None:
        self._memory = memory
        self._mirages: dict[int, int] = {}
        self.on_mirage: Callable[[int, int], object] | None = None
        self.budget = self.used = self.peak = 0
        self.active = self.denied = False
        self._callbacks = (
            CFUNCTYPE(None, c_size_t)(self._release),
            CFUNCTYPE(c_int, c_size_t, c_size_t, c_size_t)(self._posix_memalign),
            CFUNCTYPE(c_size_t, c_size_t, c_size_t)(self._allocate),
        )
        release, posix_memalign, allocate = map(address_of, self._callbacks)
        # Only releases whose tensors come from operator new import the unsized delete.
        self._hooks_free = ALIGNED_DELETES[0] not in imports
        hooks = {"free": release, "posix_memalign": posix_memalign} if self._hooks_free else {}
        if not self._hooks_free and (IS_X86_64 or IS_AARCH64):
            hooks = {**dict.fromkeys(ALIGNED_DELETES, release), ALIGNED_NEW: _throwing(allocate)}
        self._note_failed_new = CFUNCTYPE(c_size_t)(self._deny)
        self._new_handler = _throwing(address_of(self._note_failed_new)) if IS_X86_64 else 0
        self._entries = []
        for name, hook in hooks.items():
            for offset in imports.get(name, ()):
                entry = import_entry(image, offset)
                self._entries.append((entry, entry.value, hook))

    @property
    def can_switch(self) -> bool:
        """Whether a process that has run cases can still change heaps.

        No block may outlive its hook, and the runtime keeps a copy of the first address of `free` that it sees.
        """
        return not self.used and not self._hooks_free

    def activate(self, active: bool) -> None:
        """Redirect or restore the imports."""
        for entry, original, hook in self._entries:
            entry.value = hook if active else original
        if self._new_handler:
            ctypes.CDLL("libstdc++.so.6")["_ZSt15set_new_handlerPFvvE"](c_size_t(self._new_handler * active))
        self.active = active

    def _deny(self) -> int:
        """A plain `new` has met the memory cap. The runtime may catch that, and then say nothing of it."""
        self.denied = True
        return 0

    def _allocate(self, size: int, alignment: int) -> int:
        used = self.used + size
        start = self._memory.take(size, alignment) if used <= self.budget else None
        if start is None:
            self.denied = True
            return self._mirage(size)
        self.used = used
        if used > self.peak:
            self.peak = used
        return self._memory.base + start

    def _mirage(self, size: int) -> int:
        """Address space with memory only at its ends, for a size over the budget that a real machine could give.

        Refusing it would hide what a kernel does next, such as a read past an input. A fault in the middle is
        reported as a failed allocation.
        """
        if not self.on_mirage or not 2 * _MIRAGE_END < size <= _LARGEST_MIRAGE:
            return 0
        address: int = libc.mmap(None, size, NO_ACCESS, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if address == -1:
            return 0
        protect(address, _MIRAGE_END, READ_WRITE)
        protect(address + size - _MIRAGE_END, _MIRAGE_END, READ_WRITE)
        self._mirages[address] = size
        self.used += size
        self.on_mirage(address, size)
        return address

    def _posix_memalign(self, result: int, alignment: int, size: int) -> int:
        address = c_size_t.from_address(result).value = self._allocate(size, alignment)
        return 0 if address else errno.ENOMEM

    def _release(self, address: int) -> None:
        memory = self._memory
        if address - memory.base in memory.live:
            self.used -= memory.give_back(address - memory.base)
        elif address in self._mirages:
            size = self._mirages.pop(address)
            self.used -= size
            libc.munmap(address, size)
        elif address in memory.span:
            memory.damage = FREED_FOREIGN, None, 0, 0
            if memory.trap == (FREED_FOREIGN, 0):
                os.abort()
        elif address:
            libc.free(address)


def _throwing(allocate: int) -> int:
    """A function that calls `allocate` and throws bad_alloc if that returns 0, which Python cannot do."""
    throw = address_of(ctypes.CDLL("libstdc++.so.6")["_ZSt17__throw_bad_allocv"])
    if IS_AARCH64:
        steps = (
            0xA9BF7BFD,  # stp x29, x30, [sp, -16]!
            *(0x580000F0, 0xD63F0200),  # call allocate
            0xA8C17BFD,  # ldp x29, x30, [sp], 16
            *(0xB4000040, 0xD65F03C0),  # return x0 unless it is 0
            *(0x58000090, 0xD61F0200),  # jump, so that no frame is left to unwind
        )
        return executable(struct.pack("8IQQ", *steps, allocate, throw))
    code = b"".join(
        (
            b"\x50",  # push rax, to align the stack
            b"\x48\xb8" + struct.pack("Q", allocate) + b"\xff\xd0",  # call allocate
            b"\x59",  # pop rcx
            b"\x48\x85\xc0\x74\x01\xc3",  # return rax unless it is 0
            b"\x48\xb8" + struct.pack("Q", throw) + b"\xff\xe0",  # jump, so that no frame is left to unwind
        )
    )
    return executable(code)
