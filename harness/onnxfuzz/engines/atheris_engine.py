"""Atheris as a campaign's engine."""

import subprocess
import sys
from collections.abc import Sequence
from multiprocessing import Pipe

from hypothesis_onnx.case import Case
from onnxfuzz.engines import libfuzzer_process
from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.libfuzzer import InputJudge
from onnxfuzz.errors import OnnxfuzzError


class AtherisEngine:
    def __init__(self, seed: int, targets: Sequence[str]) -> None:
        self._judge, self._targets = InputJudge(targets), targets
        self._libfuzzer, theirs = Pipe()
        with theirs:
            # It ends when the pipe closes. In a session of its own it gets no Ctrl-C, which is the campaign's.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", libfuzzer_process.__name__, str(theirs.fileno()), str(seed)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._next_input()  # the empty input that libFuzzer starts with
        self._keep = False

    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        """libFuzzer keeps its own tapes."""
        for case in cases[: sink.wanted // 32]:
            sink.add_mutants(target, case)
        sink.run()
        position = self._targets.index(target)
        while sink.wanted > 0:
            self._keep = self._judge.run(sink, self._next_input((self._keep, position)))

    def _next_input(self, answer: tuple[bool, int] | None = None) -> bytes:
        """`answer` says whether to keep the last input, and which target a fresh one should have."""
        try:
            if answer:
                self._libfuzzer.send(answer)
            return bytes(self._libfuzzer.recv())
        except (EOFError, OSError):
            raise OnnxfuzzError(f"libFuzzer ended with status {self._process.wait()}.") from None
