"""Activations and normalisations spelled out in small operators, as exporters write them."""

import math

from hypothesis_onnx.dtypes import CODE, FLOAT, FLOAT16
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.motif import ANY, COMMON, REAL, TOKENS, commuted, motif, scalar
from hypothesis_onnx.generation.graphs.steering import join, join_any

_LAYER_INPUT = TOKENS._replace(types=(FLOAT16, FLOAT16, FLOAT))
_NORMALIZATIONS = (
    *("LayerNormalization",) * 3,
    *("SimplifiedLayerNormalization", "RMSNormalization", "com.microsoft::SkipLayerNormalization", "Softmax"),
    *("InstanceNormalization", "BatchNormalization", "GroupNormalization", "LpNormalization"),
)


def _biased(graph: Builder, x: str) -> str:
    return commuted(graph, "Add", x, graph.like(x, graph[x].shape[-1:])) if graph.chance(0.4) else x


def _halved_product(graph: Builder, x: str, gate: str) -> str:
    """x * (1 + gate) / 2, in each order of multiplying."""
    shifted, pick = commuted(graph, "Add", gate, 1), graph.choice((0, 0, 1, 2))
    if pick == 0:
        return commuted(graph, "Mul", commuted(graph, "Mul", x, 0.5), shifted)
    if pick == 1:
        return commuted(graph, "Mul", commuted(graph, "Mul", x, shifted), 0.5)
    return commuted(graph, "Mul", x, commuted(graph, "Mul", shifted, 0.5))


@motif(REAL)
def gelu(graph: Builder, x: str) -> str:
    x = _biased(graph, x)
    if graph.chance(0.2):
        return join_any(graph, ("Gelu", "com.microsoft::Gelu", "com.microsoft::FastGelu"), x)
    return _halved_product(graph, x, graph.add("Erf", graph.add("Div", x, scalar(graph, x, math.sqrt(2)))))


@motif(REAL, large=True)
def fast_gelu(graph: Builder, x: str) -> str:
    x, factor = _biased(graph, x), math.sqrt(2 / math.pi)
    if graph.chance():
        cubic = commuted(graph, "Mul", graph.add("Pow", x, 3), 0.044715)
        inner = commuted(graph, "Mul", commuted(graph, "Add", x, cubic), factor)
    else:
        square = commuted(graph, "Mul", commuted(graph, "Mul", x, 0.044715), x)
        inner = commuted(graph, "Mul", commuted(graph, "Mul", x, factor), commuted(graph, "Add", square, 1))
    return _halved_product(graph, x, graph.add("Tanh", inner))


@motif(REAL)
def gated(graph: Builder, x: str) -> str:
    scaled = commuted(graph, "Mul", x, scalar(graph, x, graph.choice((1.702, 1, -2)))) if graph.chance(0.6) else x
    y = commuted(graph, "Mul", x, graph.add("Sigmoid", scaled))
    return commuted(graph, "Mul", y, graph.peer(y)) if graph.chance(0.3) else y


@motif(ANY, 3)
def clamps(graph: Builder, x: str) -> str:
    for operator in graph.choice((("Relu", "Clip"), ("Relu", "Clip"), ("Clip", "Relu"), ("Relu", "Clip", "Clip"))):
        x = join(graph, operator, x)
    return x


@motif(ANY, 1)
def reciprocal_product(graph: Builder, x: str) -> str:
    divisor = graph.input(graph.like(x, style="negative"))
    return commuted(graph, "Mul", graph.add("Div", scalar(graph, x, 1), divisor), x)


@motif(REAL, 1)
def biased_softmax(graph: Builder, x: str) -> str:
    shape = [graph.choice((extent, 1)) for extent in graph[x].shape[:-1]]
    return join(graph, "Softmax", commuted(graph, "Add", x, graph.input(graph.like(x, (*shape, graph[x].shape[-1])))))


@motif(REAL, 5, large=True)
def spelled_normalization(graph: Builder, x: str) -> str:
    """Layer normalisation, or without the mean its root-mean-square form."""
    home, rank = graph[x].dtype, graph[x].ndim
    count = graph.choice((1, 1, 1, graph.integer(1, rank)))
    axes = [graph.axis(rank)] if graph.chance(0.15) else [at + rank * graph.chance(0.3) for at in range(-count, 0)]
    if graph.chance(0.2):
        x = commuted(graph, "Add", x, graph.peer(x))
    if home == FLOAT16 and graph.chance(0.7):
        x = graph.add("Cast", x, to=CODE[FLOAT])
    centred = numerator = x
    if with_mean := graph.chance(0.6):
        mean = graph.add("ReduceMean", x, axes=axes)
        centred = graph.add("Sub", x, mean)
        numerator = graph.add("Sub", x, mean) if graph.chance(0.2) else centred
    square = graph.add("Mul", centred, centred) if graph.chance(0.1) else graph.add("Pow", centred, 2)
    epsilon = scalar(graph, x, graph.choice((1e-5, 1e-2, 1.0)))
    deviation = graph.add("Sqrt", commuted(graph, "Add", graph.add("ReduceMean", square, axes=axes), epsilon))
    y = graph.add("Div", numerator, deviation)
    if graph[y].dtype != home:
        y = graph.add("Cast", y, to=CODE[home])
    shape = graph[x].shape
    shape = graph.choice((shape[-count:],) * 5 + (shape[-1:], (1,) * count, shape, shape[:1] + (1,) * (rank - 1)))
    y = commuted(graph, "Mul", y, graph.like(y, shape))
    return commuted(graph, "Add", y, graph.like(y, shape)) if with_mean else y


def layer_normalization(graph: Builder, x: str) -> str:
    axis = graph.choice((-1,) * 12 + (graph[x].ndim - 1, 1))
    scale, bias = (graph.like(x, graph[x].shape[axis:]) for _ in range(2))
    epsilon = graph.choice((None, 1e-12, 0.1))
    return graph.add("LayerNormalization", x, scale, graph.maybe(bias, 0.93), axis=axis, epsilon=epsilon)


@motif(TOKENS, 3)
def skip_normalization(graph: Builder, x: str) -> str:
    shape = graph[x].shape
    if graph.chance(0.3):
        x = graph.add("MatMul", x, graph.like(x, shape[-1:] * 2))
    skip = graph.input(graph.like(x, graph.choice((shape[1:], (1, *shape[1:]), (shape[0], 1, shape[2])))))
    total = commuted(graph, "Add", _biased(graph, x), skip if graph.chance(0.25) else graph.peer(x))
    y = layer_normalization(graph, total)
    return graph.add("Add", y, total) if graph.chance(0.15) else y


@motif(_LAYER_INPUT, 4, large=True, opsets=(17, 18, 21, 23))
def stacked_layers(graph: Builder, x: str) -> str:
    """One layer several times. A memory plan gives its values, and the casts around float16, each other's buffers."""
    operator = graph.operator(graph.choice((_NORMALIZATIONS, _NORMALIZATIONS, COMMON)))
    for _ in range(graph.integer(2, 3)):
        y = layer_normalization(graph, x) if operator == "LayerNormalization" else join(graph, operator, x)
        x = commuted(graph, "Add", y, x) if graph[y].shape == graph[x].shape and graph.chance(0.8) else y
    return x
