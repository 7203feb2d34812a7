"""The feeds that bind an output to the memory of an input."""

from hypothesis_onnx.case import Case
from hypothesis_onnx.declaration import shared_buffers_of
from onnxfuzz.runtime.worker.values import IN_PLACE


def in_place_feeds(case: Case) -> list[tuple[str, tuple[str, str]]]:
    return [
        (node.outputs[output], (IN_PLACE, node.inputs[source]))
        for node in case.nodes
        for source, output in shared_buffers_of(node.operator).items()
        if output < len(node.outputs) and source < len(node.inputs) and node.outputs[output]
    ]
