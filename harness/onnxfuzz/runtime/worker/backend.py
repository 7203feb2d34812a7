"""What an executor needs of a runtime."""

from __future__ import annotations

from typing import Any, Callable, Protocol  # noqa: UP035 - the worker also runs on older Pythons

from .protocol import Request, SessionSettings

OPTIMIZATION_LEVELS = {
    "none": "DISABLE_ALL",
    "basic": "ENABLE_BASIC",
    "extended": "ENABLE_EXTENDED",
    "all": "ENABLE_ALL",
}


class Backend(Protocol):
    """It is made once, before any fork, so it must start no thread and open no device until `start`."""

    library: str  # the native library in which faults are located, if there is one
    may_sleep: bool  # whether a case can wait for something outside the process, such as a device

    def start(self) -> None:
        """Called in each executor before its first case, outside the limits on time and memory."""

    def load(self, model: bytes | str, settings: SessionSettings) -> Any: ...

    def run(self, loaded: Any, feeds: dict[str, Any], outputs: list[str]) -> list[Any]: ...

    def program(self, request: Request, feeds: dict[str, Any], folder: str, enter: Callable[[int], None]) -> Any:
        """A `Program` on the request's model. It tells `enter` when it is loading and when running."""

    def describe(self, error: Exception) -> tuple[str, str] | None:
        """The status and message of a refusal, or None if the error is not the runtime's."""
