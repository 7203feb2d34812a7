"""Valid models in sessions as people use them: with the default options, config entries, and a program of steps."""

from dataclasses import replace
from functools import cached_property

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Delivery, Settings
from hypothesis_onnx.declaration import shared_buffers_of
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import draw_call, mutant_cases
from hypothesis_onnx.generation.graphs.composing import draw_graph, draw_graph_from
from hypothesis_onnx.generation.large import draw_large_call, weighted_operators
from hypothesis_onnx.generation.programs import draw_program, with_epilogue, with_free_shapes, with_given_output
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.engines.family import Drawn, Family, Scope
from onnxfuzz.engines.graph_family import with_config
from onnxfuzz.oracle.answers import SESSIONS
from onnxfuzz.runtime.encoded import folder_for_copies
from onnxfuzz.runtime.steps import can_be_programmed
from onnxfuzz.targets.session_config import ENTRIES

_LEVELS = ("all",) * 7 + ("extended", "basic", "none")
# With one thread and no arena, the runtime's own buffers get guards.
_THREADS = (1, 2, 1, 4, 2)
_COST, _COST_OF_LARGE = 1, 40
_ATTEMPTS, _ATTEMPTS_TO_SUIT = 8, 40


class SessionFamily(Family):
    # A defect of sessions may show with any operator, so it would fail a campaign that asks about one.
    name, share, joins_chosen_operators = SESSIONS, 0.08, False

    def __init__(self, scope: Scope, catalogue: Catalogue) -> None:
        super().__init__(scope, catalogue)
        folder_for_copies()

    @cached_property
    def _weighted(self) -> list[str]:
        """Kernels that pack weights or keep state weigh the most."""
        return weighted_operators([each for each in self.operators if not shared_buffers_of(each)], self.catalogue)

    @cached_property
    def _kernel_choices(self) -> list[tuple[str, str]]:
        """Each entry that chooses a kernel for real sizes, with an operator that it matters to."""
        return [
            (key, operator)
            for key, entry in ENTRIES.items()
            if key.startswith(("mlas.", "ep.cpu."))
            for operator in dict.fromkeys(self._weighted)
            if operator.rpartition("::")[2] in entry.operators
            for _ in range(round(20 * entry.chance))
        ]

    @property
    def has_cases(self) -> bool:
        return any(self.catalogue.variants(each) and not shared_buffers_of(each) for each in self.operators)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        for _ in range(_ATTEMPTS):
            pick, mutants = choices.fraction(), list[Case]()
            case: Case | None
            if pick < 0.55:
                case = draw_graph(choices, self.catalogue, self.scope.operators)
            elif pick < 0.94:
                case, mutants = self._one_node(choices)
            else:
                case = self._of_real_size(choices)
            if case and can_be_programmed(case):
                return [
                    Drawn(self._in_session(choices, case, mutants), True, cost=_COST if pick < 0.94 else _COST_OF_LARGE)
                ]
        return []

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        return [Drawn(replace(case, program=draw_program(choices, case, self.catalogue)), True)]

    def _one_node(self, choices: Choices) -> tuple[Case, list[Case]]:
        call = draw_call(choices, choices.choice(self._weighted), self.catalogue)
        deliveries = _deliveries(choices, call)
        # Only an undeclared shape lets a mutant get as far as the kernel.
        mutants = mutant_cases(choices, call, deliveries, Settings()) if deliveries[0] == "undeclared" else []
        return call.to_case(deliveries, Settings()), mutants

    def _of_real_size(self, choices: Choices) -> Case | None:
        """Many kernels that an entry chooses take only whole blocks of weights."""
        is_chosen = self._kernel_choices and choices.chance(0.6)
        key, operator = choices.choice(self._kernel_choices) if is_chosen else ("", choices.choice(self._weighted))
        drawn = (draw_large_call(choices, operator, self.catalogue) for _ in range(_ATTEMPTS_TO_SUIT))
        call = next((each[0] for each in drawn if each and (not key or ENTRIES[key].suits(each[0].attrs))), None)
        if call is None:
            return None
        case = call.to_case(_deliveries(choices, call, weights=0.9), Settings())
        if choices.chance(0.6):
            case = with_epilogue(choices, case, self.catalogue)
        elif choices.chance(0.2):
            case = draw_graph_from(choices, call) or case
        return replace(case, settings=Settings(config=((key, choices.choice(ENTRIES[key].values)),) if key else ()))

    def _in_session(self, choices: Choices, case: Case, mutants: list[Case]) -> Case:
        threads = choices.choice(_THREADS)
        settings = case.settings._replace(
            optimization=choices.choice(_LEVELS),
            threads=threads,
            arena=not choices.chance(0.2),
            prepack=not choices.chance(0.04),
            parallel=threads > 1 and len(case.nodes) > 1 and choices.chance(0.3),
        )
        case = with_config(choices, replace(case, settings=settings))
        if not mutants and choices.chance(0.45):
            case = with_free_shapes(choices, case)
        if choices.chance(0.08):
            case = with_given_output(choices, case)
        return replace(case, program=draw_program(choices, case, self.catalogue, mutants))


def _deliveries(choices: Choices, call: Call, weights: float = 0.6) -> list[Delivery]:
    """`weights` is the chance that all inputs but the first are constants."""
    fed: Delivery = choices.choice(("declared", "undeclared"))
    return [fed, *["constant" if choices.chance(weights) else fed] * len(call.inputs)]
