"""From a tape of choices to a family of cases.

Drawing a call and loading a model cost more than mutating one and running it again. So a drawn call comes with
mutants that are delivered as it is, and often share its session.
"""

from itertools import chain
from random import Random
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.generation import draw_deliveries, draw_settings, draw_variant_call
from hypothesis_onnx.mutations import mutate
from hypothesis_onnx.schema import NO_KERNEL, Catalogue

# Two bytes a choice. A strategy that needs more goes on with seeded random ones.
TAPE_CHOICES = 96
MUTANTS = 3


class Drawn(NamedTuple):
    case: Case
    tape: bytes  # gives this case or the one that it is a mutant of; empty for a mutant of a stored case
    meant_valid: bool = False
    kernel: int = NO_KERNEL


def tape_choices(tape: bytes, rest: Random) -> Choices:
    fractions = (np.frombuffer(tape, ">u2", len(tape) // 2) / 65536).tolist()
    return Choices(chain(fractions, iter(rest.random, None)).__next__)


def operator_family(operator: str, tape: bytes, rest: Random, catalogue: Catalogue) -> list[Drawn]:
    choices, free = tape_choices(tape, rest), Choices(rest.random)
    variant = choices.choice(catalogue.variants(operator))
    call = draw_variant_call(choices, variant)
    # One spare, for a mutant that gains an input.
    deliveries, settings = draw_deliveries(choices, len(call.inputs) + 1), draw_settings(choices)
    family = [Drawn(call.to_case(deliveries, settings), tape, True, variant.kernel)]
    for _ in range(MUTANTS):
        mutant = mutate(free, call)
        ways = deliveries + deliveries[-1:] * (len(mutant.inputs) - len(deliveries))
        family.append(Drawn(mutant.to_case(ways, settings), tape, False, variant.kernel))
    return family


def mutants_of(case: Case, rest: Random, catalogue: Catalogue) -> list[Drawn]:
    """Neighbours of a concrete one-node case, which may itself be a mutant."""
    node, free = case.nodes[0], Choices(rest.random)
    call = call_of(node, case.values, case.opsets, catalogue)
    call.scope = {name: value for name, value in case.values.items() if name not in node.inputs}
    declared = {port.name: port.type for port in case.outputs}
    call.output_types = tuple(declared.get(name) for name in node.outputs)
    deliveries = [case.delivery.get(name, "undeclared") for name in node.inputs]
    family = []
    for _ in range(MUTANTS + 1):
        mutant = mutate(free, call)
        ways = deliveries + ["undeclared"] * (len(mutant.inputs) - len(deliveries))
        family.append(Drawn(mutant.to_case(ways, case.settings), b""))  # type: ignore[arg-type]
    return family


def neighbour(tape: bytes, rest: Random, kept: float) -> bytes:
    """A full tape that shares about this part of its choices with another."""
    fresh = np.frombuffer(rest.randbytes(2 * TAPE_CHOICES), np.uint16).copy()
    given = np.frombuffer(tape, np.uint16, min(len(tape) // 2, TAPE_CHOICES))
    np.copyto(fresh[: len(given)], given, where=np.frombuffer(rest.randbytes(len(given)), np.uint8) < kept * 256)
    return fresh.tobytes()
