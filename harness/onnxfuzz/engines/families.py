"""From a target and a tape of choices to cases.

Drawing a call and loading a model cost more than mutating one and running it again. So a drawn call comes with
mutants that are delivered as it is, and often share its session.
"""

from collections.abc import Sequence
from random import Random

from hypothesis_onnx import custom
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.generation.calls import draw_deliveries, draw_settings, draw_variant_call, mutant_cases
from hypothesis_onnx.generation.graphs.packing import packaged
from hypothesis_onnx.generation.mutations import with_number
from hypothesis_onnx.schemas.catalogue import NO_KERNEL, Catalogue
from onnxfuzz.engines.cpu_family import CpuFamily, cpus_for, on_one_of
from onnxfuzz.engines.family import Aim, Drawn, Family, Scope
from onnxfuzz.engines.focused_family import FocusedFamily
from onnxfuzz.engines.graph_family import GraphFamily, with_reruns
from onnxfuzz.engines.large_family import HugeOutputFamily, LargeFamily
from onnxfuzz.engines.malformed_family import MalformedFamily
from onnxfuzz.engines.session_family import SessionFamily
from onnxfuzz.engines.tapes import tape_choices
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS
from onnxfuzz.models.source import ModelSource
from onnxfuzz.runtime.encoded import folder_for_copies
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.runtime.workers import on_each

_PACKAGED_SHARE = 0.08  # of calls, which are also written as an exporter might
WHOLE_MODEL = f"{GRAPHS} of the whole model"
# Those listed first run first.
FAMILIES: tuple[type[Family], ...] = (
    GraphFamily,
    LargeFamily,
    SessionFamily,
    MalformedFamily,
    HugeOutputFamily,
    CpuFamily,
)
_EARLY_TARGETS = 60
_AROUND_A_NUMBER = (0, 0, 0, 0, 1, 1, 1, -1)


