"""See that an executor is deadlocked. It then uses no CPU time, so its limit would never end it."""

from __future__ import annotations

from pathlib import Path

LOOK_SECONDS = 0.1
_LOOKS, _PATIENT_LOOKS = 3, 50


class DeadlockWatch:
    """A thread that waits for a core or a disk is not asleep, so load on the machine cannot pass for a deadlock."""

    def __init__(self, *, may_sleep: bool, in_main_thread: bool) -> None:
        """A runtime that may wait for a device gets longer, and its driver's threads may wake now and then."""
        self._needed = _PATIENT_LOOKS if may_sleep else _LOOKS
        self._only_main = may_sleep and in_main_thread
        self._seen: list[str] = []
        self._looks = 0

    def is_deadlocked(self, pid: int) -> bool:
        """Whether every thread has slept through the last few calls. A status also counts the thread's turns."""
        try:
            seen = _statuses(pid)
        except OSError:
            seen = []
        asleep = bool(seen) and all("\nState:\tS" in status for status in seen)
        turns = [
            line
            for status in seen[: 1 if self._only_main else None]
            for line in status.splitlines()
            if "ctxt_switches" in line
        ]
        self._looks = self._looks + 1 if asleep and turns == self._seen else 0
        self._seen = turns
        return self._looks >= self._needed - 1


def _statuses(pid: int) -> list[str]:
    """Of each thread, the main one first, and of the programs that it started, such as a compiler."""
    threads = sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda thread: thread.name != str(pid))
    listed = [thread / "children" for thread in threads]
    children = [int(child) for each in listed if each.exists() for child in each.read_text().split()]
    return [(thread / "status").read_text() for thread in threads] + [
        each for child in children for each in _statuses(child)
    ]
