"""The feeds that bind an output to the memory of an input."""

from hypothesis_onnx.case import Case
from hypothesis_onnx.shared_buffers import SHARED_BUFFERS
from onnxfuzz.runtime.worker.values import IN_PLACE


def in_place_feeds(case: Case) -> list[tuple[str, tuple[str, str]]]:
    return [
        (node.outputs[output], (IN_PLACE, node.inputs[source]))
        for node in case.nodes
        if node.op_type in SHARED_BUFFERS
        for source, output in SHARED_BUFFERS[node.op_type].items()
        if output < len(node.outputs) and source < len(node.inputs) and node.outputs[output]
    ]
