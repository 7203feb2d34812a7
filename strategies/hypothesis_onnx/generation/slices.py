"""A large call as several small ones, each of which gives a slice of its output."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.case import Node
from hypothesis_onnx.dtypes import Array

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu", "Clip", "Cast"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor", "Not", "Identity", "IsNaN"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Tanh", "Erf", "Mish"),
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "Exp", "Log", "Sqrt", "Reciprocal", "Neg", "Abs", "Sin", "Cos"),
    *("Floor", "Ceil", "Round", "Sign"),
}
_ELEMENTS = 1 << 18
_MATRIX_ELEMENTS = 1 << 20

Axes = dict[int, int]  # by an input's position, the axis along which it is cut


def sliced(node: Node, opset: int, inputs: list[Any], output: Array) -> Iterator[tuple[list[Any], Array]]:
    """The inputs and the output of each part. A call that is small, or cannot be cut, is its own only part."""
    tensors = {at: each for at, each in enumerate(inputs) if isinstance(each, np.ndarray)}
    most = _ELEMENTS if node.op_type in _ELEMENTWISE else _MATRIX_ELEMENTS
    if max(each.size for each in (output, *tensors.values())) > most:
        for axis, axes in _cuts(node, opset, tensors, output):
            extent, size = output.shape[axis], max([output.size, *(tensors[at].size for at in axes)])
            if size > most and extent > 1 and all(tensors[at].shape[own] == extent for at, own in axes.items()):
                step = max(1, extent * most // size)
                for part in (slice(first, first + step) for first in range(0, extent, step)):
                    cut = [_cut(each, axes[at], part) if at in axes else each for at, each in enumerate(inputs)]
                    yield from sliced(node, opset, cut, _cut(output, axis, part))
                return
    yield inputs, output


def _cut(tensor: Array, axis: int, part: slice) -> Array:
    return tensor[(slice(None),) * (axis % tensor.ndim) + (part,)]


def _cuts(node: Node, opset: int, tensors: Mapping[int, Array], output: Array) -> Iterator[tuple[int, Axes]]:
    rank, op_type = output.ndim, node.op_type

    def broadcast(axes: range, operands: int = len(node.inputs)) -> Iterator[tuple[int, Axes]]:
        for axis in (each - rank for each in axes):
            spanning = [at for at, each in tensors.items() if each.ndim >= -axis and each.shape[axis] > 1]
            if spanning and max(spanning) < operands:
                yield axis, dict.fromkeys(spanning, axis)

    if op_type in _ELEMENTWISE and "broadcast" not in node.attrs:
        yield from broadcast(range(rank))
    elif op_type in ("Softmax", "LogSoftmax", "LayerNormalization") and rank:
        usual = 1 if op_type != "LayerNormalization" and opset < 13 else -1
        yield from broadcast(range(node.attrs.get("axis", usual) % rank))
    elif node.operator in ("MatMul", "MatMulInteger") and min(tensors[0].ndim, tensors[1].ndim) > 1:
        if all(each.size == 1 for at, each in tensors.items() if at > 1):
            yield from broadcast(range(rank - 2), 2)
            yield -1, {1: -1}
            yield -2, {0: -2}
    elif node.operator == "Gemm" and rank == 2:
        has_row = 2 in tensors and tensors[2].ndim and tensors[2].shape[-1] > 1
        yield 1, {1: 0 if node.attrs.get("transB") else 1, **({2: -1} if has_row else {})}
    elif node.operator == "Conv":
        yield 0, {0: 0}
        if node.attrs.get("group", 1) == 1:
            yield 1, {at: 0 for at in tensors if at}
    elif node.operator == "InstanceNormalization":
        yield 1, {0: 1, 1: 0, 2: 0}
    elif node.operator == "Transpose":
        order = node.attrs.get("perm", range(rank)[::-1])
        yield from ((axis, {0: order[axis]}) for axis in range(min(rank, len(order))))
