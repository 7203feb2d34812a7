"""The C library, and the runtime's own library as it is mapped into this process. Linux only."""

from __future__ import annotations

import ctypes
import mmap
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import NamedTuple

PAGE = mmap.PAGESIZE
NO_ACCESS, READ_WRITE, READ_WRITE_EXECUTE = 0, 3, 7

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes, libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_long), c_long
libc.mprotect.argtypes = libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
libc.munmap.argtypes = (c_void_p, c_size_t)
libc.free.argtypes, libc.free.restype = (c_void_p,), None
libc.ptrace.argtypes, libc.ptrace.restype = (c_long, c_long, c_void_p, c_void_p), c_long

# A sanitizer has its own allocator and its own report of a fault.
SANITIZED = hasattr(libc, "__asan_init")


class Image(NamedTuple):
    base: int
    code: range


def mapped_image(path: str) -> Image:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.split() for line in maps if line.rstrip("\n").endswith(path)]
    spans = [(range(*(int(end, 16) for end in row[0].split("-"))), row[1]) for row in rows]
    code = [span for span, rights in spans if "x" in rights]
    return Image(spans[0][0].start, range(code[0].start, code[-1].stop))


def protect(address: int, size: int, rights: int) -> bool:
    """Set the rights of every page that the bytes touch."""
    return bool(libc.mprotect(address - address % PAGE, size + address % PAGE, rights) == 0)
