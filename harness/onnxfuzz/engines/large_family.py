"""Valid calls at real sizes, and calls whose output passes 2**31 elements."""

from functools import cached_property

from hypothesis_onnx.case import Case, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.huge_outputs import draw_huge_call, huge_operators
from hypothesis_onnx.generation.large import deliver_large, draw_large_call, weighted_operators
from onnxfuzz.engines.family import Drawn, Family
from onnxfuzz.harness import LARGE_CASES

_COST = 40


class LargeFamily(Family):
    name, share = LARGE_CASES, 0.1

    @cached_property
    def _weighted(self) -> list[str]:
        return weighted_operators(self.operators, self.catalogue)

    @property
    def has_cases(self) -> bool:
        return any(map(self.catalogue.variants, self.operators))

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        return self._of(choices.choice(self._weighted), choices)

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        operator = case.operators[0]
        return self._of(operator, choices) if operator in self._weighted else self.draw(choices, choices)

    def could_give(self, case: Case) -> bool:
        return len(case.nodes) == 1 and super().could_give(case)

    def _of(self, operator: str, choices: Choices) -> list[Drawn]:
        if not (drawn := draw_large_call(choices, operator, self.catalogue)):
            return []
        call, variant = drawn
        return [Drawn(deliver_large(choices, call), True, variant.kernel, _COST)]


class HugeOutputFamily(Family):
    name, share = "huge outputs", 0.05

    @cached_property
    def _huge(self) -> list[str]:
        return [each for each in huge_operators(self.scope.memory) if each in self.operators]

    @property
    def has_cases(self) -> bool:
        return bool(self._huge)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        call = draw_huge_call(choices, choices.choice(self._huge), self.catalogue)
        return [Drawn(call.to_case(["undeclared"] * len(call.inputs), Settings()), True, cost=_COST)]

    def could_give(self, case: Case) -> bool:
        return False
