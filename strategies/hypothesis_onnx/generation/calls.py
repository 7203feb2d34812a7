"""From an operator's name to cases: the variant, the call, its delivery and the session's settings."""

from collections.abc import Callable
from typing import Any

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import DELIVERIES, Case, Delivery, Settings
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import Array, element_dtype
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.schemas.catalogue import Catalogue, Variant

_OPTIMIZATIONS = ("none",) * 11 + ("basic", "basic", "extended", "all", "all")
_FED: tuple[Delivery, ...] = ("undeclared", "declared", "symbolic")
_GUARDS = ("after", "after", "after", "before")
# Where shapes and values are no part of the model, most mutants need no session of their own.
_MUTANTS, _MUTANTS_OF_UNDECLARED = 2, 7


def draw_call(choices: Choices, operator: str, catalogue: Catalogue) -> Call:
    """A call that is meant to be valid."""
    return draw_variant_call(choices, choices.choice(catalogue.variants(operator)))


def draw_variant_call(choices: Choices, variant: Variant) -> Call:
    declaration = declarations().get(variant.schema.operator)
    if declaration is None:
        return call_from_schema(Draw(choices.fraction, variant))
    return declaration.strategy(Draw(choices.fraction, variant, declaration.extremes))


def draw_settings(choices: Choices) -> Settings:
    optimization, guard = choices.choice(_OPTIMIZATIONS), choices.choice(_GUARDS)
    if not choices.chance(0.08):
        return Settings(optimization, guard=guard)
    return Settings(optimization, choices.choice((1, 1, 1, 2, 3)), choices.chance(0.3), not choices.chance(), guard)


def draw_deliveries(choices: Choices, count: int) -> list[Delivery]:
    """One way for all inputs, or the usual one of real models (data fed, parameters constant), or any mix."""
    pick = choices.fraction()
    if pick < 0.5:
        return ["undeclared"] * count
    if pick < 0.6:
        return ["declared"] * count
    if pick < 0.67:
        return ["constant"] * count
    if pick < 0.87:
        return [choices.choice(_FED) if index == 0 else "constant" for index in range(count)]
    return [choices.choice(DELIVERIES) for _ in range(count)]


def deliver(choices: Choices, call: Call) -> Case:
    return call.to_case(draw_deliveries(choices, len(call.inputs)), draw_settings(choices))


def mutant_cases(choices: Choices, call: Call, deliveries: list[Delivery], settings: Settings) -> list[Case]:
    """Mutants that are delivered alike, so that they can often share a session."""
    cases = []
    for _ in range(_MUTANTS_OF_UNDECLARED if set(deliveries) == {"undeclared"} else _MUTANTS):
        mutant = mutate(choices, call)
        cases.append(mutant.to_case(deliveries + deliveries[-1:] * (len(mutant.inputs) - len(deliveries)), settings))
    return cases


def call_from_schema(draw: Draw) -> Call:
    """A guess at a valid call of an operator that has no declaration: inputs share a shape or parts of it."""
    schema = draw.schema
    shape = draw.shape(1, 4, low=1)
    related = (shape, shape, shape, shape[-1:], (), shape[:1], shape[1:2], shape[-1:] * 2, (len(shape),))
    inputs: list[Array | None] = []
    for index, parameter in enumerate(schema.inputs):
        if parameter.option == "optional" and not draw.chance(0.4):
            inputs.append(None)
            continue
        dtype = element_dtype(draw.type(index, kind="tensor"))
        between = (0, 2) if dtype.kind == "i" and draw.chance(0.7) else None
        count = draw.integer(1, 3) if parameter.option == "variadic" else 1
        inputs += [draw.tensor(dtype, draw.choice(related) if index else shape, between=between) for _ in range(count)]
    guesses: dict[str, Callable[[], Any]] = {
        "INT": lambda: draw.choice((1, 0, 2, -1, shape[-1])),
        "INTS": lambda: draw.integers(draw.choice((1, 2, len(shape))), 1, 3),
        "FLOAT": lambda: draw.choice((1.0, 0.5, 0.0)),
        "FLOATS": lambda: [1.0] * shape[-1],
        "STRING": lambda: "a",
        "STRINGS": lambda: ["a", "b"],
    }
    attrs = {
        name: guesses[attribute.type]()
        for name, attribute in schema.attributes.items()
        if attribute.type in guesses and (attribute.required or (attribute.type != "STRING" and draw.chance(0.2)))
    }
    wanted = [parameter.option != "optional" or not at or draw.chance() for at, parameter in enumerate(schema.outputs)]
    return draw.call(*inputs, outputs=wanted, **attrs)
