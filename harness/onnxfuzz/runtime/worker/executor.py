"""Run requests, one after another, under limits of time and memory."""

from __future__ import annotations

import faulthandler
import pickle
import signal
import tempfile
import time
from contextlib import nullcontext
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
    from .limits import Cores, MemoryCap

# A case that uses no CPU time and never ends is deadlocked. No load on a machine holds up a small case this long.
_STALL_SECONDS = 120
# Refused models leak, so an executor is replaced now and then.
_LIFETIME = 20_000
# A thorough request runs this many times as often as it says, if later runs may differ.
_THOROUGH_RUNS = 4
# When repeated runs stop early, by whether they are thorough: CPU seconds for each 250 asked for, and distinct answers.
_REPEATING_SECONDS, _MOST_ANSWERS = (0.15, 1.0), (3, 12)
_LARGEST_ANSWERS = 1 << 24
_LONGEST_MESSAGE = 1 << 16


class Instruments(NamedTuple):
    """Each is None where the system lacks what it needs."""

    memory: GuardedMemory | None = None
    heap: RuntimeHeap | None = None
    breakpoints: Breakpoints | None = None
    footprint: Footprint | None = None


class Executor:
    def __init__(
        self, backend: Backend, outbox: Outbox, instruments: Instruments, limits: tuple[MemoryCap | Cores, ...]
    ) -> None:
        self._backend, self._outbox, self._limits = backend, outbox, limits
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
                threads = request.threads
                if request.watched and self._breakpoints:
                    self._breakpoints.arm(request.watched)
                for limit in self._limits:
                    limit.allow_threads(threads)
                _limit_time(request.seconds)
                reply = self._answer(request, following) if self._choose_heap(guarded=threads == 1) else None
                _limit_time(0)
                outbox.enter(protocol.IDLE)
                if reply is None:
                    return True
                # A trap leaves pages that the next case could not use.
                self._served += 1 + _LIFETIME * bool(request.trap)
                outbox.put((*reply, self._breakpoints.drain() if self._breakpoints else b""))
            outbox.flush()

    def _choose_heap(self, *, guarded: bool) -> bool:
        """The guarded heap needs the GIL, which a thread pool can deadlock on."""
        heap = self._heap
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
        may_repeat = request.thorough or request.settings.runs > 1
        answers = self._answers(request) if request.program or (may_repeat and _runs(request) > 1) else None
        kind, result = answers[0][:2] if answers else self._attempt(request)
        unstable = ""
        if request.footprint:
            self._note_footprint(request)
        elif not request.program and answers and len(answers) > 1:
            if request.settings.threads == 1:
                (kind, result, _, _), unstable, answers = answers[1], protocol.IN_LATER_RUN, None
        elif not request.program and kind == protocol.RETURNED and not request.trap:
            answers = None
            if request.thorough or (memory and _shows_poison(result, memory.poison)):
                unstable = protocol.IN_OTHER_POISON * self._depends_on_poison(request, (kind, result))
        if not _keeps_session(request, following, refused=kind == protocol.REFUSED):
            self._loaded = self._session = None
        peak, denied = (heap.peak, heap.denied) if heap else (0, False)
        return kind, result, memory and memory.damage, unstable, peak, denied, answers

    def _answers(self, request: Request) -> list[list[Any]]:
        """The distinct answers of repeated runs on one session, or of a program that is repeated from its start."""
        answers: list[list[Any]] = []
        until = time.process_time() + _REPEATING_SECONDS[request.thorough] * max(1, request.settings.runs / 250)
        for done in range(1, _runs(request) + 1):
            _limit_time(request.seconds)
            if done % 2 and answers and answers[0][0] == protocol.REFUSED:
                # A thread may still be at work on a refused run while its session is closed.
                self._loaded = self._session = None
            for answer in self._perform(request) if request.program else [[*self._attempt(request), 0, 1]]:
                if same := next((each for each in answers if each[:2] == answer[:2]), None):
                    same[3] += 1
                else:
                    answers.append(answer)
            is_full = len(answers) >= _MOST_ANSWERS[request.thorough] or _size(answers[1:]) > _LARGEST_ANSWERS
            is_late = time.process_time() > until and (done > 2 or bool(request.program))
            # Threads that meet an error at once may crash, so only a refusal at load is sure to repeat.
            is_settled = answers[0][0] == protocol.REFUSED and not (request.threads > 1 and answers[0][1][2])
            if is_full or is_late or is_settled:
                break
        return answers

    def _perform(self, request: Request) -> list[list[Any]]:
        """Run a program up to the first step that fails. Its answers are read once its session is closed."""
        self._loaded = self._session = None
        program, number, failure = None, 0, []
        steps: list[int] = []
        try:
            with tempfile.TemporaryDirectory(dir=request.folder) if request.folder else nullcontext("") as folder:
                try:
                    program = self._backend.program(request, self._fed(request.feeds), folder, self._outbox.enter)
                    for number, (method, arguments) in enumerate(request.program, 1):
                        try:
                            getattr(program, method)(*map(self._argument, arguments))
                        finally:
                            steps += [number] * (len(program.answers) - len(steps))
                except NotImplementedError as error:
                    failure = [[*self._refusal(UnfeedableError(error), True), number, 1]]
                except Exception as error:
                    failure = [[*self._refusal(error, self._outbox.phase == protocol.RUNNING, folder), number, 1]]
                if program:
                    program.close()
            results = zip(program.answers if program else (), steps)
            return [[protocol.RETURNED, list(map(from_python, each)), step, 1] for each, step in results] + failure
        finally:
            self._give_back()

    def _fed(self, feeds: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: to_python(name, value, self._place) for name, value in feeds}

    def _argument(self, argument: Any) -> Any:
        return self._fed(argument[1]) if type(argument) is tuple and argument[0] == protocol.FEEDS else argument

    def _depends_on_poison(self, request: Request, first: tuple[str, Any]) -> bool:
        """With threads, an answer may differ by chance. One that is made of poison repeats."""
        again = self._with_other_poison(request)
        return again != first and (request.settings.threads == 1 or again == self._with_other_poison(request))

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
        backend = self._backend
        try:
            if (model, settings) != self._loaded:
                self._loaded = self._session = None
                self._outbox.enter(protocol.LOADING)
                self._session = backend.load(model, settings)
                self._loaded = (model, settings)
            self._outbox.enter(protocol.RUNNING)
            values = self._fed(feeds)
            if footprint:
                with footprint.recording(self._outbox):
                    results = backend.run(self._session, values, outputs)
            else:
                results = backend.run(self._session, values, outputs)
            return protocol.RETURNED, [from_python(output) for output in results]
        except Exception as error:
            return self._refusal(error, self._loaded is not None)
        finally:
            self._give_back()

    def _refusal(self, error: Exception, at_run: bool, folder: str = "") -> tuple[str, Any]:
        """The name of a program's folder is left out, since it differs from run to run."""
        if isinstance(error, UnfeedableError):
            return protocol.REFUSED, (protocol.UNFEEDABLE, str(error), True)
        status, message = self._backend.describe(error) or (protocol.UNREADABLE, f"{type(error).__name__}: {error}")
        message = message.replace(folder, ".") if folder else message
        return protocol.REFUSED, (status, message[:_LONGEST_MESSAGE], at_run)

    def _give_back(self) -> None:
        while self._memory and self._placed:
            self._memory.give_back_input(*self._placed.pop())

    def _place(self, name: str, dtype: Any, shape: tuple[int, ...], data: bytes) -> Any:
        """An array that the runtime reads in place, with a guard page at one end."""
        memory = self._memory
        start = memory.take_input(name, data, dtype.itemsize, self._padded) if memory else None
        if memory is None or start is None:
            return np.ndarray(shape, dtype, bytearray(data))
        self._placed.append((name, data, start))
        return np.ndarray(shape, dtype, memory.view, start)


def _runs(request: Request) -> int:
    """With the arena, a session plans its memory in its first run and follows the plan from then on."""
    settings = request.settings
    if request.trap or request.footprint:
        return 1
    may_differ = request.thorough and (request.threads > 1 or (settings.arena and not request.program))
    return settings.runs * _THOROUGH_RUNS if may_differ else settings.runs


def _size(answers: list[list[Any]]) -> int:
    return sum(
        len(output[-1]) for kind, outputs, *_ in answers if kind == protocol.RETURNED for output in outputs if output
    )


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
