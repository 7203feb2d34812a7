"""Go through a model stage by stage, so that no process holds more than a stage's weights and values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Node, Sequence, Settings
from hypothesis_onnx.dtypes import FLOATS, epsilon
from hypothesis_onnx.generation.graphs.parts import branch_taken
from hypothesis_onnx.generation.graphs.staging import Schedule, constant_of, has_large_branch, in_place_of
from onnxfuzz.models.check.model import Machine, Model, Scope, Values, case_of
from onnxfuzz.runtime.outcome import Outcome, Unread
from onnxfuzz.store.outline import Sample

_STAGE_NODES, _STAGE_BYTES = 200, 24 << 20
_JITTER_ULPS, _JITTER_ULPS_IN_HALF = 8, 0.5
# A shorter tensor may hold sizes or scales.
_SHORTEST_JITTERED = 16


class Walk:
    """`position` counts the main nodes of `schedule` that have run, and `scope` holds what the others still need."""

    def __init__(self, model: Model, machine: Machine, sample: Sample) -> None:
        self.model, self.machine = model, machine
        constants = model.graph.constants
        self.scope = Scope({**constants, **sample.feeds}, set(constants) - set(sample.feeds))
        self.position = 0
        self._plan(model.graph.nodes)

    def stage_ends(self) -> Iterator[int]:
        """The caller advances to each end, or past it."""
        while self.position < len(self.schedule.main):
            node = self.schedule.main[self.position]
            if has_large_branch(node) and (body := branch_taken(node, self.scope)):
                self._add_constants(body.constants)
                rest = self.schedule.nodes(self.position, len(self.schedule.main))
                self._plan(each for one in rest for each in (in_place_of(node, body) if one is node else (one,)))
                continue
            yield self.schedule.stage_end(self.position, self.scope, _STAGE_NODES, _STAGE_BYTES)
            self.model.weights.release()

    def case(self, start: int, end: int, scope: Scope, settings: Settings, outputs: list[str] | None = None) -> Case:
        names = self.schedule.results(start, end) if outputs is None else outputs
        return case_of(self.model, self.schedule.nodes(start, end), scope, names, settings)

    def run(self, case: Case) -> tuple[Values | None, Outcome]:
        outcome = self.machine.run(self.model, case) if case.outputs else Outcome([])
        if outcome.outputs is None:
            return None, outcome
        return {port.name: _as_value(value) for port, value in zip(case.outputs, outcome.outputs)}, outcome

    def can_stop_at(self, end: int, values: Values) -> bool:
        """Whether each value that later nodes need can be fed to them."""
        names = self.schedule.results(self.position, end)
        return end == len(self.schedule.main) or all(is_feedable(values[name]) for name in names)

    def further(self, end: int) -> int:
        return min(len(self.schedule.main), end + max(1, (end - self.position) // 2))

    def advance(self, end: int, values: Values) -> None:
        made = {name: values[name] for name in self.schedule.results(self.position, end)}
        self.scope, self.position = self.scope.plus(made), end
        for name in [name for name in self.scope if not self.schedule.is_needed(name, end)]:
            del self.scope[name]

    @property
    def outputs(self) -> Values:
        return {name: self.scope[name] for name in self.model.outputs if name in self.scope}

    def _plan(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        self._add_constants({node.outputs[0]: constant_of(node) for node in nodes if constant_of(node) is not None})
        computing = (node for node in nodes if constant_of(node) is None)
        self.schedule, self.position = Schedule(computing, self.scope.constants, self.model.outputs), 0

    def _add_constants(self, constants: Mapping[str, Any]) -> None:
        self.scope.update(constants)
        self.scope.constants.update(constants)


def rounded_otherwise(model: Model, machine: Machine, sample: Sample, seed: int) -> Values | None:
    """Outputs that rounding alone can lead to: each stage runs optimised, on values that were moved by a few ulps."""
    walk, random = Walk(model, machine, sample), np.random.default_rng(seed)
    for end in walk.stage_ends():
        scope = jittered(walk.scope, random)
        while True:
            values, _ = walk.run(walk.case(walk.position, end, scope, machine.deployed))
            if values is None:
                return None
            if walk.can_stop_at(end, values):
                break
            end = walk.further(end)
        walk.advance(end, values)
    return walk.outputs


def jittered(scope: Scope, random: np.random.Generator) -> Scope:
    """Whole numbers stay as they are, since masks and counts are exact."""
    moved = {}
    for name, value in scope.items():
        is_float = isinstance(value, np.ndarray) and value.dtype in FLOATS and value.itemsize > 1
        if is_float and value.size >= _SHORTEST_JITTERED and not scope.is_constant(name):
            step = epsilon(value.dtype) * (_JITTER_ULPS if value.itemsize > 2 else _JITTER_ULPS_IN_HALF)
            noise = value * (step * random.standard_normal(value.shape, np.float32))
            moved[name] = np.where(np.rint(value) == value, value, value + noise).astype(value.dtype)
    return scope.plus(moved)


def is_feedable(value: Any) -> bool:
    return value is not None and not isinstance(value, Unread | list)


def _as_value(output: Any) -> Any:
    is_sequence = isinstance(output, list) and output and all(isinstance(each, np.ndarray) for each in output)
    return Sequence(output[0].dtype, output) if is_sequence else output
