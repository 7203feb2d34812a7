"""Run a campaign: hand out slices and triage, and keep what comes back."""

import copy
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis_onnx.declaration import declarations
from onnxfuzz.campaign.guidance import Guidance
from onnxfuzz.campaign.plan import Inquiry, Plan, Slice, SliceResult, Triaged
from onnxfuzz.campaign.pool import LostTaskError, Pool
from onnxfuzz.campaign.schedule import Gain, Schedule
from onnxfuzz.campaign.tally import Tally
from onnxfuzz.campaign.triage_queue import TriageQueue
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.processes import StopRequest
from onnxfuzz.store.folder import CampaignFolder

_ATTEMPTS = 3
_POLL_SECONDS = 0.1
_MOST_LOSSES_IN_A_ROW = 200
# With this many slices of nothing but repeats for each target, there are no more cases to draw.
_BARREN_ROUNDS = 20
_SECONDS_OF_A_SIGNATURE = 0.15


class Moment(NamedTuple):
    seconds: float
    cases: int
    blocks: int
    findings: int


@dataclass
class _Task:
    work: Slice | Inquiry
    attempts: int = 0


class Campaign:
    def __init__(self, plan: Plan, folder: CampaignFolder, notify: Callable[[str], None]) -> None:
        self.plan, self.folder = plan, folder
        self.tally, self.triage = Tally(), TriageQueue(plan, folder)
        is_covered = (plan.guided or plan.count_blocks) and plan.runtime.points_file(notify)
        self.guidance = Guidance(plan, folder, plan.runtime.build.atlas if is_covered else None)
        self.schedule = Schedule(plan.shares, plan.cases, plan.repeatable)
        self.faults: dict[str, str] = {}
        self.checks_off: dict[str, str] = {}
        self.timeline: list[Moment] = []
        self.cpu_seconds = self.own_cpu_seconds = self.triage_seconds = 0.0
        self.slices = self.lost_slices = self.unconfirmed = 0
        self.interrupted = False
        self.failure = ""  # what ended the campaign early, other than the user
        self._notify = notify
        self._began, self._ended = time.perf_counter(), 0.0
        self._running: dict[Future[Any], _Task] = {}
        self._retries: deque[_Task] = deque()
        self._out_of_order: dict[int, tuple[Slice, SliceResult | None]] = {}
        self._absorbed = self._barren = self._losses = 0
        # A resumed campaign must not draw the same cases again.
        self._resumed_at = self.guidance.stored if plan.guided else 0

    @property
    def seconds(self) -> float:
        return (self._ended or time.perf_counter()) - self._began

    def run(self, start_pool: Callable[[], Pool], on_progress: Callable[["Campaign"], None], stop: StopRequest) -> None:
        """Returns when the plan is done, or soon after a request to stop."""
        self.folder.prepare()
        declarations()
        self.plan.runtime.frames([0])  # indexes the names once, for every job
        self.triage.resume(self._notify)
        pool = start_pool()
        stop.defer()
        self._began, cpu_before = time.perf_counter(), time.process_time()
        try:
            while not stop.requested and self._dispatch(pool):
                pool.wait(self._running, _POLL_SECONDS)
                for future in [each for each in self._running if each.done()]:
                    self._finish(future)
                self._mark_time()
                on_progress(self)
        except KeyboardInterrupt:
            pass
        except OnnxfuzzError as error:
            if not self.tally.cases:
                raise
            self.failure = str(error)
        finally:
            self.interrupted = stop.requested
            stop.ignore()
            pool.close()
            self._ended = time.perf_counter()
            self.cpu_seconds = sum(os.times()[:4]) + pool.remote_cpu_seconds
            self.own_cpu_seconds = time.process_time() - cpu_before
            self.timeline.append(self._moment())
            self.unconfirmed = len(self.triage.store_unconfirmed())

    @property
    def _fuzzing(self) -> bool:
        plan = self.plan
        if plan.seconds is not None and self.seconds >= plan.seconds:
            return False
        exhausted = self._barren > _BARREN_ROUNDS * len(plan.shares)
        return not exhausted and (plan.cases is None or self.tally.cases < plan.cases)

    def _dispatch(self, pool: Pool) -> bool:
        """Keep every job busy, with one task to spare. Returns whether anything is left to wait for."""
        capacity = pool.capacity
        while len(self._running) < capacity:
            if self._retries:
                task = self._retries.popleft()
            elif self.triage.ready and not self._triage_can_wait(capacity - 1):
                task = _Task(self.triage.ready.take())
            elif self._fuzzing:
                task = _Task(self._next_slice(pool.slice_seconds))
            else:
                break
            self._running[pool.submit("fuzz" if isinstance(task.work, Slice) else "triage", task.work)] = task
        # A cluster that has lost its last worker would hold its tasks for ever.
        return bool(self._running and capacity) or self._fuzzing

    def _triage_can_wait(self, jobs: int) -> bool:
        """Mild failures wait until every target has had its turn, if that leaves time to finish them."""
        ready, limit = self.triage.ready, self.plan.seconds
        if self.schedule.has_tried_all or ready.is_urgent or not self._fuzzing:
            return False
        return limit is None or len(ready) * _SECONDS_OF_A_SIGNATURE < (limit - self.seconds) * jobs

    def _next_slice(self, length: float) -> Slice:
        target, cases, seconds = self.schedule.next(length)
        stream = f"{self.plan.seed} {self.plan.shard} {self._resumed_at} {self.slices}"
        work = Slice(self.slices, stream, target, cases, seconds, copy.deepcopy(self.triage.ledger.about(target)))
        self.slices += 1
        if self.plan.guided or self.plan.count_blocks:
            self.guidance.resume(work)
        if self.plan.guided:
            self.guidance.guide(work)
        elif aim := self.plan.scope.aim:
            work.tapes = [tape for family, tape in aim.tapes if family == target]
            work.is_aimed = bool(work.tapes)
        return work

    def _finish(self, future: Future[Any]) -> None:
        task = self._running.pop(future)
        try:
            result, self._losses = future.result(), 0
        except LostTaskError:
            result, task.attempts, self._losses = None, task.attempts + 1, self._losses + 1
            if self._losses > _MOST_LOSSES_IN_A_ROW:
                raise OnnxfuzzError("The campaign's jobs keep dying. Is the machine out of memory?") from None
            if task.attempts < _ATTEMPTS:
                self._retries.append(task)
                return
        if result:
            self._note_health(result)
        if isinstance(task.work, Inquiry):
            self.triage_seconds += result.seconds if result else 0.0
            if (new := self.triage.settle(task.work, result)) and not task.work.source:
                self.tally.confirm(new.ops[0], new.verdict)
        elif not self.plan.repeatable:
            self._absorb(task.work, result)
        else:
            self._out_of_order[task.work.index] = (task.work, result)
            while self._absorbed in self._out_of_order:
                self._absorb(*self._out_of_order.pop(self._absorbed))
                self._absorbed += 1

    def _note_health(self, result: SliceResult | Triaged) -> None:
        self.faults |= result.faults
        for check in result.checks_off.keys() - self.checks_off.keys():
            self._notify(f"Running without {check.replace('_', ' ')}: {result.checks_off[check]}.")
        self.checks_off |= result.checks_off

    def _absorb(self, work: Slice, result: SliceResult | None) -> None:
        if result is None:
            self.lost_slices += 1
            return
        before = self.tally.cases
        taken = self.tally.add(result.counts, self.plan.cases)
        self._barren = 0 if self.tally.cases > before else self._barren + 1
        novel = {each.symptom.signature for _, each in result.suspects} - work.knowledge.keys()
        suspects = [suspect for position, suspect in result.suspects if position < taken]
        self.triage.add_all(work.target, suspects, result.seconds)
        gained = self.guidance.add(result.covering)
        gain = Gain(gained, len(novel), self.guidance.unfired_near(work.target)) if self.plan.guided else Gain()
        self.schedule.spent(work.target, result.seconds, work.cases, gain)
        for change in result.changes:
            self.triage.changes.add(*change)

    def _moment(self) -> Moment:
        return Moment(round(self.seconds, 2), self.tally.cases, self.guidance.blocks, len(self.triage.findings))

    def _mark_time(self) -> None:
        """Moments grow apart as a campaign grows long, so that there are never very many."""
        seconds = self.seconds
        if not self.timeline or seconds - self.timeline[-1].seconds > max(0.5, seconds / 60):
            self.timeline.append(self._moment())
