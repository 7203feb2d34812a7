"""The C library, and the runtime's own library as it is mapped into this process. Linux only."""

from __future__ import annotations

import ctypes
import mmap
import platform
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any, NamedTuple

PAGE = mmap.PAGESIZE
NO_ACCESS, READ, READ_WRITE, READ_WRITE_EXECUTE = 0, 1, 3, 7
IS_X86_64 = platform.machine() == "x86_64"

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.argtypes, libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_long), c_long
libc.mprotect.argtypes = (c_void_p, c_size_t, c_int)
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


def import_entry(image: Image, offset: int) -> c_void_p:
    """An entry of the library's import table, whose value can be set."""
    protect(image.base + offset, 8, READ_WRITE)
    return c_void_p.from_address(image.base + offset)


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
