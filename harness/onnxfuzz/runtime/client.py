"""The harness's end of a worker process."""

import contextlib
import pickle
import subprocess
import tempfile
from typing import IO, Any

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.processes import CORES, end_children, last_words
from onnxfuzz.runtime.outcome import Death, Outcome
from onnxfuzz.runtime.resolve import Runtime, worker_environment
from onnxfuzz.runtime.wire import decode_reply
from onnxfuzz.runtime.worker import protocol
from onnxfuzz.runtime.worker.protocol import Request

_GRACE_SECONDS = 0.8
_NO_BLOCKS = "native coverage needs ONNX Runtime, on Linux on x86-64"


class Worker:
    """Runs requests in another process. Whatever happens there costs one request."""

    def __init__(self, runtime: Runtime, memory: int, coverage: bool, largest_returned: int = 0) -> None:
        self._runtime, self._own_words = runtime, runtime.profile.own_words
        blocks = runtime.points_file() if coverage else None
        self._config = {**runtime.worker_config, "memory": memory, "cores": CORES, "blocks": blocks and str(blocks)}
        self._config["largest_returned"] = largest_returned  # in bytes; 0 is the usual limit
        self._checks_off = {"coverage": _NO_BLOCKS} if coverage and not blocks else {}
        self._reported = False
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    @property
    def checks_off(self) -> dict[str, str]:
        """Why each of "guard_pages", "coverage" and "stacks" cannot run, for those that cannot.

        It waits until the worker has loaded the runtime. Coverage that was not asked for is not listed.
        """
        if not self._reported:
            self._await_ready()
        return self._checks_off

    def run(self, requests: list[Request], *, fresh: bool = False, covered: bytes = b"") -> list[Outcome]:
        """`fresh` starts in a process that has run nothing. `covered` lists blocks that need not be reported."""
        outcomes = self._run(requests, fresh, covered)
        for request, outcome in zip(requests, outcomes):
            if outcome.damaged and request.thorough:
                self._trace_damage(
                    request._replace(thorough=False, trap=(outcome.damage, outcome.damaged.size)), outcome
                )
        return outcomes

    def footprint(self, request: Request) -> frozenset[int]:
        """The starts of the library's functions that a request enters while it runs. `Runtime.frames` names them.

        It is empty for a case that dies or does not load, in a worker with coverage, and where there are no stacks.
        """
        return self._run([request._replace(thorough=False, footprint=True)], False, b"")[0].entered

    def _trace_damage(self, trapping: Request, outcome: Outcome) -> None:
        """Run again with the damaged bytes on a page that cannot be written, to see what writes them."""
        (again,) = self._run([trapping], True, b"")
        outcome.blocks += again.blocks
        if (death := again.death) and (
            death.in_guard and death.access == "write" if outcome.damage != protocol.FREED_FOREIGN else death.signal
        ):
            outcome.damage_stack = death.stack

    def _run(self, requests: list[Request], fresh: bool, covered: bytes) -> list[Outcome]:
        outcomes: list[Outcome] = []
        retried = False
        while len(outcomes) < len(requests):
            before = len(outcomes)
            try:
                self._exchange(
                    ([each.to_wire() for each in requests[before:]], covered, fresh and not before), outcomes
                )
            except (EOFError, OSError, pickle.UnpicklingError, ValueError, LookupError, TypeError, OverflowError):
                # Killed from outside, or damaged by an earlier request. The same request gets one more try.
                log = self.close()
                if retried and len(outcomes) == before:
                    outcomes.append(Outcome(death=Death(log=log)))
                retried = True
        return outcomes

    def close(self) -> str:
        """End the worker, and return the start of what it last printed."""
        self.abort()
        process, self._process = self._process, None
        return last_words(process, self._log) if process else ""

    def abort(self) -> None:
        """End the worker and leave its pipes alone, since a signal handler may have interrupted their use."""
        if process := self._process:
            end_children([process], lambda child: child.poll() is None, _GRACE_SECONDS)

    def _start(self) -> None:
        """Begin loading the runtime. The first request waits for it, so the caller can work meanwhile."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        try:
            self._process = subprocess.Popen(
                self._runtime.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=worker_environment(),
                start_new_session=True,  # Ctrl-C is for the harness to handle
            )
        except OSError as error:
            self._log.close()
            reason = protocol.NO_MORE_TASKS if isinstance(error, BlockingIOError) else error.strerror
            raise OnnxfuzzError(f"Cannot start a worker for {self._runtime.title}: {reason}") from None
        assert self._process.stdin and self._process.stdout
        self._requests: IO[bytes] = self._process.stdin
        self._replies: IO[bytes] = self._process.stdout
        self._ready = False
        with contextlib.suppress(OSError):
            self._send(self._config)

    def _send(self, message: Any) -> None:
        self._requests.write(pickle.dumps(message, protocol.PICKLE_PROTOCOL))
        self._requests.flush()

    def _await_ready(self) -> None:
        for _ in range(3):
            if self._process is None:
                self._start()
            try:
                kind, text = pickle.load(self._replies)
            except (EOFError, pickle.UnpicklingError):
                text = self.close().strip().rpartition("\n")[2] or "it died while loading the runtime"
                continue
            if kind == protocol.READY:
                self._ready = self._reported = True
                self._checks_off = text | self._checks_off
                return
            self.close()
            break
        raise OnnxfuzzError(f"Cannot start a worker for {self._runtime.title}: {text}")

    def _exchange(self, batch: tuple[list[tuple[Any, ...]], bytes, bool], outcomes: list[Outcome]) -> None:
        """Add the outcomes of a batch, as far as one executor gets."""
        if self._process is None or not self._ready:
            self._await_ready()
        self._send(batch)
        for _ in batch[0]:
            notes = []
            while (reply := pickle.load(self._replies))[0] in protocol.NOTES:
                notes.append(reply)
            if reply[0] == protocol.RESTARTED:
                if not reply[1]:
                    self.close()
                return
            if reply[0] == protocol.FAILED:
                self.close()
                raise OnnxfuzzError(f"Cannot run a case on {self._runtime.title}: {reply[1]}.")
            outcomes.append(decode_reply(reply, notes, own_words=self._own_words))
            if reply[0] == protocol.DIED:
                return
