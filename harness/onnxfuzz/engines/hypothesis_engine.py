"""Hypothesis as a campaign's engine. Each slice is one run of a property: no case fails in a way that is news.

Hypothesis generates the examples, climbs toward those that reach new native code, shrinks a failure, and keeps both
kinds in its database. The sink sees every case on the way, so the campaign's own triage starts from the shrunk one.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.database import DirectoryBasedExampleDatabase, ExampleDatabase, InMemoryExampleDatabase
from hypothesis.errors import Flaky, InvalidArgument, Unsatisfiable

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.strategies import Family, drawn_choices, families, graphs
from onnxfuzz.engines.engine import CaseSink
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Drawn
from onnxfuzz.engines.graph_family import with_reruns
from onnxfuzz.files import cache_folder
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.folder import file_stem

DATABASE_FOLDER = "hypothesis"
_CASES_PER_EXAMPLE = 3  # that are no repeats
# A run starts with its simplest examples, and shrinking takes hundreds, so a run may outlast its slice.
_SECONDS_TO_GENERATE, _SECONDS_TO_SHRINK = 1.0, 0.2
_MOST_REMEMBERED = 1 << 19
_SEEDS = st.integers(0, 2**32 - 1)


class _NewFailureError(Exception):
    pass


class _OutOfTime(BaseException):
    """Hypothesis would take an `Exception` for a failure."""


class HypothesisEngine:
    def __init__(self, families: Families, folder: Path | None) -> None:
        """Without a folder, as on another machine, examples are kept for as long as the job lives."""
        set_hypothesis_home_dir(cache_folder() / "hypothesis")  # for its own caches
        self._families, self._folder = families, folder
        self._strategy, self._database = cache(self._new_strategy), cache(self._new_database)
        self._memory = _Memory(skips_repeats=not families.scope.model)  # a model is too large to encode twice

    def fuzz(self, sink: CaseSink, target: str, tapes: Sequence[bytes], cases: Sequence[Case]) -> None:
        """Hypothesis keeps its own examples, so it takes no tapes or cases."""
        run = _Run(sink, target, self._memory)

        # `seed` turns the database off, so the settings come after it.
        @hypothesis.settings(
            max_examples=max(sink.wanted // _CASES_PER_EXAMPLE, 1),
            phases=(Phase.reuse, Phase.generate, Phase.target, Phase.shrink),
            database=self._database(target),
            derandomize=False,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.seed(sink.rng.getrandbits(64))
        @hypothesis.given(self._strategy(target))
        def nothing_new_fails(family: list[Drawn]) -> None:
            run.check(family)

        try:
            # A native defect need not strike twice. The sink has it from the first time.
            with suppress(_NewFailureError, _OutOfTime, Flaky, Unsatisfiable):
                nothing_new_fails()
        except _SinkError as failure:
            raise failure.error from None
        except Exception as error:
            sink.note_fault(target, error)

    def _new_database(self, target: str) -> ExampleDatabase:
        """One for each target, since Hypothesis files examples under the test function, which all share."""
        if self._folder is None:
            return InMemoryExampleDatabase()
        return DirectoryBasedExampleDatabase(self._folder / DATABASE_FOLDER / file_stem(target))

    def _new_strategy(self, target: str) -> st.SearchStrategy[list[Drawn]]:
        scope, catalogue = self._families.scope, self._families.catalogue
        if scope.model or target not in (GRAPHS, *self._families.operators):
            return _from_campaign(self._families, target)
        if target != GRAPHS:
            return families(target if "::" in target else f"ai.onnx::{target}", catalogue=catalogue).map(_as_drawn)
        holding = []
        for operator in scope.operators:
            with suppress(InvalidArgument):  # as in the other engines, graphs go without what they cannot hold
                holding.append(graphs(operator if "::" in operator else f"ai.onnx::{operator}", catalogue=catalogue))
        return _with_reruns(st.one_of(holding) if holding else graphs(catalogue=catalogue))


class _SinkError(BaseException):
    """Carries a failure of the harness past Hypothesis, which would shrink it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass
class _Memory:
    """What earlier runs have done, so that later ones need not."""

    skips_repeats: bool
    fingerprints: set[int] = field(default_factory=set)
    shrunk: set[str] = field(default_factory=set)  # signatures

    def unseen(self, family: list[Drawn]) -> list[Drawn]:
        """Hypothesis varies an example one choice at a time, which often changes no case."""
        if not self.skips_repeats:
            return family
        if len(self.fingerprints) > _MOST_REMEMBERED:
            self.fingerprints.clear()
        encoded = Encoded.all_of([drawn.case for drawn in family])
        new = {key: drawn for drawn, each in zip(family, encoded) if (key := each.fingerprint) not in self.fingerprints}
        self.fingerprints.update(new)
        return list(new.values())

    def forget(self, trials: list[Trial]) -> None:
        if self.skips_repeats:
            self.fingerprints -= {Encoded.of(each.case).fingerprint for each in trials}


class _Run:
    """The property of one slice."""

    def __init__(self, sink: CaseSink, target: str, memory: _Memory) -> None:
        self._sink, self._target, self._memory = sink, target, memory
        self._deadline = time.perf_counter() + _SECONDS_TO_GENERATE
        self._shrinking: str | None = None  # the signature of the failure

    def check(self, family: list[Drawn]) -> None:
        sink = self._sink
        if (sink.wanted <= 0 or self._shrinking) and time.perf_counter() > self._deadline:
            raise _OutOfTime
        family = self._memory.unseen(family)
        try:
            trials = sink.judge(self._target, family, damped=self._shrinking is None) if family else []
        except Exception as error:
            raise _SinkError(error) from None
        # A block is reported only the first time. From a score of 0, Hypothesis would wander among repeats.
        if gained := sum(len(trial.outcome.blocks) // 4 for trial in trials):
            hypothesis.target(gained, label="new native blocks")
        for trial in filter(sink.is_news, trials):
            if self._shrinking is None and trial.signature not in self._memory.shrunk:
                self._memory.shrunk.add(trial.signature)
                self._shrinking, self._deadline = trial.signature, time.perf_counter() + _SECONDS_TO_SHRINK
        if failing := [each for each in trials if each.signature == self._shrinking and sink.is_news(each)]:
            self._memory.forget(failing)  # they must fail again whenever Hypothesis asks
            raise _NewFailureError


def _as_drawn(family: Family) -> list[Drawn]:
    return [
        Drawn(family.original, True, family.kernel),
        *(Drawn(each, False, family.kernel) for each in family.mutants),
    ]


@st.composite
def _with_reruns(draw: st.DrawFn, first_runs: st.SearchStrategy[Case]) -> list[Drawn]:
    return with_reruns(draw(first_runs), drawn_choices(draw))


@st.composite
def _from_campaign(draw: st.DrawFn, source: Families, target: str) -> list[Drawn]:
    """The cases of a user's model, and of the families that the campaign draws in its own way.

    A family may hold dozens of cases, which is more choices than an example can hold. All but the first follow a seed.
    """
    further = Choices(Random(draw(_SEEDS)).random)
    with np.errstate(all="ignore"):
        return source.from_choices(target, drawn_choices(draw), further)
