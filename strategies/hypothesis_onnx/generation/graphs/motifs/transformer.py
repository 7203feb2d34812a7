"""The blocks of a transformer: embeddings and self-attention."""

import math

import numpy as np

from hypothesis_onnx.dtypes import BOOL, CODE, FLOAT, INT32, INT64, INT64_MAX, UINT8, Array
from hypothesis_onnx.generation.graphs.builder import Builder, Operand
from hypothesis_onnx.generation.graphs.motifs.elementwise import layer_normalization
from hypothesis_onnx.generation.graphs.motifs.motif import PICTURE, TOKENS, commuted, motif, permuted

# The opsets of the exported models that these fusions were written for.
_FUSED_OPSETS = (12, 11, 12, 12, 13)
_BY_HEAD, _FOR_KEYS = [0, 2, 1, 3], [0, 2, 3, 1]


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


@motif(TOKENS, 1, large=True, opsets=_FUSED_OPSETS)
def embeddings(graph: Builder, x: str) -> str:
    """They are fused only in front of an Attention node."""
    x = _embedded(graph, x)
    width = graph[x].shape[-1]
    weights, bias = _weights(graph, x, 3 * width), graph.like(x, (3 * width,), "normal")
    return graph.add("com.microsoft::Attention", x, weights, bias, num_heads=1)


def _weights(graph: Builder, x: str, columns: int) -> Array:
    width = graph[x].shape[-1]
    return np.asarray(graph.like(x, (width, columns), "normal") / graph[x].dtype.type(width))


def _projected(graph: Builder, x: str) -> str:
    width = graph[x].shape[-1]
    return graph.add("Add", graph.add("MatMul", x, _weights(graph, x, width)), graph.like(x, (width,), "normal"))


def _kept(graph: Builder, batch: int, length: int) -> str:
    """Which tokens count. The first always does."""
    kept = graph.filled((batch, length), graph.choice((INT64, INT64, INT32)), "bits").copy()
    kept[:, :1] = 1
    return graph.input(kept)


def _with_added_mask(graph: Builder, scores: str) -> str:
    shape = graph[scores].shape
    mask = graph.add("Unsqueeze", graph.add("Unsqueeze", _kept(graph, shape[0], shape[-1]), axes=[1]), axes=[2])
    inverted = graph.add("Sub", 1, graph.add("Cast", mask, to=CODE[graph[scores].dtype]))
    return graph.add("Add", scores, graph.add("Mul", inverted, graph.choice((-10000, -10000, -10000, -1000, -1))))


def _extent(graph: Builder, x: str, axis: int) -> str:
    return graph.add("Unsqueeze", graph.add("Gather", graph.add("Shape", x), np.array(axis, INT64), axis=0), axes=[0])


def _heads(graph: Builder, x: str) -> tuple[int, int]:
    """How many there are, and the size of each."""
    width = graph[x].shape[-1]
    heads = 1 if width % 2 else graph.choice((2, 2, 1))
    return heads, width // heads


def _attended(graph: Builder, scores: str, value: str) -> str:
    weights = graph.add("Softmax", scores, axis=graph.choice((3, 3, 3, 3, 3, -1, 2)))
    return permuted(graph, graph.add("MatMul", weights, value), _BY_HEAD)


@motif(TOKENS, 3, large=True, opsets=_FUSED_OPSETS)
def self_attention(graph: Builder, x: str) -> str:
    """As in BERT or DistilBERT. No smaller graph is fused into Attention, so these are far larger than the rest."""
    x = _embedded(graph, x) if graph.chance(0.25) else layer_normalization(graph, x)
    heads, size = _heads(graph, x)
    split = [0, 0, heads, graph.choice((size, size, -1))]
    query, key, value = (
        permuted(graph, graph.add("Reshape", _projected(graph, x), split), perm)
        for perm in (_BY_HEAD, _FOR_KEYS, _BY_HEAD)
    )
    root = math.sqrt(size) * graph.choice((1, 1, 1, 1, 2))
    joined: Operand = [0, 0, heads * size]
    if graph.chance(0.6):
        scores = _with_added_mask(graph, graph.add("Div", graph.add("MatMul", query, key), root))
    else:
        scores, batch = graph.add("MatMul", graph.add("Div", query, root), key), _extent(graph, x, 0)
        padding = graph.add("Equal", _kept(graph, *graph[x].shape[:2]), 0)
        padding = graph.add("Reshape", padding, graph.add("Concat", batch, [1], [1], _extent(graph, x, 1), axis=0))
        scores = graph.add("Where", graph.add("Expand", padding, graph.add("Shape", scores)), -math.inf, scores)
        joined = graph.add("Concat", batch, [-1], [heads * size], axis=0)
    return graph.add("Add", _projected(graph, graph.add("Reshape", _attended(graph, scores, value), joined)), x)


def _sliced(graph: Builder, x: str, start: Operand, end: Operand, axis: int) -> str:
    return graph.add("Slice", x, start, end, [axis], [1])


