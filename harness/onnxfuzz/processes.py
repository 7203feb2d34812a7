"""Starting child processes, and ending them whatever state they are in."""

import ctypes
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

# A fork has everything imported already. It is safe on Linux alone.
CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_SIGNAL_ON_PARENT_DEATH, _SIGKILL = 1, 9
_REPEAT_SECONDS, _POLL_SECONDS = 0.1, 0.001


class Child(Protocol):
    def terminate(self) -> None: ...

    def kill(self) -> None: ...


C = TypeVar("C", bound=Child)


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
