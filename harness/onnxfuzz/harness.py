"""The one path that every case takes: expectation, worker, outcome, verdict."""

import traceback
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import TracebackType
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import differ_only_in_data, model_bytes
from hypothesis_onnx.expectation import Expectation, expect
from hypothesis_onnx.graphs.parts import is_composite
from hypothesis_onnx.vast import BOUNDARY
from onnxfuzz.oracle import explain
from onnxfuzz.oracle.graph import GraphInquiry
from onnxfuzz.oracle.precision import at_precision
from onnxfuzz.oracle.verdict import Judgement, judge
from onnxfuzz.runtime.client import Request, Worker
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.runtime.wire import Feeds, encode_feeds

DEFAULT_MEMORY = 256 << 20
# What cases of several nodes are counted and known under.
GRAPHS = "graphs"
# A case with no verdict at stake in its time gets just long enough to show a crash.
_GLANCE_SECONDS = 0.012
# Large inputs get time and memory in proportion, on top of the limits.
_SECONDS_PER_BYTE, _MEMORY_PER_BYTE = 1e-6, 8
_SECONDS_PER_VAST_BYTE = 2e-8
_FITS_ANY_WORKER = 4 << 20


class Limits(NamedTuple):
    seconds: float  # of CPU time
    heap: int | None = None  # bytes for the runtime's tensors; None is the whole memory cap
    thorough: bool = False  # run twice in differently poisoned memory, and say where a fault lies
    blaming: bool = True  # look for the optimiser pass that makes a graph fail


# A time-out or a refused allocation under quick limits is only a suspicion.
QUICK = Limits(0.08, 24 << 20)
PATIENT = Limits(2.0, thorough=True)


@dataclass(slots=True)
class Encoded:
    case: Case
    model: bytes
    feeds: Feeds
    _last_graph: ClassVar["Encoded | None"] = None

    @classmethod
    def of(cls, case: Case) -> "Encoded":
        if len(case.nodes) == 1:
            return cls(case, model_bytes(case), encode_feeds(case))
        # A graph's reruns follow it. With the very same bytes, a large model also reaches the worker only once.
        last = cls._last_graph
        model = last.model if last and differ_only_in_data(last.case, case) else model_bytes(case)
        cls._last_graph = cls(case, model, encode_feeds(case))
        return cls._last_graph

    @property
    def fingerprint(self) -> int:
        """32 bits that tell one model and its inputs from another, in every process."""
        value = zlib.crc32(self.model)
        for _, feed in self.feeds:
            if feed and type(feed[-1]) is bytes:
                value = zlib.crc32(feed[-1], value ^ hash(feed[1]) & 0xFFFFFFFF)
            else:
                value = zlib.crc32(repr(feed).encode(), value)
        return value

    @property
    def size(self) -> int:
        return len(self.model) + sum([len(feed[-1]) for _, feed in self.feeds if feed])


@dataclass
class Trial:
    case: Case
    expectation: Expectation
    outcome: Outcome
    judgement: Judgement
    culprit: "Trial | None" = None  # of a graph: the one node that fails by itself, whose judgement this is

    @property
    def verdict(self) -> str:
        return self.judgement.verdict

    @property
    def timed_out(self) -> bool:
        return bool(self.outcome.death and self.outcome.death.timed_out)

    @property
    def deadlocked(self) -> bool:
        return bool(self.outcome.death and self.outcome.death.deadlocked)

    @property
    def site(self) -> int | None:
        """Where in the runtime's library a fault happened. A time-out strikes anywhere, so it has none."""
        death = self.outcome.death
        return death.site if death and not death.timed_out else None

    @cached_property
    def signature(self) -> str:
        """Names the failure in the same words on every build."""
        if self.culprit:
            return self.culprit.signature
        cause, blamed = self.judgement.rule or self.judgement.detail, self.judgement.blamed
        return f"{'+'.join(sorted(self.case.operators))}: {self.verdict}: {cause}" + (blamed and f", by {blamed}")

    @property
    def expected(self) -> str:
        if self.culprit:
            return f"of {self.culprit.case.operators[0]} alone: {self.culprit.expected}"
        with np.errstate(all="ignore"):
            return explain.expected_text(self.expectation, self.judgement)

    @property
    def happened(self) -> str:
        if self.culprit:
            return self.culprit.happened
        return explain.happened_text(self.outcome, self.judgement)


