"""What the harness and a worker say to each other.

Messages are pickles of built-in types only, since the two sides may have different versions of NumPy.

    harness: a dict of settings, then batches   (requests, blocks already covered, whether to start afresh)
    request: the fields of `Request`
    answer:  (RETURNED or REFUSED, the result, the step that first gave it, how many runs did)
    value:   (element type, shape, bytes or strings), None, or (SEQUENCE | MAP | SPARSE, ...)
    worker:  READY or FAILED, then for each request any notes, and RETURNED, REFUSED, DIED or FAILED
"""

from __future__ import annotations

import mmap
import pickle
from typing import Any, BinaryIO, NamedTuple

PICKLE_PROTOCOL = 4

READY, FAILED, RETURNED, REFUSED, DIED = "ready", "failed", "returned", "refused", "died"
PLACED = "placed"  # in a thorough run, a buffer: its slot, address, size, name as an input, and whether it is loading
ENTERED = "entered"  # the functions that the next request entered
MIRAGE = "mirage"  # the address and size of an allocation of the next request that has no memory behind it
NOTES = (PLACED, ENTERED, MIRAGE)
RESTARTED = "restarted"  # the rest of the batch has not run, and must be sent again

SEQUENCE, MAP, SPARSE = "sequence", "map", "sparse"
STRING_TYPE = 8
FEEDS = "feeds"  # an argument of a step that holds values travels as (FEEDS, feeds)

# Statuses of a refusal that comes from the Python binding, which cannot carry every value, and not from the runtime.
UNFEEDABLE, UNREADABLE = "UNFEEDABLE", "UNREADABLE"

# The functions whose entries in the library's import table the worker needs to know.
ALIGNED_NEW, ALIGNED_DELETES = "_ZnwmSt11align_val_t", ("_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t")
THREAD_START = "pthread_create"
REDIRECTED = ("posix_memalign", "free", ALIGNED_NEW, *ALIGNED_DELETES, THREAD_START)

# Damage: what the runtime did to memory without faulting.
WROTE_INPUT = "wrote to an input"
WROTE_PAST, WROTE_BEFORE = "wrote past the end of a buffer", "wrote before the start of a buffer"
FREED_FOREIGN = "freed a buffer that it did not own"

# When a case gave another answer.
IN_OTHER_POISON, IN_LATER_RUN = "in other poison", "in a later run"

# Stands for an address that no process can have, which the processor does not report.
WILD_ADDRESS = 1 << 63
NO_MORE_TASKS = (
    "this machine allows no more processes or threads. Lower --jobs, or raise its limit"
    " (ulimit -u, ulimit -v, or a container's limit on processes)"
)

IDLE, LOADING, RUNNING = range(3)
_HEADER = 16
_CAPACITY = 1 << 22


class MachineLimitError(Exception):
    """A limit of the machine would pass for a defect of the runtime."""


class SessionSettings(NamedTuple):
    """A case's `Settings`, which the worker cannot import."""

    optimization: str
    threads: int
    arena: bool
    prepack: bool
    guard: str
    disabled_passes: tuple[str, ...]
    config: tuple[tuple[str, str], ...] = ()
    runs: int = 1
    cpu: str = "native"
    parallel: bool = False


class Request(NamedTuple):
    model: bytes | str  # a ModelProto, or the path of a file
    feeds: list[tuple[str, Any]]
    outputs: list[str]
    settings: SessionSettings
    seconds: float  # of CPU time
    heap: int  # bytes for the runtime's tensors
    thorough: bool
    footprint: bool = False  # note the functions that the run enters
    trap: tuple[str, int] | None = None  # make this damage fault, in buffers of this size
    program: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # methods of `Program` with their arguments
    folder: str = ""  # under which a program may keep files
    watched: bytes = b""  # points to report even if an earlier request has reached them

    @property
    def callers(self) -> int:
        """How many threads call the session at once, besides the main one."""
        return max((arguments[0] for method, arguments in self.program if method == "run_together"), default=0)

    @property
    def threads(self) -> int:
        """The most that are alive at once. A program may have two sessions."""
        pooled = (self.settings.threads - 1) * (1 + self.settings.parallel)
        return 1 + (2 * pooled + self.callers if self.program else pooled)

    def to_wire(self) -> tuple[Any, ...]:
        return (*self[:3], tuple(self.settings), *self[4:])

    @classmethod
    def from_wire(cls, fields: tuple[Any, ...]) -> Request:
        return cls._make((*fields[:3], SessionSettings._make(fields[3]), *fields[4:]))


class Fault(NamedTuple):
    """What a tracer saw of a death. It travels as a plain tuple."""

    signal: int
    address: int | None = None  # the memory that was touched
    stack: tuple[int, ...] = ()  # offsets in the runtime's library
    instruction: bytes = b""  # that touched the address
    at_destination: bool = False  # if that is a string copy, whether the address is the one that it writes


class Outbox:
    """Replies wait in memory shared with the supervisor: a batch costs one write, and a crash loses none of them."""

    def __init__(self, pipe: BinaryIO, buffered: bool) -> None:
        self._pipe = pipe
        self._capacity = _CAPACITY if buffered else 0
        self._memory = mmap.mmap(-1, _CAPACITY)
        self._header = memoryview(self._memory)[:_HEADER].cast("q")
        self._header[0] = _HEADER

    @property
    def phase(self) -> int:
        return self._header[1]

    def enter(self, phase: int) -> None:
        self._header[1] = phase

    def put(self, message: Any) -> None:
        data = pickle.dumps(message, PICKLE_PROTOCOL)
        used = self._header[0]
        end = used + len(data)
        if end <= self._capacity:
            self._memory[used:end] = data
            self._header[0] = end
        else:
            self.flush(data)

    def flush(self, extra: bytes = b"") -> None:
        waiting = self._memory[_HEADER : self._header[0]]
        self._header[0] = _HEADER
        self._pipe.write(waiting + extra)
        self._pipe.flush()
