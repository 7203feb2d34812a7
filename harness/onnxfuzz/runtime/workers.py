"""One worker for each processor that cases name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from hypothesis_onnx.case import Case, Settings
from onnxfuzz.runtime.client import Worker
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.runtime.web_client import WebWorker
from onnxfuzz.runtime.worker.protocol import Request
from onnxfuzz.targets.cpus import NATIVE, is_emulated

# qemu translates code when a process first runs it, and then runs it slowly.
_TRANSLATING_SECONDS, _SLOWDOWN = 1.0, 20


def on_cpu(case: Case, cpu: str) -> Case:
    """The same case on another processor. Any harness then runs it there."""
    if case.settings.cpu == cpu:
        return case
    earlier = tuple(on_cpu(each, cpu) for each in case.earlier)
    return replace(case, settings=_with_cpu(case.settings, cpu), earlier=earlier)


def on_each(cases: Sequence[Case], cpus: Sequence[str]) -> list[Case]:
    """With no processor named, each case stays on its own."""
    return [on_cpu(case, cpu) for cpu in cpus for case in cases] or list(cases)


@lru_cache(64)
def _with_cpu(settings: Settings, cpu: str) -> Settings:
    """The reruns of a case are known by having the very same settings."""
    return settings._replace(cpu=cpu)


class Workers:
    """Does what a `Worker` does, with each request on its own processor. The others start on first use."""

    def __init__(self, runtime: Runtime, memory: int, coverage: bool) -> None:
        self._runtime, self._memory, self._coverage = runtime, memory, coverage
        self._started: dict[str, Worker | WebWorker] = {}
        # Blocks that any worker has reached, and how many bytes of them each worker's executor has been told.
        self._reached = bytearray()
        self._told: defaultdict[str, int] = defaultdict(int)
        self.first = self._worker(runtime.cpu_for(NATIVE))

    @property
    def checks_off(self) -> dict[str, str]:
        """An emulated processor counts once a case has run on it."""
        emulated = [worker for cpu, worker in self._started.items() if is_emulated(cpu)]
        lost = {check: "the CPU is emulated" for worker in emulated for check in worker.checks_off}
        return lost | self.first.checks_off

    def run(self, requests: list[Request], *, fresh: bool = False, covered: bytes = b"") -> list[Outcome]:
        cpus = [self._runtime.cpu_for(request.settings.cpu) for request in requests]
        outcomes = {}
        for cpu in dict.fromkeys(cpus):
            own = [request for request, wanted in zip(requests, cpus) if wanted == cpu]
            outcomes[cpu] = iter(self._run_on(cpu, own, fresh, covered))
        return [next(outcomes[cpu]) for cpu in cpus]

    def footprint(self, request: Request) -> frozenset[int]:
        return self._worker(self._runtime.cpu_for(request.settings.cpu)).footprint(request)

    def close(self) -> None:
        for worker in self._started.values():
            worker.close()

    def abort(self) -> None:
        for worker in list(self._started.values()):
            worker.abort()

    def _run_on(self, cpu: str, requests: list[Request], fresh: bool, covered: bytes) -> list[Outcome]:
        worker = self._worker(cpu)
        if is_emulated(cpu):
            requests = [each._replace(seconds=_TRANSLATING_SECONDS + _SLOWDOWN * each.seconds) for each in requests]
        elif worker is not self.first:
            covered += self._reached[self._told[cpu] :]
        outcomes = worker.run(requests, fresh=fresh, covered=covered)
        if self._coverage:
            self._reached += b"".join([outcome.blocks for outcome in outcomes])
            self._told[cpu] = 0 if any(outcome.death for outcome in outcomes) else len(self._reached)
        return outcomes

    def _worker(self, cpu: str) -> Worker | WebWorker:
        if cpu not in self._started and self._runtime.web:
            self._started[cpu] = WebWorker(self._runtime.web, self._memory, self._coverage)
        elif cpu not in self._started:
            runtime = self._runtime if cpu == NATIVE else replace(self._runtime.on(cpu), memory=self._memory)
            self._started[cpu] = Worker(runtime, self._memory, self._coverage)
        return self._started[cpu]
