"""Judge the cases of one slice, and keep what the campaign needs to know of them."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.campaign.batching import Batcher, Waiting
from onnxfuzz.campaign.damping import Damper
from onnxfuzz.campaign.intake import Intake
from onnxfuzz.campaign.plan import Covering, Plan, Slice, SliceResult
from onnxfuzz.campaign.suspects import SuspectPicker
from onnxfuzz.campaign.tally import SliceTally
from onnxfuzz.engines.family import Drawn
from onnxfuzz.harness import PATIENT, QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import case_text
from onnxfuzz.triage.comparison import CHANGED, FIXED, REGRESSED, Change, change_between
from onnxfuzz.triage.ledger import Knowledge

_HISTORY = 48
# A large case is too much to keep for its coverage, or to queue many times over.
_LARGE_ELEMENTS, _LARGE_BYTES = 100_000, 4 << 20
# Once an operator is known to hang, waiting longer would only find that hang again.
_IMPATIENT = QUICK._replace(seconds=0.012)
# Under the quick budget these are only suspicions, until triage has confirmed one like them.
_NEEDS_PATIENCE = (Verdict.HANG, Verdict.MEMORY)


@dataclass
class JobState:
    """What a job keeps from one slice to the next."""

    plan: Plan
    harness: Harness
    other: Harness | None
    damper: Damper
    intake: Intake
    knowledge: dict[str, Knowledge] = field(default_factory=dict)
    history: deque[Case] = field(default_factory=lambda: deque(maxlen=_HISTORY))


class SliceRunner:
    """The sink of an engine, for one slice."""

    def __init__(self, state: JobState, work: Slice) -> None:
        self._state, self._work, self._plan, self._harness = state, work, state.plan, state.harness
        self.rng, self.is_aimed = Random(work.stream), work.is_aimed
        self._began = time.perf_counter()
        self._covered = work.covered
        self._drawn = 0
        self._batcher, self._tally, self._suspects = Batcher(), SliceTally(), SuspectPicker(state.knowledge)
        self._changes: dict[tuple[str, ...], tuple[str, Change, Case]] = {}
        self._covering: list[Covering] = []
        hangs = any(known.verdict == Verdict.HANG and known.taken for known in work.knowledge.values())
        self._budget = _IMPATIENT if hangs and not self._plan.repeatable else QUICK

    @property
    def wanted(self) -> int:
        out_of_time = self._work.seconds is not None and time.perf_counter() - self._began > self._work.seconds
        return 0 if out_of_time and self._drawn else self._work.cases - self._drawn

    def add_tape(self, target: str, tape: bytes) -> None:
        self._add(target, lambda: self._plan.families.from_tape(target, tape, self.rng), tape)

    def add_mutants(self, target: str, case: Case) -> None:
        self._add(target, lambda: self._plan.families.from_case(target, case, self.rng), b"")

    def add_with_number(self, target: str, case: Case, number: int) -> None:
        self._add(target, lambda: self._plan.families.with_number(target, case, number, self.rng), b"")

    def _add(self, target: str, draw: Callable[[], list[Drawn]], tape: bytes) -> None:
        family = []
        try:
            with np.errstate(all="ignore"):
                family = Waiting.all_of(target, tape, self._state.intake.adapted(draw()))
        except Exception as error:
            self._harness.note_fault(target, error)
        self._drawn += sum(each.drawn.cost for each in family) or 1
        self._batcher.add(family)
        if family and (family[0].drawn.cost > 1 or len(family[-1].encoded.model) > _LARGE_BYTES):
            self._judge(self._batcher.take(is_last=True), damped=True)

    def run(self) -> list[Trial]:
        return self._judge(self._batcher.take(is_last=self.wanted <= 0), damped=True)

    def judge(self, target: str, family: Sequence[Drawn], *, damped: bool = True) -> list[Trial]:
        self._drawn += sum(each.cost for each in family)
        drawn = self._state.intake.adapted(family) if damped else family
        return self._judge(Waiting.all_of(target, b"", drawn), damped=damped)

    def note_fault(self, target: str, error: Exception) -> None:
        self._harness.note_fault(target, error)

    def judge_patiently(self, target: str, cases: Sequence[Case]) -> None:
        """As `replay` would: with time to spare, and with each session run again."""
        quick, self._budget = self._budget, PATIENT
        self.judge(target, [Drawn(case, True) for case in cases], damped=False)
        self._budget = quick

    def is_news(self, trial: Trial) -> bool:
        is_sure = trial.judgement.is_finding and trial.verdict not in _NEEDS_PATIENCE
        return is_sure and not self._suspects.may_be_known(trial)

    def replay(self, cases: list[Case]) -> None:
        """Run stored cases for their coverage alone."""
        for trial in self._harness.trials(Encoded.all_of(cases), self._budget):
            if trial.outcome.blocks:
                self._covering.append(Covering(self._work.target, trial.outcome.blocks, is_stored=True))

    def result(self) -> SliceResult:
        if waiting := self._batcher.take(is_last=True):
            self._judge(waiting, damped=True)
        faults, self._harness.faults = self._harness.faults, {}
        return SliceResult(
            self._tally.counts(),
            self._suspects.picked,
            self._covering,
            time.perf_counter() - self._began,
            list(self._changes.values()),
            faults,
            self._harness.worker.checks_off,
        )

    def _judge(self, batch: list[Waiting], *, damped: bool) -> list[Trial]:
        turns = self._state.intake.turns(batch) if damped else [batch]
        return [trial for turn in turns for trial in self._judge_together(turn, damped=damped)]

    def _judge_together(self, batch: list[Waiting], *, damped: bool) -> list[Trial]:
        state, covered, self._covered = self._state, self._covered, b""
        admits = state.damper.admits if damped and not self._plan.repeatable else None
        trials = self._harness.trials([each.encoded for each in batch], self._budget, covered=covered, admits=admits)
        by_case = {id(each.drawn.case): each for each in batch}
        ran = [(by_case[id(trial.case)], trial) for trial in trials]
        if state.other:
            # A baseline's release is asked only whether it has a failure too.
            asked = [(each, trial) for each, trial in ran if self._plan.against or trial.judgement.is_finding]
            earlier = state.other.trials([each.encoded for each, _ in asked], self._budget) if asked else []
            for (each, after), before in zip(asked, earlier):
                self._compare(each.target, before, after)
        for each, trial in ran:
            state.intake.note(each, trial)
            if not self._tally.has(each.fingerprint):
                self._record(each, trial)
        return trials

    def _record(self, waiting: Waiting, trial: Trial) -> None:
        case, outcome, state, verdict = trial.case, trial.outcome, self._state, trial.verdict
        if trial.judgement.is_finding:
            self._suspects.consider(trial, len(self._tally), state.history)
            if verdict in _NEEDS_PATIENCE and not self._suspects.may_be_known(trial):
                verdict = Verdict.UNCHECKED
        self._tally.add(waiting.target, waiting.drawn, waiting.fingerprint, trial, verdict)
        if outcome.blocks and not trial.timed_out:
            # A case made from a user's model holds its weights and real inputs, which only a finding may need.
            is_kept = case.elements <= _LARGE_ELEMENTS // waiting.drawn.cost and not self._plan.scope.model
            text = case_text(case) if is_kept else None
            self._covering.append(Covering(waiting.target, outcome.blocks, waiting.tape, waiting.fingerprint, text))
        if not self._plan.guided:
            outcome.blocks = b""
        if outcome.death:
            state.history.clear()
            state.damper.note_death(trial)
        elif waiting.drawn.cost == 1:
            state.history.append(case)

    def _compare(self, target: str, before: Trial, after: Trial) -> None:
        change = change_between(before, after)
        if change is None or (change.kind != REGRESSED and not self._plan.against):
            return
        failing = before if change.kind == FIXED else after
        if change.kind != CHANGED and failing.judgement.is_finding:
            self._suspects.consider(failing, len(self._tally), self._state.history, change.kind)
        # Under the quick budget, running out of time or memory on one side is no difference.
        elif not any(each.outcome.denied_memory or each.timed_out for each in (before, after)):
            self._changes.setdefault((target, *change[:3]), (target, change, after.case))
