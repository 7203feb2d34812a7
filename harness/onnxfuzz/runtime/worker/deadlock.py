"""See that an executor is deadlocked. It then uses no CPU time, so its limit would never end it."""

from __future__ import annotations

from pathlib import Path

LOOK_SECONDS = 0.1
_LOOKS = 3


class DeadlockWatch:
    """A thread that waits for a core or a disk is not asleep, so load on the machine cannot pass for a deadlock."""

    def __init__(self) -> None:
        self._seen: list[str] = []
        self._looks = 0

    def is_deadlocked(self, pid: int) -> bool:
        """Whether every thread has slept through the last few calls. A status also counts the thread's turns."""
        try:
            seen = [(thread / "status").read_text() for thread in Path(f"/proc/{pid}/task").iterdir()]
        except OSError:
            seen = []
        asleep = bool(seen) and all("\nState:\tS" in status for status in seen)
        turns = [line for status in seen for line in status.splitlines() if "ctxt_switches" in line]
        self._looks = self._looks + 1 if asleep and turns == self._seen else 0
        self._seen = turns
        return self._looks >= _LOOKS - 1
