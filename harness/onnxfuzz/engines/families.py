"""From a target and a tape of choices to a family of cases.

Drawing a call and loading a model cost more than mutating one and running it again. So a drawn call comes with
mutants that are delivered as it is, and often share its session.
"""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.generation.calls import draw_deliveries, draw_settings, draw_variant_call, mutant_cases
from hypothesis_onnx.generation.graphs.composing import draw_graph, refilled, regrow
from hypothesis_onnx.generation.huge_outputs import draw_huge_call, huge_operators
from hypothesis_onnx.schemas.catalogue import NO_KERNEL, Catalogue
from onnxfuzz.engines.tapes import tape_choices
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS
from onnxfuzz.models.source import ModelSource
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime

_RERUNS = 2
HUGE_OUTPUTS = "huge outputs"
WHOLE_MODEL = f"{GRAPHS} of the whole model"


@dataclass(frozen=True)
class Scope:
    """What the user asked to fuzz."""

    operators: tuple[str, ...] = ()  # all, if empty
    graphs: bool = False
    model: Path | None = None
    memory: int = 0  # the cap, which may allow outputs past 2**31 elements


class Drawn(NamedTuple):
    case: Case
    meant_valid: bool = False
    kernel: int = NO_KERNEL


class Families:
    """A target is what a campaign shares its time among, such as one operator."""

    def __init__(self, scope: Scope, catalogue: Catalogue, runtime: Runtime | None = None) -> None:
        """A model is first run on `runtime`, by default the installed one."""
        self.scope, self.catalogue = scope, catalogue
        self._model = ModelSource(scope.model, runtime or resolve_runtime()) if scope.model else None
        # Each target's share of the time. The first targets run first.
        self.shares = self._draw_up_shares()
        # What to run before anything is drawn: a user's model as its file has it.
        self.first_cases: list[Case] = self._model.as_given if self._model and WHOLE_MODEL in self.shares else []
        self._huge = [each for each in huge_operators(scope.memory) if each in self.shares and not scope.model]
        if self._huge:
            self.shares[HUGE_OUTPUTS] = max(0.05 * len(self.shares), 1.0)

    def _draw_up_shares(self) -> dict[str, float]:
        scope, model = self.scope, self._model
        operators = list(scope.operators) or self.catalogue.operators
        of_graphs = {GRAPHS: 0.3}
        if model:
            operators = [each for each in model.operators if each in operators]
            if scope.operators and not operators:
                raise OnnxfuzzError(f"{scope.model} does not use {' or '.join(scope.operators)}.")
            of_graphs = {WHOLE_MODEL: 0.4, GRAPHS: 0.25} if model.has_pieces else {WHOLE_MODEL: 0.4}
        if scope.graphs or not operators:
            return of_graphs
        total = len(operators) / (1 - sum(of_graphs.values()))
        shares = {} if scope.operators else {target: part * total for target, part in of_graphs.items()}
        return shares | dict.fromkeys(operators, 1.0)

    def target_of(self, case: Case) -> str | None:
        """The target that could have given a stored case, if any."""
        if len(case.nodes) == 1 and case.operators[0] in self.shares:
            return case.operators[0]
        wanted = self.scope.operators
        return GRAPHS if GRAPHS in self.shares and (not wanted or set(wanted) & set(case.operators)) else None

    def from_tape(self, target: str, tape: bytes, rng: Random) -> list[Drawn]:
        return self.from_choices(target, tape_choices(tape, rng), Choices(rng.random))

    def from_choices(self, target: str, choices: Choices, further: Choices) -> list[Drawn]:
        """`choices` make the first case, and `further` its mutants or reruns."""
        if self._model:
            return self._from_model(self._model, target, choices, further)
        if target == GRAPHS:
            return with_reruns(draw_graph(choices, self.catalogue, self.scope.operators), further)
        if target == HUGE_OUTPUTS:
            call = draw_huge_call(choices, choices.choice(self._huge), self.catalogue)
            return [Drawn(call.to_case(["undeclared"] * len(call.inputs), Settings()), True)]
        variant = choices.choice(self.catalogue.variants(target))
        call = draw_variant_call(choices, variant)
        # One to spare, for a mutant that gains an input.
        deliveries, settings = draw_deliveries(choices, len(call.inputs) + 1), draw_settings(choices)
        drawn = Drawn(call.to_case(deliveries, settings), True, variant.kernel)
        return [drawn, *_mutants(call, deliveries, settings, variant.kernel, further)]

    def _from_model(self, model: ModelSource, target: str, choices: Choices, further: Choices) -> list[Drawn]:
        if target == WHOLE_MODEL:
            return [Drawn(case) for case in model.whole(choices)]
        if target == GRAPHS:
            return with_reruns(model.piece(choices), further)
        case = model.call(choices, target)
        return [Drawn(case, True), *self._mutants_of(case, further)]

    def from_case(self, target: str, case: Case, rng: Random) -> list[Drawn]:
        """Neighbours of a concrete case, which may itself be a mutant."""
        choices = Choices(rng.random)
        if self._model and target.startswith(GRAPHS):
            return self._from_model(self._model, target, choices, choices)
        if target == GRAPHS:
            return with_reruns(regrow(choices, self.catalogue, case), choices)
        return self._mutants_of(case, choices)

    def _mutants_of(self, case: Case, choices: Choices) -> list[Drawn]:
        node = case.nodes[0]
        call = call_of(node, case.values, case.opsets, self.catalogue)
        call.scope = {name: value for name, value in case.values.items() if name not in node.inputs}
        declared = {port.name: port.type for port in case.outputs}
        call.output_types = tuple(declared.get(name) for name in node.outputs)
        deliveries = [case.delivery.get(name, "undeclared") for name in (*node.inputs, "")]
        mutants = _mutants(call, deliveries, case.settings, NO_KERNEL, choices)
        # Where outputs need declared types, a case does not know those of the outputs that it leaves out.
        typed = all(declared.values())
        return [each for each in mutants if not typed or all(port.type for port in each.case.outputs)]


def with_reruns(graph: Case, choices: Choices) -> list[Drawn]:
    """Later runs of a session follow the memory plan of its first, and meet whatever that left in its constants."""
    return [Drawn(case, True) for case in (graph, *(refilled(choices, graph) for _ in range(_RERUNS))) if case]


def _mutants(call: Call, deliveries: list[Delivery], settings: Settings, kernel: int, choices: Choices) -> list[Drawn]:
    return [Drawn(case, False, kernel) for case in mutant_cases(choices, call, deliveries, settings)]