class Harness:
    """Judges cases on one runtime, which runs in a worker process."""

    def __init__(self, runtime: Runtime | None = None, *, memory: int = DEFAULT_MEMORY, coverage: bool = False) -> None:
        self.runtime = runtime or resolve_runtime()
        self.memory = memory
        self.worker = Worker(self.runtime, memory, coverage)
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

    def examine(self, case: Case, limits: Limits = PATIENT, *, fresh: bool = True) -> Trial:
        """Judge one case, by default with patience and in a process that has run nothing else."""
        batch = [Encoded.of(each) for each in (*case.earlier, case)]
        return self.trials(batch, limits, fresh=fresh or bool(case.earlier))[-1]

    def trials(
        self,
        batch: Sequence[Encoded],
        limits: Limits = QUICK,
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
            requests = [self._request(*pair, limits) for pair in expected]
            outcomes = self.worker.run(requests, fresh=fresh, covered=covered)
            trials: list[Trial] = []
            model = None
            for (each, expectation), outcome in zip(expected, outcomes):
                is_rerun = each.model is model and each.case.settings is trials[-1].case.settings
                trials.append(self._trial(each.case, expectation, outcome, limits, trials[-1] if is_rerun else None))
                model = each.model
            return trials

    def outcome(self, case: Case, limits: Limits = PATIENT) -> Outcome:
        """Run a case without judging it."""
        request = self._request(Encoded.of(case), Expectation("valid"), limits)
        return self.worker.run([request])[0]

    def note_fault(self, operator: str, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{operator}: {type(error).__name__} in {frame.name}, line {frame.lineno}"
        if where not in self.faults:
            self.faults[where] = "".join(traceback.format_exception(error))

    def expectation(self, case: Case) -> Expectation:
        """The last one is kept, for a caller that looks at it before it has the case examined."""
        if self._last is None or self._last[0] is not case:
            try:
                self._last = case, expect(case, self.catalogue)
            except Exception as error:
                self.note_fault(_subject(case), error)
                return Expectation("unspecified", reason="its reference failed")
        return self._last[1]

    def _request(self, encoded: Encoded, expectation: Expectation, limits: Limits) -> Request:
        case, size = encoded.case, encoded.size
        glance = expectation.kind in ("oversized", "unspecified") and limits.heap is not None
        seconds = (_GLANCE_SECONDS if glance else limits.seconds) + size * _SECONDS_PER_BYTE + self._load_seconds
        if size > self._room + _FITS_ANY_WORKER:
            self._make_room(size)
        heap = (limits.heap or self.memory) + size * _MEMORY_PER_BYTE
        if expectation.elements_at and BOUNDARY <= expectation.nbytes <= self.memory:
            seconds, heap = seconds + expectation.nbytes * _SECONDS_PER_VAST_BYTE, self.memory
        outputs = [port.name for port in case.outputs]
        return encoded.model, encoded.feeds, outputs, tuple(case.settings), seconds, heap, limits.thorough

    def _make_room(self, size: int) -> None:
        """A worker's memory cap is fixed when it starts, and loading a model takes several copies of its weights."""
        self.worker.close()
        self._room = 2 * size
        self.worker = Worker(self.runtime, self.memory + self._room * _MEMORY_PER_BYTE, self._coverage)

    def _trial(
        self, case: Case, expectation: Expectation, outcome: Outcome, limits: Limits, earlier: Trial | None
    ) -> Trial:
        try:
            judgement = judge(case, expectation, outcome, own_words=self._own_words)
            if self._precision and judgement.verdict == "wrong-result":
                judgement = at_precision(self._precision, judgement, case, outcome, self.catalogue)
            if judgement.verdict != "match" and is_composite(case):
                runs = _FurtherRuns(self, limits, outcome, earlier.judgement if earlier else None)
                inquiry = GraphInquiry(
                    runs, case, expectation, outcome, thorough=limits.thorough, blaming=limits.blaming
                )
                judgement = inquiry.judgement(judgement)
                if self._precision and judgement.verdict == "wrong-result" and not runs.culprit:
                    judgement = at_precision(self._precision, judgement, case, outcome, self.catalogue)
                return Trial(case, expectation, outcome, judgement, runs.culprit)
        except Exception as error:  # in a reference's own check of an output
            self.note_fault(_subject(case), error)
            judgement = Judgement("unchecked")
        return Trial(case, expectation, outcome, judgement)


def _subject(case: Case) -> str:
    return case.operators[0] if len(case.nodes) == 1 else GRAPHS


class _FurtherRuns:
    """The runs that judging a graph takes. Blocks are reported once only, so theirs go to the graph's outcome."""

    def __init__(self, harness: Harness, limits: Limits, first: Outcome, earlier: Judgement | None) -> None:
        self._harness, self._first = harness, first
        self._limits = limits._replace(thorough=first.unstable)
        self.catalogue, self.earlier = harness.catalogue, earlier
        self.culprit: Trial | None = None

    def outcome(self, case: Case) -> Outcome:
        outcome = self._harness.outcome(case, self._limits)
        self._first.blocks += outcome.blocks
        return outcome

    def blame_node(self, case: Case) -> Judgement:
        trial = self._harness.examine(case, self._limits, fresh=False)
        self._first.blocks += trial.outcome.blocks
        if trial.judgement.is_finding:
            self.culprit = trial
        return trial.judgement
