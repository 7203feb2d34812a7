"""Native coverage: a breakpoint on each basic block of the runtime, removed at its first hit. x86-64 only.

A tracer would cost two switches of process for each hit. So a signal handler serves the breakpoints, and the executor
asks to be traced only when it is about to die.
"""

from __future__ import annotations

import ctypes
import mmap
import signal
import struct
from typing import Any

import numpy as np

from .native import READ_WRITE_EXECUTE, Image, executable, libc, protect

INT3 = 0xCC
_LOGGED, _REPORTED, _DISARMED, _HEADER = 0, 1, 2, 4  # words of the log, whose fourth says that a trap was served
_RING = 1 << 21
_WITH_CONTEXT_ON_OWN_STACK_AND_RESTARTING = 0x18000004
_ACTION = struct.Struct("Q128si12x")
_STACK = 1 << 16
# In machine code, since a thread of the runtime must not wait for Python's lock. Five addresses follow it.
_HANDLER = bytes.fromhex(
    "4c8b05a9000000"  # r8 = the log
    "83ff1b7508 410fba700c00 725e"  # breakpoints may have used up the time, so then SIGPROF gives another period
    "83ff05756f 817e0880000000 7566"  # anything but an int3 is fatal
    "488b82a8000000 48ffc8"  # rax = its address
    "4889c1 482b0d82000000 483b0d83000000 7349"  # rcx = its offset; fatal outside the library
    "4c8b0d82000000 458a0c09 4180f9cc 7423"  # r9b = the byte that belongs there; skip two rows if that is an int3 too
    "448808 488982a8000000"  # put it back, and go on from there
    "b801000000 4189400c f0410fc100 25ffff1f00 41894c8010 c3"  # log the offset, and return
    "8078ff90 750f 488b0550000000 4883f801 7602 ffe0"  # after a nop it stands for `cpuid`, and is the earlier handler's
    "4989f2 89fa 31ff b865000000 0f05"  # fatal: ptrace(PTRACE_TRACEME)
    "b827000000 0f05 89c7 b8ba000000 0f05 89c6"  # getpid and gettid
    "b829010000 0f05 c3"  # queue the same signal again, which the tracer then sees at the place where it struck
)


def writable_code(image: Image) -> Any:
    """The library's bytes, up to the end of its code, as an array."""
    if not protect(image.code.start, len(image.code), READ_WRITE_EXECUTE):
        raise OSError(ctypes.get_errno(), "the runtime's code cannot be made writable")
    return np.asarray((ctypes.c_uint8 * (image.code.stop - image.base)).from_address(image.base))


def _trap_handler() -> int:
    """That of hidden features, if any are hidden. Some kernels ask for the processor only when they first run."""
    action = ctypes.create_string_buffer(_ACTION.size)
    libc.sigaction(signal.SIGTRAP, None, action)
    return int(_ACTION.unpack(action)[0])


class Breakpoints:
    """Armed once in the supervisor, whose forks inherit them. Points are named by their index."""

    def __init__(self, image: Image, points_file: str) -> None:
        self._offsets = np.fromfile(points_file, np.uint32)[:-1]  # a checksum ends the file
        self._code = writable_code(image)
        # Shared memory costs a fork nothing.
        self._original = np.frombuffer(mmap.mmap(-1, len(self._code)), np.uint8)
        self._original[:] = self._code
        self._log = np.frombuffer(mmap.mmap(-1, 4 * (_HEADER + _RING)), np.uint32)
        self._counts = self._log.data
        self._stack = ctypes.create_string_buffer(_STACK)
        addresses = (self._log.ctypes.data, image.base, len(self._code), self._original.ctypes.data, _trap_handler())
        self._handler = executable(_HANDLER + struct.pack("5Q", *addresses))
        self._code[self._offsets] = INT3
        self._handle(signal.SIGTRAP)  # the supervisor too runs the runtime's code, when it forks

    def install(self, deadly: tuple[int, ...]) -> None:
        """Called in a fresh executor, with the signals that the supervisor should see."""
        libc.sigaltstack(struct.pack("3Q", ctypes.addressof(self._stack), 0, _STACK), None)
        for number in deadly:
            self._handle(number)

    def arm(self, points: bytes) -> None:
        """Have these reported again."""
        self._code[self._offsets[np.frombuffer(points, np.uint32)]] = INT3

    def disarm(self, points: bytes) -> None:
        """Spare this process the cost of points that another worker has reached."""
        self._restore(self._offsets[np.frombuffer(points, np.uint32)])

    def catch_up(self) -> None:
        """Called before a fork: remove the breakpoints that earlier executors have hit."""
        self._restore(self._offsets[self._since(_DISARMED)])

    def drain(self) -> bytes:
        """The points hit since the last call, as an array of uint32."""
        if self._counts[_LOGGED] == self._counts[_REPORTED]:
            return b""
        return bytes(self._since(_REPORTED).tobytes())

    def _since(self, mark: int) -> Any:
        """A stray write of the runtime may have damaged the log."""
        first, end = self._counts[mark], self._counts[_LOGGED]
        self._counts[mark] = end
        hit = self._log[_HEADER + np.arange(max(first, end - _RING), end) % _RING]
        points = np.unique(self._offsets.searchsorted(hit)).astype(np.uint32)
        return points[points < len(self._offsets)]

    def _restore(self, offsets: Any) -> None:
        armed = offsets[self._code[offsets] != self._original[offsets]]
        self._code[armed] = self._original[armed]

    def _handle(self, number: int) -> None:
        every_signal = b"\xff" * 128
        action = _ACTION.pack(self._handler, every_signal, _WITH_CONTEXT_ON_OWN_STACK_AND_RESTARTING)
        libc.sigaction(number, action, None)
