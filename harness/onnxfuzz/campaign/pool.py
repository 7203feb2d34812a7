"""Jobs as local processes."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Plan

_SIGNAL_ON_PARENT_DEATH = 1  # prctl
_job: Job


class Pool(Protocol):
    """Where a campaign's jobs run."""

    @property
    def capacity(self) -> int:
        """How many tasks should be in flight."""

    @property
    def slice_seconds(self) -> float: ...

    @property
    def remote_cpu_seconds(self) -> float:
        """Spent by processes that are not this one's descendants."""

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of some `Job`. A task that is lost with its job fails with `BrokenProcessPool`."""

    def close(self) -> None: ...


class LocalPool:
    """When a job is killed, the pool starts again."""

    slice_seconds = 0.12
    remote_cpu_seconds = 0.0

    def __init__(self, plan: Plan, size: int) -> None:
        self._size = size
        self.capacity = size + 1  # one task to spare, so that no job waits for its next
        self._plan = plan
        self._others = set(multiprocessing.active_children())
        self._executor = self._start()

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        try:
            return self._executor.submit(_call, method, *arguments)
        except BrokenProcessPool:
            self.close()
            self._executor = self._start()
            return self._executor.submit(_call, method, *arguments)

    def close(self) -> None:
        """End the jobs now, and wait for them, so that their CPU time is counted."""
        for process in set(multiprocessing.active_children()) - self._others:
            process.terminate()
        self._executor.shutdown(cancel_futures=True)

    def _start(self) -> ProcessPoolExecutor:
        # A fork has everything imported already. It is safe on Linux alone.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        return ProcessPoolExecutor(self._size, context, _begin, (self._plan, os.getpid()))


def _begin(plan: Plan, coordinator: int) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SIGNAL_ON_PARENT_DEATH, signal.SIGTERM)
        if os.getppid() != coordinator:
            os._exit(0)
    # libFuzzer greets on stderr, which would tear the progress display.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _job = Job(plan)
    # Cases hold no cycles, so the collector would mostly walk the same long-lived objects again.
    gc.freeze()
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, _end)


def _end(*_: object) -> None:
    _job.abort()
    os._exit(0)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_job, method)(*arguments)
