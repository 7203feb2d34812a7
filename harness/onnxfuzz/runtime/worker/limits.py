"""Give each case the same memory and stack on every machine, or say that this machine cannot. Linux only."""

from __future__ import annotations

import ctypes
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p
from typing import NoReturn, TypeVar

from .native import libc
from .protocol import NO_MORE_TASKS, THREAD_START, MachineLimitError

T = TypeVar("T")

# What Linux gives each thread unless it is told otherwise.
STACK = 8 << 20
# The C library keeps this many stacks of threads that have ended.
_KEPT_STACKS = 5
_M_ARENA_MAX = -8
_TRIES, _PAUSE_SECONDS = 100, 0.02


def patiently(attempt: Callable[[], T]) -> T:
    """Start a process or a thread. Under a limit on their number, another job's may be about to end."""
    for _ in range(_TRIES):
        try:
            return attempt()
        except (OSError, RuntimeError):
            time.sleep(_PAUSE_SECONDS)
    raise MachineLimitError(NO_MORE_TASKS)


def has_usual_stack() -> bool:
    return _allowed(resource.RLIMIT_STACK) >= STACK


def on_usual_stack(function: Callable[[], T]) -> T:
    """Call a function, in a thread of its own if the main thread's stack is smaller than usual."""
    if has_usual_stack():
        return function()
    threading.stack_size(STACK)
    pool = ThreadPoolExecutor(1)
    patiently(lambda: pool.submit(int))  # the first task starts the thread
    return pool.submit(function).result()


class MemoryCap:
    """Lets this process's writable memory grow by so much. Unlike address space, that leaves guard pages out.

    The stacks of a session's threads come on top.
    """

    def __init__(self, needed: int, spare: int) -> None:
        self._needed, self._spare = needed, spare
        self._threads = self._most_threads = 0
        self._allowed_space, self._allowed_data = _allowed(resource.RLIMIT_AS), _allowed(resource.RLIMIT_DATA)
        with open("/proc/self/statm") as statm:
            pages = [int(each) * resource.getpagesize() for each in statm.read().split()]
        self._space, self._data = pages[0], pages[5]
        self.allow_threads(1)

    def allow_threads(self, threads: int) -> None:
        """0 is the runtime's choice, which is at most one for each core."""
        threads = threads or os.cpu_count() or 1
        if threads == self._threads:
            return
        growth = self._needed + STACK * (threads - 1 + min(self._most_threads, _KEPT_STACKS))
        self._threads, self._most_threads = threads, max(self._most_threads, threads - 1)
        for option, room in (("-v", self._allowed_space - self._space), ("-d", self._allowed_data - self._data)):
            if room < growth:
                raise MachineLimitError(
                    f"ulimit {option} leaves a case {room >> 20} MB, and it may need {growth >> 20} MB."
                    " Raise the limit, or lower --memory"
                )
        limit = min(self._data + growth + self._spare, self._allowed_data)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))


class Cores:
    """A job keeps to one core, where threads would take turns and never race. So a case with threads gets them all."""

    def __init__(self, every: list[int]) -> None:
        self._choices, self._is_spread = (os.sched_getaffinity(0), set(every)), False

    def allow_threads(self, threads: int) -> None:
        if (threads != 1) != self._is_spread:
            self._is_spread = threads != 1
            os.sched_setaffinity(0, self._choices[self._is_spread])


def standardize_threads() -> None:
    """A new thread's stack would follow `ulimit -s`, and its own heap would take 64 MB of address space."""
    attributes = ctypes.create_string_buffer(128)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, c_size_t(STACK))
    libc.pthread_setattr_default_np(attributes)
    if _allowed(resource.RLIMIT_AS) < sys.maxsize:
        libc.mallopt(_M_ARENA_MAX, 1)


def thread_starter(give_up: Callable[[Exception], NoReturn]) -> Callable[..., int]:
    """A `pthread_create` that never fails, since the runtime would then refuse a valid model or deadlock."""
    signature = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)
    create = signature((THREAD_START, libc))

    def attempt(*arguments: int) -> int:
        if error := create(*arguments):
            raise OSError(error, os.strerror(error))
        return 0

    def start(*arguments: int) -> int:
        try:
            return patiently(lambda: attempt(*arguments))
        except MachineLimitError as error:
            give_up(error)

    return signature(start)


def _allowed(kind: int) -> int:
    limit = resource.getrlimit(kind)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
