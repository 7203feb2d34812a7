"""Matrix products with what gets folded into them: biases, scales, transposes and activations."""

from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.motif import (
    AXES,
    MATRIX,
    REAL,
    batch_normalization,
    commuted,
    maybe_activation,
    motif,
    permuted,
    scalar,
)
from hypothesis_onnx.generation.graphs.steering import join
from hypothesis_onnx.shapes import broadcastable_to


def _weights(graph: Builder, x: str, *shape: int) -> str:
    return (graph.input if graph.chance(0.3) else graph.constant)(graph.like(x, shape))


def _bias(graph: Builder, y: str) -> str:
    shape = graph[y].shape
    shape = graph.choice((shape[-1:], shape[-1:], broadcastable_to(graph, shape), (1, *shape), (2, *shape)))
    return _weights(graph, y, *shape)


def _scaled(graph: Builder, x: str) -> str:
    if not graph.chance():
        return x
    return commuted(graph, graph.choice(("Mul", "Div")), x, scalar(graph, x, graph.choice((2, 0.125, -3, 1))))


@motif(REAL, 4)
def dense(graph: Builder, x: str) -> str:
    inner = graph[x].shape[-1]
    y = graph.add("MatMul", x, _weights(graph, x, inner, *[graph.extent(low=1, high=17)] * graph.chance(0.9)))
    return maybe_activation(graph, commuted(graph, "Add", y, _bias(graph, y)))


@motif(MATRIX, 4)
def general_product(graph: Builder, x: str) -> str:
    if graph.chance(0.4):
        x = permuted(graph, x, graph.choice(([1, 0], [1, 0], [0, 1])))
    flip_a, flip_b, columns = graph.chance(0.3), graph.chance(0.3), graph.integer(1, 5)
    shape = (graph[x].shape[not flip_a], columns)[:: -1 if flip_b else 1]
    weights = permuted(graph, _weights(graph, x, *shape[::-1]), [1, 0]) if graph.chance(0.3) else graph.like(x, shape)
    factors = {name: graph.choice((None, None, 0.5, -2.0, 0.0)) for name in ("alpha", "beta")}
    rows = graph[x].shape[flip_a]
    wanted = graph.choice(((columns,), (columns,), (rows, columns), (rows, 1), ()))
    bias = _weights(graph, x, *wanted) if graph.opset < 11 or graph.chance(0.4) else None
    y = graph.add("Gemm", x, weights, bias, transA=flip_a, transB=flip_b, **factors)
    pick = graph.integer(0, 3)
    if pick == 0:
        y = commuted(graph, graph.choice(("Sum", "Sum", "Add")), y, _bias(graph, y))
    elif pick == 1:
        y = permuted(graph, y, [1, 0])
    return maybe_activation(graph, y)


@motif(AXES, 4)
def scaled_product(graph: Builder, x: str) -> str:
    rank = graph[x].ndim
    batch = list(range(rank - 2))
    rolled = list(range(1, rank - 1))
    perms = ([*batch, rank - 1, rank - 2], [*rolled, 0, rank - 1], [*rolled, rank - 1, 0], None)
    left = _scaled(graph, permuted(graph, x, graph.choice(perms)) if graph.chance(0.6) else x)
    shape = graph[left].shape
    graph.require(shape)
    wanted = graph.choice(((*shape[:-2], shape[-1], graph.integer(1, 4)),) * 3 + ((shape[-1], 2), shape[-1:]))
    if len(wanted) == rank and (perm := graph.choice(perms)):
        source = graph.like(x, [wanted[perm.index(axis)] for axis in range(rank)])
        right = permuted(graph, graph.input(source), perm)
    else:
        right = _weights(graph, x, *wanted)
    return _scaled(graph, graph.add("MatMul", left, _scaled(graph, right) if graph.chance() else right))


@motif(MATRIX)
def normalized_product(graph: Builder, x: str) -> str:
    y = graph.add("MatMul", x, graph.like(x, (graph[x].shape[1], graph.choice((len(graph[x]), 2, 4)))))
    if graph.chance(0.4):
        y = permuted(graph, y, [1, 0]) if graph.chance() else graph.add("Reshape", y, list(graph[y].shape[::-1]))
    return batch_normalization(graph, y)


@motif(REAL, 1, large=True)
def packed_dense(graph: Builder, _: str) -> str:
    y = join(graph, "com.microsoft::MatMulNBits")
    return commuted(graph, "Add", y, _bias(graph, y))