def _last_extent(graph: Builder, x: str, back: int) -> str:
    extent = graph.add("Slice", graph.add("Shape", x), [-back], [1 - back or INT64_MAX], [0])
    return graph.add("Squeeze", extent, axes=[0])


def _projected_flat(graph: Builder, x: str, columns: int) -> str:
    flat = graph.add("Concat", [-1], graph.add("Unsqueeze", _last_extent(graph, x, 1), axes=[0]), axis=0)
    parameters = _weights(graph, x, columns), graph.like(x, (columns,), "normal")
    product = graph.add("Gemm", graph.add("Reshape", x, flat), *parameters)
    shape = graph.add("Concat", _extent(graph, x, 0), _extent(graph, x, 1), [columns], axis=0)
    return graph.add("Reshape", product, shape)


def _with_causal_mask(graph: Builder, scores: str) -> str:
    keys, queries = _last_extent(graph, scores, 1), _last_extent(graph, scores, 2)
    start, end = (
        graph.add("Unsqueeze", graph.add("Sub", keys, queries), axes=[0]),
        graph.add("Unsqueeze", keys, axes=[0]),
    )
    triangle = graph.constant(np.tri(8, 8, graph.choice((0, 0, 0, 8, 1)))[None, None], graph.choice((UINT8, FLOAT)))
    visible = _sliced(graph, _sliced(graph, triangle, start, end, 2), [0], end, 3)
    return graph.add("Where", graph.add("Cast", visible, to=CODE[BOOL]), scores, -10000)


def _with_past(graph: Builder, key: str, value: str) -> tuple[str, str]:
    batch, heads, _, size = graph[value].shape
    past = graph.input(graph.like(value, (2, batch, heads, graph.integer(1, 3), size)))
    earlier = [graph.add("Gather", past, np.array(index, INT64), axis=0) for index in range(2)]
    key = graph.add("Concat", permuted(graph, earlier[0], [0, 1, 3, 2]), key, axis=-1)
    value = graph.add("Concat", earlier[1], value, axis=-2)
    present = (graph.add("Unsqueeze", each, axes=[0]) for each in (permuted(graph, key, [0, 1, 3, 2]), value))
    graph.add("Concat", *present, axis=0)
    return key, value


@motif(TOKENS, 2, large=True, opsets=_FUSED_OPSETS)
def causal_attention(graph: Builder, x: str) -> str:
    """As in GPT-2."""
    x = graph.add("Add", x, graph.peer(x))
    heads, size = _heads(graph, x)
    width = heads * size
    packed = _projected_flat(graph, layer_normalization(graph, x), 3 * width)
    query, key, value = (
        permuted(graph, graph.add("Reshape", part, [0, 0, heads, size]), perm)
        for part, perm in zip(
            graph.add_all("Split", packed, outputs=3, axis=2, split=[width] * 3), (_BY_HEAD, _FOR_KEYS, _BY_HEAD)
        )
    )
    if graph.chance():
        key, value = _with_past(graph, key, value)
    scores = _with_causal_mask(graph, graph.add("Div", graph.add("MatMul", query, key), math.sqrt(size)))
    mixed = _attended(graph, _with_added_mask(graph, scores) if graph.chance() else scores, value)
    return graph.add("Add", x, _projected_flat(graph, graph.add("Reshape", mixed, [0, 0, width]), width))


@motif(PICTURE, 1, large=True, opsets=(13, 14, 17, 18))
def image_attention(graph: Builder, x: str) -> str:
    """As in MobileCLIP: the cells of an image are the tokens, and one projection gives queries, keys and values."""
    batch, width = graph[x].shape[:2]
    length, heads = math.prod(graph[x].shape[2:]), 1 if width % 2 else graph.choice((2, 1))
    size = width // heads
    tokens = permuted(graph, graph.add("Reshape", x, [batch, width, length]), [0, 2, 1])
    packed = graph.add("MatMul", tokens, _weights(graph, tokens, 3 * width))
    packed = graph.add("Reshape", packed, [batch, length, 3, heads, size])
    query, key, value = graph.add_all("Split", packed, outputs=3, axis=2, split=[1, 1, 1])
    query, value = (graph.add("Squeeze", permuted(graph, each, [2, 0, 3, 1, 4]), axes=[0]) for each in (query, value))
    key = permuted(graph, graph.add("Squeeze", key, axes=[2]), _FOR_KEYS)
    scores = graph.add("MatMul", commuted(graph, "Mul", query, graph.choice((size**-0.5,) * 6 + (0.25, -1, 1, 0))), key)
    mixed = permuted(graph, graph.add("MatMul", graph.add("Softmax", scores, axis=-1), value), _BY_HEAD)
    if graph.chance(0.7):
        return _projected(graph, graph.add("Reshape", mixed, [batch, length, width]))
    flat = graph.add("Reshape", mixed, [-1, width])
    return graph.add("Gemm", flat, _weights(graph, flat, width), graph.like(flat, (width,), "normal"))
