"""Keep the process that reads a file within time and memory that fit the file's size."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SECONDS, _SECONDS_PER_BYTE = 10.0, 1e-6
_MEMORY, _MEMORY_PER_BYTE = 1 << 30, 16


@contextmanager
def within_limits(size: int) -> Iterator[None]:
    """The process dies when its time is up, and an allocation past its memory fails. Linux only."""
    if sys.platform != "linux":
        yield
        return
    import resource

    allowed, most = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limit = used + _MEMORY + _MEMORY_PER_BYTE * size
    resource.setrlimit(
        resource.RLIMIT_DATA, (limit if allowed == resource.RLIM_INFINITY else min(limit, allowed), most)
    )
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS + _SECONDS_PER_BYTE * size)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, most))
