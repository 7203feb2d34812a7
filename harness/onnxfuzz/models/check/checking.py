"""The whole check: every machine, in the order that gives the first numbers soonest."""

import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxfuzz.models.check.answer import Summary, outputs_record, summary_of
from onnxfuzz.models.check.drift import combined
from onnxfuzz.models.check.hearing import Hearing, Progress
from onnxfuzz.models.check.model import Machine, Model
from onnxfuzz.models.check.samples import plausible_runs
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.outline import Sample
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

DEFAULT_SECONDS = 600.0


class _OutOfTime(BaseException):
    """Not an Exception, which the guards round references would swallow."""


@dataclass
class Check:
    path: Path
    runtime: Runtime
    against: Runtime | None = None
    cpus: Sequence[str] = ()
    inputs: Path | None = None
    seconds: float = DEFAULT_SECONDS
    out: Path | None = None  # for the shrunk cases
    progress: Progress = lambda doing, share: None
    on_drift: Callable[[str, list[dict[str, Any]]], None] = lambda title, outputs: None  # on the user's own inputs
    shrinks: bool = True

    def run(self) -> Summary:
        self._began = time.monotonic()
        self._tested: list[Hearing] = []
        self._earlier: list[Hearing] = []
        ended = ""
        with ExitStack() as stack, np.errstate(all="ignore"):
            try:
                with _time_limit(self.seconds):
                    self._prepare(stack)
                    self._run_samples()
                    self._hear()
                    if self.shrinks:
                        self._shrink()
            except _OutOfTime:
                ended = f"The time limit of {self.seconds:g} s was reached. Raise it with --time."
            except KeyboardInterrupt:
                ended = "The check was interrupted."
            return summary_of(self.path, self._tested, self._earlier, ended, time.monotonic() - self._began)

    def _prepare(self, stack: ExitStack) -> None:
        """The workers load their runtimes while the model is read."""

        def machine(runtime: Runtime, cpu: str) -> Machine:
            return stack.enter_context(closing(Machine(runtime, runtime.cpu or cpu)))

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxfuzz-check-")))
        cpus, against = self.cpus or (NATIVE,), self.against
        tested = [machine(self.runtime, cpu) for cpu in cpus]
        earlier = [machine(against, cpu) for cpu in (cpus[:1] if against.cpu else cpus)] if against else []
        self._model = Model(self.path, self.inputs, self.runtime, scratch)
        self._samples = list(self._model.outline.samples)
        self._tested = [Hearing(self._model, each, self._samples) for each in tested]
        self._earlier = [Hearing(self._model, each, self._samples) for each in earlier]
        for at, hearing in enumerate(self._tested):
            hearing.base = self._earlier[at % len(earlier)] if earlier else self._tested[0] if at else None

    def _run_samples(self) -> None:
        first, *others = everyone = self._tested + self._earlier
        self._run_on(everyone, self._samples)
        for hearing in self._tested:
            if hearing.base and (found := hearing.drift_from(hearing.base)):
                self.on_drift(f"{hearing.machine.title} against {hearing.base.machine.title}", outputs_record(found))
        given = len(self._samples)
        self._step(f"Running plausible inputs on {first.machine.title}", 0)
        try:
            for sample, outcome in plausible_runs(self._model, first.machine):
                self._samples.append(sample)
                first.outcomes.append(outcome)
        except ValueError as error:
            (first.notes if given else first.obstacles).append(f"No inputs could be made up, because {error}.")
        self._run_on(others, self._samples[given:])

    def _run_on(self, hearings: list[Hearing], samples: list[Sample]) -> None:
        for hearing in hearings if samples else ():
            self._step(f"Running the model on {hearing.machine.title}", 0)
            hearing.outcomes += hearing.machine.run_file(self._model, samples, hearing.machine.deployed)

    def _hear(self) -> None:
        """The same outputs need no second hearing. Nor does an earlier release that differs only slightly."""
        everyone = self._tested + self._earlier
        for position, hearing in enumerate(everyone):
            peers = [each for each in everyone[:position] if each.ran == hearing.ran and not each.vouched_by]
            gaps = [(combined(hearing.drift_from(each).values()), each) for each in peers if each.ran]
            is_earlier = position >= len(self._tested)
            for gap, peer in gaps:
                if not gap.differing or (is_earlier and gap.max_relative <= self._model.slight and not peer.departures):
                    hearing.vouched_by, hearing.is_finished = peer, True
                    if gap.differing and peer.traces:
                        hearing.follow(next(iter(peer.traces)), self._step, judging=False)
                    break
            else:
                hearing.hold([each for each in everyone if each is not hearing], self._step)
            hearing.machine.close()

    def _shrink(self) -> None:
        for hearing in self._tested + self._earlier:
            if hearing.vouched_by or not hearing.departures:
                continue
            departure = hearing.departures[0]
            self._step(f"Shrinking the case on {hearing.machine.title}", 0)
            findings = (triage(hearing.machine.harness, case, (), CAMPAIGN_EFFORT) for case in departure.cases)
            departure.finding = next(filter(None, findings), None)
            if departure.finding and self.out:
                folder = CampaignFolder(self.out)
                folder.prepare()
                folder.store_finding(departure.finding)
                departure.path = folder.path_of(departure.finding)
            hearing.machine.close()

    def _step(self, doing: str, share: float) -> None:
        if time.monotonic() - self._began > self.seconds:
            raise _OutOfTime
        self.progress(doing, share)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """A signal also ends the wait for a worker. Without one, the limit is looked at between steps."""

    def ring(*_: object) -> None:
        raise _OutOfTime

    is_main = threading.current_thread() is threading.main_thread()
    if not hasattr(signal, "setitimer") or not is_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    before = signal.signal(signal.SIGALRM, ring)
    # It rings again, since Python drops an exception that is raised in a finaliser or a hook of fork.
    signal.setitimer(signal.ITIMER_REAL, seconds, 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
