"""Inputs for a whole model, within the shapes that it declares."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Graph, Port, Value, type_of
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOATS, INT64, INTEGERS, Array, Shape
from hypothesis_onnx.generation import values as contents
from hypothesis_onnx.generation.graphs.exported import rows_indexed_by
from hypothesis_onnx.generation.plausible import PIPELINES, SIZES, Plausible
from onnxfuzz.store.onnx_reading import ForeignModel

_USUAL_EXTENTS = (8, 32, 224, 1, 64, 256)
_EDGE_EXTENTS = (1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65, 0)
_BATCHES = (1, 1, 2, 2, 3, 0)
# Drawn inputs have at most this many elements, or thrice as many as inputs that are known to run.
_ELEMENTS = 1 << 14


class ModelInputs:
    def __init__(self, model: ForeignModel) -> None:
        self._model, self._case = model, model.cases[0]
        self._is_pipeline = any(node.domain == PIPELINES for node in self._case.nodes)
        # An axis without a name is on its own, except the first, which is the batch.
        self._shapes = {
            name: [extent if extent != "" else f"{name} {axis}" if axis else "" for axis, extent in enumerate(shape)]
            for name, shape in model.shapes.items()
            if isinstance(self._case.values[name], np.ndarray)
        }
        # Whether each symbol is a batch size.
        self._symbols = {
            extent: not axis and len(shape) > 1
            for shape in self._shapes.values()
            for axis, extent in enumerate(shape)
            if isinstance(extent, str)
        }

    def likely_valid(self) -> Iterator[Case]:
        """The inputs that came with the model, or else plain ones of common sizes, and then plausible ones."""
        if self._model.has_inputs or self._is_pipeline or not self._symbols:
            yield from self._model.cases
        else:
            for extent in _USUAL_EXTENTS:
                shapes = self._resolved({symbol: 1 if batch else extent for symbol, batch in self._symbols.items()})
                yield self._with({name: np.resize(self._case.values[name], shapes[name]) for name in shapes})  # type: ignore[arg-type]
        if not self._model.has_inputs:
            with suppress(ValueError):
                yield self._with(Plausible(self._graph()).first(SIZES[0]))

    def _graph(self) -> Graph:
        case = self._case
        inputs = tuple(Port(name, type_of(value), self._model.shapes.get(name)) for name, value in case.feeds.items())
        constants: dict[str, Any] = {name: value for name, value in case.values.items() if name not in case.feeds}
        return Graph(case.nodes, inputs, case.outputs, constants)

    def draw_shapes(self, choices: Choices, working: Case) -> dict[str, Shape]:
        """Extents at the edges, or near those of the `working` case, since a model may need a least size."""
        known = {name: value.shape for name, value in working.feeds.items() if isinstance(value, np.ndarray)}
        usual = {each: extent for name in self._shapes for each, extent in zip(self._shapes[name], known[name])}
        extents = {}
        for symbol, batch in self._symbols.items():
            near = usual.get(symbol, 1) + choices.choice((0, 0, 1, -1, 32))
            extents[symbol] = choices.choice(_BATCHES if batch else (max(near, 1), choices.choice(_EDGE_EXTENTS)))
        shapes = known | self._resolved(extents)
        limit = max(_ELEMENTS, 3 * sum(map(math.prod, known.values())))
        return shapes if sum(map(math.prod, shapes.values())) <= limit else known

    def draw(self, choices: Choices, shapes: Mapping[str, Shape]) -> Case:
        return self._with({name: self._contents(choices, name, shape) for name, shape in shapes.items()})

    def _resolved(self, extents: Mapping[str, int]) -> dict[str, Shape]:
        return {
            name: tuple(each if isinstance(each, int) else extents[each] for each in shape)
            for name, shape in self._shapes.items()
        }

    def _with(self, feeds: Mapping[str, Value]) -> Case:
        return replace(self._case, values={**self._case.values, **feeds})

    def _contents(self, choices: Choices, name: str, shape: Shape) -> Array:
        given = self._case.values[name]
        assert isinstance(given, np.ndarray)
        dtype, pick = given.dtype, choices.fraction()
        if (
            self._is_pipeline
            and given.size
            and given.shape[1:] == shape[1:]
            and shape
            and pick < (0.5 if dtype in FLOATS else 0.95)
        ):
            # Whole rows, since each column has its own categories and range.
            picked = choices.window(contents.bounded_pool(INT64, 0, len(given) - 1), shape[:1])
            return np.asarray(given[picked])
        if pick > 0.95 or (dtype in FLOATS and pick > 0.2):
            return choices.window(contents.pool(dtype, choices.choice(contents.styles(dtype, pick > 0.8))), shape)
        if dtype in INTEGERS and (rows := rows_indexed_by(self._case, name)):
            return choices.window(contents.bounded_pool(dtype, 0, rows - 1), shape)
        if dtype in INTEGERS or dtype in FLOATS:
            bounds = choices.choice(((1, 1), (0, 1), (0, 1), (0, 0)))
            return choices.window(contents.bounded_pool(dtype, *bounds), shape)
        return choices.window(contents.pool(dtype, "whole"), shape)
