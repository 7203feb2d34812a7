"""Chains of transposes, reshapes and slices, and shapes that the graph computes."""

import math
from itertools import pairwise

import numpy as np

from hypothesis_onnx.dtypes import CODE, FLOAT, INT32, INT64, INT64_MAX, Array
from hypothesis_onnx.generation.graphs.builder import Builder
from hypothesis_onnx.generation.graphs.motifs.motif import (
    ACTIVATIONS,
    ANY,
    ARITHMETIC,
    AXES,
    MOVEMENTS,
    PICTURE,
    REDUCTIONS,
    inverse,
    motif,
    permuted,
)
from hypothesis_onnx.generation.graphs.steering import join, join_any

_SEE_THROUGH: tuple[str, ...] = (
    *MOVEMENTS * 3,
    *REDUCTIONS,
    *ARITHMETIC,
    *ACTIVATIONS[:6],
    "Cast",
    "Shape",
    "CastLike",
    "Mod",
)
_SEE_THROUGH += ("QuantizeLinear", "DequantizeLinear", "com.microsoft::QLinearSoftmax", "com.microsoft::QLinearAdd")


@motif(AXES, 12)
def transposed(graph: Builder, x: str) -> str:
    """Operators between a Transpose and, mostly, its inverse: the optimiser pushes one through to cancel the other."""
    perm = graph.permutation(range(graph[x].ndim))

    def supply(_: int, value: Array) -> str:
        if value.ndim == len(perm) and value.dtype == graph[x].dtype and graph.chance():
            source = graph.input if graph.chance(0.7) else graph.constant
            return permuted(graph, source(value.transpose(inverse(perm)).copy()), perm)
        return graph.input(value) if graph.chance(0.15) else graph.constant(value)

    y = permuted(graph, x, perm) if graph.chance(0.9) else graph.add("Transpose", x)
    for _ in range(graph.choice((1, 1, 1, 1, 2, 2, 0))):
        y = join_any(graph, _SEE_THROUGH, y, supply)
    if not graph[y].ndim or graph.chance(0.15):
        return y
    return permuted(graph, y, inverse(perm) if graph[y].ndim == len(perm) and graph.chance(0.8) else None)


@motif(ANY, 6)
def reshapes(graph: Builder, x: str) -> str:
    # Zero has a meaning of its own in a Reshape, so an empty tensor is often the operand.
    if x in graph.inputs and graph.chance(0.25):
        x = graph.input(graph.like(x, graph.permutation([0, *graph[x].shape[:2]])))
    for _ in range(graph.choice((2, 2, 3))):
        if graph.chance(0.25):
            x = join_any(graph, ("Squeeze", "Unsqueeze", "Flatten", "Unsqueeze"), x)
        else:
            x = _reshaped(graph, x)
    return x


def _reshaped(graph: Builder, x: str) -> str:
    shape, size = graph[x].shape, graph[x].size
    target = []
    for _ in range(graph.integer(0, 3)):
        target.append(graph.choice([each for each in (1, 2, 3, 4, 5, 0) if (size % each == 0 if each else not size)]))
        size //= target[-1] or 1
    target = graph.permutation([*target, size])
    allowzero = graph.choice((None, 1)) if graph.opset >= 14 else None
    if not allowzero:
        target = [0 if shape[at : at + 1] == (each,) and graph.chance() else each for at, each in enumerate(target)]
    if graph.chance(0.4):
        target[target.index(size) if size in target else 0] = -1
    return graph.add("Reshape", x, target, allowzero=allowzero)


def _extent_of(graph: Builder, x: str, axis: int, shape: str | None = None) -> str:
    """One extent as a vector, in the ways that exporters compute it."""
    shape = shape or graph.add("Shape", x)
    if graph.chance(0.25):
        return graph.add("Slice", shape, starts=[axis], ends=[axis + 1], axes=graph.maybe([0]))
    return graph.add("Unsqueeze", graph.add("Gather", shape, np.array(axis, INT64), axis=0), axes=[0])


