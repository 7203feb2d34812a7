"""Motifs: the patterns that graph optimisers rewrite, with their near misses.

A motif only names operators and wires them. Whether the result is valid is for their declarations to say.
"""

from collections.abc import Sequence

import numpy as np

from hypothesis_onnx.dtypes import FLOATS
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.motifs import (
    convolutional,
    decoder,
    elementwise,
    linear,
    quantized,
    redundant,
    shaping,
    transformer,
)
from hypothesis_onnx.generation.graphs.motifs.motif import MOTIFS, Motif

__all__ = [
    "computed_operand",
    "convolutional",
    "decoder",
    "draw_motif",
    "elementwise",
    "linear",
    "quantized",
    "redundant",
    "shaping",
    "transformer",
]


def draw_motif(graph: Builder, name: str | None, motifs: Sequence[Motif] = MOTIFS) -> str:
    """Add a motif that reads the value `name`, or a new input. Returns the name of its result."""
    for _ in range(6):
        motif = graph.choice(motifs)
        if name is None:
            if motif.opsets and graph.chance(0.8):
                graph.opsets[""] = graph.choice(motif.opsets)
            if motif.large:
                graph.slip /= 3
            name = graph.input(motif.operand.draw(graph))
            return _built(motif, graph, graph.computed(graph, name) if graph.computed else name)
        if motif.operand.suits(graph[name]) and (not motif.large or graph.chance(0.3)):
            return _built(motif, graph, name)
    raise MisfitError


def computed_operand(graph: Builder, name: str) -> str:
    """Now and then, the result of another motif in place of a constant or an input of its shape and type."""
    value, before = graph[name], len(graph.nodes)
    if type(value) is not np.ndarray or value.dtype not in FLOATS or value.size < 2 or not graph.chance(0.4):
        return name
    if any(name in node.inputs for node in graph.nodes):  # a pattern needs all its readers to read the same value
        return name
    graph.computed = None
    for attempt in range(4):
        try:
            if not attempt and graph.chance():
                result = quantized.dequantized(graph, name)
            else:
                result = draw_motif(graph, name, _SMALL)
            graph.require(graph[result].shape == value.shape and graph[result].dtype == value.dtype)
        except MisfitError:
            graph.take_back(before)
            continue
        graph.computed = graph.maybe(computed_operand, 0.4)
        return result
    return name


def _built(motif: Motif, graph: Builder, name: str) -> str:
    may_slip = graph.slip > 0
    try:
        return motif.build(graph, name)
    except (IndexError, ValueError):
        if may_slip:  # a near miss gave a value other axes than the rest of the motif counts on
            raise MisfitError from None
        raise


_SMALL = [motif for motif in MOTIFS if not motif.large]
