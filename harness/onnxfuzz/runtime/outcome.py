"""What happened to a case."""

import signal
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis_onnx.dtypes import Array, DType, Shape
from onnxfuzz.native.instruction import Access
from onnxfuzz.targets.refusals import Refusal


class Unread(NamedTuple):
    """An output too large to bring back, and its elements at some flat positions."""

    dtype: DType
    shape: Shape
    positions: Array | None = None
    elements: Array | None = None


class Stray(NamedTuple):
    """The buffer that an access missed, or the input that it changed."""

    input: str | None  # None for the runtime's own: an output, a constant or scratch space
    size: int
    at: int  # the byte that was touched, counted from the buffer's start
    constant: bool = False  # the runtime allocated it while loading the model


class Death(NamedTuple):
    signal: int = 0  # 0 when the process exited by itself, or the signal is unknown
    address: int | None = None
    in_guard: bool = False
    site: int | None = None  # the first offset of `stack`
    at_run: bool = True
    log: str = ""
    access: Access | None = None
    stack: tuple[int, ...] = ()  # offsets in the runtime's library, innermost first; `Runtime.frames` names them
    stray: Stray | None = None  # in a thorough run, if the address is near a buffer

    @property
    def signal_name(self) -> str:
        return signal.Signals(self.signal).name if self.signal else "exit"

    @property
    def deadlocked(self) -> bool:
        return self.signal_name == "SIGUSR1"

    @property
    def timed_out(self) -> bool:
        return self.deadlocked or self.signal_name in ("SIGPROF", "SIGALRM") or self.log.startswith("Timeout (")


@dataclass(slots=True)
class Outcome:
    """Exactly one of `outputs`, `refusal` and `death` is set."""

    outputs: list[Any] | None = None
    refusal: Refusal | None = None
    death: Death | None = None
    damage: str = ""  # a stray write that did not fault, as one of the protocol's phrases
    unstable: bool = False  # two runs gave different answers
    peak_memory: int = 0
    denied_memory: bool = False  # an allocation went over the budget
    blocks: bytes = b""  # native blocks that this worker reached for the first time, as uint32
    damaged: Stray | None = None  # where `damage` lies
    damage_stack: tuple[int, ...] = ()  # of the write that did it, in a thorough run
    from_later_run: bool = False  # it is unstable because this answer differs from the session's first
    entered: frozenset[int] = frozenset()  # see `Worker.footprint`
    # Of a program, and of repeated runs with threads that did not all agree:
    others: tuple["Outcome", ...] = ()  # the answers that differ from this first one
    step: int = 0  # that first gave this answer, counted from 1; the case's own run comes after the last
    times: int = 0  # how many runs gave this answer, or in a trial, how many gave a wrong one
    runs: int = 0  # in a trial, how many runs there were

    @property
    def access(self) -> Access | None:
        return self.death.access if self.death else "write" if self.damage else None

    @property
    def stack(self) -> tuple[int, ...]:
        return self.death.stack if self.death else self.damage_stack

    @property
    def stray(self) -> Stray | None:
        return self.death.stray if self.death else self.damaged
