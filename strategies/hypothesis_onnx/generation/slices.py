"""A large call as several small ones, each of which gives a slice of its output."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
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
_POOLS = ("AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
_ELEMENTS = 1 << 18
_MATRIX_ELEMENTS, _PACKED_ELEMENTS = 1 << 20, 1 << 17
_PRODUCTS = ("MatMul", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "FusedMatMul")

Axes = dict[int, int]  # by an input's position, the axis along which it is cut


def is_long_sum(node: Node) -> bool:
    sums = ("MatMulNBits", "MatMulBnb4", "Gemm", "Conv", "ConvTranspose", "Einsum")
    return node.op_type in (*_PRODUCTS, *sums) or is_recurrent(node)


def is_recurrent(node: Node) -> bool:
    return node.op_type in ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM")


def sliced(node: Node, opset: int, inputs: list[Any], output: Array) -> Iterator[tuple[Node, list[Any], Array]]:
    """The node, inputs and output of each part. A call that is small, or cannot be cut, is its own only part."""
    if node.op_type == "MatMulNBits" and output.ndim and output.shape[-1] == node.attrs.get("N"):
        yield from _columns_of_packed(node, inputs, output)
        return
    if node.op_type == "GatherBlockQuantized":
        inputs = _rows_picked(node, inputs)
    tensors = {at: each for at, each in enumerate(inputs) if isinstance(each, np.ndarray)}
    most = _ELEMENTS if node.op_type in (*_ELEMENTWISE, *_POOLS, "Resize", "ConvTranspose") else _MATRIX_ELEMENTS
    if max(each.size for each in (output, *tensors.values())) > most:
        for axis, axes in _cuts(node, opset, tensors, output):
            extent, size = output.shape[axis], max([output.size, *(tensors[at].size for at in axes)])
            if size > most and extent > 1 and all(tensors[at].shape[own] == extent for at, own in axes.items()):
                step = max(1, extent * most // size)
                for part in (slice(first, first + step) for first in range(0, extent, step)):
                    cut = [_cut(each, axes[at], part) if at in axes else each for at, each in enumerate(inputs)]
                    returned = _cut(output, axis, part)
                    yield from sliced(_fitted(node, cut, returned), opset, cut, returned)
                return
    yield node, inputs, output


def _fitted(node: Node, inputs: list[Any], output: Array) -> Node:
    """Bring what counts the channels into line with a cut. That changes `inputs`, too."""
    if node.operator == "Conv":
        return replace(node, attrs=node.attrs | {"group": inputs[0].shape[1] // inputs[1].shape[1]})
    if node.operator == "Resize" and len(inputs) > 3 and inputs[3] is not None:
        inputs[3] = np.concatenate([output.shape[:2], inputs[3][2:]])
    return node


def _columns_of_packed(node: Node, inputs: list[Any], output: Array) -> Iterator[tuple[Node, list[Any], Array]]:
    """Weights, scales, zero points and bias each hold a row for every column, though perhaps flattened."""
    columns, by_column = output.shape[-1], [at for at in (1, 2, 3, 5) if at < len(inputs) and inputs[at] is not None]
    step = max(1, _PACKED_ELEMENTS // max(node.attrs.get("K", 1), output.size // (columns or 1), 1))
    if step >= columns or any(inputs[at].size % columns for at in by_column):
        yield node, inputs, output
        return
    for first in range(0, columns, step):
        cut, part = list(inputs), output[..., first : first + step]
        for at in by_column:
            rows = inputs[at].reshape(columns, -1)[first : first + step]
            cut[at] = rows.reshape(-1, *inputs[at].shape[1:])
        yield replace(node, attrs=node.attrs | {"N": part.shape[-1]}), cut, part


def _rows_picked(node: Node, inputs: list[Any]) -> list[Any]:
    """The reference dequantises a whole table, so it gets only the rows that are read."""
    table, indices = inputs[:2]
    is_by_row = table.ndim == 2 and not node.attrs.get("gather_axis") and node.attrs.get("quantize_axis", 1) % 2
    fits = all(each is None or each.shape[:1] == table.shape[:1] for each in inputs[2:])
    if not (is_by_row and fits and indices.size and 0 <= indices.min() <= indices.max() < len(table)):
        return inputs
    rows, positions = np.unique(indices, return_inverse=True)
    picked = [None if each is None else each[rows] for each in (table, *inputs[2:])]
    return [picked[0], positions.reshape(indices.shape).astype(indices.dtype), *picked[1:]]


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
    elif op_type in _PRODUCTS and min(tensors[0].ndim, tensors[1].ndim) > 1:
        by_column = {at: -1 for at, each in tensors.items() if at > 1 and each.size > 1}
        is_turned = any(node.attrs.get(key) for key in ("transA", "transBatchA", "transBatchB"))
        if not is_turned and all(tensors[at].shape == output.shape[-1:] for at in by_column):
            columns = -1, {1: -2 if node.attrs.get("transB") else -1, **by_column}
            if op_type == "DynamicQuantizeMatMul":  # which takes its scale from the whole left operand
                yield columns
            else:
                yield from (*broadcast(range(rank - 2), 2), columns, (-2, {0: -2}))
    elif op_type in ("QuantizeLinear", "DequantizeLinear") and rank and 1 in tensors:
        scaled = node.attrs.get("axis", 1) % rank if tensors[1].size > 1 else None
        for axis in range(rank):
            if node.attrs.get("block_size"):
                yield from [(axis, dict.fromkeys(tensors, axis))] * (axis != scaled)
            else:
                yield axis, {0: axis, **{at: 0 for at in tensors if at and axis == scaled}}
    elif node.operator == "Gemm" and rank == 2:
        has_row = 2 in tensors and tensors[2].ndim and tensors[2].shape[-1] > 1
        yield 1, {1: 0 if node.attrs.get("transB") else 1, **({2: -1} if has_row else {})}
    elif node.operator == "Transpose":
        order = node.attrs.get("perm", range(rank)[::-1])
        yield from ((axis, {0: order[axis]}) for axis in range(min(rank, len(order))))
    elif rank > 2 and (channels := _channel_axes(node, tensors)) is not None:
        yield 0, {0: 0}
        yield from [(1, channels)] * bool(channels)


def _channel_axes(node: Node, tensors: Mapping[int, Array]) -> Axes | None:
    """For an operator on a batch of images, the axes that go with its output's channels, if any do."""
    operator, groups = node.operator, node.attrs.get("group", 1)
    parameters = {at: 0 for at in tensors if at}
    if operator == "Conv":
        return parameters if groups == 1 else {0: 1, **parameters} if tensors[1].shape[1] == 1 else {}
    if operator == "ConvTranspose":
        return parameters | {1: 1} if groups == 1 else {}
    if operator in (*_POOLS, "InstanceNormalization", "BatchNormalization"):
        return {0: 1, **parameters}
    is_stretching = "axes" not in node.attrs and node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if operator == "Resize" and is_stretching:
        scales = tensors.get(2 if len(node.inputs) > 2 else 1, np.ones(0))
        is_cropping = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return {0: 1} if (scales[:2] == 1).all() and not is_cropping else None
    return None
