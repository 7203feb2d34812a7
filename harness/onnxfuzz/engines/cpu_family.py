"""Valid cases for the code that a runtime chooses by the processor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.generation.calls import deliver, draw_variant_call
from hypothesis_onnx.generation.large import deliver_large, draw_large_call
from onnxfuzz.engines.family import Drawn, Family, Scope
from onnxfuzz.harness import GRAPHS
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.targets.cpus import NATIVE, OTHER_CPUS, has_own_code, is_emulated, multiplies_bytes

# A vector kernel has a main loop that only longer rows reach.
_LARGE_CHANCE, _LARGE_COST = 0.3, 40
_BUNDLE = 64
# How often a product of bytes gets the types and values of a quantised model, and how many draws look for the types.
_LIKE_A_MODEL, _TRIES = 0.7, 8


class CpuFamily(Family):
    name, share, starts_late = OTHER_CPUS, 0.08, True

    @cached_property
    def _with_own_code(self) -> list[str]:
        """Those that multiply bytes are listed several times: they differ the most."""
        own = [each for each in self.operators if has_own_code(each) and self.catalogue.variants(each)]
        return own + 2 * list(filter(multiplies_bytes, own))

    @property
    def has_cases(self) -> bool:
        return bool(self.scope.lower_cpus and self._with_own_code)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        """Half on the commonest level and half on one other, so that a slice starts few workers."""
        commonest, *others = self.scope.lower_cpus
        cpus = (commonest, choices.choice(others or [commonest]))
        operators = [(further if index else choices).choice(self._with_own_code) for index in range(_BUNDLE)]
        return [
            drawn
            for index, operator in enumerate(operators)
            for drawn in self._of(operator, further if index else choices, cpus[index % 2], may_be_large=not index)
        ]

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        operator, cpu = case.operators[0], case.settings.cpu
        is_own = operator in self._with_own_code and cpu in self.scope.lower_cpus
        return self._of(operator, choices, cpu, may_be_large=True) if is_own else self.draw(choices, choices)

    def could_give(self, case: Case) -> bool:
        return len(case.nodes) == 1 and super().could_give(case)

    def _of(self, operator: str, choices: Choices, cpu: str, *, may_be_large: bool) -> list[Drawn]:
        if (
            may_be_large
            and choices.chance(_LARGE_CHANCE)
            and (large := draw_large_call(choices, operator, self.catalogue))
        ):
            return [Drawn(on_cpu(deliver_large(choices, large[0]), cpu), True, large[1].kernel, _LARGE_COST)]
        like_a_model = multiplies_bytes(operator) and choices.chance(_LIKE_A_MODEL)
        for _ in range(_TRIES):
            variant = choices.choice(self.catalogue.variants(operator))
            case = deliver(choices, draw_variant_call(choices, variant))
            if not like_a_model or _has_usual_types(case):
                break
        return [Drawn(on_cpu(_in_full_range(case, choices) if like_a_model else case, cpu), True, variant.kernel)]


def _byte_matrices(case: Case) -> dict[str, Array]:
    arrays = {name: each for name, each in case.values.items() if isinstance(each, np.ndarray) and each.ndim > 1}
    return {name: each for name, each in arrays.items() if each.dtype in (np.uint8, np.int8) and each.size > 1}


def _has_usual_types(case: Case) -> bool:
    """Signed weights, and data that is not."""
    signed = [name for name, each in _byte_matrices(case).items() if each.dtype == np.int8]
    return bool(signed) and case.nodes[0].inputs[0] not in signed


def _in_full_range(case: Case, choices: Choices) -> Case:
    """A quantiser spreads a tensor over all of its type's values."""
    rng = np.random.default_rng(int(choices.fraction() * 2**32))
    spread = {
        name: np.asarray(255.9 * rng.beta(0.3, 0.3, each.shape) + np.iinfo(each.dtype).min).astype(each.dtype)
        for name, each in _byte_matrices(case).items()
    }
    return replace(case, values=case.values | spread)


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
