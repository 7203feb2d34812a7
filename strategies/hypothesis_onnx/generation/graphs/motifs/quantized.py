"""Operators between DequantizeLinear and QuantizeLinear, which become integer kernels or lose the pair."""

from typing import NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import BY_NAME, CODE, FLOAT, FLOATS, INT8, INT32, UINT8, Array, DType
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.convolutional import filters, pool, upsampled
from hypothesis_onnx.generation.graphs.motifs.motif import IMAGE, MATRIX, MOVEMENTS, SINGLE, commuted, motif, permuted
from hypothesis_onnx.generation.graphs.steering import join, join_any

_FUSED: tuple[str, ...] = (
    "Add",
    "Mul",
    "Sigmoid",
    "LeakyRelu",
    "Softmax",
    "Concat",
    "Where",
    "MatMul",
    "Relu",
    "Clip",
) * 2
_FUSED += (*MOVEMENTS, "ReduceMax", "ReduceMin", "ArgMax", "Split", "TopK", "Abs", "DepthToSpace")
_WIDE_AND_NARROW = tuple(BY_NAME[name] for name in ("uint16", "int16", "int4", "uint4"))


class Grid(NamedTuple):
    """The parameters of one quantisation, as names of constants."""

    scale: str
    zero_point: str | None
    axis: int | None = None


def _type(graph: Builder) -> DType:
    return graph.choice(_WIDE_AND_NARROW) if graph.opset >= 21 and graph.chance(0.2) else graph.choice((UINT8, INT8))


def _grid(graph: Builder, value: Array, dtype: DType, axis: int | None = None) -> Grid:
    """Parameters that about cover a tensor, so that its quantised form is neither constant nor saturated."""
    low, high = dtypes.integer_range(dtype)
    reach = max(float(np.abs(value).max(initial=0)), 0.01) * graph.choice((2, 2, 1, 4))
    shape = () if axis is None else (value.shape[axis],)
    scale = np.full(shape, reach / (high - low)) * (1 if axis is None else graph.filled(shape, FLOAT, "positive") + 1)
    middle = (low + high + 1) // 2
    zero = graph.choice((middle, middle, middle + 3, low, high if graph.chance(0.2) else 0))
    omitted = dtype == UINT8 and not zero and graph.chance()
    scale_name = graph.constant(scale * (-1 if graph.chance(0.02) else 1), value.dtype)
    return Grid(scale_name, None if omitted else graph.constant(np.full(shape, zero), dtype), axis)


def _quantize(graph: Builder, x: str, grid: Grid) -> str:
    return graph.add("QuantizeLinear", x, grid.scale, grid.zero_point, axis=grid.axis)


def _dequantize(graph: Builder, x: str, grid: Grid) -> str:
    return graph.add("DequantizeLinear", x, grid.scale, grid.zero_point, axis=grid.axis)


