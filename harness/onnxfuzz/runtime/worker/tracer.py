"""Watch an executor through ptrace: serve its breakpoints, and see where it died."""

from __future__ import annotations

import ctypes
import os
import signal
import struct
from contextlib import suppress
from typing import NamedTuple

from .breakpoints import Breakpoints
from .native import PAGE, SANITIZED, Image, libc

_TRACEME, _PEEKUSER, _POKEUSER, _CONT, _SETOPTIONS, _GETSIGINFO = 0, 3, 6, 7, 0x4200, 0x4202
_FOLLOW_THREADS_AND_DIE_TOGETHER = 0x8 | 0x100000
_SIGNAL_ON_PARENT_DEATH = 1
_ALL_THREADS = 0x40000000
_INSTRUCTION_POINTER = 16 * 8  # in x86-64's user_regs_struct
_MEMORY_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_FATAL = (*_MEMORY_FAULTS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, signal.SIGTRAP)


class Fault(NamedTuple):
    signal: int
    address: int | None  # the memory that was touched
    site: int | None  # the offset in the runtime's library of the instruction, or of the call, that faulted


def be_traced(parent: int) -> None:
    """Called in a fresh fork: wait for the parent to take hold. If it dies first, nothing would ever wake this one."""
    libc.prctl(_SIGNAL_ON_PARENT_DEATH, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    if libc.ptrace(_TRACEME, 0, None, None) == 0:
        os.kill(os.getpid(), signal.SIGSTOP)


def can_trace() -> bool:
    child = os.fork()
    if not child:
        os._exit(1 if libc.ptrace(_TRACEME, 0, None, None) else 0)
    return os.waitpid(child, 0)[1] == 0


def follow(child: int, image: Image, breakpoints: Breakpoints | None) -> tuple[int, Fault | None]:
    """Run a child that called `be_traced` to its end. Returns its wait status and the fault that ended it."""
    status = os.waitpid(child, 0)[1]
    if not os.WIFSTOPPED(status):
        return status, None
    ptrace = libc.ptrace
    ptrace(_SETOPTIONS, child, None, _FOLLOW_THREADS_AND_DIE_TOGETHER)
    memory = os.open(f"/proc/{child}/mem", os.O_RDWR)
    ptrace(_CONT, child, None, None)
    fault, trapped = None, False
    while True:
        thread, status = os.waitpid(-1, _ALL_THREADS)
        if not os.WIFSTOPPED(status):
            if thread == child:
                os.close(memory)
                return status, fault
            continue
        number = os.WSTOPSIG(status)
        if status >> 16 or number == signal.SIGSTOP:  # a thread began
            number = 0
        elif number == signal.SIGTRAP and breakpoints:
            address = ptrace(_PEEKUSER, thread, _INSTRUCTION_POINTER, None) - 1
            original = breakpoints.hit(address)
            if original:
                os.pwrite(memory, original, address)
                ptrace(_POKEUSER, thread, _INSTRUCTION_POINTER, address)
                number, trapped = 0, True
        elif number == signal.SIGPROF and trapped:
            # Breakpoints may have used up the time, so the case gets another period.
            number, trapped = 0, False
        # With no breakpoints of ours, a trap belongs to a tool that has a handler for it.
        if number in _FATAL and (breakpoints or number != signal.SIGTRAP):
            fault = fault or _inspect(thread, number, memory, image)
            if not SANITIZED:
                os.kill(child, signal.SIGKILL)  # and so no core dump
        ptrace(_CONT, thread, None, number)


def _inspect(thread: int, number: int, memory: int, image: Image) -> Fault:
    info = ctypes.create_string_buffer(128)
    libc.ptrace(_GETSIGINFO, thread, None, info)
    address = struct.unpack_from("Q", info, 16)[0] if number in _MEMORY_FAULTS else None
    with suppress(OSError, ValueError), open(f"/proc/{thread}/syscall") as registers:
        stack, instruction = (int(each, 16) for each in registers.read().split()[-2:])
        if instruction in image.code:
            return Fault(number, address, instruction - image.base)
        # In memcpy or abort, the cause is the runtime's code that called it.
        for (word,) in struct.iter_unpack("Q", os.pread(memory, PAGE, stack & -8)):
            if word in image.code:
                return Fault(number, address, word - image.base)
    return Fault(number, address, None)
