"""The C library, and the runtime's own library as it is mapped into this process. Linux only."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import struct
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any, NamedTuple

PAGE = mmap.PAGESIZE
NO_ACCESS, READ, READ_WRITE, READ_EXECUTE, READ_WRITE_EXECUTE = 0, 1, 3, 5, 7
IS_X86_64, IS_AARCH64 = platform.machine() == "x86_64", platform.machine() == "aarch64"
_LOADED = 1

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
    """From the library's own headers, since an emulator does not show which of its pages are code."""
    base = c_size_t.from_address(ctypes.CDLL(path, os.RTLD_NOLOAD)._handle).value
    table, size, count = struct.unpack("32xQ14xHH", ctypes.string_at(base, 58))
    segments = [struct.unpack("II8xQ16xQ", ctypes.string_at(base + table + size * at, 48)) for at in range(count)]
    code = [(start, start + length) for kind, rights, start, length in segments if kind == _LOADED and rights & 1]
    return Image(base, range(base + code[0][0] & -PAGE, base + code[-1][1] + PAGE - 1 & -PAGE))


def executable(code: bytes) -> int:
    """The address of a copy of machine code. It becomes executable last, which makes an Arm core fetch it afresh."""
    page: int = libc.mmap(None, len(code), READ_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if page == -1 or not ctypes.memmove(page, code, len(code)) or not protect(page, len(code), READ_EXECUTE):
        raise OSError(ctypes.get_errno(), "no executable memory")
    return page


def protect(address: int, size: int, rights: int) -> bool:
    """Set the rights of every page that the bytes touch."""
    return bool(libc.mprotect(address - address % PAGE, size + address % PAGE, rights) == 0)


def import_entry(image: Image, offset: int) -> c_void_p:
    """An entry of the library's import table, whose value can be set."""
    protect(image.base + offset, 8, READ_WRITE)
    return c_void_p.from_address(image.base + offset)


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
