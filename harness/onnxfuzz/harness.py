"""The one path that every case takes: expectation, worker, outcome, verdict."""

import traceback
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.expectation import Expectation, expect
from hypothesis_onnx.generation.graphs.parts import is_composite, is_control_flow
from hypothesis_onnx.generation.huge_outputs import BOUNDARY
from onnxfuzz.oracle.answers import Answers, repeated_for_races
from onnxfuzz.oracle.bodies import accounts_for, inner_cases
from onnxfuzz.oracle.gaps import is_in_doubt, refusal_explained
from onnxfuzz.oracle.given import as_given
from onnxfuzz.oracle.graph import GraphInquiry
from onnxfuzz.oracle.malformed import expect_of_file, judge_file
from onnxfuzz.oracle.precision import at_precision, flushing_float16
from onnxfuzz.oracle.saturation import is_saturation
from onnxfuzz.oracle.threads import difference_of_threads
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Judgement, Verdict, judge
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.runtime.worker.protocol import Request, SessionSettings
from onnxfuzz.runtime.workers import Workers
from onnxfuzz.targets.cpus import SATURATION, is_arm, is_emulated, needs_x86
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.targets.rewrites import allowing_for_config

DEFAULT_MEMORY = 256 << 20
# What cases of several nodes are counted and known under.
GRAPHS = "graphs"
LARGE_CASES = "large"
# A case with no verdict at stake in its time gets just long enough to show a crash.
_GLANCE_SECONDS = 0.012
# Large inputs get time and memory in proportion, on top of the limits.
_SECONDS_PER_BYTE, _MEMORY_PER_BYTE = 1e-6, 8
_SECONDS_PER_HUGE_BYTE = 2e-8
# A product may use each byte a thousand times, and some kernels are plain loops. Only patience waits for that.
_SECONDS_PER_BYTE_OF_WORK, _MOST_SECONDS_OF_WORK = 3e-5, 30.0
_FITS_ANY_WORKER = 4 << 20


class Budget(NamedTuple):
    seconds: float  # of CPU time
    heap: int | None = None  # bytes for the runtime's tensors; None is the whole memory cap
    thorough: bool = False  # run twice in differently poisoned memory, and say where a fault lies
    blaming: bool = True  # look for the optimiser pass that makes a graph fail


# A time-out or a refused allocation under quick limits is only a suspicion.
QUICK = Budget(0.08, 24 << 20)
PATIENT = Budget(2.0, thorough=True)


