"""Jobs as local processes."""

import gc
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import connection
from typing import Any, NamedTuple, Protocol

from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.processes import CONTEXT, CORES, end_children, end_with_parent

# Longer than a job gives its worker, and short enough that Ctrl-C ends a campaign within two seconds.
_GRACE_SECONDS = 1.2
_IDLE_SECONDS = 1.0
# Of a job's own CPU time for one task, which seldom needs three. A user's model may be of any size.
_STUCK_SECONDS, _STUCK_ON_MODEL = 30.0, 30


class LostTaskError(Exception):
    """The job that had a task is gone."""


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
        """Call a method of some `Job`. A task that is lost with its job fails with `LostTaskError`."""

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> None:
        """Return once one of the futures is done, or after this long."""

    def close(self) -> None: ...


class _Slot(NamedTuple):
    process: Any
    pipe: Any
    core: int | None


class LocalPool:
    """Each job has a pipe of its own. The standard pools share one, which a job that is killed can leave blocked."""

    slice_seconds = 0.12
    remote_cpu_seconds = 0.0

    def __init__(self, plan: Plan, size: int | None) -> None:
        """By default there is a job for each core."""
        self._plan = plan
        size = size or len(CORES) or os.cpu_count() or 1
        self.capacity = size + 1  # one task to spare, so that no job waits for its next
        self._waiting: deque[tuple[Future[Any], tuple[Any, ...]]] = deque()
        self._busy: dict[_Slot, Future[Any]] = {}
        # A job and its worker take turns, which is cheapest on one core. That is safe once every core has a job.
        self._idle = [self._start(CORES[index] if size == len(CORES) else None) for index in range(size)]

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._waiting.append((future, (method, arguments)))
        self._hand_out()
        return future

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> None:
        ready = connection.wait([slot.pipe for slot in self._busy], seconds)
        for slot in [slot for slot in self._busy if slot.pipe in ready]:
            try:
                result, error = slot.pipe.recv()
            except (EOFError, OSError):
                result, error = None, LostTaskError()
            future = self._busy.pop(slot)
            if isinstance(error, LostTaskError):
                _stop([slot])
                slot = self._start(slot.core)
            self._idle.append(slot)
            future.set_exception(error) if error else future.set_result(result)
        self._hand_out()

    def close(self) -> None:
        _stop([*self._idle, *self._busy])

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            slot = self._idle.pop()
            self._busy[slot], task = self._waiting.popleft()
            with suppress(OSError):  # `wait` finds that the job is gone
                slot.pipe.send(task)

    def _start(self, core: int | None) -> _Slot:
        ours, theirs = CONTEXT.Pipe()
        process = CONTEXT.Process(target=_serve, args=(self._plan, theirs, os.getpid(), core))
        process.start()
        theirs.close()
        return _Slot(process, ours, core)


def _stop(slots: list[_Slot]) -> None:
    """Waiting for a job makes its CPU time count."""
    end_children([slot.process for slot in slots], lambda process: process.is_alive(), _GRACE_SECONDS)
    for slot in slots:
        slot.process.join()
        slot.pipe.close()


def _serve(plan: Plan, pipe: Any, coordinator: int, core: int | None) -> None:
    job: Job | None = None

    def end(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a repeat would start the worker's grace again
        if job:
            job.abort()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, end)
    end_with_parent(signal.SIGTERM)
    if sys.platform == "linux" and core is not None:
        os.sched_setaffinity(0, {core})
    # libFuzzer greets on stderr, which would tear the progress display.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    # Cases hold no cycles, so the collector would mostly walk the same long-lived objects again.
    gc.freeze()
    gc.set_threshold(50_000)
    with suppress(EOFError, OSError):
        while os.getppid() == coordinator:
            if not pipe.poll(_IDLE_SECONDS):  # a dead coordinator cannot repeat a signal that was missed
                continue
            method, arguments = pipe.recv()
            reply: tuple[Any, Exception | None]
            if sys.platform != "win32":  # the signal is left to kill, since a handler would wait for NumPy's loops
                signal.setitimer(signal.ITIMER_VIRTUAL, _STUCK_SECONDS * (_STUCK_ON_MODEL if plan.scope.model else 1))
            try:
                job = job or Job(plan)
                reply = getattr(job, method)(*arguments), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                reply = None, error
            pipe.send(reply)
    end()
