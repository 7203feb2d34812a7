"""Operators between DequantizeLinear and QuantizeLinear, which become integer kernels or lose the pair."""

from typing import NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.dtypes import BY_NAME, CODE, FLOAT, FLOAT16, FLOATS, INT8, INT32, UINT8, Array, DType, Shape
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.convolutional import filters, pool, upsampled
from hypothesis_onnx.generation.graphs.motifs.motif import (
    IMAGE,
    MATRIX,
    MOVEMENTS,
    PICTURE,
    SINGLE,
    commuted,
    motif,
    permuted,
    widened,
)
from hypothesis_onnx.generation.graphs.steering import join, join_any
from hypothesis_onnx.generation.requests import main_input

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
_FUSED += (*MOVEMENTS, "ReduceMax", "ReduceMin", "ArgMax", "Split", "TopK", "Abs", "DepthToSpace", "SpaceToDepth")
_FUSED += ("Resize", "MaxPool", "AveragePool", "GlobalAveragePool", "Gemm", "ConvTranspose", "ReduceMean")
_WEIGHTED = ("Gemm", "Conv", "ConvTranspose", "MatMul", "InstanceNormalization", "LayerNormalization")
_MOVING = (*MOVEMENTS, "MaxPool", "ReduceMax", "ReduceMin", "TopK", "Abs", "DepthToSpace", "SpaceToDepth")
_WITH_ATTRIBUTES: tuple[str, ...] = ("Gemm", "Conv") * 4 + ("AveragePool", "MaxPool", "Softmax", "Resize") * 2
_WITH_ATTRIBUTES += ("LeakyRelu", "Concat", "Split", "Pad", *_WEIGHTED)
_WIDE_AND_NARROW = tuple(BY_NAME[name] for name in ("uint16", "int16", "int4", "uint4"))
_TWO_BITS = (BY_NAME["int2"], BY_NAME["uint2"])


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
    graph: Builder, value: Array, dtype: DType, axis: int | None = None, *, fed: bool = False, turned: bool = False
) -> tuple[str, Grid]:
    """A tensor that enters the graph quantised."""
    grid = _grid(graph, value, dtype, axis if graph.opset >= 13 else None)
    # Sums of two byte products saturate on some processors, which is documented, unless weights keep to 7 bits.
    low, high = (each // (1 if fed or dtype != INT8 else 2) for each in dtypes.integer_range(dtype))
    codes = graph.filled(value.shape, UINT8, "any").astype(np.int64) * 257 % (high - low + 1) + low
    contents = np.asarray(codes).astype(dtype)
    name = (graph.input if fed else graph.constant)(contents.T.copy() if turned else contents)
    return _dequantize(graph, graph.add("Transpose", name) if turned else name, grid), grid


def dequantized(graph: Builder, name: str) -> str:
    """A tensor like this constant or input, which enters the graph quantised as a whole or along an axis."""
    value = graph[name]
    axis = graph.axis(value.ndim) if value.ndim and graph.chance(0.6) else None
    return _stored(graph, value, _type(graph), axis, fed=name in graph.inputs and graph.chance(0.7))[0]


def _entering(graph: Builder, x: str, dtype: DType) -> tuple[str, Grid]:
    if x in graph.inputs and graph.chance(0.7):
        return _stored(graph, graph[x], dtype, fed=True)
    last = graph.nodes[-1] if graph.nodes else None
    if last and last.op_type == "DequantizeLinear" and last.outputs == (x,) and graph.chance(0.7):
        return x, Grid(last.inputs[1], (*last.inputs, None)[2], last.attrs.get("axis"))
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

    others = [each for each in graph.wanted if not each.endswith("uantizeLinear")]
    y = join_any(graph, graph.catalogue.operators if graph.chance(0.1) else (*_FUSED, *others), x, supply)
    moved = graph.nodes[-1].op_type not in _FUSED[:10]
    return _leaving(graph, y, dtype, grid if graph.chance(0.8 if moved else 0.1) else None)


@motif(SINGLE, 12, large=True)
def quantized_call(graph: Builder, _: str) -> str:
    """A call from the operator's own strategy, as a quantiser leaves it. The integer kernel gets every attribute."""
    operator, dtype, grids = (
        graph.operator(graph.choice((_WITH_ATTRIBUTES,) * 3 + (_FUSED,))),
        _type(graph),
        list[Grid](),
    )
    schema = graph.schema(operator)
    main = main_input(schema)

    def supply(at: int, value: Array) -> str:
        if at <= main:
            grids.clear()
        if value.dtype not in FLOATS or not value.size or schema.input(at).type != schema.input(main).type:
            return graph.constant(value)
        if operator not in _WEIGHTED or not grids:
            name, grid = _stored(graph, value, dtype, fed=not grids or graph.chance())
        elif len(grids) == 1:
            axis = graph.maybe(graph.choice((0, value.ndim - 1)), 0.25 * bool(value.ndim))
            name, grid = _stored(graph, value, graph.choice((INT8, INT8, dtype)), axis)
        else:
            return _integer_bias(graph, value.shape, grids[0], grids[1])
        grids.append(grid)
        return name

    y = join(graph, operator, None, supply)
    return _leaving(graph, y, dtype, grids[0] if grids and operator in _MOVING and graph.chance(0.7) else None)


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
    return weights, _integer_bias(graph, (shape[axis],), grid, own)


def _integer_bias(graph: Builder, shape: Shape, data: Grid, weights: Grid) -> str:
    """On the grid of the products, and large enough to show beside their sum."""
    scale = graph[data.scale].max() * graph[weights.scale] * graph.choice((1,) * 7 + (2,))
    bias = graph.constant(np.asarray(graph.filled(shape, INT32, "bytes") * graph.choice((20, 100))))
    axis = len(shape) - 1 if scale.ndim else None
    return _dequantize(graph, bias, Grid(graph.constant(scale, graph[data.scale].dtype), None, axis))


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


@motif(PICTURE, 2)
def quantized_resampling(graph: Builder, x: str) -> str:
    """On one grid before and after, the pair may go, which is right only where no new values arise."""
    dtype = _type(graph)
    x, grid = _entering(graph, x, dtype)
    return _leaving(graph, (pool if graph.chance(0.3) else upsampled)(graph, x), dtype, grid)


@motif(MATRIX, 5)
def quantized_dense(graph: Builder, x: str) -> str:
    dtype, flipped = graph.choice((UINT8, INT8)), graph.chance(0.3)
    x, grid = _entering(graph, x, dtype)
    shape = (graph[x].shape[1], graph.integer(1, 5))
    if graph.chance(0.4):
        return _leaving(graph, graph.add("MatMul", x, _weights_and_bias(graph, x, grid, shape, 1)[0]), dtype)
    weights, bias = _weights_and_bias(graph, x, grid, shape[::-1] if flipped else shape, int(not flipped))
    factors = {name: graph.choice((None, None, None, 0.5, 2.0)) for name in ("alpha", "beta")}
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


def weights_in_blocks(graph: Builder, x: str, columns: int) -> str:
    """Weights to multiply `x` by, with a scale for each block of rows, or stored block by block for each column."""
    rows, block = graph[x].shape[-1], graph.choice((16, 32, 16, 32, 64, 128, 256))
    dtype = graph.choice((INT8, UINT8, *_WIDE_AND_NARROW[2:] * 2, *_TWO_BITS * (2 * (graph.opset >= 25))))
    count = -(-rows // block)
    by_column = not rows % block and graph.chance(0.3)
    shape, blocks = ((columns, count, block), (columns, count, 1)) if by_column else ((rows, columns), (count, columns))
    scales = np.asarray(graph.like(x, blocks, "positive") / graph[x].dtype.type(16))
    parameters = (scales, graph.maybe(graph.filled(blocks, dtype, "whole")))
    attrs = {"axis": 2 * by_column, "block_size": block}
    weights = graph.add("DequantizeLinear", graph.filled(shape, dtype), *parameters, **attrs)
    if not by_column:
        return weights
    weights = permuted(
        graph, graph.add("Reshape", weights, graph.choice(([columns, rows], [0, -1], [-1, rows]))), [1, 0]
    )
    return graph.add("Cast", weights, to=CODE[graph[x].dtype]) if graph.chance(0.2) else weights


def _weights_by_column(graph: Builder, x: str, columns: int) -> str:
    """Or with one scale for all. They may be stored transposed, and turned before or after they are dequantised."""
    value, dtype, pick = (
        graph.like(x, (graph[x].shape[-1], columns)),
        graph.choice((INT8, UINT8, _type(graph))),
        graph.integer(0, 3),
    )
    if pick == 3:
        return permuted(graph, _stored(graph, value.T, dtype, graph.maybe(0))[0], [1, 0])
    return _stored(graph, value, dtype, graph.maybe(1), turned=pick == 2)[0]


@motif(MATRIX._replace(types=(FLOAT, FLOAT, FLOAT16)), 6, opsets=(21, 21, 25, 25, 17, 13))
def quantized_weights(graph: Builder, x: str) -> str:
    """Only the weights are quantised: by tensor, by column or in blocks."""
    x, columns = (
        widened(graph, x, graph.choice((16, 32, 32, 64, 256)) - graph.choice((0, 0, 3))),
        graph.choice((1, 2, 3, 4, 5, 8)),
    )
    weights = (weights_in_blocks if graph.opset >= 21 and graph.chance(0.7) else _weights_by_column)(graph, x, columns)
    if graph.chance(0.2):
        return graph.add("Gemm", x, weights, graph.maybe(graph.like(x, (columns,))), alpha=graph.maybe(2.0, 0.2))
    y = graph.add("MatMul", x, weights)
    return graph.add("Add", y, graph.like(y, (columns,))) if graph.chance(0.3) else y
