"""Jobs on a Dask cluster. Dask does the scheduling; results come back as values, so no file system is shared."""

import pkgutil
import threading
import time
import uuid
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.campaign.pool import LostTaskError
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.runtime.resolve import Notify, resolve_runtime

_CONNECT_SECONDS, _CENSUS_SECONDS = 10, 1.0
# A slice's length grows with the cluster, so that the coordinator and the scheduler see this many a second at most.
_SLICES_PER_SECOND, _SHORTEST_SLICE = 40, 0.5

_jobs: dict[int, tuple[str, Job, float]] = {}  # in a Dask worker, by thread: the campaign, its job, CPU time before it


class RefusedWorkerError(Exception):
    """With the worker's address, and why it cannot take part."""


class ClusterPool:
    def __init__(self, plan: Plan, address: str, notify: Notify) -> None:
        try:
            import distributed
        except ImportError:
            raise OnnxfuzzError("--cluster needs Dask: pip install 'onnxfuzz[cluster]'") from None
        try:
            self._client: Any = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OnnxfuzzError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        self._plan, self._notify, self._campaign = plan, notify, uuid.uuid4().hex
        self._versions = [runtime.version for runtime in plan.runtimes]
        self._threads: dict[str, int] = {}
        self._counted = 0.0
        self._refused: dict[str, str] = {}
        self._told: set[str] = set()
        self._cpu_by_worker: dict[str, float] = {}
        self._in_flight: dict[Future[Any], tuple[Any, list[str] | None]] = {}
        self._closing = False
        if not self.capacity:
            notify("Waiting for Dask workers.")

    @property
    def capacity(self) -> int:
        """Two tasks for each thread hide the time that a result takes to come back."""
        if time.monotonic() - self._counted > _CENSUS_SECONDS or self._refused.keys() - self._told:
            self._take_census()
        return 2 * sum(self._threads.values())

    @property
    def slice_seconds(self) -> float:
        return max(_SHORTEST_SLICE, sum(self._threads.values()) / _SLICES_PER_SECOND)

    @property
    def remote_cpu_seconds(self) -> float:
        return sum(self._cpu_by_worker.values())

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        allowed = list(self._threads) if self._refused else None
        remote = self._client.submit(
            _call, self._campaign, self._plan, self._versions, method, _Opaque(arguments), pure=False, workers=allowed
        )
        future: Future[Any] = Future()
        self._in_flight[future] = (remote, allowed)
        remote.add_done_callback(lambda done: self._deliver(done, future))
        return future

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> None:
        if futures:
            wait(futures, seconds, FIRST_COMPLETED)
        else:
            time.sleep(seconds)  # for a first worker

    def close(self) -> None:
        self._closing = True
        with suppress(OSError, TimeoutError):
            self._client.cancel([remote for remote, _ in list(self._in_flight.values())])
            self._client.run(_end_jobs, self._campaign, on_error="ignore", wait=False)
        self._client.close(timeout=1)

    def _take_census(self) -> None:
        try:
            present = self._client.nthreads()
            self._refuse_those_without_onnxfuzz(list(present.keys() - self._threads.keys() - self._refused.keys()))
        except Exception as error:
            raise OnnxfuzzError(f"Lost the Dask scheduler: {error}") from None
        refused = dict(self._refused)
        for address in refused.keys() - self._told:
            self._notify(f"Refused the Dask worker {address}: {refused[address]}")
        self._told = set(refused)
        self._threads = {address: count for address, count in present.items() if address not in refused}
        self._counted = time.monotonic()
        if present and not self._threads:
            raise OnnxfuzzError(f"No Dask worker can run {self._plan.runtime.title}.")
        for remote, allowed in list(self._in_flight.values()):
            if allowed and present.keys().isdisjoint(allowed):
                remote.cancel()  # Dask would hold it until a worker of that address came back

    def _refuse_those_without_onnxfuzz(self, newcomers: list[str]) -> None:
        """Such a worker cannot even read a task, and Dask would only log that."""
        if newcomers:
            answers = self._client.run(pkgutil.resolve_name, f"{__name__}:Job", workers=newcomers, on_error="return")
            for address, answer in answers.items():
                if isinstance(answer, ImportError):
                    self._refused[address] = f"it cannot import onnxfuzz: {answer}."

    def _deliver(self, remote: Any, future: Future[Any]) -> None:
        from distributed import KilledWorker

        if self._closing:
            return
        del self._in_flight[future]
        try:
            if remote.cancelled():
                raise LostTaskError
            result, address, cpu_seconds = remote.result()
            self._cpu_by_worker[address] = max(cpu_seconds, self._cpu_by_worker.get(address, 0.0))
            future.set_result(result.value)
        except RefusedWorkerError as refusal:
            self._refused[refusal.args[0]] = refusal.args[1]
            future.set_exception(LostTaskError())
        except BaseException as error:
            future.set_exception(LostTaskError() if isinstance(error, KilledWorker | OSError) else error)


class _Opaque:
    """Dask walks through lists and dataclasses to look for futures and to estimate sizes, which is slow."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(campaign: str, plan: Plan, versions: list[str], method: str, arguments: _Opaque) -> tuple[Any, str, float]:
    from distributed import get_worker

    address, thread = get_worker().address, threading.get_ident()
    if thread not in _jobs or _jobs[thread][0] != campaign:
        if thread in _jobs:
            _jobs.pop(thread)[1].close()
        before = _cpu_seconds()
        try:
            _jobs[thread] = (campaign, Job(_localized(plan, versions)), before)
        except OnnxfuzzError as error:
            raise RefusedWorkerError(address, str(error)) from None
    _, job, before = _jobs[thread]
    return _Opaque(getattr(job, method)(*arguments.value)), address, _cpu_seconds() - before


def _localized(plan: Plan, versions: list[str]) -> Plan:
    """The plan with this machine's own paths."""
    found = [resolve_runtime(each.spec, each.provider_spec, declared=each.declared) for each in plan.runtimes]
    for runtime, version in zip(found, versions):
        if runtime.version != version:
            raise OnnxfuzzError(f"it has {runtime.title}, and the campaign is for {version}.")
    against, accepted_on = (found[1] if each else None for each in (plan.against, plan.accepted_on))
    return replace(plan, runtime=found[0], against=against, accepted_on=accepted_on, folder=None)


async def _end_jobs(campaign: str) -> None:
    """Dask runs only a coroutine without waiting for it."""
    for thread, (owner, job, _) in list(_jobs.items()):
        if owner == campaign:
            del _jobs[thread]
            job.abort()


def _cpu_seconds() -> float:
    """Of this Dask worker and of every process under it, living or reaped."""
    import psutil

    total, this = 0.0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
