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

from . import protocol
from .backend import Backend
from .deadlock import LOOK_SECONDS, DeadlockWatch
from .executor import Executor
from .protocol import Outbox

if TYPE_CHECKING:
    from .breakpoints import Breakpoints
    from .guarded import GuardedMemory
    from .heap import RuntimeHeap

_REPLACE, _FINISHED = 75, 76  # exit codes that no runtime or sanitizer uses
_LOG_TAIL = 6000


def main() -> None:
    # Whatever the runtime prints joins the log, out of the way of the replies.
    outbox = Outbox(open(os.dup(1), "wb"), buffered=hasattr(os, "fork"))  # noqa: SIM115
    os.dup2(2, 1)
    try:
        supervisor = Supervisor(pickle.load(_inbox()), outbox)
    except Exception as error:
        _give_up(outbox, error)
    with suppress(BrokenPipeError):
        supervisor.serve()
    os._exit(0)


def _give_up(outbox: Outbox, error: Exception) -> NoReturn:
    outbox.put((protocol.FAILED, f"{type(error).__name__}: {error}"))
    outbox.flush()
    os._exit(1)


def _inbox() -> BinaryIO:
    return open(0, "rb", closefd=False)


def _make_backend(config: dict[str, Any]) -> Backend:
    if config["adapter"]:
        from .adapter_backend import AdapterBackend

        return AdapterBackend(config)
    from .ort_backend import OrtBackend

    return OrtBackend(config)


class Supervisor:
    def __init__(self, config: dict[str, Any], outbox: Outbox) -> None:
        self._outbox = outbox
        self._backend = _make_backend(config)
        self._memory_cap: int = config["memory"] + config["spare_memory"]
        self._memory: GuardedMemory | None = None
        self._heap: RuntimeHeap | None = None
        self._breakpoints: Breakpoints | None = None
        self._traced = self._announced = False
        self._watch: DeadlockWatch | None = None
        self._pid, self._child = os.getpid(), 0
        self._checks_off: dict[str, str] = {}
        if sys.platform == "linux":
            self._instrument(config)
        else:
            self._checks_off = dict.fromkeys(("guard_pages", "stacks"), "it needs Linux")

    def _instrument(self, config: dict[str, Any]) -> None:
        from . import breakpoints, guarded, heap, native, tracer

        library = self._backend.library
        self._image = native.mapped_image(library) if library else native.Image(0, range(0))
        self._traced = tracer.can_trace()
        if not (self._backend.may_sleep or native.SANITIZED):  # a sanitizer waits for its symboliser
            self._watch = DeadlockWatch()
        try:
            self._memory = guarded.GuardedMemory()
            if not native.SANITIZED:
                self._heap = heap.RuntimeHeap(self._memory, self._image, config["imports"])
        except OSError as error:
            self._checks_off["guard_pages"] = str(error.strerror)
        if not self._traced:
            self._checks_off["stacks"] = "this system forbids ptrace"
        if config["blocks"] and not self._traced:
            self._checks_off["coverage"] = "this system forbids ptrace"
        elif config["blocks"]:
            try:
                self._breakpoints = breakpoints.Breakpoints(self._image, config["blocks"])
            except OSError as error:
                self._checks_off["coverage"] = str(error.strerror)

    def serve(self) -> None:
        if not hasattr(os, "fork"):
            self._start()
            if self._execute():
                self._outbox.put((protocol.RESTARTED, False))
            return
        signal.signal(signal.SIGTERM, self._stop)
        if self._watch:
            signal.signal(signal.SIGALRM, self._end_deadlock)
            signal.setitimer(signal.ITIMER_REAL, LOOK_SECONDS, LOOK_SECONDS)
        gc.freeze()  # or each fork would copy the pages of every object that its collector visits
        while True:
            os.ftruncate(2, 0)
            os.lseek(2, 0, os.SEEK_SET)
            # `_stop` would wait for ever on a child that it does not yet know of.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
            self._child = os.fork()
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
                from .tracer import be_traced

                be_traced(self._pid)
            self._start()
            _limit_memory(self._memory_cap)
            code = _REPLACE if self._execute() else _FINISHED
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _start(self) -> None:
        """The first executor tells the harness whether the runtime works, since only an executor may open a device."""
        try:
            self._backend.start()
        except Exception as error:
            if not self._announced:
                _give_up(self._outbox, error)
            raise
        if not self._announced:
            self._outbox.put((protocol.READY, self._checks_off))
            self._outbox.flush()

    def _execute(self) -> bool:
        return Executor(self._backend, self._outbox, self._memory, self._heap, self._breakpoints).serve(_inbox())

    def _wait(self) -> tuple[int, Any]:
        if not self._traced:
            return os.waitpid(self._child, 0)[1], None
        from .tracer import follow

        return follow(self._child, self._image, self._breakpoints)

    def _obituary(self, code: int, fault: Any, phase: int) -> tuple[Any, ...]:
        number, address, site = fault or (-code if code < 0 else 0, None, None)
        in_guard = bool(self._memory and address is not None and address in self._memory.span)
        log = os.pread(2, _LOG_TAIL, 0).decode(errors="replace")
        if "panicked at" in log:  # every Rust panic aborts in the same place
            site = None
        blocks = self._breakpoints.drain() if self._breakpoints else b""
        return protocol.DIED, (number, address, in_guard, site, phase == protocol.RUNNING, log), blocks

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


def _limit_memory(cap: int) -> None:
    """Let this process's writable memory grow by `cap`. Unlike address space, that leaves guard pages out."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[5]) * resource.getpagesize() + cap
        with suppress(ValueError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
