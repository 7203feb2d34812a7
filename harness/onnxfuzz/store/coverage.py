"""Run stored cases to see what native code they reach."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.dtypes import Array
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import DEFAULT_MEMORY, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import cases_in

_BATCH = 64


def covering_trials(runtime: Runtime, memory: int, cases: Iterable[Case]) -> Iterator[Trial]:
    """Each outcome has the points that no earlier case reached."""
    with Harness(runtime, memory=memory, coverage=True) as harness:
        if reason := harness.worker.checks_off.get("coverage"):
            raise OnnxfuzzError(f"Cannot see what cases reach without coverage: {reason}.")
        waiting = iter(cases)
        while batch := list(islice(waiting, _BATCH)):
            yield from harness.trials(Encoded.all_of(batch))


def reached_by(runtime: Runtime, paths: Iterable[Path], complain: Callable[[str], None]) -> Array:
    """For each point of the runtime's library, whether one of the files reaches it."""
    reached = np.zeros(len(runtime.build.code_map.offsets), bool)
    for trial in covering_trials(runtime, DEFAULT_MEMORY, _runnable(runtime, paths, complain)):
        reached[np.frombuffer(trial.outcome.blocks, np.uint32)] = True
    return reached


def _runnable(runtime: Runtime, paths: Iterable[Path], complain: Callable[[str], None]) -> Iterator[Case]:
    with closing(ModelReader()) as models:
        for path in paths:
            try:
                cases = cases_in(path, models)
            except OnnxfuzzError as error:
                complain(str(error))
                continue
            if reason := next(filter(None, map(runtime.why_not_for, cases)), ""):
                complain(f"Cannot run {path}: {reason}.")
            else:
                yield from cases
