"""Draw cases from a model that has been run once to learn every value in it."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Node, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import draw_deliveries, draw_settings
from hypothesis_onnx.generation.graphs.composing import refilled, vary
from hypothesis_onnx.generation.graphs.exported import without_constant_nodes
from hypothesis_onnx.generation.graphs.parts import excerpt, exposed
from hypothesis_onnx.model_file import file_of, from_file, plain
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.models.inputs import ModelInputs
from onnxfuzz.models.scaling import scaled_down
from onnxfuzz.runtime.encoded import folder_for_copies
from onnxfuzz.runtime.outcome import Unread
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.model_files import USUAL_SETTINGS, ModelReader
from onnxfuzz.targets import refusals

_TRACE_MEMORY, _TRACE_LIMITS = 4 << 30, PATIENT._replace(seconds=60, thorough=False)
_LEVELS = ("all", "all", "all", "all", "extended", "basic")
_SCALED_EXTENTS = (8, 17, 16, 5, 33)
_FULL_SIZE_CHANCE, _LARGEST_FULL_SIZE = 0.01, 1 << 20
_LARGEST_PIECE = 1 << 21
_INPUTS_PER_SHAPE = 4
_OWN_BYTES_CHANCE = 0.25


class ModelSource:
    def __init__(self, path: Path, runtime: Runtime) -> None:
        with closing(ModelReader()) as reader:
            model = reader.read_model(path)
        folder_for_copies()
        self._catalogue = runtime.catalogue
        self._inputs = ModelInputs(model._replace(cases=[without_constant_nodes(plain(each)) for each in model.cases]))
        self._given, self._is_described = model.cases[0], model.is_described
        self._case, self._known = self._trace(path, runtime)
        # What a campaign must judge before anything else: the file's own bytes, as its users run them.
        given = model.cases if model.has_inputs else [self._as_file(self._case)]
        self.as_given = [replace(case, settings=USUAL_SETTINGS) for case in given]
        self._neighbours = _neighbours(self._case.nodes)
        self._calls: dict[str, list[Case]] = {}
        for node in {self._likeness(node): node for node in self._case.nodes}.values():
            if node.operator in self._catalogue.kernels and (call := excerpt(self._case, (node,), self._known)):
                self._calls.setdefault(node.operator, []).append(call)
        self._scaled = cache(self._scale)

    @property
    def operators(self) -> list[str]:
        return sorted(self._calls)

    @property
    def has_pieces(self) -> bool:
        return bool(self._known) and any(self._neighbours)

    def _trace(self, path: Path, runtime: Runtime) -> tuple[Case, dict[str, Any]]:
        """Inputs that the model runs on, and its values. A model that kills the runtime is left to be a finding."""
        refusal = None
        with Harness(runtime, memory=_TRACE_MEMORY) as harness:
            for case in self._inputs.likely_valid():
                whole = exposed(case) if self._is_described else self._as_file(case)
                outcome = harness.outcome(whole, _TRACE_LIMITS)
                if not outcome.refusal:
                    values = zip(whole.outputs, outcome.outputs or ())
                    return case, {port.name: value for port, value in values if type(value) is not Unread}
                refusal = refusal or outcome.refusal
                if not outcome.refusal.at_run and refusals.is_unsupported(outcome.refusal):
                    break
        assert refusal
        hint = f" Put inputs that it takes in {path.stem}.inputs.npz beside it." if refusal.at_run else ""
        raise OnnxfuzzError(f"{runtime.title} cannot run {path}: {refusals.plain(refusal)[:300]}{hint}")

    def _as_file(self, case: Case) -> Case:
        """The model's own bytes, on the inputs and with the settings of a case of the whole model."""
        file = file_of(self._given)
        assert file
        fed = replace(self._given, values=self._given.values | case.feeds, settings=case.settings)
        return from_file(fed, file)

    def _likeness(self, node: Node) -> object:
        """What is the same for the calls of a model's repeated layers."""
        values = (self._case.values.get(name, self._known.get(name)) for name in node.inputs)
        tensors = tuple((each.dtype, each.shape) for each in values if isinstance(each, np.ndarray))
        return node.operator, repr(node.attrs), tensors

    def _scale(self, operator: str, index: int, extent: int) -> Case:
        return scaled_down(self._calls[operator][index], extent, self._catalogue)

    def call(self, choices: Choices, operator: str) -> Case:
        """One of the model's calls of an operator, with other data, and mostly at a smaller size."""
        index = choices.integer(0, len(self._calls[operator]) - 1)
        case = self._calls[operator][index]
        if case.elements > _LARGEST_FULL_SIZE or not choices.chance(_FULL_SIZE_CHANCE):
            case = self._scaled(operator, index, choices.choice(_SCALED_EXTENTS))
        case = refilled(choices, case, extremes=choices.chance(0.3)) or case
        if choices.chance(0.3) and all(isinstance(value, np.ndarray) for value in case.values.values()):
            case = replace(case, delivery=dict(zip(case.values, draw_deliveries(choices, len(case.values)))))
        return replace(case, settings=draw_settings(choices))

    def piece(self, choices: Choices) -> Case:
        """Up to twelve connected nodes, with the model's own weights and the values that reach them."""
        start = choices.choice([at for at, others in enumerate(self._neighbours) if others])
        chosen, piece = {start}, None
        for _ in range(choices.integer(1, 11)):
            frontier = sorted({other for at in chosen for other in self._neighbours[at]} - chosen)
            chosen.update([choices.choice(frontier)] if frontier else [])
            larger = excerpt(self._case, [self._case.nodes[at] for at in sorted(chosen)], self._known)
            if piece and larger and larger.elements > _LARGEST_PIECE:
                break
            piece = larger or piece
        return vary(choices, piece) if piece else self.whole(choices)[0]

    def whole(self, choices: Choices) -> list[Case]:
        """The model on several inputs of one shape, which share a session."""
        shapes = self._inputs.draw_shapes(choices, self._case)
        settings = Settings(choices.choice(_LEVELS), arena=choices.chance(0.3))
        cases = [replace(self._inputs.draw(choices, shapes), settings=settings) for _ in range(_INPUTS_PER_SHAPE)]
        is_converted = self._is_described and not choices.chance(_OWN_BYTES_CHANCE)
        return cases if is_converted else list(map(self._as_file, cases))


def _neighbours(nodes: tuple[Node, ...]) -> list[list[int]]:
    """For each node, the positions of those that it reads or that read it."""
    maker = {name: position for position, node in enumerate(nodes) for name in node.outputs if name}
    linked = defaultdict(set)
    for position, node in enumerate(nodes):
        for other in (maker[name] for name in node.reads if name in maker):
            linked[position].add(other)
            linked[other].add(position)
    return [sorted(linked[position]) for position in range(len(nodes))]
