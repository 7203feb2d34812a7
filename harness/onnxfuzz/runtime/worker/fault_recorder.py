"""See where an executor died with no tracer, as under qemu. aarch64 only."""

from __future__ import annotations

import ctypes
import mmap
import signal
import struct

from .native import executable, libc
from .protocol import Fault

_MEMORY_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_RECORD = struct.Struct("iiQQ4s")  # the signal, its cause, the address, the place, and the instruction there
_WITH_CONTEXT = 4
# In machine code, since a thread of the runtime must not wait for Python's lock.
_HANDLER = (
    0x58000183,  # ldr x3, the record's address, which follows the code
    0xB9400824,  # ldr w4, [x1, 8]: the cause
    0x29001060,  # stp w0, w4, [x3]
    0xF9400824,  # ldr x4, [x1, 16]: the address
    0xF940DC45,  # ldr x5, [x2, 440]: the place
    0xA9009464,  # stp x4, x5, [x3, 8]
    0xB94000A4,  # ldr w4, [x5]
    0xB9001864,  # str w4, [x3, 24]
    0xD2800020,  # mov x0, 1
    0xD2800BC8,  # mov x8, exit_group
    0xD4000001,  # svc 0
    0xD503201F,  # nop
)


class FaultRecorder:
    """A signal handler writes to memory that the supervisor shares, and ends the process."""

    def __init__(self) -> None:
        self._record = mmap.mmap(-1, _RECORD.size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._record))
        self._handler = executable(struct.pack(f"{len(_HANDLER)}IQ", *_HANDLER, address))

    def install(self) -> None:
        """Called in a fresh executor."""
        self._record[:] = bytes(_RECORD.size)
        for number in (*_MEMORY_FAULTS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT):
            libc.sigaction(number, struct.pack("Q128xi12x", self._handler, _WITH_CONTEXT), None)

    def fault(self) -> Fault | None:
        number, cause, address, place, instruction = _RECORD.unpack(self._record)
        if number in _MEMORY_FAULTS and cause > 0:
            return Fault(number, address, (), instruction if address != place else b"")
        return Fault(number) if number else None
