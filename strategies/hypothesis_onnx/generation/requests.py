"""Calls of the types, opsets, ranks and size that a user asks for.

Types and opsets narrow the variants. A declaration does not say which ranks and sizes its strategy can draw, so those
are learnt from a few seeded draws under each way of steering it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import arrays_in, type_of
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import DType, element_dtype
from hypothesis_onnx.generation.calls import call_from_schema
from hypothesis_onnx.generation.ordered import Below, OrderedChoices
from hypothesis_onnx.generation.sizes import LARGE, SizedDraw, Steering, TooLargeError, bulk_of
from hypothesis_onnx.schemas.catalogue import Catalogue, Schema, Variant

_DRAWS_PER_STEERING, _DRAWS_BEFORE_GIVING_UP = 12, 200


@dataclass(frozen=True)
class Request:
    """None allows anything. Types and ranks are those of the main input, and opsets those of the operator's domain."""

    dtypes: tuple[DType, ...] | None = None
    opsets: tuple[int, ...] | None = None
    ranks: tuple[int, ...] | None = None
    large: bool = False

    def is_met_by(self, call: Call) -> bool:
        """The opset needs no check, since nothing but the variant sets it."""
        main = call.optional(main_input(call.schema))
        if self.dtypes is not None and (main is None or element_dtype(type_of(main)) not in self.dtypes):
            return False
        if self.ranks is not None and not ((arrays := arrays_in(main)) and all(a.ndim in self.ranks for a in arrays)):
            return False
        return not self.large or bulk_of(call) in LARGE


class Recipe(NamedTuple):
    """How to draw calls of one operator that mostly meet a request."""

    variants: list[Variant]
    steerings: list[Steering]  # one for each rank that can be met

    def draw(self, below: Below) -> tuple[Call, Variant] | None:
        choices = OrderedChoices(below)
        steering = choices.choice(self.steerings)
        # The newest version and the usual types come first, and are what large models hold.
        count = choices.integer(1, len(self.variants)) if steering.large else None
        variant = choices.choice(self.variants[:count])
        declaration = declarations().get(variant.schema.operator)
        strategy = declaration.strategy if declaration else call_from_schema
        with suppress(TooLargeError):
            return strategy(SizedDraw(below, variant, bool(declaration and declaration.extremes), steering)), variant
        return None


def main_input(schema: Schema) -> int:
    """The position of the first input, or of the second if the first is only a condition."""
    is_condition = len(schema.inputs) > 1 and schema.types[schema.inputs[0].type] == ("tensor(bool)",)
    return int(is_condition and schema.inputs[0].type != schema.inputs[1].type)


def variants_for(operator: str, request: Request, catalogue: Catalogue) -> list[Variant]:
    variants = catalogue.variants(operator)
    if request.opsets is not None:
        variants = [
            replace(variant, opset=opset)
            for variant in variants
            for opset in request.opsets
            if variant.opset <= opset <= catalogue.newest_opsets.get(variant.schema.domain, variant.opset)
            and catalogue.schema(operator, opset) is variant.schema
        ]
    if request.dtypes is not None:
        variants = [narrowed for each in variants if (narrowed := _narrowed(each, request.dtypes))]
    return variants


def _narrowed(variant: Variant, dtypes: tuple[DType, ...]) -> Variant | None:
    if not variant.schema.inputs:
        return None
    key = variant.schema.inputs[main_input(variant.schema)].type
    kept = tuple(each for each in variant.types[key] if element_dtype(each) in dtypes)
    return replace(variant, types=variant.types | {key: kept}) if kept else None


@cache
def recipe_for(operator: str, request: Request, catalogue: Catalogue) -> Recipe | None:
    """None if no call of the operator can be drawn that meets the request."""
    variants = variants_for(operator, request, catalogue)
    if not variants:
        return None
    if replace(request, opsets=None) == Request():
        return Recipe(variants, [Steering()])
    by_rank = [request] if request.ranks is None else [replace(request, ranks=(rank,)) for rank in request.ranks]
    with np.errstate(all="ignore"):
        steerings = [steering for each in by_rank if (steering := _best_steering(variants, each))]
    return Recipe(variants, steerings) if steerings else None


def _best_steering(variants: list[Variant], request: Request) -> Steering | None:
    # Many strategies put a batch, or a batch and channels, before the first shape that they draw.
    ranks: list[int | None] = [rank - lead for rank in request.ranks or () for lead in range(min(rank, 2) + 1)]
    options = [Steering(rank, request.large) for rank in ranks or [None]]
    hits = {}
    for steering in options:
        hits[steering] = _hits(Recipe(variants, [steering]), request, _DRAWS_PER_STEERING)
        if hits[steering] >= 0.75 * _DRAWS_PER_STEERING:
            break
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] or _hits(Recipe(variants, [best]), request, _DRAWS_BEFORE_GIVING_UP) else None


def _hits(recipe: Recipe, request: Request, count: int) -> int:
    below = Random(0).randrange
    return sum(bool((drawn := recipe.draw(below)) and request.is_met_by(drawn[0])) for _ in range(count))
