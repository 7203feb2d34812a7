"""The blocks of today's language and speech models, as PyTorch's exporters and the model builders write them."""

import math

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import CODE, FLOAT, INT32, INT64, INT64_MAX
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.elementwise import gelu, layer_normalization
from hypothesis_onnx.generation.graphs.motifs.motif import (
    TOKENS,
    batch_normalization,
    commuted,
    motif,
    permuted,
    scalar,
    widened,
)
from hypothesis_onnx.generation.graphs.motifs.quantized import weights_in_blocks

_BY_HEAD, _BY_CHANNEL = [0, 2, 1, 3], [0, 2, 1]
_RECENT_OPSETS = (14, 17, 18, 20, 21, 23)


def _has(graph: Builder, operator: str) -> bool:
    return graph.catalogue.schema(operator, graph.opset) is not None


def _linear(graph: Builder, x: str, columns: int) -> str:
    rows = graph[x].shape[-1]
    if graph.opset >= 21 and not rows % 16 and graph.chance():
        y = graph.add("MatMul", x, weights_in_blocks(graph, x, columns))
    else:
        y = graph.add("MatMul", x, np.asarray(graph.like(x, (rows, columns), "normal") / graph[x].dtype.type(4)))
    return commuted(graph, "Add", y, graph.like(y, (columns,), "normal")) if graph.chance(0.3) else y


def _silu(graph: Builder, x: str) -> str:
    if _has(graph, "Swish") and graph.chance():
        return graph.add("Swish", x)
    return commuted(graph, "Mul", x, graph.add("Sigmoid", x))


@motif(TOKENS, 3)
def rms_normalization(graph: Builder, x: str) -> str:
    """As in Llama, with the reciprocal root spelled in any way, or as in Gemma, which adds 1 to its gain."""
    home, gain = graph[x].dtype, graph.like(x, graph[x].shape[-1:])
    if graph.chance(0.4):
        x = commuted(graph, "Add", x, graph.peer(x))
    if _has(graph, "RMSNormalization") and graph.chance():
        return graph.add("RMSNormalization", x, gain, epsilon=1e-6)
    wide = graph.add("Cast", x, to=CODE[FLOAT]) if home != FLOAT or graph.chance(0.3) else x
    variance = graph.add("ReduceMean", graph.add("Pow", wide, 2), axes=[-1])
    shifted, pick = graph.add("Add", variance, graph.choice((1e-6, 1e-5, 0.1))), graph.integer(0, 3)
    root = graph.add("Pow", shifted, -0.5) if pick == 3 else graph.add("Sqrt", shifted)
    if pick:
        inverse = root if pick == 3 else graph.add("Reciprocal", root) if pick == 2 else graph.add("Div", 1, root)
    y = graph.add("Mul", wide, inverse) if pick else graph.add("Div", wide, root)
    y = graph.add("Cast", y, to=CODE[home]) if wide != x else y
    return commuted(graph, "Mul", graph.add("Add", graph.constant(gain), 1) if graph.chance(0.2) else gain, y)


@motif(TOKENS, 3)
def gated_feed_forward(graph: Builder, x: str) -> str:
    """SwiGLU and GeGLU, from two projections or from the halves of one."""
    inner = graph.choice((4, 6, 16))
    if graph.chance():
        gate, value = _linear(graph, x, inner), _linear(graph, x, inner)
    else:
        gate, value = graph.add_all("Split", _linear(graph, x, 2 * inner), outputs=2, axis=-1, split=[inner] * 2)
    if _has(graph, "SwiGLU") and graph.chance():
        y = graph.add("SwiGLU", gate, value)
    else:
        y = commuted(graph, "Mul", (gelu if graph.chance(0.3) else _silu)(graph, gate), value)
    return _linear(graph, y, graph[x].shape[-1]) if graph.chance() else y


