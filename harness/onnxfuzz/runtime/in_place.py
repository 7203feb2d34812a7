"""Operators that run only when an output is bound to the memory of an input."""

from hypothesis_onnx.case import Case
from onnxfuzz.runtime.worker.values import IN_PLACE

# Pairs of positions: an output, and its input.
_SHARED = {"SparseAttention": ((1, 3), (2, 4))}


def in_place_feeds(case: Case) -> list[tuple[str, tuple[str, str]]]:
    return [
        (node.outputs[output], (IN_PLACE, node.inputs[source]))
        for node in case.nodes
        if node.op_type in _SHARED
        for output, source in _SHARED[node.op_type]
        if output < len(node.outputs) and source < len(node.inputs) and node.outputs[output]
    ]
