"""Ending child processes, whatever state they are in."""

import time
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

_REPEAT_SECONDS, _POLL_SECONDS = 0.1, 0.001


class Child(Protocol):
    def terminate(self) -> None: ...

    def kill(self) -> None: ...


C = TypeVar("C", bound=Child)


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
