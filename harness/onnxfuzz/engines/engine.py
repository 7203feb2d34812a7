"""What a campaign asks of an engine."""

from collections.abc import Sequence
from random import Random
from typing import Protocol

from hypothesis_onnx.case import Case
from onnxfuzz.engines.family import Drawn
from onnxfuzz.oracle.trial import Trial


class CaseSink(Protocol):
    """Where an engine's choices become judged cases."""

    rng: Random  # seeded for this slice of the campaign

    is_aimed: bool  # most cases should be near the tapes and cases that the engine is given

    @property
    def wanted(self) -> int:
        """How many more cases the slice takes."""

    def add_tape(self, target: str, tape: bytes) -> None: ...

    def judge(self, target: str, family: Sequence[Drawn], *, damped: bool = True) -> list[Trial]:
        """Judge cases at once. If `damped`, some of a kind that is known to kill the worker get no trial."""

    def note_fault(self, target: str, error: Exception) -> None:
        """Report a strategy that raised."""

    def is_news(self, trial: Trial) -> bool:
        """Whether a trial is a failure that the campaign cannot yet explain."""

    def add_mutants(self, target: str, case: Case) -> None: ...

    def run(self) -> list[Trial]:
        """Judge what has been added."""


class Engine(Protocol):
    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        """Fill the slice. The tapes and cases are some of the target's that reached new native code."""
