"""The one path that every case takes: expectation, worker, outcome, verdict."""

import traceback
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.expectation import Expectation, expect
from onnxfuzz.oracle import explain
from onnxfuzz.oracle.verdict import Judgement, judge
from onnxfuzz.runtime.client import Request, Worker
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.runtime.wire import Feeds, encode_feeds

DEFAULT_MEMORY = 256 << 20
# The providers whose error messages the rules name.
_NAMED_PROVIDERS = ("CPUExecutionProvider", "CUDAExecutionProvider")
# A case with no verdict at stake in its time gets just long enough to show a crash.
_GLANCE_SECONDS = 0.012
# Large inputs get time and memory in proportion, on top of the limits.
_SECONDS_PER_BYTE, _MEMORY_PER_BYTE = 1e-6, 8


class Limits(NamedTuple):
    seconds: float  # of CPU time
    heap: int | None = None  # bytes for the runtime's tensors; None is the whole memory cap
    thorough: bool = False  # run twice in differently poisoned memory, and say where a fault lies


# A time-out or a refused allocation under quick limits is only a suspicion.
QUICK = Limits(0.08, 24 << 20)
PATIENT = Limits(2.0, thorough=True)


@dataclass(slots=True)
class Encoded:
    case: Case
    model: bytes
    feeds: Feeds

    @classmethod
    def of(cls, case: Case) -> "Encoded":
        return cls(case, model_bytes(case), encode_feeds(case))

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

    @property
    def verdict(self) -> str:
        return self.judgement.verdict

    @property
    def site(self) -> int | None:
        """Where in the runtime's library a fault happened. A time-out strikes anywhere, so it has none."""
        death = self.outcome.death
        return death.site if death and not death.timed_out else None

    @cached_property
    def signature(self) -> str:
        """Names the failure in the same words on every build."""
        cause = self.judgement.rule or self.judgement.detail
        return f"{'+'.join(sorted(self.case.operators))}: {self.verdict}: {cause}"

    @property
    def expected(self) -> str:
        with np.errstate(all="ignore"):
            return explain.expected_text(self.expectation, self.judgement)

    @property
    def happened(self) -> str:
        return explain.happened_text(self.outcome, self.judgement)


class Harness:
    """Judges cases on one runtime, which runs in a worker process."""

    def __init__(self, runtime: Runtime | None = None, *, memory: int = DEFAULT_MEMORY, coverage: bool = False) -> None:
        self.runtime = runtime or resolve_runtime()
        self.memory = memory
        self.worker = Worker(self.runtime, memory, coverage)
        self.catalogue = self.runtime.catalogue
        # Tracebacks of our own strategies, rules and references, by the line that raised.
        self.faults: dict[str, str] = {}
        self._own_words = self.runtime.provider not in _NAMED_PROVIDERS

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
        self, batch: Sequence[Encoded], limits: Limits = QUICK, *, fresh: bool = False, covered: bytes = b""
    ) -> list[Trial]:
        """Judge cases that run one after another in one process, for as long as it lives."""
        with np.errstate(all="ignore"):
            expectations = [self._expect(each.case) for each in batch]
            requests = [self._request(*pair, limits) for pair in zip(batch, expectations)]
            outcomes = self.worker.run(requests, fresh=fresh, covered=covered)
            return [self._trial(each.case, *rest) for each, *rest in zip(batch, expectations, outcomes)]  # type: ignore[arg-type]

    def note_fault(self, operator: str, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{operator}: {type(error).__name__} in {frame.name}, line {frame.lineno}"
        if where not in self.faults:
            self.faults[where] = "".join(traceback.format_exception(error))

    def _expect(self, case: Case) -> Expectation:
        try:
            return expect(case, self.catalogue)
        except Exception as error:
            self.note_fault("+".join(case.operators), error)
            return Expectation("unspecified", reason="its reference failed")

    def _request(self, encoded: Encoded, expectation: Expectation, limits: Limits) -> Request:
        case, size = encoded.case, encoded.size
        glance = expectation.kind in ("oversized", "unspecified") and limits.heap is not None
        seconds = (_GLANCE_SECONDS if glance else limits.seconds) + size * _SECONDS_PER_BYTE
        heap = (limits.heap or self.memory) + size * _MEMORY_PER_BYTE
        outputs = [port.name for port in case.outputs]
        return encoded.model, encoded.feeds, outputs, tuple(case.settings), seconds, heap, limits.thorough

    def _trial(self, case: Case, expectation: Expectation, outcome: Outcome) -> Trial:
        try:
            judgement = judge(case, expectation, outcome, own_words=self._own_words)
        except Exception as error:  # in a reference's own check of an output
            self.note_fault("+".join(case.operators), error)
            judgement = Judgement("unchecked")
        return Trial(case, expectation, outcome, judgement)
