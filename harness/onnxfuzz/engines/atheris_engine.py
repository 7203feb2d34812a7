"""Atheris as a campaign's engine. libFuzzer never returns, so it lives in a thread that runs only during a slice."""

import queue
import threading
from collections.abc import Sequence
from random import Random
from unittest import mock

from hypothesis_onnx.case import Case
from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.libfuzzer import LONGEST_INPUT, Target

# The worker has its own limits and the campaign its own signals.
_SIGNALS = ("segv", "bus", "abrt", "ill", "fpe", "int", "term", "xfsz", "usr1", "usr2")
_FLAGS = (
    "-verbosity=0",
    "-timeout=0",
    "-rss_limit_mb=0",
    "-len_control=0",
    *(f"-handle_{name}=0" for name in _SIGNALS),
)
_FRESH_SHARE = 0.5


class AtherisEngine:
    def __init__(self, seed: int, targets: Sequence[str]) -> None:
        self._target = Target(targets)
        self._rng = Random(seed)
        self._slices: queue.SimpleQueue[tuple[CaseSink, str]] = queue.SimpleQueue()
        self._endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._slice: tuple[CaseSink, str] | None = None
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run_libfuzzer, args=(seed % 2**31 + 1,), daemon=True)

    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        """libFuzzer keeps its own tapes."""
        for case in cases[: sink.wanted // 32]:
            sink.add_mutants(target, case)
        sink.run()
        if self._thread.ident is None:
            # Atheris installs a handler for its time-outs even when they are off, which only a main thread may do.
            with mock.patch("signal.signal"):
                self._thread.start()
                self._started.wait()
        self._slices.put((sink, target))
        if error := self._endings.get():
            raise error

    def _run_libfuzzer(self, seed: int) -> None:
        import atheris

        flags = ["onnxfuzz", f"-seed={seed}", f"-max_len={LONGEST_INPUT}", *_FLAGS]
        try:
            atheris.Setup(flags, self._test_one_input, custom_mutator=self._mutate)
            atheris.Fuzz()
        except BaseException as error:
            self._started.set()
            self._endings.put(error)

    def _current(self) -> tuple[CaseSink, str]:
        """The slice at hand. When it is full, hand it back and wait for the next."""
        self._started.set()
        while self._slice is None or self._slice[0].wanted <= 0:
            if self._slice:
                self._endings.put(None)
            self._slice = self._slices.get()
        return self._slice

    def _mutate(self, data: bytes, longest: int, seed: int) -> bytes:
        return self._target.mutate(data, self._current()[1], self._rng, _FRESH_SHARE)[:longest]

    def _test_one_input(self, data: bytes) -> None:
        try:
            if self._target.run(self._current()[0], data):
                self._target.reward()
        except Exception as error:
            self._slice = None
            self._endings.put(error)
