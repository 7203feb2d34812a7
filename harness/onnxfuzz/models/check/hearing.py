"""Whether a model is right on one machine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hypothesis_onnx.case import Settings
from onnxfuzz.models.check.departure import Departure
from onnxfuzz.models.check.drift import Drift, combined, drifts
from onnxfuzz.models.check.model import Machine, Model, Values
from onnxfuzz.models.check.trace import Trace, Tracer
from onnxfuzz.models.check.walk import rounded_otherwise
from onnxfuzz.oracle.explain import happened_text
from onnxfuzz.oracle.given import differs_from_stored
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.worker.protocol import UNFEEDABLE, UNREADABLE
from onnxfuzz.store.outline import Sample
from onnxfuzz.targets import refusals
from onnxfuzz.targets.passes import pass_at_fault

Progress = Callable[[str, float], None]

# Further samples are followed node by node until the nodes have read and written this many elements.
_AFFORDABLE_WORK, _MOST_TRACES = 60_000_000, 8
# A few walks underestimate what rounding can do.
_MARGIN, _WALKS = 5, 4


@dataclass
class Hearing:
    """It is filled in as the work goes on, so that a time limit loses nothing."""

    model: Model
    machine: Machine
    samples: list[Sample]
    base: "Hearing | None" = None  # what its outputs are compared with
    outcomes: list[Outcome] = field(default_factory=list)  # of the file as it is deployed, for each sample
    traces: dict[int, Trace] = field(default_factory=dict)
    whole: list[Departure] = field(default_factory=list)  # that no node or stage accounts for
    obstacles: list[str] = field(default_factory=list)  # what keeps it from passing
    notes: list[str] = field(default_factory=list)
    from_nodes: dict[str, Drift] = field(default_factory=dict)  # of the file's outputs from those of the judged nodes
    rounding: dict[str, float] = field(default_factory=dict)  # how far it moves an output, where that was measured
    vouched_by: "Hearing | None" = None  # whose outputs are the same, so that its nodes were not judged again
    is_finished: bool = False

    @property
    def departures(self) -> list[Departure]:
        own = [each for trace in self.traces.values() for each in trace.departures] + self.whole
        return own or (self.vouched_by.departures if self.vouched_by else [])

    @property
    def ran(self) -> list[int]:
        return [at for at, outcome in enumerate(self.outcomes) if outcome.outputs is not None]

    def outputs(self, at: int) -> Values:
        return _named(self.model, self.outcomes[at]) if at < len(self.outcomes) else {}

    def drift_from(self, other: "Hearing", among: list[int] | None = None) -> dict[str, Drift]:
        every = [drifts(other.outputs(at), self.outputs(at)) for at in (self.ran if among is None else among)]
        return {
            name: combined(found)
            for name in self.model.outputs
            if (found := [one[name] for one in every if name in one])
        }

    def hold(self, others: list["Hearing"], progress: Progress) -> None:
        """`others` are those whose outputs differ from these, or may."""
        self._hear_failures(others, progress)
        if self.ran and not self.departures and not self.model.outline.undescribed:
            self._hear_values(others, progress)
        if self.model.outline.seeded and not self.machine.takes_only_bytes and self.ran and not self.departures:
            (unseeded,) = self.machine.run_file(
                self.model, [self.samples[self.ran[0]]], self.machine.deployed, self.model.path
            )
            if unseeded.outputs is None:
                self.whole.append(self._ending(unseeded, self.ran[0], ""))
        self.is_finished = True

    def follow(self, at: int, progress: Progress, *, judging: bool = True) -> Trace:
        trace = self.traces[at] = Trace(self.samples[at])
        doing = f"{'Judging' if judging else 'Following'} the nodes on {self.machine.title}, {trace.sample.title}"
        Tracer(self.model, self.machine, trace, judging=judging).run(lambda share: progress(doing, share))
        return trace

    def _hear_failures(self, others: list["Hearing"], progress: Progress) -> None:
        failed = [at for at, outcome in enumerate(self.outcomes) if outcome.outputs is None or outcome.damage]
        heard = set()
        for at in failed:
            outcome, sample = self.outcomes[at], self.samples[at]
            refusal = outcome.refusal
            runs_on = next((each.machine.title for each in others if at in each.ran), "")
            if refusal and (refusal.status in (UNFEEDABLE, UNREADABLE) or refusals.is_out_of_memory(refusal)):
                self.obstacles.append(f"{sample.title} could not be run here: {_happened(outcome)}")
            elif refusal and not refusal.at_run and refusals.lacks_schema(refusal) and not runs_on:
                self.obstacles.append(f"{_happened(outcome)} Give an operator of your own with --declare.")
                return
            elif (ending := refusal or outcome.death) and not ending.at_run:
                self.whole.append(self._ending(outcome, at, self._blame(at, lambda each: each.outputs is None)))
            elif (kind := (sample.is_given, refusal and refusals.gist(refusal))) not in heard:
                heard.add(kind)
                self._hear_failure(at, runs_on, progress)
            if self.departures:
                return

    def _hear_failure(self, at: int, runs_on: str, progress: Progress) -> None:
        outcome, sample = self.outcomes[at], self.samples[at]
        stopped = _happened(outcome)
        if not self.model.outline.undescribed:
            trace = self.follow(at, progress, judging=False)
            if trace.departures:
                return
            stopped = self.traces.pop(at).stopped
        if not stopped or (sample.is_given and (runs_on or not outcome.refusal)):
            blamed = self._blame(at, lambda each: each.outputs is None or bool(each.damage))
            self.whole.append(self._ending(outcome, at, blamed, runs_on))
        elif sample.is_given or not self.ran:
            self.obstacles.append(f"The model does not run on {sample.title}: {stopped}")
        else:
            self.notes.append(f"The model does not run on {sample.title}: {stopped}")

    def _hear_values(self, others: list["Hearing"], progress: Progress) -> None:
        """The first sample, the last step of a decoder and the sample that drifts most are always followed."""
        ran = self.ran
        needed = [ran[0], *[at for at in ran if self.samples[at].step][-1:]]
        made_up = [at for at in ran if not self.samples[at].is_given]
        for at in dict.fromkeys([*needed, *made_up[-1:], *ran]):
            is_affordable = sum(each.work for each in self.traces.values()) < _AFFORDABLE_WORK
            if at in needed or (is_affordable and len(self.traces) < _MOST_TRACES):
                self._judge(at, progress)
            if self.departures:
                return
        if rest := [at for at in ran if at not in self.traces]:
            progress(f"Running the other inputs unoptimised on {self.machine.title}", 0)
            plain = self.machine.run_file(self.model, [self.samples[at] for at in rest], self.machine.plain)
            bases = {at: [_named(self.model, outcome)] for at, outcome in zip(rest, plain)}
            for at in self.traces:
                bases[at] = [self.traces[at].outputs or {}]
            gaps = {at: self._gap(at, bases[at] + [other.outputs(at) for other in others]) for at in ran}
            worst = max(rest, key=gaps.__getitem__)
            if gaps[worst] > max(self.model.slight, 2 * max(gaps[at] for at in self.traces)):
                self._judge(worst, progress)
        for at in rest:
            if at not in self.traces and not self.departures and self._differs_from_stored(at):
                self._judge(at, progress)

    def _gap(self, at: int, bases: list[Values]) -> float:
        return combined(each for base in bases for each in drifts(base, self.outputs(at)).values()).max_relative

    def _differs_from_stored(self, at: int) -> bool:
        stored = self.samples[at].stored
        return bool(
            stored
            and differs_from_stored(stored, self.outputs(at))
            and self._gap(at, [stored.values]) > self.model.slight
        )

    def _judge(self, at: int, progress: Progress) -> None:
        trace = self.follow(at, progress)
        if trace.outputs is None:
            self.obstacles += [f"The nodes could not be followed to the end: {trace.stopped}"] * (not trace.departures)
            return
        found = drifts(trace.outputs, self.outputs(at))
        self.from_nodes = {name: each | self.from_nodes.get(name, Drift()) for name, each in found.items()}
        if trace.departures:
            return

        reach = _Reach(self, trace)
        if name := reach.unexplained(self.outputs(at)):
            blamed = self._blame(
                at, lambda each: each.outputs is None or bool(reach.unexplained(_named(self.model, each)))
            )
            expected = f"{name} as its nodes give it one by one, each of which is right"
            self.whole.append(
                Departure(
                    Verdict.WRONG_RESULT,
                    expected,
                    reach.excess(name, self.outputs(at)),
                    blamed=blamed,
                    sample=trace.sample.title,
                )
            )
        elif (
            (stored := trace.sample.stored)
            and self._differs_from_stored(at)
            and (name := reach.unexplained(stored.values))
        ):
            happened = f"{reach.excess(name, stored.values)}. Each node is right, so look at the stored file first"
            expected, title = f"{name} as stored with the inputs", trace.sample.title
            self.whole.append(Departure(Verdict.WRONG_RESULT, expected, happened, is_from_stored=True, sample=title))

    def _blame(self, at: int, fails: Callable[[Outcome], bool]) -> str:
        def fails_with(settings: Settings) -> bool:
            return fails(self.machine.run_file(self.model, [self.samples[at]], settings)[0])

        deployed = self.machine.deployed
        if fails_with(self.machine.plain) or not fails_with(deployed):
            return ""
        return pass_at_fault(lambda passes: fails_with(deployed._replace(disabled_passes=passes)))

    def _ending(self, outcome: Outcome, at: int, blamed: str, runs_on: str = "") -> Departure:
        verdict = (
            Verdict.REFUSED_VALID if outcome.refusal else Verdict.CRASH if outcome.death else Verdict.OUT_OF_BOUNDS
        )
        expected = "a result" + f", as on {runs_on}" * bool(runs_on)
        return Departure(verdict, expected, _happened(outcome), blamed=blamed, sample=self.samples[at].title)


class _Reach:
    """How far rounding moves each output of one sample. It is measured only as far as it is needed."""

    def __init__(self, hearing: Hearing, trace: Trace) -> None:
        self._hearing, self._sample, self._right = hearing, trace.sample, trace.outputs or {}
        self._reach: dict[str, Drift] = {}
        self._walks = 0

    def unexplained(self, outputs: Values) -> str:
        """The first output that lies further from the right one than rounding explains."""
        hearing, found = self._hearing, drifts(self._right, outputs)
        while (
            name := next((name for name, gap in found.items() if self._exceeds(name, gap)), "")
        ) and self._walks < _WALKS:
            self._walks += 1
            moved = rounded_otherwise(hearing.model, hearing.machine, self._sample, self._walks) or {}
            for each, gap in drifts(self._right, moved).items():
                self._reach[each] = gap | self._reach.get(each, Drift())
                hearing.rounding[each] = max(hearing.rounding.get(each, 0.0), gap.max_relative)
        return name

    def excess(self, name: str, outputs: Values) -> str:
        gap, reach = drifts(self._right, outputs)[name], self._reach.get(name, Drift())
        return gap.mismatch or f"it is off by up to {gap.max_error:.2g}, and rounding moves it by {reach.max_error:.2g}"

    def _exceeds(self, name: str, gap: Drift) -> bool:
        return gap.max_relative > max(self._hearing.model.slight, _MARGIN * self._reach.get(name, Drift()).max_relative)


def _named(model: Model, outcome: Outcome) -> dict[str, Any]:
    return dict(zip(model.outputs, outcome.outputs or ()))


def _happened(outcome: Outcome) -> str:
    return happened_text(outcome, Judgement(Verdict.UNCHECKED))
