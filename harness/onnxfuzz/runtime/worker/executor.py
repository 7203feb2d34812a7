"""Run requests, one after another, under limits of time and memory."""

from __future__ import annotations

import faulthandler
import pickle
import signal
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from . import protocol
from .protocol import Outbox, Request, SessionSettings
from .values import UnfeedableError, from_python, to_python

if TYPE_CHECKING:
    from .backend import Backend
    from .breakpoints import Breakpoints
    from .footprint import Footprint
    from .guarded import GuardedMemory
    from .heap import RuntimeHeap
    from .limits import MemoryCap

# A case that uses no CPU time and never ends is deadlocked. No load on a machine holds up a small case this long.
_STALL_SECONDS = 120
# Refused models leak, so an executor is replaced now and then.
_LIFETIME = 20_000
_LATER_RUNS = 2
_LONGEST_MESSAGE = 1 << 16


class Instruments(NamedTuple):
    """Each is None where the system lacks what it needs."""

    memory: GuardedMemory | None = None
    heap: RuntimeHeap | None = None
    breakpoints: Breakpoints | None = None
    footprint: Footprint | None = None


class Executor:
    def __init__(self, backend: Backend, outbox: Outbox, instruments: Instruments, cap: MemoryCap | None) -> None:
        self._backend, self._outbox, self._cap = backend, outbox, cap
        self._memory, self._heap, self._breakpoints, self._footprint = instruments
        self._loaded: tuple[bytes | str, SessionSettings] | None = None
        self._session: Any = None
        self._placed: list[tuple[str, bytes, int]] = []
        self._padded = False
        self._served = 0
        if self._heap:
            self._heap.on_mirage = lambda address, size: outbox.put((protocol.MIRAGE, address, size))

    def serve(self, inbox: BinaryIO) -> bool:
        """Serve batches. Returns True to be replaced by a fresh executor, and False when the harness is gone."""
        outbox = self._outbox
        while True:
            try:
                sent, covered, fresh = pickle.load(inbox)
            except (EOFError, pickle.UnpicklingError):
                return False
            if self._served > (0 if fresh else _LIFETIME):
                return True
            if covered and self._breakpoints:
                self._breakpoints.disarm(covered)
            requests = list(map(Request.from_wire, sent))
            for request, following in zip(requests, [*requests[1:], None]):
                outbox.enter(protocol.LOADING)
                if self._cap:
                    self._cap.allow_threads(request.settings.threads * (1 + request.settings.parallel))
                _limit_time(request.seconds)
                reply = self._answer(request, following) if self._choose_heap(request.settings) else None
                _limit_time(0)
                outbox.enter(protocol.IDLE)
                if reply is None:
                    return True
                # A trap leaves pages that the next case could not use.
                self._served += 1 + _LIFETIME * bool(request.trap)
                outbox.put((*reply, self._breakpoints.drain() if self._breakpoints else b""))
            outbox.flush()

    def _choose_heap(self, settings: SessionSettings) -> bool:
        """The guarded heap needs the GIL, which a thread pool can deadlock on."""
        heap = self._heap
        guarded = settings.threads == 1
        if heap and heap.active != guarded:
            self._loaded = self._session = None
            if self._served and not heap.can_switch:
                return False
            heap.activate(guarded)
        return True

    def _answer(self, request: Request, following: Request | None) -> tuple[Any, ...]:
        memory, heap = self._memory, self._heap
        if heap:
            heap.budget, heap.peak, heap.denied = request.heap, 0, False
        if memory:
            memory.damage, memory.trap = None, request.trap
            memory.on_take = self._note_block if request.thorough else None
            memory.guard_before = request.settings.guard == "before"
            self._padded = request.settings.guard == "padded"
        kind, result = self._attempt(request)
        unstable = ""
        if request.footprint:
            self._note_footprint(request)
        elif kind == protocol.RETURNED and not request.trap:
            if later := self._other_later_answer(request, (kind, result)):
                (kind, result), unstable = later, protocol.IN_LATER_RUN
            elif request.thorough or (memory and _shows_poison(result, memory.poison)):
                unstable = protocol.IN_OTHER_POISON * (self._with_other_poison(request) != (kind, result))
        if not _keeps_session(request, following, refused=kind == protocol.REFUSED):
            self._loaded = self._session = None
        peak, denied = (heap.peak, heap.denied) if heap else (0, False)
        return kind, result, memory and memory.damage, unstable, peak, denied

    def _other_later_answer(self, request: Request, first: tuple[str, Any]) -> tuple[str, Any] | None:
        """With the arena, a session plans its memory in its first run and follows the plan from then on."""
        runs = range(_LATER_RUNS if request.thorough and request.settings.arena else 0)
        return next((answer for _ in runs if (answer := self._attempt(request)) != first), None)

    def _note_block(self, slot: int, address: int, size: int, name: str | None) -> None:
        self._outbox.put((protocol.PLACED, slot, address, size, name, self._outbox.phase == protocol.LOADING))

    def _note_footprint(self, request: Request) -> None:
        """From a second session, so that what a process does only once is left out whatever ran before."""
        if self._footprint:
            self._loaded = self._session = None
            self._attempt(request, self._footprint)
            self._loaded = self._session = None

    def _with_other_poison(self, request: Request) -> tuple[str, Any]:
        memory = self._memory
        self._loaded = self._session = None
        if memory:
            memory.swap_poison()
        again = self._attempt(request)
        self._loaded = self._session = None
        if memory:
            memory.swap_poison()
        return again

    def _attempt(self, request: Request, footprint: Footprint | None = None) -> tuple[str, Any]:
        model, feeds, outputs, settings = request[:4]
        backend, memory = self._backend, self._memory
        try:
            if (model, settings) != self._loaded:
                self._loaded = self._session = None
                self._outbox.enter(protocol.LOADING)
                self._session = backend.load(model, settings)
                self._loaded = (model, settings)
            self._outbox.enter(protocol.RUNNING)
            values = {name: to_python(name, value, self._place) for name, value in feeds}
            if footprint:
                with footprint.recording(self._outbox):
                    results = backend.run(self._session, values, outputs)
            else:
                results = backend.run(self._session, values, outputs)
            return protocol.RETURNED, [from_python(output) for output in results]
        except UnfeedableError as error:
            return protocol.REFUSED, (protocol.UNFEEDABLE, str(error), True)
        except Exception as error:
            status, message = backend.describe(error) or (protocol.UNREADABLE, f"{type(error).__name__}: {error}")
            return protocol.REFUSED, (status, message[:_LONGEST_MESSAGE], self._loaded is not None)
        finally:
            while memory and self._placed:
                memory.give_back_input(*self._placed.pop())

    def _place(self, name: str, dtype: Any, shape: tuple[int, ...], data: bytes) -> Any:
        """An array that the runtime reads in place, with a guard page at one end."""
        memory = self._memory
        start = memory.take_input(name, data, dtype.itemsize, self._padded) if memory else None
        if memory is None or start is None:
            return np.ndarray(shape, dtype, bytearray(data))
        self._placed.append((name, data, start))
        return np.ndarray(shape, dtype, memory.view, start)


def _keeps_session(request: Request, following: Request | None, *, refused: bool) -> bool:
    """Closing a session can crash or deadlock, which must count against the case that used it and not the next."""
    threaded = request.settings.threads > 1
    if following is None:
        return not (threaded or request.thorough)
    return following.model == request.model and following.settings == request.settings and not (threaded and refused)


def _shows_poison(outputs: list[Any], poison: int) -> bool:
    mark = bytes((poison,) * 4)
    return any(output and type(output[-1]) is bytes and mark in output[-1] for output in outputs)


def _limit_time(seconds: float) -> None:
    """Die after this much CPU time, which other load on the machine does not use up. 0 lifts the limit."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
        signal.alarm(_STALL_SECONDS + int(10 * seconds) if seconds else 0)
    elif seconds:
        faulthandler.dump_traceback_later(10 * seconds + 2, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()
