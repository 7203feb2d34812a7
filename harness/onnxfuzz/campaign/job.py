"""What a job does: fuzz a slice, or triage a suspect. It keeps its worker and its engine between them."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np

from hypothesis_onnx.case import Case, Settings, type_of
from onnxfuzz.campaign.damping import Damper
from onnxfuzz.campaign.plan import Covering, Plan, Row, Slice, SliceResult
from onnxfuzz.engines.choice import new_engine
from onnxfuzz.engines.engine import Engine
from onnxfuzz.engines.families import HUGE_OUTPUTS, Drawn
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.declared_operators import load_declarations
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import CaseFileError, case_text, parse_case
from onnxfuzz.triage.comparison import CHANGED, FIXED, REGRESSED, Change, OnlyFailingOn, change_between
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.ledger import Knowledge, Suspect, Symptom

_HISTORY = 48
# A user's whole model is too large to keep for its coverage, or to queue many times over.
_LARGE_ELEMENTS, _LARGE_BYTES = 100_000, 4 << 20
_SUSPECTS_PER_SIGNATURE = 2
_SLICES_PER_SECOND_LOOK = 3
# Once an operator is known to hang, waiting longer would only find that hang again.
_IMPATIENT = QUICK._replace(seconds=0.012)

T = TypeVar("T")


class _Waiting(NamedTuple):
    target: str
    tape: bytes
    drawn: Drawn
    encoded: Encoded
    fingerprint: int


class Job:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        for source in plan.runtime.declared:  # a spawned process has not loaded them
            load_declarations(source)
        self.other = Harness(plan.against, memory=plan.memory) if plan.against else None
        self.harness = Harness(plan.runtime, memory=plan.memory, coverage=plan.guided or plan.count_blocks)
        # A breakpoint fires once, so blocks that triage reached would be lost to the campaign.
        self._uninstrumented = None if plan.guided or plan.count_blocks else self.harness
        self.families = plan.families
        self.knowledge: dict[str, Knowledge] = {}
        self.history: deque[Case] = deque(maxlen=_HISTORY)
        self.damper = Damper(Random(plan.seed))
        self._engine: Engine | None = None

    def fuzz(self, work: Slice) -> SliceResult:
        self._engine = self._engine or self._new_engine()
        if not self.plan.repeatable:
            self.knowledge.update(work.knowledge)
        bench = SliceBench(self, work)
        bench.replay(_parsed(work.stored))
        self._engine.fuzz(bench, work.target, work.tapes, _parsed(work.seeds))
        return bench.result()

    def _new_engine(self) -> Engine:
        plan = self.plan
        return new_engine(plan.engine, plan.seed, plan.targets, self.families, plan.folder, repeatable=plan.repeatable)

    def triage(self, suspect: Suspect, effort: int) -> tuple[Finding | None, float]:
        """The finding, if there is one, and the seconds that it took."""
        self.history.clear()
        began = time.perf_counter()
        harness = self._uninstrumented = self._uninstrumented or Harness(self.plan.runtime, memory=self.plan.memory)
        if self.other and suspect.change:
            pair = (harness, self.other) if suspect.change == REGRESSED else (self.other, harness)
            harness = OnlyFailingOn(*pair)
        return triage(harness, suspect.case, suspect.history, effort), time.perf_counter() - began

    def close(self) -> None:
        for harness in filter(None, (self.harness, self._uninstrumented, self.other)):
            harness.close()

    def abort(self) -> None:
        """Like `close`, but safe while the job is at work."""
        for harness in filter(None, (self.harness, self._uninstrumented, self.other)):
            harness.worker.abort()


def _parsed(texts: list[bytes]) -> list[Case]:
    cases = []
    for text in texts:
        with suppress(CaseFileError):  # a damaged seed costs only its coverage
            cases.append(parse_case(text).case)
    return cases


class SliceBench:
    """Judges the cases of one slice, and keeps what the campaign needs to know of them."""

    def __init__(self, job: Job, work: Slice) -> None:
        self._job, self._work, self._harness = job, work, job.harness
        self.rng = Random(work.stream)
        self._began = time.perf_counter()
        self._covered = work.covered
        self._waiting: list[_Waiting] = []
        self._in_graphs: set[str] = set()
        self._changes: dict[tuple[str, ...], tuple[str, Change, Case]] = {}
        self._drawn = 0
        self._looks_again = work.index % _SLICES_PER_SECOND_LOOK == 1
        self._seen: set[int] = set()
        self._rows: dict[tuple[object, ...], int] = {}
        self._row_of_case: dict[int, int] = {}  # by fingerprint
        self._suspects: dict[str, list[tuple[int, Suspect]]] = {}
        self._covering: list[Covering] = []
        hangs = any(": hang: " in signature and known.attempts for signature, known in work.knowledge.items())
        self._budget = _IMPATIENT if hangs and not job.plan.repeatable else QUICK

    @property
    def wanted(self) -> int:
        out_of_time = self._work.seconds is not None and time.perf_counter() - self._began > self._work.seconds
        return 0 if out_of_time and self._drawn else self._work.cases - self._drawn

    def add_tape(self, target: str, tape: bytes) -> None:
        self._add(self._job.families.from_tape, target, tape, tape)

    def add_case(self, target: str, case: Case, *, meant_valid: bool = False) -> None:
        self._add(lambda *_: [Drawn(case, meant_valid)], target, case, b"")

    def is_news(self, trial: Trial) -> bool:
        if not trial.judgement.is_finding:
            return False
        symptom = Symptom.of(trial)
        known = self._job.knowledge.get(symptom.signature)
        return not (known and known.explains(symptom))

    def add_mutants(self, target: str, case: Case) -> None:
        self._add(self._job.families.from_case, target, case, b"")

    def _add(self, family: Callable[[str, T, Random], list[Drawn]], target: str, origin: T, tape: bytes) -> None:
        before = len(self._waiting)
        try:
            with np.errstate(all="ignore"):
                for drawn in family(target, origin, self.rng):
                    encoded = Encoded.of(drawn.case, self._waiting[-1].encoded if self._waiting else None)
                    self._waiting.append(_Waiting(target, tape, drawn, encoded, encoded.fingerprint))
        except Exception as error:
            self._harness.note_fault(target, error)
        self._drawn += len(self._waiting) - before or 1
        if self._waiting and (target == HUGE_OUTPUTS or len(self._waiting[-1].encoded.model) > _LARGE_BYTES):
            self.run()

    def run(self) -> list[Trial]:
        batch = self._take_batch()
        job, covered, self._covered = self._job, self._covered, b""
        admits = None if job.plan.repeatable else job.damper.admits
        trials = self._harness.trials(
            [each.encoded for each in batch.values()], self._budget, covered=covered, admits=admits
        )
        ran = [batch[id(trial.case)] for trial in trials]
        if job.other:
            for waiting, before, after in zip(
                ran, job.other.trials([each.encoded for each in ran], self._budget), trials
            ):
                self._compare(waiting.target, before, after)
        for waiting, trial in zip(ran, trials):
            self._record(waiting, trial)
        return trials

    def _take_batch(self) -> dict[int, _Waiting]:
        """The waiting cases that are no repeats, by `id`. Those with one model come together, to share a session.

        Those with a thread pool wait for the end of the slice: they need another heap, and often another executor.
        """
        by_session: dict[tuple[Settings, bytes], list[_Waiting]] = {}
        arrived, self._waiting = self._waiting, []
        is_last = self.wanted <= 0
        for waiting in arrived:
            settings = waiting.drawn.case.settings
            if settings.threads > 1 and not is_last:
                self._waiting.append(waiting)
            elif waiting.fingerprint not in self._seen:
                self._seen.add(waiting.fingerprint)
                by_session.setdefault((settings, waiting.encoded.model), []).append(waiting)
        sessions = sorted(by_session, key=lambda key: (key[0].threads, key[0].optimization))
        return {id(waiting.drawn.case): waiting for key in sessions for waiting in by_session[key]}

    def replay(self, cases: list[Case]) -> None:
        for trial in self._harness.trials([Encoded.of(case) for case in cases], self._budget):
            if trial.outcome.blocks:
                self._covering.append(Covering(self._work.target, trial.outcome.blocks, b"", 0, None))

    def _record(self, waiting: _Waiting, trial: Trial) -> None:
        target, tape, drawn, _, fingerprint = waiting
        case, outcome, job = trial.case, trial.outcome, self._job
        verdict = trial.verdict
        if trial.judgement.is_finding:
            self._suspect(trial)
            # Under quick limits these two are only suspicions, until triage has confirmed one like them.
            known = job.knowledge.get(trial.signature)
            if verdict in (Verdict.HANG, Verdict.MEMORY) and not (known and known.findings):
                verdict = Verdict.UNCHECKED
        node = case.nodes[0]
        first = next(iter(case.values.values()), None)
        key = (
            node.operator if len(case.nodes) == 1 else target,
            case.opsets[node.domain],
            "" if first is None else type_of(first),
            drawn.kernel,
            drawn.meant_valid,
            outcome.outputs is not None,
            verdict,
            trial.judgement.rule,
        )
        self._row_of_case[fingerprint] = self._rows.setdefault(key, len(self._rows))
        if outcome.blocks and not trial.timed_out:
            text = case_text(case) if case.elements <= _LARGE_ELEMENTS else None
            self._covering.append(Covering(target, outcome.blocks, tape, fingerprint, text))
        if len(case.nodes) > 1 and outcome.outputs is not None:
            self._in_graphs.update(case.operators)
        if not job.plan.guided:
            outcome.blocks = b""
        if outcome.death:
            job.history.clear()
            job.damper.note_death(trial)
        else:
            job.history.append(case)

    def _compare(self, target: str, before: Trial, after: Trial) -> None:
        change = change_between(before, after)
        if change is None:
            return
        failing = before if change.kind == FIXED else after
        if change.kind != CHANGED and failing.judgement.is_finding:
            self._suspect(failing, change.kind)
        # Under quick limits, running out of time or memory on one side is no difference.
        elif not any(each.outcome.denied_memory or each.timed_out for each in (before, after)):
            self._changes.setdefault((target, *change[:3]), (target, change, after.case))

    def _suspect(self, trial: Trial, change: str = "") -> None:
        """Keep the smallest cases of each signature that nothing known explains."""
        symptom = Symptom.of(trial)
        if change:  # a defect of both runtimes must not explain this one away
            symptom = symptom._replace(signature=f"{symptom.signature} ({change})")
        known = self._job.knowledge.get(symptom.signature)
        if known and known.explains(symptom):
            again = self._looks_again and symptom.signature not in self._suspects and known.second_look(symptom)
            if not again:
                return
            symptom, self._looks_again = again, False
        kept = self._suspects.setdefault(symptom.signature, [])
        kept.append((len(self._row_of_case), Suspect(symptom, trial.case, tuple(self._job.history), change)))
        kept.sort(key=lambda entry: entry[1].case.elements)
        del kept[_SUSPECTS_PER_SIGNATURE:]

    def result(self) -> SliceResult:
        if self._waiting:
            self.run()
        faults, self._harness.faults = self._harness.faults, {}
        suspects = [entry for kept in self._suspects.values() for entry in kept]
        explained = self._work.knowledge
        return SliceResult(
            [Row(*key) for key in self._rows],  # type: ignore[arg-type]
            np.array(list(self._row_of_case.values()), np.int32),
            np.array(list(self._row_of_case), np.uint32),
            [
                (position, suspect)
                for position, suspect in suspects
                if not explained.get(suspect.symptom.signature, Knowledge()).explains(suspect.symptom)
            ],
            self._covering,
            time.perf_counter() - self._began,
            list(self._changes.values()),
            self._in_graphs,
            faults,
            self._harness.worker.unguided_because,
        )
