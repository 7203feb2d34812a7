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
from onnxfuzz.campaign.changes import Changes
from onnxfuzz.campaign.guidance import Guidance
from onnxfuzz.campaign.plan import Plan, Slice, SliceResult
from onnxfuzz.campaign.pool import LostTaskError, Pool
from onnxfuzz.campaign.schedule import Schedule
from onnxfuzz.campaign.tally import Tally
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.store.casefile import CaseFileError, read_case
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.triage.comparison import FIXED
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.ledger import Ledger, Suspect, Symptom

_ATTEMPTS = 3
_POLL_SECONDS = 0.2
_MOST_LOSSES_IN_A_ROW = 200
# With this many slices of nothing but repeats for each target, there are no more cases to draw.
_BARREN_ROUNDS = 20


class Moment(NamedTuple):
    seconds: float
    cases: int
    blocks: int
    findings: int


@dataclass
class _Task:
    work: Slice | Suspect
    stored: bool = False  # a finding of an earlier campaign in this folder
    effort: int = 0  # for shrinking
    attempts: int = 0


class Campaign:
    def __init__(self, plan: Plan, folder: CampaignFolder, notify: Callable[[str], None]) -> None:
        self.plan, self.folder = plan, folder
        self.tally, self.ledger = Tally(), Ledger()
        self.changes = Changes(folder)
        self.guidance = Guidance(folder, plan.seed)
        self.schedule = Schedule(plan.shares, plan.cases, plan.repeatable)
        self.faults: dict[str, str] = {}
        self.timeline: list[Moment] = []
        self.cpu_seconds = self.own_cpu_seconds = self.triage_seconds = 0.0
        self.slices = 0
        self.interrupted = False
        self._notify = notify
        self._began, self._ended = time.perf_counter(), 0.0
        self._running: dict[Future[Any], _Task] = {}
        self._ready: deque[_Task] = deque()
        # One suspect of a signature is triaged at a time, since its finding may explain those that wait.
        self._suspects: dict[str, deque[Suspect]] = {}
        self._out_of_order: dict[int, tuple[Slice, SliceResult | None]] = {}
        self._absorbed = self._barren = self._losses = self._rechecks = 0
        self._said_unguided = False
        # A resumed campaign must not draw the same cases again.
        self._resumed_at = self.guidance.stored if plan.guided else 0

    @property
    def seconds(self) -> float:
        return (self._ended or time.perf_counter()) - self._began

    @property
    def findings(self) -> list[Finding]:
        return sorted(self.ledger.findings.values(), key=lambda each: (each.severity, each.id))

    def run(self, start_pool: Callable[[], Pool], on_progress: Callable[["Campaign"], None]) -> None:
        """Returns when the plan is done, or soon after Ctrl-C."""
        self.folder.prepare()
        if self.plan.guided or self.plan.count_blocks:
            self.plan.runtime.blocks_file(self._notify)
        declarations()
        self._recheck_stored_findings()
        pool = start_pool()
        self._began, cpu_before = time.perf_counter(), time.process_time()
        try:
            while self._dispatch(pool):
                pool.wait(self._running, _POLL_SECONDS)
                for future in [each for each in self._running if each.done()]:
                    self._finish(future)
                self._mark_time()
                on_progress(self)
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            pool.close()
            self._ended = time.perf_counter()
            self.cpu_seconds = sum(os.times()[:4]) + pool.remote_cpu_seconds
            self.own_cpu_seconds = time.process_time() - cpu_before
            self.timeline.append(self._moment())

    def _recheck_stored_findings(self) -> None:
        """What an earlier campaign found counts again if this runtime still has it."""
        for path in self.folder.stored_findings():
            try:
                case = read_case(path).case
            except CaseFileError as error:
                self._notify(f"Skipped: {error}")
                continue
            if self.plan.families.target_of(case) in self.plan.shares:
                self._ready.append(
                    _Task(Suspect(Symptom(path.name, Verdict.UNCHECKED, None, frozenset()), case), stored=True)
                )
        self._rechecks = len(self._ready)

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
            if self._ready:
                task = self._ready.popleft()
            elif self._fuzzing:
                task = _Task(self._next_slice(pool.slice_seconds))
            else:
                break
            if isinstance(task.work, Slice):
                self._running[pool.submit("fuzz", task.work)] = task
            else:
                self._running[pool.submit("triage", task.work, task.effort)] = task
        return bool(self._running) or self._fuzzing

    def _next_slice(self, length: float) -> Slice:
        target, cases, seconds = self.schedule.next(length)
        stream = f"{self.plan.seed} {self.plan.shard} {self._resumed_at} {self.slices}"
        work = Slice(self.slices, stream, target, cases, seconds, copy.deepcopy(self.ledger.about(target)))
        self.slices += 1
        if self.plan.guided or self.plan.count_blocks:
            self.guidance.resume(work)
        if self.plan.guided:
            self.guidance.guide(work)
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
                self._ready.append(task)
                return
        if isinstance(task.work, Suspect):
            self._triaged(task.work, task.stored, *(result or (None, 0.0)))
        elif not self.plan.repeatable:
            self._absorb(task.work, result)
        else:
            self._out_of_order[task.work.index] = (task.work, result)
            while self._absorbed in self._out_of_order:
                self._absorb(*self._out_of_order.pop(self._absorbed))
                self._absorbed += 1

    def _absorb(self, work: Slice, result: SliceResult | None) -> None:
        if result is None:
            return
        before = self.tally.cases
        taken = self.tally.add(result, self.plan.cases)
        self._barren = 0 if self.tally.cases > before else self._barren + 1
        gained = self.guidance.add(result.covering)
        novel = {each.symptom.signature for _, each in result.suspects} - work.knowledge.keys()
        gains = (gained, len(novel)) if self.plan.guided else (0, 0)
        self.schedule.spent(work.target, result.seconds, work.seconds or 0.0, *gains)
        self.faults |= result.faults
        for change in result.changes:
            self.changes.add(*change)
        if result.unguided_because and not self._said_unguided:
            self._said_unguided = True
            self._notify(f"Running without coverage guidance: {result.unguided_because}.")
        for position, suspect in result.suspects:
            if position < taken:
                waiting = self._suspects.setdefault(suspect.symptom.signature, deque())
                waiting.append(suspect)
                if len(waiting) == 1 and not self._rechecks:
                    self._triage_next(suspect.symptom.signature)

    def _triage_next(self, signature: str) -> None:
        waiting = self._suspects[signature]
        while waiting and self.ledger.explains(waiting[0].symptom):
            waiting.popleft()
        if waiting:
            self._ready.append(_Task(waiting[0], effort=self.ledger.effort_for(waiting[0].symptom)))
        else:
            del self._suspects[signature]

    def _triaged(self, suspect: Suspect, stored: bool, finding: Finding | None, seconds: float) -> None:
        self.triage_seconds += seconds
        if finding and suspect.change:
            self.changes.add_finding(suspect.change, finding)
        if suspect.change == FIXED or (suspect.change and not finding):
            self.ledger.learn(suspect.symptom, finding)
        else:
            if finding and finding.id not in self.ledger.findings:
                self.folder.store_finding(finding)
            if self.ledger.record(None if stored else suspect.symptom, finding) and finding and not stored:
                self.tally.confirm(finding.ops[0], finding.verdict)
        if stored:
            self._rechecks -= 1
            for signature in () if self._rechecks else list(self._suspects):
                self._triage_next(signature)
        else:
            self._suspects[suspect.symptom.signature].popleft()
            self._triage_next(suspect.symptom.signature)

    def _moment(self) -> Moment:
        return Moment(round(self.seconds, 2), self.tally.cases, self.guidance.blocks, len(self.ledger.findings))

    def _mark_time(self) -> None:
        """Moments grow apart as a campaign grows long, so that there are never very many."""
        seconds = self.seconds
        if not self.timeline or seconds - self.timeline[-1].seconds > max(0.5, seconds / 60):
            self.timeline.append(self._moment())
