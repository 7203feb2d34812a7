"""Join any declared operator to a graph, by steering its own strategy toward a value that is already there."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import subgraphs_in, type_of
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Draw, Source
from hypothesis_onnx.dtypes import FLOATS, Array, Shape
from hypothesis_onnx.generation import values as contents
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError, variants_of
from hypothesis_onnx.schemas.catalogue import Schema, Variant

# Brings a drawn input into the graph, given its position. Returns its name.
Supply = Callable[[int, Array], str]


class _Steered(Draw):
    """Draws the first shape as that of `wanted`, takes its type wherever it can, and keeps floats tame."""

    def __init__(self, source: Source, variant: Variant, wanted: Array | None) -> None:
        super().__init__(source, variant)
        self._shape: Shape | None = None if wanted is None else wanted.shape
        self._type = None if wanted is None else type_of(wanted)

    def shape(self, min_rank: int = 0, max_rank: int = 4, *, low: int = 0, limit: int = 600) -> Shape:
        shape: Shape | None = self._shape
        self._shape = None
        if (
            shape is not None
            and min_rank <= len(shape) <= max(max_rank, 6 * (max_rank == 4))
            and min(shape, default=low) >= low
        ):
            return shape
        return super().shape(min_rank, max_rank, low=low, limit=min(limit, 200))

    def type(self, parameter: str | int, *, kind: str = "") -> str:
        key = self.schema.input(parameter).type if isinstance(parameter, int) else parameter
        if self._type in self.variant.types[key] and key not in self.bound and self._type.startswith(kind):
            self.bound[key], self._type = self._type, None
        return super().type(parameter, kind=kind)

    def window(self, elements: Array, shape: Shape) -> Array:
        drawn = super().window(elements, shape)
        if drawn.dtype in FLOATS and not contents.is_tame(drawn):
            return super().window(contents.pool(drawn.dtype, "normal"), shape)
        return drawn


@cache
def _taking(schema: Schema, type_name: str) -> list[Variant]:
    keys = [each.type for each in schema.inputs[:2]]
    return [each for each in variants_of(schema) if any(type_name in each.types[key] for key in keys)]


def _steered_call(graph: Builder, operator: str, wanted: Array | None) -> Call:
    schema, declaration = graph.schema(operator), declarations().get(operator)
    variants = variants_of(schema) if wanted is None else _taking(schema, type_of(wanted))
    if declaration is None or not variants:
        raise MisfitError
    # Most rewrites are for float, which is the first variant.
    variant = variants[0] if graph.chance() else graph.choice(variants)
    return declaration.strategy(_Steered(graph.fraction, variant, wanted))


def _position_for(call: Call, wanted: Array) -> int | None:
    """The input that `wanted` can most likely stand in for."""
    alike = [at for at, each in enumerate(call.inputs) if type(each) is np.ndarray and each.dtype == wanted.dtype]
    same = [at for at in alike if call[at].shape == wanted.shape]
    return next(iter(same or [at for at in alike if call[at].ndim == wanted.ndim] or alike), None)


def join(graph: Builder, operator: str, name: str | None = None, supply: Supply | None = None) -> str:
    """Add a drawn call of `operator` that reads the value `name`. Returns its first tensor, or else `name`."""
    wanted = None if name is None else graph[name]
    for attempts_left in (2, 1, 0):
        call = _steered_call(graph, operator, wanted)
        position = None if wanted is None else _position_for(call, wanted)
        if wanted is not None and (position is None or (attempts_left == 2 and call[position].ndim != wanted.ndim)):
            continue
        try:
            outputs = _place(graph, call, position, name or "", supply)
        except MisfitError:
            continue
        made = next((each for each in outputs if each in graph.tensors), name)
        if made is not None:
            return made
    raise MisfitError


def start_with(graph: Builder, call: Call) -> None:
    """Add a drawn call as the first node."""
    _place(graph, call, None, "", None)


def _place(graph: Builder, call: Call, position: int | None, name: str, supply: Supply | None) -> tuple[str, ...]:
    # A subgraph is written for the opset that its call was drawn in.
    has_body = subgraphs_in(call.attrs)
    graph.require(graph.values.keys().isdisjoint(call.scope) and (not has_body or call.opsets[""] == graph.opset))
    graph.values |= call.scope
    graph.inputs |= set(call.scope)
    before = len(graph.nodes)
    try:
        names = [
            name if at == position else _supplied(graph, at, each, position is None, supply)
            for at, each in enumerate(call.inputs)
        ]
        call.inputs = [graph.values[each] if each else None for each in names]
        return graph.place(call, names)
    except MisfitError:
        graph.take_back(before)
        raise


def _supplied(graph: Builder, position: int, value: Any, first_node: bool, supply: Supply | None) -> str:
    if value is None:
        return ""
    if type(value) is not np.ndarray:
        return graph.input(value)
    if supply:
        return supply(position, value)
    if first_node and not position:
        return graph.input(value)
    pick = graph.fraction()
    if pick > 0.75 and value.dtype in FLOATS and (known := graph.earlier(value.shape, value.dtype)):
        return known
    return graph.input(value) if 0.6 < pick < 0.8 else graph.constant(value)


def join_any(graph: Builder, operators: Sequence[str], name: str, supply: Supply | None = None) -> str:
    for _ in range(4):
        try:
            return join(graph, graph.operator(operators), name, supply)
        except MisfitError:
            continue
    raise MisfitError
