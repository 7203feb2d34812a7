"""A case as ONNX's own tests store one: `model.onnx` and `test_data_set_0`."""

from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import Map, Optional, Sequence, Sparse, Value, type_of
from hypothesis_onnx.encoding import model_bytes
from onnxfuzz.export.expected import expected_results, one_answer
from onnxfuzz.export.subject import Subject

MODEL, DATA_SET = "model.onnx", "test_data_set_0"


def onnx_files(subject: Subject) -> dict[str, bytes]:
    """Outputs are there only when each has a known right value."""
    case = subject.trial.case
    files = {
        f"{DATA_SET}/input_{at}.pb": _serialized(value, name) for at, (name, value) in enumerate(case.feeds.items())
    }
    answers = [one_answer(result) for result in expected_results(subject) or ()]
    if answers and all(answer is not None for answer in answers):
        named = list(zip(case.outputs, answers))
        files |= {
            f"{DATA_SET}/output_{at}.pb": _serialized(answer, port.name) for at, (port, answer) in enumerate(named)
        }
        # Test runners read an output's file by its declared type.
        typed = (port if port.type or type(each) is list else port._replace(type=type_of(each)) for port, each in named)
        case = replace(case, outputs=tuple(typed))
    return {MODEL: model_bytes(case), **files}


def _serialized(value: Value | list[Any], name: str) -> bytes:
    return bytes(_proto(value, name).SerializeToString())


def _proto(value: Value | list[Any], name: str = "") -> Any:
    import onnx
    from onnx import helper, numpy_helper

    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value, name)
    if isinstance(value, Sparse):
        return helper.make_sparse_tensor(_proto(value.values, name), _proto(value.indices), value.shape)
    if isinstance(value, Map):
        keys = [key.encode() if isinstance(key, str) else key for key in value.keys.tolist()]
        key_type = helper.np_dtype_to_tensor_dtype(value.keys.dtype)
        return helper.make_map(name, key_type, keys, _proto([value.values[at, ...] for at in range(len(keys))]))
    if isinstance(value, Optional):
        kind = onnx.OptionalProto.SEQUENCE if value.type.startswith("seq") else onnx.OptionalProto.TENSOR
        if value.value is None:
            return onnx.OptionalProto(name=name, elem_type=kind)
        return helper.make_optional(name, kind, _proto(value.value))
    items: list[Any] = value.items if isinstance(value, Sequence) else value
    element = onnx.SequenceProto.MAP if items and isinstance(items[0], Map) else onnx.SequenceProto.TENSOR
    return helper.make_sequence(name, element, [_proto(item) for item in items])
