"""The harness's end of a Node process that runs onnxruntime-web. See `worker/web.js`."""

import base64
import json
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hypothesis_onnx.case import Settings
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.processes import last_words
from onnxfuzz.runtime.outcome import Death, Outcome
from onnxfuzz.runtime.web_package import NAME, WebPackage
from onnxfuzz.runtime.wire import decode_reply
from onnxfuzz.runtime.worker.protocol import RETURNED, STRING_TYPE, UNFEEDABLE, UNREADABLE, Request
from onnxfuzz.targets import web
from onnxfuzz.targets.providers import WARM_UP_MODEL
from onnxfuzz.targets.refusals import Refusal, is_out_of_memory

_SCRIPT = Path(__file__).with_name("worker") / "web.js"
_PAGE, _MOST_PAGES, _OWN_MEMORY = 1 << 16, 1 << 16, 64 << 20
_MOST_THREADS, _LONGEST_MESSAGE = 3, 2000
_REPLY_MARK = b"\x1e"
# Any runtime that works refuses this.
_NO_MODEL = {"model": "", "feeds": []}
# The signals that native code would die of.
_TRAPS = {"out of bounds": signal.SIGSEGV, "call stack": signal.SIGSEGV, "by zero": signal.SIGFPE}


class WebWorker:
    """Does what a `Worker` does. Node starts with the first request."""

    def __init__(self, package: WebPackage, memory: int, coverage: bool) -> None:
        pages = min((memory + _OWN_MEMORY) // _PAGE, _MOST_PAGES)
        self._command = [package.node, f"--wasm-max-mem-pages={pages}", str(_SCRIPT), package.folder]
        lost = ("guard_pages", "stacks", *["coverage"] * coverage)
        self.checks_off = dict.fromkeys(lost, "the runtime is WebAssembly")
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, requests: list[Request], *, fresh: bool = False, covered: bytes = b"") -> list[Outcome]:
        reasons = list(map(_why_unfeedable, requests))
        runnable = [_message(request) for request, reason in zip(requests, reasons) if not reason]
        replies = iter(self._replies(runnable, fresh) if runnable else ())
        return [_outcome({"unfeedable": reason} if reason else next(replies)) for reason in reasons]

    def footprint(self, request: Request) -> frozenset[int]:
        return frozenset()

    def close(self) -> str:
        """End Node, and return the start of what it printed."""
        self.abort()
        process, self._process = self._process, None
        return last_words(process, self._log) if process else ""

    def abort(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()

    def _replies(self, messages: list[dict[str, Any]], fresh: bool) -> list[dict[str, Any]]:
        """If Node itself dies, each request gets a try of its own."""
        if (replies := self._exchange(messages, fresh)) is not None:
            return replies
        log = self.close()
        if len(messages) > 1:
            return [self._replies([message], False)[0] for message in messages]
        if self._exchange([messages[0] | _NO_MODEL], False) is None:
            reason = self.close().strip().partition("\n")[0] or "it died while loading the runtime"
            raise OnnxfuzzError(f"Cannot start Node for {NAME}: {reason}")
        return [{"died": log}]

    def _exchange(self, messages: list[dict[str, Any]], fresh: bool) -> list[dict[str, Any]] | None:
        if self._process is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
            self._process = subprocess.Popen(
                [*self._command, WARM_UP_MODEL.hex()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for the harness to handle
            )
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(json.dumps({"requests": messages, "fresh": fresh}).encode() + b"\n")
            self._process.stdin.flush()
            replies = next((line for line in self._process.stdout if line.startswith(_REPLY_MARK)), b"")
            return list(json.loads(replies.removeprefix(_REPLY_MARK)))
        except (OSError, ValueError):
            return None


def _why_unfeedable(request: Request) -> str:
    if isinstance(request.model, str) or request.program:
        return "the binding is given only a model's bytes, and one run"
    if not all(feed and type(feed[0]) is int for _, feed in request.feeds):
        return "the binding takes only tensors"
    return ""


def _message(request: Request) -> dict[str, Any]:
    assert isinstance(request.model, bytes)
    feeds = [
        (name, (code, shape, data if code == STRING_TYPE else base64.b64encode(data).decode()))
        for name, (code, shape, data) in request.feeds
    ]
    return {
        "model": base64.b64encode(request.model).decode(),
        "options": web.session_options(Settings._make(request.settings)),
        "threads": min(request.settings.threads or _MOST_THREADS, _MOST_THREADS),
        "feeds": feeds,
        "outputs": request.outputs,
        "seconds": request.seconds,
    }


def _outcome(reply: dict[str, Any]) -> Outcome:
    at_run = reply.get("atRun", True)
    if "outputs" in reply:
        values = [
            (code, tuple(shape), base64.b64decode(data) if type(data) is str else data)
            for code, shape, data in reply["outputs"]
        ]
        return decode_reply((RETURNED, values, None, "", 0, False, (), b""), [], own_words=False)
    if "died" in reply:
        number = next((each for words, each in _TRAPS.items() if words in reply["died"]), signal.SIGABRT)
        number = signal.SIGPROF if "timedOut" in reply else signal.SIGUSR1 if "deadlocked" in reply else number
        return Outcome(death=Death(number, at_run=at_run, log=reply["died"]))
    if "unfeedable" in reply:
        return Outcome(refusal=Refusal(UNFEEDABLE, reply["unfeedable"], True))
    # An error with no status is the binding's own.
    status, message = web.status_of(reply["refused"]) or (UNREADABLE if at_run else "FAIL", reply["refused"])
    refusal = Refusal(status, message[:_LONGEST_MESSAGE], at_run)
    return Outcome(refusal=refusal, denied_memory=is_out_of_memory(refusal))
