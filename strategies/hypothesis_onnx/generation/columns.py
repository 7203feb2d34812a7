"""Which column of which input reaches each encoder, scaler and tree of a pipeline."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.case import Graph, Node

Column = tuple[str, int]  # an input's name, and a position on its last axis

_KEEPING = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Imputer"}
CATEGORY_LISTS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "pool_strings", "pool_int64s")
_WIDEST = 1 << 16


class Columns:
    """What the first readers of each column say of its values."""

    def __init__(self, graph: Graph, constants: Mapping[str, Any]) -> None:
        self.categories: defaultdict[Column, list[Any]] = defaultdict(list)
        self.scalings: dict[Column, tuple[float, float]] = {}  # the offset and the factor
        self.thresholds: defaultdict[Column, list[float]] = defaultdict(list)
        self._constants = constants
        self._held: dict[str, list[Column]] = {}
        for port in graph.inputs:
            width = port.shape[1] if port.shape and len(port.shape) == 2 else None
            if isinstance(width, int) and 0 < width <= _WIDEST:
                self._held[port.name] = [(port.name, at) for at in range(width)]
        for node in graph.nodes:
            if node.inputs and node.outputs and (columns := self._held.get(node.inputs[0])):
                self._learn(node, columns)
                if passed := self._passed_on(node, columns):
                    self._held[node.outputs[0]] = passed

    def _passed_on(self, node: Node, columns: list[Column]) -> list[Column]:
        if node.op_type in _KEEPING:
            return columns
        is_across = node.attrs.get("axis") in (1, -1)
        if node.op_type == "Concat" and is_across and all(name in self._held for name in node.inputs):
            return [each for name in node.inputs for each in self._held[name]][:_WIDEST]
        numbers = [np.ravel(self._constants[name]).tolist() for name in node.inputs[1:] if name in self._constants]
        if (node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and is_across)) and numbers:
            return [columns[at] for at in numbers[0] if type(at) is int and -len(columns) <= at < len(columns)]
        if node.op_type == "Slice" and numbers[2:] in ([[1]], [[-1]]):
            return columns[int(numbers[0][0]) : int(numbers[1][0])] if numbers[0] and numbers[1] else []
        return []

    def _learn(self, node: Node, columns: list[Column]) -> None:
        attrs = node.attrs
        for column in columns if any(key in attrs for key in CATEGORY_LISTS) else ():
            self.categories[column] += [each for key in CATEGORY_LISTS for each in attrs.get(key, ())]
        if node.op_type == "Scaler" and attrs.get("offset") and attrs.get("scale") and all(attrs["scale"]):
            offsets, factors = (np.resize(attrs[key], len(columns)).tolist() for key in ("offset", "scale"))
            self.scalings.update(zip(columns, zip(offsets, factors)))
        for at, threshold, mode in zip(*(attrs.get(f"nodes_{key}", ()) for key in ("featureids", "values", "modes"))):
            if mode != "LEAF" and 0 <= at < len(columns) and np.isfinite(threshold):
                self.thresholds[columns[at]].append(threshold)
