"""What the models that frameworks export have in common."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.values import TAME_LIMIT

# Exporters put these between a model's token numbers and its embedding table.
_PASSING_ON = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_KEY_MASKS = {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}


def rows_indexed_by(case: Case, name: str) -> int:
    """The length of the table that an input picks from, or 0."""
    names = {name}
    for node in case.nodes:
        if node.op_type in _PASSING_ON and node.inputs[0] in names:
            names.add(node.outputs[0])
        elif node.op_type == "Gather" and node.inputs[-1] in names and not node.attrs.get("axis"):
            table = case.values.get(node.inputs[0])
            if isinstance(table, np.ndarray) and table.ndim:
                return len(table)
    return 0


def as_meant(case: Case) -> Case:
    """A one-node case as the spec spells it.

    PyTorch exports a real signal without its last axis of length 1, and builders of decoders give lengths as a column.
    Optimisers mask with the lowest float, which gives a key the weight 0 as any very low score does.
    """
    node = case.nodes[0]
    if node.attrs.get("mask_filter_value", 0) < -TAME_LIMIT and _hides_no_whole_row(case):
        return replace(case, nodes=(replace(node, attrs=node.attrs | {"mask_filter_value": -TAME_LIMIT}),))
    at = {"STFT": 0, "com.microsoft::GroupQueryAttention": 5}.get(node.operator, len(node.inputs))
    tensor = case.values.get(node.inputs[at]) if at < len(node.inputs) else None
    if not isinstance(tensor, np.ndarray) or tensor.ndim != 2:
        return case
    meant = tensor[..., None] if node.operator == "STFT" else tensor.ravel()
    return replace(case, values=case.values | {node.inputs[at]: meant})


def _hides_no_whole_row(case: Case) -> bool:
    """How a query weighs keys that are all masked depends on the filter's value."""
    node = case.nodes[0]
    at = _KEY_MASKS.get(node.op_type)
    if at is None:
        return False
    mask = case.values.get(node.inputs[at]) if at < len(node.inputs) else None
    if not isinstance(mask, np.ndarray):
        return True
    if mask.ndim < 2:
        return mask.shape == np.shape(case.values.get(node.inputs[0]))[:1] and bool(np.all(mask > 0))  # type: ignore[arg-type]
    return bool((mask[..., :1] if node.attrs.get("unidirectional") else mask).any(-1).all())


def without_constant_nodes(case: Case) -> Case:
    """The runtime turns them into initializers as it loads a model. As such they stay with any node that reads them."""
    ports = {port.name for port in case.outputs}
    constants = {
        node.outputs[0]: node.attrs["value"]
        for node in case.nodes
        if node.operator == "Constant" and "value" in node.attrs and node.outputs and node.outputs[0] not in ports
    }
    nodes = tuple(node for node in case.nodes if constants.keys().isdisjoint(node.outputs))
    delivery = case.delivery | dict.fromkeys(constants, "constant")
    return replace(case, nodes=nodes or case.nodes, values=case.values | constants, delivery=delivery)  # type: ignore[arg-type]