class Harness:
    """Judges cases on one runtime, which runs in a worker process for each processor that cases name."""

    def __init__(self, runtime: Runtime | None = None, *, memory: int = DEFAULT_MEMORY, coverage: bool = False) -> None:
        self.runtime = runtime or resolve_runtime()
        self.memory = memory
        self.worker = Workers(self.runtime, memory, coverage)
        self._coverage, self._room = coverage, 0
        self.catalogue = self.runtime.catalogue
        # Tracebacks of our own strategies, rules and references, by the line that raised.
        self.faults: dict[str, str] = {}
        self._own_words, self._load_seconds = self.runtime.profile.own_words, self.runtime.profile.load_seconds
        self._precision = self.runtime.precision
        self._last: tuple[Case, Expectation] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    def examine(self, case: Case, budget: Budget = PATIENT, *, fresh: bool = True) -> Trial:
        """Judge one case, by default with patience and in a process that has run nothing else."""
        batch = Encoded.all_of((*case.earlier, case))
        trial = self.trials(batch, budget, fresh=fresh or bool(case.earlier))[-1]
        if budget.thorough and budget.heap is None and (repeated := repeated_for_races(trial)):
            again = self.examine(repeated, budget, fresh=False)
            again.outcome.blocks += trial.outcome.blocks
            return again if again.judgement.is_finding else trial
        return trial

    def trials(
        self,
        batch: Sequence[Encoded],
        budget: Budget = QUICK,
        *,
        fresh: bool = False,
        covered: bytes = b"",
        admits: Callable[[Case, Expectation], bool] | None = None,
    ) -> list[Trial]:
        """Judge cases that run one after another in one process, for as long as it lives.

        A case that `admits` turns down is not run, and has no trial.
        """
        with np.errstate(all="ignore"):
            expected = [(each, self.expectation(each.case)) for each in batch]
            if admits:
                expected = [(each, expectation) for each, expectation in expected if admits(each.case, expectation)]
            requests = [self._request(*pair, budget) for pair in expected]
            outcomes = self.worker.run(requests, fresh=fresh, covered=covered)
            trials: list[Trial] = []
            model = None
            for (each, expectation), outcome in zip(expected, outcomes):
                is_rerun = each.model is model and each.case.settings is trials[-1].case.settings
                trial = self._trial(each.case, expectation, outcome, budget, trials[-1] if is_rerun else None)
                trials.append(self._against_one_thread(trial, outcome, budget))
                model = each.model
            return trials

    def outcome(self, case: Case, budget: Budget = PATIENT) -> Outcome:
        """Run a case without judging it."""
        request = self._request(Encoded.of(case), Expectation("valid"), budget)
        return self.worker.run([request])[0]

    def reached_by(self, batch: Sequence[Encoded], watched: bytes) -> bytes:
        """The points that cases reach, unjudged. Those `watched` count even if earlier cases have reached them."""
        requests = [self._request(each, Expectation("valid"), QUICK)._replace(seconds=QUICK.seconds) for each in batch]
        requests[:1] = [each._replace(watched=watched) for each in requests[:1]]
        return b"".join(outcome.blocks for outcome in self.worker.run(requests))

    def footprint(self, case: Case) -> frozenset[int]:
        """The native functions that a case enters while it runs."""
        return self.worker.footprint(self._request(Encoded.of(case), Expectation("valid"), PATIENT))

    def rejudged(self, trial: Trial, outcome: Outcome, budget: Budget = PATIENT) -> Trial:
        """A trial as it would have been with another outcome, such as one with a planted fault."""
        with np.errstate(all="ignore"):
            again = self._trial(trial.case, trial.expectation, outcome, budget, None)
            return self._against_one_thread(again, outcome, budget)

    def note_fault(self, operator: str, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{operator}: {type(error).__name__} in {frame.name}, line {frame.lineno}"
        if where not in self.faults:
            self.faults[where] = "".join(traceback.format_exception(error))

    def expectation(self, case: Case) -> Expectation:
        """The last one is kept, for a caller that looks at it before it has the case examined."""
        if self._last is None or self._last[0] is not case:
            try:
                file = malformed_file_of(case)
                expectation = expect_of_file(file, self.catalogue) if file else expect(case, self.catalogue)
                self._last = case, allowing_for_config(case, expectation) if case.settings.config else expectation
            except Exception as error:
                self.note_fault(_subject(case), error)
                return Expectation("unspecified", reason="its reference failed")
        return self._last[1]

    def _request(self, encoded: Encoded, expectation: Expectation, budget: Budget) -> Request:
        case, size = encoded.case, encoded.size
        glance = expectation.kind in ("oversized", "unspecified") and budget.heap is not None
        seconds = (_GLANCE_SECONDS if glance else budget.seconds) + size * _SECONDS_PER_BYTE + self._load_seconds
        if budget.heap is None and expectation.kind == "valid":
            seconds += min(size * _SECONDS_PER_BYTE_OF_WORK, _MOST_SECONDS_OF_WORK)
        if size > self._room + _FITS_ANY_WORKER:
            self._make_room(size)
        heap = (budget.heap or self.memory) + size * _MEMORY_PER_BYTE
        if expectation.elements_at and BOUNDARY <= expectation.nbytes <= self.memory:
            seconds, heap = seconds + expectation.nbytes * _SECONDS_PER_HUGE_BYTE, self.memory
        outputs = [port.name for port in case.outputs]
        settings = SessionSettings._make(case.settings)
        request = Request(encoded.loadable, encoded.feeds, outputs, settings, seconds, heap, budget.thorough)
        if not case.program:
            return request
        # A step may make two sessions, or run on larger inputs.
        times = 2 + 2 * len(case.program)
        return request._replace(
            program=encoded.program, folder=encoded.scratch, seconds=seconds * times, heap=heap * times
        )

    def _make_room(self, size: int) -> None:
        """A worker's memory cap is fixed when it starts, and loading a model takes several copies of its weights."""
        self.worker.close()
        self._room = 2 * size
        self.worker = Workers(self.runtime, self.memory + self._room * _MEMORY_PER_BYTE, self._coverage)

    def _trial(
        self, case: Case, expectation: Expectation, outcome: Outcome, budget: Budget, earlier: Trial | None
    ) -> Trial:
        if case.program or outcome.others:
            return self._trial_of_answers(case, expectation, outcome, budget)
        try:
            if file := malformed_file_of(case):
                judgement = judge_file(case, file, expectation, outcome, lambda other: self.outcome(other, budget))
                return Trial(case, expectation, outcome, judgement)
            trial = Trial(case, expectation, outcome, judge(case, expectation, outcome, own_words=self._own_words))
            if trial.judgement.verdict != Verdict.MATCH:
                trial = self._reconsidered(trial, budget, earlier)
            final = as_given(case, outcome, trial.judgement, lambda other: self.outcome(other, budget))
            return trial if final == trial.judgement else Trial(case, expectation, outcome, final)
        except Exception as error:  # in a reference's own check of an output, or in a limit
            self.note_fault(_subject(case), error)
            return Trial(case, expectation, outcome, Judgement(Verdict.UNCHECKED))

    def _against_one_thread(self, trial: Trial, outcome: Outcome, budget: Budget) -> Trial:
        if trial.case.settings.threads == 1 or trial.verdict not in (Verdict.MATCH, Verdict.UNCHECKED):
            return trial
        run = _FurtherRuns(self, budget, trial.outcome, None).outcome
        found = difference_of_threads(trial.case, trial.expectation, outcome, run)
        return Trial(trial.case, trial.expectation, trial.outcome, found) if found else trial

    def _trial_of_answers(self, case: Case, expectation: Expectation, outcome: Outcome, budget: Budget) -> Trial:
        # A pass is blamed by single runs, which would not show these failures.
        unblaming = budget._replace(blaming=False)
        return Answers(
            case,
            expectation,
            lambda once, answer: self._trial(once, expectation, answer, unblaming, None),
            lambda other: self.examine(other, budget, fresh=False),
        ).trial(outcome)

    def _reconsidered(self, first: Trial, budget: Budget, earlier: Trial | None) -> Trial:
        """The steps that are too slow to take for every case."""
        case, expectation, outcome, judgement = first.case, first.expectation, first.outcome, first.judgement
        cpu = self.runtime.cpu_for(case.settings.cpu)
        is_foreign = self.runtime.web or is_emulated(cpu)
        if outcome.refusal and is_foreign and (lacking := next(filter(needs_x86, case.operators), None)):
            return Trial(case, expectation, outcome, Judgement(Verdict.UNSUPPORTED, gap=f"{lacking}: only on x86"))
        if judgement.verdict in (Verdict.REFUSED_VALID, Verdict.UNSUPPORTED):
            judgement = refusal_explained(judgement, case, expectation, outcome, self.catalogue)
        if judgement.verdict == Verdict.UNCHECKED and expectation.readings and outcome.outputs is not None:
            return self._trial_of_readings(first, budget)
        if self._precision and judgement.verdict == Verdict.WRONG_RESULT:
            judgement = at_precision(self._precision, judgement, case, outcome, self.catalogue)
        if judgement.detail == "values" and is_arm(cpu):
            judgement = flushing_float16(judgement, case, expectation, outcome)
        # A body may round many times, even if it has one node.
        may_round = judgement.detail == "values" and is_control_flow(case.nodes[0])
        if judgement.verdict != Verdict.MATCH and (may_round or is_composite(case)):
            runs = _FurtherRuns(self, budget, outcome, earlier.judgement if earlier else None)
            inquiry = GraphInquiry(runs, case, expectation, outcome, thorough=budget.thorough, blaming=budget.blaming)
            judgement = inquiry.judgement(judgement)
            if runs.culprit:
                return Trial(case, expectation, outcome, judgement, runs.culprit)
            if self._precision and judgement.verdict == Verdict.WRONG_RESULT:
                judgement = at_precision(self._precision, judgement, case, outcome, self.catalogue)
        if judgement.detail == "values" and is_saturation(
            case, self.runtime, _FurtherRuns(self, budget, outcome, None).matches
        ):
            return Trial(case, expectation, outcome, judgement._replace(detail=SATURATION, blamed=""))
        if judgement.verdict in (Verdict.WRONG_RESULT, Verdict.REFUSED_VALID) and is_in_doubt(case, self.catalogue):
            judgement = judgement._replace(doubtful=True)
        if judgement.is_finding and len(case.nodes) == 1 and case.nodes[0].subgraphs:
            runs = _FurtherRuns(self, budget, outcome, None)
            for inner in inner_cases(case, self.catalogue):
                if accounts_for(blamed := runs.blame_node(inner), judgement):
                    return Trial(case, expectation, outcome, blamed, runs.culprit)
        return Trial(case, expectation, outcome, judgement)

    def _trial_of_readings(self, unchecked: Trial, budget: Budget) -> Trial:
        """A result is right if it is so for any reading of the case, and wrong if it is so for all."""
        case, outcome = unchecked.case, unchecked.outcome
        trials = []
        for reading in unchecked.expectation.readings:
            trials.append(self._trial(reading, self.expectation(reading), outcome, budget, None))
            if trials[-1].verdict == Verdict.MATCH:
                return Trial(case, unchecked.expectation, outcome, trials[-1].judgement)
        if all(each.verdict == Verdict.WRONG_RESULT for each in trials):
            return Trial(case, trials[0].expectation, outcome, trials[0].judgement._replace(doubtful=True))
        return unchecked


def _subject(case: Case) -> str:
    return case.operators[0] if len(case.nodes) == 1 else GRAPHS


class _FurtherRuns:
    """The runs that judging a graph takes. Blocks are reported once only, so theirs go to the graph's outcome."""

    def __init__(self, harness: Harness, budget: Budget, first: Outcome, earlier: Judgement | None) -> None:
        self._harness, self._first = harness, first
        self._budget = budget._replace(thorough=first.unstable)
        self.catalogue, self.earlier = harness.catalogue, earlier
        self.culprit: Trial | None = None

    def outcome(self, case: Case) -> Outcome:
        outcome = self._harness.outcome(case, self._budget)
        self._first.blocks += outcome.blocks
        return outcome

    def matches(self, case: Case) -> bool:
        trial = self._harness.examine(case, self._budget._replace(blaming=False), fresh=False)
        self._first.blocks += trial.outcome.blocks
        return trial.verdict == Verdict.MATCH

    def blame_node(self, case: Case) -> Judgement:
        trial = self._harness.examine(case, self._budget, fresh=False)
        self._first.blocks += trial.outcome.blocks
        if trial.judgement.is_finding:
            self.culprit = trial.culprit or trial
        return trial.judgement