class Families:
    """A target is what a campaign shares its time among: one operator, one family, or a part of a user's model."""

    def __init__(self, scope: Scope, catalogue: Catalogue, runtime: Runtime | None = None) -> None:
        """A model is first run on `runtime`, by default the installed one."""
        if scope.model and (others := [name for name in scope.families if name != GRAPHS]):
            raise OnnxfuzzError(f"--{others[0]} makes models of its own, so it cannot be used with --model.")
        self.scope, self.catalogue = scope, catalogue
        folder_for_copies()  # for external data
        self._model = ModelSource(scope.model, runtime or resolve_runtime()) if scope.model else None
        kinds = [
            kind for kind in FAMILIES if not scope.model and _takes_part(kind, scope) and cpus_for(kind.name, scope)
        ]
        for kind in (SessionFamily, MalformedFamily) if runtime and runtime.adapter else ():
            if kind.name in scope.families:
                raise OnnxfuzzError(
                    f"--{kind.name} needs the API of ONNX Runtime, so it cannot be used with an adapter."
                )
            kinds = [each for each in kinds if each is not kind]
        self._families = {each.name: each for kind in kinds if (each := kind(scope, catalogue)).has_cases}
        # The targets that are single operators.
        self.operators = self._chosen_operators()
        # Each target's share of the time. The first targets run first.
        self.shares = self._draw_up_shares()
        if scope.aim:
            self._take_aim(scope.aim)
        if not self.shares:
            raise OnnxfuzzError(f"--{scope.families[0]} has no cases for {' or '.join(scope.operators)}.")
        # What to run before anything is drawn: a user's model as its file has it.
        self.first_cases: list[Case] = (
            on_each(self._model.as_given, scope.cpus) if self._model and WHOLE_MODEL in self.shares else []
        )

    def _take_aim(self, aim: Aim) -> None:
        for name, whole in self._families.items() if aim.focus else ():
            self._families[name] = FocusedFamily(whole, aim.focus)
            if not self._families[name].has_cases:
                del self.shares[name]
        self.shares = dict(aim.shares) or self.shares
        self.operators = [each for each in self.operators if each in self.shares]

    def _chosen_operators(self) -> list[str]:
        scope, model = self.scope, self._model
        operators = list(scope.operators) or self.catalogue.operators
        if model:
            operators = [each for each in model.operators if each in operators]
            if scope.operators and not operators:
                raise OnnxfuzzError(f"{scope.model} does not use {' or '.join(scope.operators)}.")
        return [] if scope.families else [each for each in operators if cpus_for(each, scope)]

    def _draw_up_shares(self) -> dict[str, float]:
        parts = {name: family.share for name, family in self._families.items()}
        if self._model and not (self.scope.operators and self.operators):
            parts = {WHOLE_MODEL: 0.4, GRAPHS: 0.25} if self._model.has_pieces else {WHOLE_MODEL: 0.4}
        total = len(self.operators) / (1 - sum(parts.values())) if self.operators else 1
        shares = {target: part * total for target, part in parts.items()} | dict.fromkeys(self.operators, 1.0)
        late = [name for name, family in self._families.items() if family.starts_late]
        others = [target for target in shares if target not in late]
        return {target: shares[target] for target in (*others[:_EARLY_TARGETS], *late, *others[_EARLY_TARGETS:])}

    def target_of(self, case: Case) -> str | None:
        """The target that could have given a stored case, if any."""
        if (
            case.program
            and SessionFamily.name in self._families
            and self._families[SessionFamily.name].could_give(case)
        ):
            return SessionFamily.name
        if len(case.nodes) == 1 and case.operators[0] in self.shares:
            return case.operators[0]
        families = {GRAPHS: GraphFamily(self.scope, self.catalogue)} if self._model else self._families
        return next((name for name, each in families.items() if name in self.shares and each.could_give(case)), None)

    def from_tape(self, target: str, tape: bytes, rng: Random) -> list[Drawn]:
        return self.from_choices(target, tape_choices(tape, rng), Choices(rng.random))

    def from_choices(self, target: str, choices: Choices, further: Choices) -> list[Drawn]:
        """`choices` make the first case, and `further` its mutants or reruns."""
        return self._placed(target, self._from_choices(target, choices, further), choices)

    def _placed(self, target: str, family: list[Drawn], choices: Choices) -> list[Drawn]:
        return family if target == CpuFamily.name else on_one_of(cpus_for(target, self.scope), family, choices)

    def _from_choices(self, target: str, choices: Choices, further: Choices) -> list[Drawn]:
        if self._model:
            return self._from_model(self._model, target, choices, further)
        if family := self._families.get(target):
            return family.draw(choices, further)
        variant = choices.choice(self.catalogue.variants(target))
        call = draw_variant_call(choices, variant)
        # One to spare, for a mutant that gains an input.
        deliveries, settings = draw_deliveries(choices, len(call.inputs) + 1), draw_settings(choices)
        drawn = Drawn(call.to_case(deliveries, settings), True, variant.kernel)
        cases = [drawn, *_mutants(call, deliveries, settings, variant.kernel, further)]
        # What the runtime does wrong with a function or a file is no defect of a user's own kernel.
        if further.chance(_PACKAGED_SHARE) and not custom.supplied_libraries:
            cases.append(drawn._replace(case=packaged(further, drawn.case, {})))
        return cases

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
        return self._placed(target, self._near(target, case, choices), choices)

    def with_number(self, target: str, case: Case, number: int, rng: Random) -> list[Drawn]:
        """Neighbours of a call that hold a number which the runtime compares with, or one beside it."""
        choices = Choices(rng.random)
        numbers = [number + offset for offset in _AROUND_A_NUMBER]
        return self._placed(target, self._mutants_of(case, choices, numbers), choices)

    def _near(self, target: str, case: Case, choices: Choices) -> list[Drawn]:
        if self._model and target.startswith(GRAPHS):
            return self._from_model(self._model, target, choices, choices)
        if family := self._families.get(target):
            return family.near(case, choices)
        return self._mutants_of(case, choices)

    def _mutants_of(self, case: Case, choices: Choices, numbers: Sequence[int] = ()) -> list[Drawn]:
        node = case.nodes[0]
        call = call_of(node, case.values, case.opsets, self.catalogue)
        call.scope = {name: value for name, value in case.values.items() if name not in node.inputs}
        declared = {port.name: port.type for port in case.outputs}
        call.output_types = tuple(declared.get(name) for name in node.outputs)
        deliveries = [case.delivery.get(name, "undeclared") for name in (*node.inputs, "")]
        planted = [Drawn(with_number(choices, call, each).to_case(deliveries, case.settings)) for each in numbers]
        mutants = planted or _mutants(call, deliveries, case.settings, NO_KERNEL, choices)
        # Where outputs need declared types, a case does not know those of the outputs that it leaves out.
        typed = all(declared.values())
        return [each for each in mutants if not typed or all(port.type for port in each.case.outputs)]


def _takes_part(kind: type[Family], scope: Scope) -> bool:
    return kind.name in scope.families if scope.families else kind.joins_chosen_operators or not scope.operators


def _mutants(call: Call, deliveries: list[Delivery], settings: Settings, kernel: int, choices: Choices) -> list[Drawn]:
    return [Drawn(case, False, kernel) for case in mutant_cases(choices, call, deliveries, settings)]
