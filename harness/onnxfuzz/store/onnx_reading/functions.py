"""Put a model's own functions in place of their calls, so that the references can follow it."""

import signal

import onnx
from onnx.inliner import inline_local_functions

from onnxfuzz.store.onnx_reading.conversion import UndescribableError
from onnxfuzz.store.onnx_reading.parts import parts_of

_SECONDS, _SECONDS_PER_BYTE = 2.0, 5e-8


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Forty functions that each call the next twice would never finish, so this process dies at a limit of CPU time."""
    _spell_out_defaults(model)
    if not hasattr(signal, "setitimer"):
        return inline_local_functions(model)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS + model.ByteSize() * _SECONDS_PER_BYTE)
    try:
        return inline_local_functions(model)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """onnx's inliner drops an attribute that a call leaves to the function's default."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for holder in (model.graph, *model.functions):
        without_default = getattr(holder, "attribute", ())
        for node in list(parts_of(holder, onnx.NodeProto)):
            given = {each.name: each for each in node.attribute}
            for default in defaults.get((node.domain, node.op_type, node.overload), ()):
                if default.name not in given:
                    node.attribute.append(default)
                elif given[default.name].ref_attr_name in without_default:
                    raise UndescribableError("whether a default applies depends on the caller")
