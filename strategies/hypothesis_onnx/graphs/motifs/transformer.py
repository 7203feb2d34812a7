"""The blocks of a transformer: embeddings and self-attention."""

import math

import numpy as np

from hypothesis_onnx.dtypes import CODE, INT32, INT64, Array
from hypothesis_onnx.graphs.builder import Builder
from hypothesis_onnx.graphs.motifs.elementwise import layer_normalization
from hypothesis_onnx.graphs.motifs.motif import TOKENS, commuted, motif, permuted
from hypothesis_onnx.graphs.motifs.shaping import extent_of


def _indices(graph: Builder, x: str, count: int) -> Array:
    indices = graph.filled(graph[x].shape[:2], INT64, "bytes") % count
    return np.asarray(indices - graph.chance(0.1) * (count > 2), graph.choice((INT64, INT64, INT32)))


def _positions(graph: Builder, ids: str) -> str:
    batch, length = graph[ids].shape
    if graph.chance(0.6):
        order = np.arange(length)[:: graph.choice((1, 1, 1, -1))]
        return graph.constant(np.tile(order, (graph.choice((1, batch)), 1)), INT64)
    extent = graph.add("Gather", graph.add("Shape", ids), np.array(1, INT64))
    row = graph.add("Unsqueeze", graph.add("Range", 0, graph.add("Cast", extent, to=CODE[INT64]), 1), axes=[0])
    return graph.add("Expand", row, graph.add("Shape", ids))


def _embedded(graph: Builder, x: str) -> str:
    _, length, width = graph[x].shape
    ids = graph.input(_indices(graph, x, 5))
    words = graph.add("Gather", graph.like(x, (5, width)), ids)
    if graph.chance(0.8):
        places = graph.add("Gather", graph.like(x, (length + graph.integer(0, 2), width)), _positions(graph, ids))
    else:
        places = graph.constant(graph.like(x, (graph.choice((1, len(graph[x]))), length, width)))
    total = graph.add("Add", words, places)
    if graph.chance(0.7):
        segments = graph.add("Gather", graph.like(x, (2, width)), graph.input(_indices(graph, x, 2)))
        total = graph.add("Add", total, segments)
    return layer_normalization(graph, total)


@motif(TOKENS, 1, large=True)
def embeddings(graph: Builder, x: str) -> str:
    return _embedded(graph, x)


def _projected(graph: Builder, x: str) -> str:
    width = graph[x].shape[-1]
    weights = graph.like(x, (width, width), "normal") / graph[x].dtype.type(width)
    return graph.add("Add", graph.add("MatMul", x, weights), graph.like(x, (width,), "normal"))


def _mask(graph: Builder, x: str) -> str:
    kept = _indices(graph, x, 2)
    kept[:, 0] = 1
    mask = graph.add("Unsqueeze", graph.add("Unsqueeze", graph.input(kept), axes=[1]), axes=[2])
    inverted = graph.add("Sub", 1, graph.add("Cast", mask, to=CODE[graph[x].dtype]))
    return graph.add("Mul", inverted, graph.choice((-10000, -10000, -1000, -1)))


@motif(TOKENS, 2, large=True)
def self_attention(graph: Builder, x: str) -> str:
    """No smaller graph is fused into Attention, so this one is far larger than the rest."""
    x = _embedded(graph, x) if graph.chance(0.25) else layer_normalization(graph, x)
    width = graph[x].shape[-1]
    heads = 1 if width % 2 else graph.choice((2, 2, 1))
    split = [0, 0, heads, graph.choice((width // heads, width // heads, -1))]
    query, key, value = (
        permuted(graph, graph.add("Reshape", _projected(graph, x), split), perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = graph.add("Div", graph.add("MatMul", query, key), math.sqrt(width // heads) * graph.choice((1, 1, 1, 2)))
    weights = graph.add("Softmax", graph.add("Add", scores, _mask(graph, x)), axis=graph.choice((3, 3, 3, -1, 2)))
    mixed = permuted(graph, graph.add("MatMul", weights, value), [0, 2, 1, 3])
    joined = graph.add("Concat", extent_of(graph, x, 0), [-1, width], axis=0) if graph.chance(0.15) else [0, 0, width]
    return commuted(graph, "Add", _projected(graph, graph.add("Reshape", mixed, joined)), x)
