"""Run a model unoptimised on one sample, and judge each node and each optimised stage on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case, Node
from hypothesis_onnx.generation.graphs.parts import made_by
from hypothesis_onnx.generation.graphs.staging import draws_random_numbers, large_views
from onnxfuzz.harness import PATIENT
from onnxfuzz.models.check.departure import Departure
from onnxfuzz.models.check.model import Machine, Model, Scope, Values, case_of, is_half
from onnxfuzz.models.check.nodes import Ruling, ruling_on, thinned
from onnxfuzz.models.check.stages import Doubt, StageInquiry
from onnxfuzz.models.check.walk import Walk, is_feedable
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.store.outline import Sample

# Of the values that one run brings back, going by the largest value of late.
_RETURNED_BYTES, _FIRST_GUESS = 32 << 20, 2 << 20
_LIMITS = PATIENT._replace(seconds=60, thorough=False)
MOST_DEPARTURES = 5
_ENDINGS = (*FATAL, Verdict.HANG, Verdict.REFUSED_VALID)


class Layer(NamedTuple):
    name: str
    operator: str
    work: int  # the elements that it read and wrote
    error: float  # against its reference
    unjudged: str  # why
    elements: Any  # a sample of its first output


@dataclass
class Trace:
    sample: Sample
    layers: dict[str, Layer] = field(default_factory=dict)  # by first output, in the order in which they ran
    departures: list[Departure] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    stages: int = 0
    outputs: Values | None = None  # once the end is reached
    stopped: str = ""  # why it was not, if no departure says so

    @property
    def work(self) -> int:
        return sum(layer.work for layer in self.layers.values())


class Tracer:
    def __init__(self, model: Model, machine: Machine, trace: Trace, *, judging: bool) -> None:
        self._model, self._machine, self._trace, self._judging = model, machine, trace, judging
        self._walk = Walk(model, machine, trace.sample)
        self._largest = max([_FIRST_GUESS, *(getattr(each, "nbytes", 0) for each in trace.sample.feeds.values())])
        self._by_operator: dict[str, Departure] = {}

    def run(self, progress: Callable[[float], None]) -> None:
        walk, trace = self._walk, self._trace
        for end in walk.stage_ends():
            start, scope = walk.position, walk.scope
            while walk.position < end:
                progress(walk.position / len(walk.schedule.main))
                if not self._advance(min(end, walk.position + max(1, _RETURNED_BYTES // (self._largest + 1)))):
                    return
            # After a departure the answer stands, and an inquiry is slow.
            if self._judging and not trace.departures:
                self._judge_stage(StageInquiry(walk, start, scope))
        trace.outputs = walk.outputs

    def _advance(self, end: int) -> bool:
        walk = self._walk
        while True:
            nodes = walk.schedule.nodes(walk.position, end)
            views = large_views(nodes, walk.scope, walk.scope.constants)
            views = {name: view for name, view in views.items() if name not in self._model.outputs}
            names = [name for name in made_by(nodes) if name not in views]
            values = walk.run(walk.case(walk.position, end, walk.scope, self._machine.plain, names))[0]
            values = self._one_by_one(nodes) if values is None else views | values
            if values is None:
                return False
            if walk.can_stop_at(end, values):
                break
            end = walk.further(end)
        known = walk.scope.plus(values)
        halves = {name for name, each in values.items() if isinstance(each, np.ndarray) and is_half(each.dtype)}
        for node in nodes:
            if views.keys().isdisjoint(node.outputs):
                self._note(node, known, reads_rounded=not halves.isdisjoint(node.reads))
        self._largest = max([self._largest // 2, *(getattr(values[name], "nbytes", 0) for name in names)])
        walk.advance(end, values)
        return True

    def _alone(self, node: Node, known: Scope) -> Case:
        return case_of(self._model, [node], known, made_by([node]), self._machine.plain)

    def _one_by_one(self, nodes: list[Node]) -> Values | None:
        """Find the node at which a run ends, and whether the runtime or the model's inputs are at fault."""
        values: Values = {}
        for node in nodes:
            case = self._alone(node, self._walk.scope.plus(values))
            where = f"{self._model.name_of(node)} ({node.operator})"
            if not all(map(is_feedable, case.values.values())):
                self._trace.stopped = f"a run ends at or after {where}, whose input cannot be fed to it alone"
                return None
            returned, outcome = self._walk.run(case)
            if returned is None:
                harness = self._machine.harness
                trial = harness.examine(case, _LIMITS)
                if trial.verdict in _ENDINGS and trial.expectation.kind != "invalid" and not trial.judgement.doubtful:
                    self._add(Departure.of(trial, self._model, [node]))
                else:
                    seen = Trial(case, trial.expectation, outcome, trial.judgement)
                    self._trace.stopped = f"{where} does not take the values that reach it: {seen.happened}"
                return None
            values |= returned
        return values

    def _note(self, node: Node, known: Scope, *, reads_rounded: bool) -> None:
        """A runtime may keep float32 between float16 nodes, so that a node got more digits than were returned."""
        names = made_by([node])
        if not names or names[0] in self._trace.layers:
            return
        case, outputs = self._alone(node, known), [known[name] for name in names]
        if not self._judging or draws_random_numbers(node.op_type, node.inputs):
            ruling = Ruling()
        elif not all(map(is_feedable, case.values.values())):
            ruling = Ruling(unjudged="an input is over 1 GB, or is a sequence that cannot be read back")
        else:
            ruling = ruling_on(case, outputs, self._machine, self._model.slight)
            if ruling.suspect and reads_rounded and (alone := self._walk.run(case)[0]):
                ruling = ruling_on(case, list(alone.values()), self._machine, self._model.slight)
        if ruling.gain:
            self._note_gain(node, ruling.gain)
        unjudged = self._tried(node, case, ruling.suspect) if ruling.suspect else ruling.unjudged
        values = (*case.values.values(), *outputs)
        work = sum(int(np.prod(each.shape)) for each in values if hasattr(each, "shape"))
        name = self._model.name_of(node)
        self._trace.layers[names[0]] = Layer(name, node.operator, work, ruling.error, unjudged, thinned(outputs[0]))

    def _note_gain(self, node: Node, gain: float) -> None:
        if earlier := self._by_operator.get(node.operator):
            earlier.alike += 1
            return
        expected = "errors of both signs, as rounding gives"
        happened = f"its values are {abs(gain):.1%} too {'large' if gain > 0 else 'small'} throughout"
        departure = Departure(Verdict.WRONG_RESULT, expected, happened, [self._model.name_of(node)], [node.operator])
        self._add(self._by_operator.setdefault(node.operator, departure))

    def _tried(self, node: Node, case: Case, suspect: Trial) -> str:
        """Returns why a node stays unjudged, if it does."""
        if earlier := self._by_operator.get(node.operator):
            earlier.alike += 1
            return ""
        trial = self._machine.harness.rejudged(suspect, suspect.outcome, _LIMITS)
        if trial.judgement.doubtful:
            return "runtime and reference differ on a point that the spec does not settle"
        if trial.judgement.is_finding:
            self._by_operator[node.operator] = Departure.of(
                trial, self._model, [node], *[case] * (trial.case is not case)
            )
            self._add(self._by_operator[node.operator])
        return "its rounding has no bound" * (trial.verdict == Verdict.UNCHECKED)

    def _judge_stage(self, inquiry: StageInquiry) -> None:
        self._trace.stages += 1
        found = inquiry.explanation() if inquiry.departs() else None
        if isinstance(found, Departure):
            self._add(found)
        elif found:
            self._trace.doubts.append(found)

    def _add(self, departure: Departure) -> None:
        departure.sample = self._trace.sample.title
        if len(self._trace.departures) < MOST_DEPARTURES:
            self._trace.departures.append(departure)