def _stored(
    graph: Builder, value: Array, dtype: DType, axis: int | None = None, *, fed: bool = False
) -> tuple[str, Grid]:
    """A tensor that enters the graph quantised."""
    grid = _grid(graph, value, dtype, axis if graph.opset >= 13 else None)
    # Sums of two byte products saturate on some processors, which is documented, unless weights keep to 7 bits.
    low, high = (each // (1 if fed or dtype != INT8 else 2) for each in dtypes.integer_range(dtype))
    contents = (graph.filled(value.shape, UINT8, "any").astype(np.int64) * 257 % (high - low + 1) + low).astype(dtype)
    return _dequantize(graph, (graph.input if fed else graph.constant)(contents), grid), grid


def _entering(graph: Builder, x: str, dtype: DType) -> tuple[str, Grid]:
    if x in graph.inputs and graph.chance(0.7):
        return _stored(graph, graph[x], dtype, fed=True)
    grid = _grid(graph, graph[x], dtype)
    return _dequantize(graph, _quantize(graph, x, grid), grid), grid


def _leaving(graph: Builder, y: str, dtype: DType, grid: Grid | None = None) -> str:
    if graph[y].dtype not in FLOATS or graph.chance(0.1):
        return y
    if graph.chance(0.2):
        y = join(graph, graph.choice(("Relu", "Clip")), y)
    grid = grid or _grid(graph, graph[y], dtype if graph.chance(0.9) else _type(graph))
    quantized = _quantize(graph, y, grid)
    return _dequantize(graph, quantized, grid) if graph.chance(0.4) else quantized


@motif(SINGLE, 8)
def between_pairs(graph: Builder, x: str) -> str:
    dtype = _type(graph)
    x, grid = _entering(graph, x, dtype)

    def supply(_: int, value: Array) -> str:
        if value.dtype == graph[x].dtype and value.size > 1 and value.ndim == graph[x].ndim and graph.chance(0.9):
            return _stored(graph, value, dtype, fed=graph.chance())[0]
        return graph.constant(value)

    y = join_any(graph, _FUSED, x, supply)
    moved = graph.nodes[-1].op_type not in _FUSED[:10]
    return _leaving(graph, y, dtype, grid if graph.chance(0.8 if moved else 0.1) else None)


@motif(SINGLE, 3)
def lone_pairs(graph: Builder, x: str) -> str:
    """Pairs in a row are merged, and a pair is copied across the operators that only move elements."""
    dtype = _type(graph)
    if graph.chance(0.4):
        x = join_any(graph, ("Transpose", "Reshape", "Unsqueeze", "Slice", "Relu", "Clip"), x)
    for _ in range(graph.integer(1, 2)):
        axis = graph.axis(graph[x].ndim) if graph[x].ndim and graph.opset >= 13 and graph.chance(0.25) else None
        grid = _grid(graph, graph[x], dtype, axis)
        x = _dequantize(graph, _quantize(graph, x, grid), grid)
    return join_any(graph, ("Transpose", "Reshape", "Squeeze", "Slice"), x) if graph.chance(0.4) else x


def _weights_and_bias(graph: Builder, x: str, grid: Grid, shape: tuple[int, ...], axis: int) -> tuple[str, str | None]:
    value = graph.like(x, shape, "normal")
    if graph.chance(0.08):
        return graph.constant(value), None
    weights, own = _stored(graph, value, graph.choice((INT8, INT8, UINT8)), graph.maybe(axis, 0.4))
    if graph.chance(0.4):
        return weights, graph.constant(graph.like(x, (shape[axis],))) if graph.chance(0.3) else None
    scale = graph[grid.scale] * graph[own.scale] * graph.choice((1,) * 7 + (2,))
    bias = graph.constant(graph.filled((shape[axis],), INT32, "bytes") * 20)
    return weights, _dequantize(
        graph, bias, Grid(graph.constant(scale, graph[x].dtype), None, 0 if scale.ndim else None)
    )


@motif(IMAGE, 5)
def quantized_network(graph: Builder, x: str) -> str:
    """Integer convolutions run channels-last, and take their neighbours with them."""
    dtype = graph.choice((UINT8, INT8))
    x, grid = _entering(graph, x, dtype)
    if graph.chance(0.75):
        shape, attrs = filters(graph, x)
        y = graph.add("Conv", x, *_weights_and_bias(graph, x, grid, shape, 0), **attrs)
        if graph.chance():
            return _leaving(graph, y, dtype)
        x, grid = _entering(graph, y, dtype)
    pick = graph.integer(0, 4)
    if pick < 3:
        y = (pool, pool, upsampled)[pick](graph, x)
    else:
        y = join_any(graph, _FUSED, x, lambda _, value: x if value.shape == graph[x].shape else graph.constant(value))
    return _leaving(graph, y, dtype, grid if graph.chance(0.6) else None)


@motif(MATRIX, 3)
def quantized_dense(graph: Builder, x: str) -> str:
    dtype, flipped = graph.choice((UINT8, INT8)), graph.chance(0.3)
    x, grid = _entering(graph, x, dtype)
    shape = (graph[x].shape[1], graph.integer(1, 5))
    if graph.chance(0.4):
        return _leaving(graph, graph.add("MatMul", x, _weights_and_bias(graph, x, grid, shape, 1)[0]), dtype)
    weights, bias = _weights_and_bias(graph, x, grid, shape[::-1] if flipped else shape, int(not flipped))
    factors = {name: graph.choice((None, None, None, 0.5)) for name in ("alpha", "beta")}
    return _leaving(graph, graph.add("Gemm", x, weights, bias, transB=flipped, **factors), dtype)


@motif(SINGLE, 2)
def integer_product(graph: Builder, x: str) -> str:
    """What dynamic quantisation makes of a MatMul."""
    columns, dtype = graph.integer(1, 5), graph.choice((UINT8, INT8))
    quantized, scale, zero_point = graph.add_all("DynamicQuantizeLinear", x, outputs=3)
    weights = graph.filled((graph[x].shape[-1], columns), dtype, "any") // 2
    per_column = graph.choice(((), (), (columns,)))
    zeros = graph.maybe(graph.filled(per_column, dtype, "whole"), 0.8)
    product = graph.add("Cast", graph.add("MatMulInteger", quantized, weights, zero_point, zeros), to=CODE[FLOAT])
    scales = graph.filled(graph.choice((per_column, per_column, (*graph[product].shape[:-1], 1))), FLOAT, "positive")
    y = commuted(graph, "Mul", product, commuted(graph, "Mul", scale, scales))
    bias = graph.like(y, graph.choice(((columns,), (columns,), (1, columns), (1,), graph[y].shape)))
    return commuted(graph, "Add", y, bias) if graph.chance() else y


@motif(MATRIX, 2, large=True)
def quantized_weights(graph: Builder, x: str) -> str:
    """Only the weights are quantised: by tensor, by column or in blocks."""
    block, columns = graph.choice((16, 32)), graph.integer(1, 5)
    rows = block * graph.integer(1, 2) - graph.choice((0, 0, 3))
    x = graph.input(graph.like(x, (graph.integer(1, 3), rows)))
    dtype = graph.choice((INT8, UINT8, *_WIDE_AND_NARROW[2:] * 2 * (graph.opset >= 21)))
    if graph.opset < 21 or graph.chance(0.3):
        flipped = graph.chance(0.3)
        weights = _stored(graph, graph.like(x, (rows, columns)[:: 1 - 2 * flipped]), dtype, graph.maybe(1 - flipped))[0]
        return graph.add("MatMul", x, permuted(graph, weights, [1, 0]) if flipped else weights)
    blocks = (-(-rows // block), columns)
    parameters = (graph.like(x, blocks, "positive"), graph.maybe(graph.filled(blocks, dtype, "whole")))
    weights = graph.add("DequantizeLinear", graph.filled((rows, columns), dtype), *parameters, axis=0, block_size=block)
    y = graph.add("MatMul", x, weights)
    return graph.add("Add", y, graph.like(y, (columns,))) if graph.chance() else y
