"""Valid cases for the code that a runtime chooses by the processor."""

from collections.abc import Sequence
from functools import cached_property

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import deliver, draw_variant_call
from hypothesis_onnx.generation.large import deliver_large, draw_large_call
from onnxfuzz.engines.family import Drawn, Family, Scope
from onnxfuzz.harness import GRAPHS
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.targets.cpus import NATIVE, OTHER_CPUS, has_own_code, is_emulated

# A vector kernel has a main loop that only longer rows reach.
_LARGE_CHANCE, _LARGE_COST = 0.015, 40


class CpuFamily(Family):
    name, share, runs_last = OTHER_CPUS, 0.08, True

    @cached_property
    def _with_own_code(self) -> list[str]:
        return [each for each in self.operators if has_own_code(each) and self.catalogue.variants(each)]

    @property
    def has_cases(self) -> bool:
        return bool(self.scope.lower_cpus and self._with_own_code)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        return self._of(choices.choice(self._with_own_code), choices, choices.choice(self.scope.lower_cpus))

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        operator, cpu = case.operators[0], case.settings.cpu
        is_own = operator in self._with_own_code and cpu in self.scope.lower_cpus
        return self._of(operator, choices, cpu) if is_own else self.draw(choices, choices)

    def could_give(self, case: Case) -> bool:
        return len(case.nodes) == 1 and super().could_give(case)

    def _of(self, operator: str, choices: Choices, cpu: str) -> list[Drawn]:
        if choices.chance(_LARGE_CHANCE) and (large := draw_large_call(choices, operator, self.catalogue)):
            return [Drawn(on_cpu(deliver_large(choices, large[0]), cpu), True, large[1].kernel, _LARGE_COST)]
        variant = choices.choice(self.catalogue.variants(operator))
        return [Drawn(on_cpu(deliver(choices, draw_variant_call(choices, variant)), cpu), True, variant.kernel)]


def on_one_of(cpus: Sequence[str], family: list[Drawn], choices: Choices) -> list[Drawn]:
    """A case and its mutants stay together, since they share a session.

    Mutants mostly meet checks that every processor shares, so they are not worth emulating.
    """
    cpu = choices.choice(cpus) if cpus[1:] else cpus[0]
    if is_emulated(cpu):
        family = [each for each in family if each.meant_valid] or family
    return [each._replace(case=on_cpu(each.case, cpu)) for each in family]


def cpus_for(target: str, scope: Scope) -> tuple[str, ...]:
    """Where a target's cases run. Emulation is slow, so unasked it gets only graphs and code of the processor's own."""
    is_worth_emulating = (
        bool(scope.operators or scope.families or scope.model) or target == GRAPHS or has_own_code(target, on_arm=True)
    )
    return tuple(cpu for cpu in scope.cpus or (NATIVE,) if is_worth_emulating or not is_emulated(cpu))