def _by_head(graph: Builder, x: str, size: int) -> str:
    batch, length, width = graph[x].shape
    shape = graph.choice(([0, 0, -1, size], [batch, length, width // size, size]))
    return permuted(graph, graph.add("Reshape", x, shape), _BY_HEAD)


def _rotated(graph: Builder, x: str, positions: str) -> str:
    """Of (batch, heads, length, size): each half turned against the other, by the angle of its position."""
    half = graph[x].shape[-1] // 2
    angles = np.outer(np.arange(8), 100.0 ** -(np.arange(half) / half))
    tables = [np.asarray(turn(angles), graph[x].dtype) for turn in (np.cos, np.sin)]
    if graph.chance(0.4):
        if _has(graph, "RotaryEmbedding"):
            return graph.add("RotaryEmbedding", x, *tables, positions, interleaved=graph.maybe(1))
        return graph.add("com.microsoft::RotaryEmbedding", x, positions, *tables, interleaved=graph.maybe(1))
    cosine, sine = (
        graph.add("Unsqueeze", graph.add("Gather", np.tile(table, 2), positions), axes=[1]) for table in tables
    )
    first = graph.add("Slice", x, starts=[0], ends=[half], axes=[-1])
    second = graph.add("Slice", x, starts=[half], ends=[INT64_MAX], axes=[-1])
    turned = graph.add("Concat", graph.add("Neg", second), first, axis=-1)
    return graph.add("Add", graph.add("Mul", x, cosine), graph.add("Mul", turned, sine))


def _positions(graph: Builder, x: str, past: int) -> str:
    batch, length = graph[x].shape[:2]
    return graph.input(np.tile(np.arange(past, past + length, dtype=INT64), (batch, 1)))


@motif(TOKENS, 2, large=True, opsets=_RECENT_OPSETS)
def rotary(graph: Builder, x: str) -> str:
    return _rotated(graph, _by_head(graph, widened(graph, x, 8), 4), _positions(graph, x, graph.integer(0, 3)))


def _shared(graph: Builder, x: str, readers: int) -> str:
    """Each head of keys or values, once for each head of queries that reads it."""
    batch, heads, length, size = graph[x].shape
    repeated = graph.add("Expand", graph.add("Unsqueeze", x, axes=[2]), [batch, heads, readers, length, size])
    return graph.add("Reshape", repeated, [batch, heads * readers, length, size])


def _attended(graph: Builder, query: str, key: str, value: str) -> str:
    (_, heads, length, size), (_, groups, total, _) = graph[query].shape, graph[key].shape
    visible, dtype = np.tri(length, total, total - length, dtype=bool), graph[query].dtype
    if _has(graph, "Attention") and graph.chance():
        return graph.add("Attention", query, key, value, visible)
    key, value = (_shared(graph, each, heads // groups) for each in (key, value))
    key = permuted(graph, key, [0, 1, 3, 2])
    if graph.chance():
        scores = graph.add("MatMul", *(graph.add("Mul", each, size**-0.25) for each in (query, key)))
    else:
        scores = graph.add("Mul", graph.add("MatMul", query, key), scalar(graph, query, 1 / math.sqrt(size)))
    lowest = -min(dtypes.largest(dtype) / 8, 1e6)
    scores = graph.add("Add", scores, graph.input(np.where(visible, 0, lowest).astype(dtype)[None, None]))
    return graph.add("MatMul", graph.add("Softmax", scores, axis=-1), value)


@motif(TOKENS, 2, large=True, opsets=_RECENT_OPSETS)
def grouped_query_attention(graph: Builder, x: str) -> str:
    """With rotary positions and a cache of keys and values."""
    (batch, length, width), size, past = graph[x].shape, 4, graph.choice((0, 1, 3))
    groups, readers = graph.integer(1, 2), graph.integer(1, 2)
    query, key, value = (
        _by_head(graph, _linear(graph, x, heads * size), size) for heads in (groups * readers, groups, groups)
    )
    if graph.chance(0.6):
        positions = _positions(graph, x, past)
        query, key = _rotated(graph, query, positions), _rotated(graph, key, positions)
    if past or graph.chance(0.3):
        caches = (graph.input(graph.like(x, (batch, groups, past, size), "normal")) for _ in range(2))
        key, value = (graph.add("Concat", cache, new, axis=-2) for cache, new in zip(caches, (key, value)))
        graph.expose(key)
        graph.expose(value)
    mixed = permuted(graph, _attended(graph, query, key, value), _BY_HEAD)
    return graph.add("Add", x, _linear(graph, graph.add("Reshape", mixed, [batch, length, -1]), width))


@motif(TOKENS, 1, large=True)
def built_decoder(graph: Builder, x: str) -> str:
    """As the model builders write it, with the runtime's own operators."""
    batch, length, width = graph[x].shape
    gain = graph.like(x, (width,))
    normal, *_ = graph.add_all("com.microsoft::SkipSimplifiedLayerNormalization", x, graph.peer(x), gain, epsilon=1e-5)
    projections = [_linear(graph, normal, columns) for columns in (32, 16, 16)]
    lengths = graph.input(np.full(batch, length - 1, INT32)), graph.input(np.array(length, INT32))
    mixed = graph.add(
        "com.microsoft::GroupQueryAttention", *projections, None, None, *lengths, outputs=3, num_heads=2, kv_num_heads=1
    )
    return _linear(graph, mixed, width)


@motif(TOKENS, 2)
def biased_skip_normalization(graph: Builder, x: str) -> str:
    width = graph[x].shape[-1]
    y = commuted(graph, "Add", graph.add("MatMul", x, graph.like(x, (width, width))), graph.like(x, (width,)))
    operands = graph.permutation([y, graph.peer(y)])
    parameters = (graph.like(x, (width,)) for _ in range(2))
    return graph.add("com.microsoft::SkipLayerNormalization", *operands, *parameters, epsilon=graph.maybe(1e-5))


def _convolved(graph: Builder, x: str, maps: int, size: int, *, stride: int = 1, group: int = 1) -> str:
    weights = np.asarray(graph.like(x, (maps, graph[x].shape[1] // group, size), "normal") / graph[x].dtype.type(2))
    attrs = {"kernel_shape": [size], "strides": [stride], "group": group}
    padding = graph.choice(([size // 2] * 2, [size // 2] * 2, [size - 1, 0]))
    if size > 1 and graph.chance(0.3):
        x, padding = graph.add("Pad", x, pads=[0, 0, padding[0], 0, 0, padding[1]]), [0, 0]
    return graph.add("Conv", x, weights, graph.maybe(graph.like(x, (maps,)), 0.7), pads=padding, **attrs)


@motif(TOKENS, 2, large=True, opsets=_RECENT_OPSETS)
def speech_front_end(graph: Builder, x: str) -> str:
    """Strided convolutions over time, as in Whisper, or with a norm for each channel, as in wav2vec 2.0."""
    y = _convolved(graph, x, 4, 3)
    if graph.chance(0.4):
        parameters = [graph.like(y, (4,)) for _ in range(2)]
        if graph.opset >= 21 and graph.chance():
            y = graph.add("GroupNormalization", y, *parameters, num_groups=graph.choice((2, 4)))
        else:
            y = graph.add("InstanceNormalization", y, *parameters)
    y = permuted(graph, gelu(graph, _convolved(graph, gelu(graph, y), 4, 3, stride=2)), _BY_CHANNEL)
    y = graph.add("Add", y, graph.like(y, graph[y].shape[1:]))
    return layer_normalization(graph, y) if graph.chance() else y


@motif(TOKENS, 2, large=True, opsets=_RECENT_OPSETS)
def conformer_convolution(graph: Builder, x: str) -> str:
    """A pointwise convolution with a gate, and then a depthwise one."""
    width = graph[x].shape[-1]
    doubled = _convolved(graph, permuted(graph, x, _BY_CHANNEL), 2 * width, 1)
    value, gate = graph.add_all("Split", doubled, outputs=2, axis=1, split=[width] * 2)
    y = _convolved(graph, graph.add("Mul", value, graph.add("Sigmoid", gate)), width, 3, group=width)
    y = _convolved(graph, _silu(graph, batch_normalization(graph, y)), width, 1)
    return graph.add("Add", x, permuted(graph, y, _BY_CHANNEL))
