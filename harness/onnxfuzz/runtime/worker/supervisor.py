"""Load the runtime once, fork an executor from it, and fork another whenever one dies."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from . import protocol, values
from .backend import Backend
from .deadlock import LOOK_SECONDS, DeadlockWatch
from .executor import Executor, Instruments
from .protocol import Fault, Outbox

if TYPE_CHECKING:
    from .fault_recorder import FaultRecorder
    from .limits import Cores, MemoryCap

_REPLACE, _FINISHED = 75, 76  # exit codes that no runtime or sanitizer uses
_LOG_TAIL = 6000
_IS_LINUX = sys.platform == "linux"


def main() -> None:
    # Whatever the runtime prints joins the log, out of the way of the replies.
    outbox = Outbox(open(os.dup(1), "wb"), buffered=hasattr(os, "fork"))  # noqa: SIM115
    os.dup2(2, 1)
    try:
        supervisor = Supervisor(pickle.load(_inbox()), outbox)
    except Exception as error:
        _give_up(outbox, error)
    with suppress(BrokenPipeError):
        try:
            supervisor.serve()
        except protocol.MachineLimitError as error:
            _give_up(outbox, error)
    os._exit(0)


def _give_up(outbox: Outbox, error: Exception) -> NoReturn:
    """Nothing more can be judged here. The harness ends with this error."""
    plain = isinstance(error, protocol.MachineLimitError)
    outbox.put((protocol.FAILED, str(error) if plain else f"{type(error).__name__}: {error}"))
    outbox.enter(protocol.IDLE)
    outbox.flush()
    os._exit(1)


def _inbox() -> BinaryIO:
    return open(0, "rb", closefd=False)


def _make_backend(config: dict[str, Any]) -> Backend:
    if config["adapter"]:
        from .adapter_backend import AdapterBackend

        return AdapterBackend(config)
    if config["hiding"]:
        from .hidden_features import load_with_only

        load_with_only(*config["hiding"])
    from .ort_backend import OrtBackend

    return OrtBackend(config)


class Supervisor:
    def __init__(self, config: dict[str, Any], outbox: Outbox) -> None:
        self._outbox = outbox
        self._backend = _make_backend(config)
        values.LARGEST_RETURNED = config.get("largest_returned") or values.LARGEST_RETURNED
        self._needed_memory, self._spare_memory = config["memory"], config["spare_memory"]
        self._cores = config["cores"]
        self._instruments = Instruments()
        self._traced = self._announced = False
        self._watch: DeadlockWatch | None = None
        self._recorder: FaultRecorder | None = None
        self._pid, self._child = os.getpid(), 0
        self._checks_off: dict[str, str] = {}
        if _IS_LINUX:
            self._instrument(config)
        else:
            self._checks_off = dict.fromkeys(("guard_pages", "stacks"), "it needs Linux")

    def _instrument(self, config: dict[str, Any]) -> None:
        from . import limits, native, tracer

        library = self._backend.library
        self._image = native.mapped_image(library) if library else native.Image(0, range(0))
        self._traced = limits.patiently(tracer.can_trace)
        if not native.SANITIZED:  # a sanitizer waits for its symboliser
            self._watch = DeadlockWatch(may_sleep=self._backend.may_sleep, in_main_thread=limits.has_usual_stack())
        limits.standardize_threads()
        self._thread_starter = limits.thread_starter(lambda error: _give_up(self._outbox, error))
        for offset in config["imports"].get(protocol.THREAD_START, ()):
            native.import_entry(self._image, offset).value = native.address_of(self._thread_starter)
        self._guard_memory(config)
        if not self._traced:
            lost = ("stacks", "coverage") if config["blocks"] else ("stacks",)
            self._checks_off.update(dict.fromkeys(lost, "this system forbids ptrace"))
            if native.IS_AARCH64 and not native.SANITIZED:
                from . import fault_recorder

                self._recorder = fault_recorder.FaultRecorder()
        elif not native.IS_X86_64:
            self._checks_off["stacks"] = "it needs x86-64"
        elif library:
            self._set_breakpoints(config["blocks"])

    def _guard_memory(self, config: dict[str, Any]) -> None:
        from . import guarded, heap, native

        try:
            memory = guarded.GuardedMemory()
            self._instruments = Instruments(memory)
            if config["guarded_heap"] and not native.SANITIZED:
                self._instruments = Instruments(memory, heap.RuntimeHeap(memory, self._image, config["imports"]))
        except OSError as error:
            self._checks_off["guard_pages"] = str(error.strerror)

    def _set_breakpoints(self, blocks_file: str | None) -> None:
        from .breakpoints import Breakpoints
        from .footprint import Footprint

        try:
            if blocks_file:
                self._instruments = self._instruments._replace(breakpoints=Breakpoints(self._image, blocks_file))
                return
        except OSError as error:
            self._checks_off["coverage"] = str(error.strerror)
        self._instruments = self._instruments._replace(footprint=Footprint(self._image))

    def serve(self) -> None:
        if not hasattr(os, "fork"):
            if self._execute():
                self._outbox.put((protocol.RESTARTED, False))
            return
        import resource

        signal.signal(signal.SIGTERM, self._stop)
        if self._watch:
            signal.signal(signal.SIGALRM, self._end_deadlock)
            signal.setitimer(signal.ITIMER_REAL, LOOK_SECONDS, LOOK_SECONDS)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.freeze()  # or each fork would copy the pages of every object that its collector visits
        while True:
            os.ftruncate(2, 0)
            os.lseek(2, 0, os.SEEK_SET)
            if self._instruments.breakpoints:
                self._instruments.breakpoints.catch_up()
            # `_stop` would wait for ever on a child that it does not yet know of.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
            self._child = _fork()
            if not self._child:
                self._be_executor()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
            self._announced = True
            status, fault = self._wait()
            self._child = 0
            code = os.waitstatus_to_exitcode(status)
            if code == _FINISHED:
                return
            phase = self._outbox.phase
            # Between requests, half a message may have been read or written, so the pipes cannot be used again.
            if code != _REPLACE and phase == protocol.IDLE:
                return
            self._outbox.put((protocol.RESTARTED, True) if code == _REPLACE else self._obituary(code, fault, phase))
            self._outbox.enter(protocol.IDLE)
            self._outbox.flush()

    def _be_executor(self) -> None:
        code = 1
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
            if self._traced:
                self._ask_for_tracer()
            elif self._recorder:
                self._recorder.install()
            code = _REPLACE if self._execute() else _FINISHED
        except protocol.MachineLimitError as error:
            _give_up(self._outbox, error)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _ask_for_tracer(self) -> None:
        from .tracer import DEADLY, be_traced, die_with

        die_with(self._pid)
        if breakpoints := self._instruments.breakpoints:
            breakpoints.install(DEADLY)
        else:
            be_traced()

    def _execute(self) -> bool:
        self._start()
        if not _IS_LINUX:
            return self._serve_cases()
        from .limits import Cores, MemoryCap, on_usual_stack

        return on_usual_stack(
            lambda: self._serve_cases(MemoryCap(self._needed_memory, self._spare_memory), Cores(self._cores))
        )

    def _start(self) -> None:
        try:
            self._backend.start()
        except Exception as error:
            if not self._announced:
                _give_up(self._outbox, error)
            raise

    def _serve_cases(self, *limits: MemoryCap | Cores) -> bool:
        """The first executor tells the harness that the runtime works, since only an executor may open a device."""
        if not self._announced:
            self._outbox.put((protocol.READY, self._checks_off))
            self._outbox.flush()
        return Executor(self._backend, self._outbox, self._instruments, limits).serve(_inbox())

    def _wait(self) -> tuple[int, Fault | None]:
        if not self._traced:
            return os.waitpid(self._child, 0)[1], self._recorder.fault() if self._recorder else None
        from .tracer import await_end, follow

        _, _, breakpoints, footprint = self._instruments
        if breakpoints:
            return await_end(self._child, self._image)
        if footprint:
            footprint.stop()
        return follow(self._child, self._image, footprint.hit if footprint else lambda _: None)

    def _obituary(self, code: int, fault: Fault | None, phase: int) -> tuple[Any, ...]:
        memory, _, breakpoints, _ = self._instruments
        fault = fault or Fault(-code if code < 0 else 0)
        in_guard = bool(memory and fault.address is not None and fault.address in memory.span)
        log = os.pread(2, _LOG_TAIL, 0).decode(errors="replace")
        blocks = breakpoints.drain() if breakpoints else b""
        return protocol.DIED, (tuple(fault), in_guard, phase == protocol.RUNNING, log), blocks

    def _end_deadlock(self, *_: object) -> None:
        child = self._child
        if child and self._watch and self._outbox.phase != protocol.IDLE and self._watch.is_deadlocked(child):
            os.kill(child, signal.SIGUSR1)

    def _stop(self, *_: object) -> None:
        """End now. Reaping the executor first makes its CPU time count."""
        with suppress(OSError):
            if self._child:
                os.kill(self._child, signal.SIGKILL)
            while True:
                os.waitpid(-1, 0)
        os._exit(0)


def _fork() -> int:
    if not _IS_LINUX:
        return os.fork()
    from .limits import patiently

    return patiently(os.fork)
