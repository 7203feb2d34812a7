"""Whether a model keeps ONNX's rules. A runtime may refuse one that does not."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from hypothesis_onnx.case import Value
from onnxfuzz.store.onnx_reading.conversion import declared_shape
from onnxfuzz.store.onnx_reading.parts import parts_of
from onnxfuzz.store.wiring import in_running_order


def flaw_in(model: onnx.ModelProto, feeds: Iterable[Mapping[str, Value]]) -> str:
    """The first rule that the model or its inputs break, or nothing. Changes `model`."""
    clashes = (_clash_of_extents(model.graph, each) for each in feeds)
    return _repeated_node_name(model) or _objection(model) or next(filter(None, clashes), "")


def _repeated_node_name(model: onnx.ModelProto) -> str:
    """The IR forbids this, and ONNX's checker does not look for it."""
    for graph in (*parts_of(model, onnx.GraphProto), *model.functions):
        for name, count in Counter(node.name for node in graph.node if node.name).items():
            if count > 1:
                return f"two nodes are named {name}"
    return ""


def _objection(model: onnx.ModelProto) -> str:
    """What ONNX's checker and shape inference object to, other than what every runtime allows."""
    try:
        order = in_running_order([(node.input, node.output) for node in model.graph.node])
        if order != sorted(order):
            nodes = [onnx.NodeProto.FromString(model.graph.node[at].SerializeToString()) for at in order]
            model.graph.ClearField("node")
            model.graph.node.extend(nodes)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        model.graph.name = model.graph.name or "graph"
        for port in (*model.graph.input, *model.graph.output):
            if not port.type.WhichOneof("value"):
                port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return " ".join(str(error).split())[:300]
    return ""


def _clash_of_extents(graph: onnx.GraphProto, feeds: Mapping[str, Value]) -> str:
    """The runtime plans its memory on the promise that extents with one name are equal."""
    extents: dict[str, int] = {}
    for port in graph.input:
        for name, extent in zip(declared_shape(port.type) or (), getattr(feeds.get(port.name), "shape", ())):
            if name and isinstance(name, str) and extents.setdefault(name, extent) != extent:
                return f"its inputs give the extent {name} two sizes"
    return ""
