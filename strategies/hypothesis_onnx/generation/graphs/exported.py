"""What the models that frameworks export have in common."""

from dataclasses import replace

import numpy as np

from hypothesis_onnx.case import Case

# Exporters put these between a model's token numbers and its embedding table.
_PASSING_ON = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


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
    """
    node = case.nodes[0]
    at = {"STFT": 0, "com.microsoft::GroupQueryAttention": 5}.get(node.operator, len(node.inputs))
    tensor = case.values.get(node.inputs[at]) if at < len(node.inputs) else None
    if not isinstance(tensor, np.ndarray) or tensor.ndim != 2:
        return case
    meant = tensor[..., None] if node.operator == "STFT" else tensor.ravel()
    return replace(case, values=case.values | {node.inputs[at]: meant})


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
