"""Motifs: the patterns that graph optimisers rewrite, with their near misses.

A motif only names operators and wires them. Whether the result is valid is for their declarations to say.
"""

from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.motifs import (
    convolutional,
    elementwise,
    linear,
    quantized,
    redundant,
    shaping,
    transformer,
)
from hypothesis_onnx.generation.graphs.motifs.motif import MOTIFS, Motif

__all__ = ["convolutional", "draw_motif", "elementwise", "linear", "quantized", "redundant", "shaping", "transformer"]


def draw_motif(graph: Builder, name: str | None) -> str:
    """Add a motif that reads the value `name`, or a new input. Returns the name of its result."""
    for _ in range(6):
        motif = graph.choice(MOTIFS)
        if name is None:
            if motif.opsets and graph.chance(0.8):
                graph.opsets[""] = graph.choice(motif.opsets)
            if motif.large:
                graph.slip /= 3
            return _built(motif, graph, graph.input(motif.operand.draw(graph)))
        if not motif.large and motif.operand.suits(graph[name]):
            return _built(motif, graph, name)
    raise MisfitError


def _built(motif: Motif, graph: Builder, name: str) -> str:
    may_slip = graph.slip > 0
    try:
        return motif.build(graph, name)
    except IndexError:
        if may_slip:  # a near miss gave a value fewer axes than the rest of the motif counts on
            raise MisfitError from None
        raise
