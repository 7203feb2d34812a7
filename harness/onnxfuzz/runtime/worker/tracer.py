"""Watch an executor through ptrace: serve its breakpoints, and see where it died."""

from __future__ import annotations

import ctypes
import os
import signal
import struct
from collections.abc import Callable
from contextlib import suppress

from .frame_tables import RETURN_ADDRESS, STACK_POINTER
from .native import IS_X86_64, PAGE, SANITIZED, Image, libc
from .protocol import WILD_ADDRESS, Fault
from .unwinder import Unwinder

_TRACEME, _PEEKUSER, _POKEUSER, _CONT, _GETREGS, _SETOPTIONS, _GETSIGINFO = 0, 3, 6, 7, 12, 0x4200, 0x4202
_FOLLOW_THREADS_AND_DIE_TOGETHER = 0x8 | 0x100000
_SIGNAL_ON_PARENT_DEATH = 1
_ALL_THREADS = 0x40000000
_INSTRUCTION_POINTER = 16 * 8  # in x86-64's user_regs_struct
_MEMORY_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_FATAL = (*_MEMORY_FAULTS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_OUT_OF_TIME = (signal.SIGPROF, signal.SIGALRM, signal.SIGUSR1)
# A sanitizer handles faults itself.
DEADLY = _OUT_OF_TIME if SANITIZED else (*_FATAL, *_OUT_OF_TIME)
# Where each register is in user_regs_struct, in the order of DWARF's numbers.
_REGISTER_PLACES = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
_SOURCE, _DESTINATION = 4, 5
_SENT_BY_KERNEL = 0x80
_LONGEST_INSTRUCTION = 15

# Given the address of a trap, it returns the byte that belongs there, or None if no breakpoint of ours is there.
Hit = Callable[[int], "bytes | None"]


def die_with(parent: int) -> None:
    """Called in a fresh fork. If the parent died first, nothing would ever wake this one from a stop."""
    libc.prctl(_SIGNAL_ON_PARENT_DEATH, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def be_traced() -> None:
    """Wait for the parent to take hold."""
    if libc.ptrace(_TRACEME, 0, None, None) == 0:
        os.kill(os.getpid(), signal.SIGSTOP)


def can_trace() -> bool:
    child = os.fork()
    if not child:
        os._exit(1 if libc.ptrace(_TRACEME, 0, None, None) else 0)
    return os.waitpid(child, 0)[1] == 0


def follow(child: int, image: Image, hit: Hit) -> tuple[int, Fault | None]:
    """Run a child that called `be_traced` to its end. Returns its wait status and the fault that ended it."""
    status = os.waitpid(child, 0)[1]
    if not os.WIFSTOPPED(status):
        return status, None
    ptrace = libc.ptrace
    ptrace(_SETOPTIONS, child, None, _FOLLOW_THREADS_AND_DIE_TOGETHER)
    memory = os.open(f"/proc/{child}/mem", os.O_RDWR)
    ptrace(_CONT, child, None, None)
    fault: Fault | None = None
    last: Fault | None = None
    trapped = False
    while True:
        thread, status = os.waitpid(-1, _ALL_THREADS)
        if not os.WIFSTOPPED(status):
            if thread == child:
                os.close(memory)
                ended_by_last = last and os.WIFSIGNALED(status) and os.WTERMSIG(status) == last.signal
                return status, fault or (last if ended_by_last else None)
            continue
        number = os.WSTOPSIG(status)
        if status >> 16 or number == signal.SIGSTOP:  # a thread began
            number = 0
        elif number == signal.SIGTRAP and IS_X86_64:
            address = ptrace(_PEEKUSER, thread, _INSTRUCTION_POINTER, None) - 1
            original = hit(address)
            if original:
                os.pwrite(memory, original, address)
                ptrace(_POKEUSER, thread, _INSTRUCTION_POINTER, address)
                number, trapped = 0, True
        elif number == signal.SIGPROF and trapped:
            # Breakpoints may have used up the time, so the case gets another period.
            number, trapped = 0, False
        if number in _FATAL:
            fault = fault or _inspect(thread, number, memory, image)
            if not SANITIZED:
                os.kill(child, signal.SIGKILL)  # and so no core dump
        elif number in (*_OUT_OF_TIME, signal.SIGTRAP):  # a tool in the process may have a handler for a trap
            last = _inspect(thread, number, memory, image)
        ptrace(_CONT, thread, None, number)


def await_end(child: int, image: Image) -> tuple[int, Fault | None]:
    """Like `follow`, for a child in which a thread asks to be traced only when it meets one of `DEADLY`."""
    fault = None
    while True:
        thread, status = os.waitpid(-1, _ALL_THREADS)
        if os.WIFSTOPPED(status):
            with suppress(OSError), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
                fault = fault or _inspect(thread, os.WSTOPSIG(status), memory.fileno(), image)
            os.kill(child, signal.SIGKILL)
        elif thread == child:
            return status, fault


def _inspect(thread: int, number: int, memory: int, image: Image) -> Fault:
    info = ctypes.create_string_buffer(128)
    libc.ptrace(_GETSIGINFO, thread, None, info)
    cause, address = struct.unpack_from("8xi4xQ", info)
    # A signal that a process sent has a cause of 0 or less, and no address.
    touched = number in _MEMORY_FAULTS and cause > 0
    fault = Fault(number, (WILD_ADDRESS if cause == _SENT_BY_KERNEL else address) if touched else None)
    with suppress(OSError, ValueError):
        if not IS_X86_64:
            with open(f"/proc/{thread}/syscall") as state:
                place = int(state.read().split()[-1], 16)
            return fault._replace(stack=(place - image.base,) * (place in image.code))
        words = (ctypes.c_uint64 * 27)()
        libc.ptrace(_GETREGS, thread, None, words)
        registers = {register: words[place] for register, place in enumerate(_REGISTER_PLACES)}
        places = Unwinder(thread, memory).stack(registers)
        fault = fault._replace(stack=tuple(place - image.base for place in places if place in image.code))
        # A stack that overflows, or a jump to nowhere, is no stray read or write.
        place = registers[RETURN_ADDRESS]
        if fault.address is not None and address != place and abs(address - registers[STACK_POINTER]) > 16 * PAGE:
            source, destination = registers[_SOURCE], registers[_DESTINATION]
            wild = fault.address == WILD_ADDRESS
            at_destination = destination > source if wild else abs(address - destination) <= abs(address - source)
            instruction = os.pread(memory, _LONGEST_INSTRUCTION, place)
            fault = fault._replace(instruction=instruction, at_destination=at_destination)
    return fault
