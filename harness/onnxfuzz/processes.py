"""Starting child processes, and ending them whatever state they are in."""

import contextlib
import ctypes
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import IO, Any, Protocol, TypeVar

# A fork has everything imported already. It is safe on Linux alone.
CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
# Those that this program was started on, before any job kept to one. Empty where the system does not say.
CORES = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
_SIGNAL_ON_PARENT_DEATH, _SIGKILL = 1, 9
_REPEAT_SECONDS, _POLL_SECONDS = 0.1, 0.001
_PATIENCE_SECONDS = 1.0
_LONGEST_LOG = 6000


class Child(Protocol):
    def terminate(self) -> None: ...

    def kill(self) -> None: ...


C = TypeVar("C", bound=Child)


class StopRequest:
    """Ctrl-C, or a signal to end. A CI runner cancels with SIGTERM, which deserves a summary as much as Ctrl-C does.

    It raises `KeyboardInterrupt` until `defer` is called. From then on it waits to be noticed, so that no result is
    dropped halfway, unless it comes again after a while.
    """

    def __init__(self) -> None:
        self.requested = False
        self._patience: float = 0
        self._first = 0.0
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            # Under nohup, a closed terminal must stop nothing.
            if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                signal.signal(number, self._note)

    def defer(self) -> None:
        self._patience = _PATIENCE_SECONDS

    def ignore(self) -> None:
        """For the time that it takes to store a result."""
        self._patience = math.inf

    def _note(self, *_: object) -> None:
        self.requested, self._first = True, self._first or time.monotonic()
        if time.monotonic() - self._first >= self._patience:
            raise KeyboardInterrupt


def end_with_parent(number: int = _SIGKILL) -> None:
    """Have this process signalled when its parent dies, where the system can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SIGNAL_ON_PARENT_DEATH, number)


def end_children(children: Iterable[C], is_running: Callable[[C], bool], grace_seconds: float) -> None:
    """Ask until they end, so that each can reap its own children and their CPU time counts. Then kill the rest.

    Asking once is not enough: Python runs no handler for a signal that arrives just before a call that blocks.
    """
    running, began = list(children), time.monotonic()
    next_request = 0.0
    while running := [child for child in running if is_running(child)]:
        waited = time.monotonic() - began
        if waited > grace_seconds:
            for child in running:
                child.kill()
            return
        if waited >= next_request:
            next_request = waited + _REPEAT_SECONDS
            for child in running:
                child.terminate()
        time.sleep(_POLL_SECONDS)


def last_words(process: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    """Close the pipes and the log of a process that has been ended, and return the start of what it printed."""
    with contextlib.suppress(OSError), process:
        pass
    process.wait()
    with log:
        log.seek(0)
        return log.read(_LONGEST_LOG).decode(errors="replace")
