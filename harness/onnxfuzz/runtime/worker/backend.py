"""What an executor needs of a runtime."""

from __future__ import annotations

import re
from typing import Any, Protocol

from .protocol import SessionSettings

# How runtimes with words of their own say that they lack something.
_LACKING = re.compile(
    r"\bun(supported|implemented)|(not|n't) (yet |currently |be )?(support|implement)"
    r"|\bonly\b.*\bsupport|supports? only|(needs to|must) be (a )?(known|static|const)",
    re.IGNORECASE,
)
# OpenVINO, like a chain of Rust errors, gives its outermost context first and the cause last.
_OPENVINO_CONTEXT = re.compile(r"(Exception from|failed at) \S+:\d+:\n")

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

    def describe(self, error: Exception) -> tuple[str, str] | None:
        """The status and message of a refusal, or None if the error is not the runtime's."""


def in_own_words(status: str, message: str) -> tuple[str, str]:
    """Tell what a runtime lacks from what it gets wrong, and keep the words that tell two refusals apart."""
    if _LACKING.search(message):
        status = "NOT_IMPLEMENTED"
    if "\nCaused by:" in message:
        message = re.split(r"\nCaused by:\s+(?:0: )?|\n +\d+: ", message)[-1]
    elif _OPENVINO_CONTEXT.search(message):
        message = message.rstrip().rpartition("\n")[2]
    return status, message