@motif(AXES, 4)
def computed_reshape(graph: Builder, x: str) -> str:
    source = graph.peer(x) if graph.chance(0.25) else x
    shape, kept = graph[x].shape, graph.integer(1, min(2, graph[x].ndim - 1))
    shared = graph.add("Shape", source) if graph.chance() else None
    order = graph.permutation(range(kept)) if graph.chance(0.2) else range(kept)
    parts: list[str | list[int]] = [_extent_of(graph, source, axis, shared) for axis in order]
    rest = math.prod(shape[kept:])
    if graph.chance(0.2):
        parts.append(graph.add("Mul", _extent_of(graph, source, kept, shared), [rest // shape[kept]]))
    else:
        parts += graph.choice(([[-1]], [[rest]], [[1], [-1]], [[-1, shape[-1]]], [[rest], [1]]))
    target = graph.add("Concat", *parts, axis=0)
    return graph.add("Reshape", x, target, allowzero=graph.choice((None, None, 1)))


@motif(ANY, 3)
def computed_shape(graph: Builder, x: str) -> str:
    measured = graph.add("Cast", x, to=CODE[graph.choice((FLOAT, INT32))]) if graph.chance(0.4) else x
    if graph.chance(0.3) and graph[x].ndim:
        measured = permuted(graph, measured)
    shape = join(graph, "Shape", measured) if graph.chance(0.4) else graph.add("Shape", measured)
    pick = graph.integer(0, 4)
    if pick == 0:
        return graph.add("ConstantOfShape", shape, value=graph.like(x, (1,)))
    if pick == 1:
        return graph.add("Expand", graph.input(graph.like(x, ())), shape)
    if pick == 2:
        return graph.add("Reshape", graph.add("Flatten", x, axis=0), shape, allowzero=graph.choice((None, 1)))
    if pick == 3:
        return graph.add("Range", 0, graph.add("Size", measured), graph.integer(1, 3))
    return join_any(graph, ("Gather", "Slice", "ReduceProd", "Concat", "Mul", "Cast", "Equal", "Div"), shape)


@motif(AXES, 3)
def taken_apart(graph: Builder, x: str) -> str:
    """Gathers and slices that together cover an axis, as a Split would."""
    axis = graph.axis(graph[x].ndim)
    extent = graph[x].shape[axis]
    graph.require(extent <= 6)
    cuts = [0, *(at for at in range(1, extent) if graph.chance(0.8)), extent]
    index_type, y = graph.choice((INT64, INT64, INT32)), x
    for start, end in graph.permutation(list(pairwise(cuts))):
        if end - start == 1 and graph.chance(0.7):
            index = np.full(graph.choice(((), (), (1,))), start - extent * graph.chance(0.2), index_type)
            y = graph.add("Gather", x, index, axis=axis)
        else:
            last = INT64_MAX if end == extent and graph.chance() else end
            y = graph.add("Slice", x, starts=[start], ends=[last], axes=[axis], steps=graph.choice((None, [1], [2])))
    return y


@motif(AXES, 1)
def gathered_range(graph: Builder, x: str) -> str:
    axis, index_type = graph.axis(graph[x].ndim), graph.choice((INT64, INT32))
    extent = graph[x].shape[axis]
    forward = ((0, extent, 1), (0, extent, 2), (extent // 2, extent, 1))
    start, limit, step = graph.choice((*forward * 6, (extent - 1, -1, -1), (-extent, 0, 1), (-1, 1, 1)))
    bounds = [np.array(each, index_type) for each in (start, limit, step)]
    indices = graph.add("Range", bounds[0], graph.input(bounds[1]), bounds[2])
    return graph.add("Gather", x, indices, axis=axis)


@motif(AXES, 1)
def joined_and_cut(graph: Builder, x: str) -> str:
    axis, extent = 0, len(graph[x])
    joined = graph.add("Concat", x, graph.like(x), graph.peer(x), axis=axis)
    parts = [graph.add("Slice", joined, starts=[at * extent], ends=[(at + 1) * extent], axes=[axis]) for at in range(3)]
    return graph.add("Add", parts[0], graph.choice(parts))


@motif(PICTURE, 1)
def space_to_depth(graph: Builder, x: str) -> str:
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    if any(extent % 2 for extent in graph[x].shape[2:]):
        x = graph.add("Tile", x, [1, 1, 2, 2])
    ends = graph.choice(([INT64_MAX] * 2, list(graph[x].shape[2:])))
    parts = [
        graph.add("Slice", x, starts=corner, ends=ends, axes=[2, 3], steps=[2, 2])
        for corner in (graph.permutation(corners) if graph.chance() else corners)
    ]
    return graph.add("Concat", *parts, axis=1)


@motif(ANY, 3)
def long_parameters(graph: Builder, x: str) -> str:
    """Shapes, pads and indices of about 128 bytes. From there on, a runtime keeps a constant outside the model."""
    count, flat, pick = graph.choice((16, 15, 17, 32)), graph.add("Reshape", x, [-1]), graph.integer(0, 5)
    size = graph[x].size
    graph.require(size)
    if pick == 0:
        return graph.add("Gather", flat, np.arange(count, dtype=graph.choice((INT64, INT32))) % size, axis=0)
    if pick == 1:
        tiled = graph.add("Tile", flat, [count])
        return graph.choice(graph.add_all("Split", tiled, outputs=count, axis=0, split=[size] * count))
    ones = [1] * (min(count, 17) - 1)
    if pick == 2:
        return graph.add("Reshape", graph.add("Unsqueeze", flat, axes=list(range(len(ones) + 1))), list(graph[x].shape))
    if pick == 3:
        padded = graph.add("Pad", graph.add("Reshape", flat, [*ones[:7], -1]), pads=[0] * 15 + [1])
        return graph.add("Reshape", padded, [-1])
    longer = graph.add("Reshape" if pick == 4 else "Expand", flat, [*ones, size])
    return graph.add("Reshape", longer, list(graph[x].shape))
