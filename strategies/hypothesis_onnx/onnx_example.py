"""A case as the `onnx` package and a runtime's Python API take one."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.case import Case, Delivery, Map, Optional, Port, Sequence, Sparse, type_of
from hypothesis_onnx.dtypes import NAME, TENSOR_TYPE, element_dtype
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.expectation import Expectation, expect
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.schemas.catalogue import Catalogue, installed_catalogue
from hypothesis_onnx.subgraphs import all_nodes

# The checker ties the newer element types to the IR versions that brought them.
_IR_VERSIONS = {"uint4": 10, "int4": 10, "float4e2m1": 11, "float8e8m0": 12, "uint2": 13, "int2": 13}
_Dimension = onnx.TensorShapeProto.Dimension


class OnnxExample(NamedTuple):
    model: onnx.ModelProto
    feeds: dict[str, Any]  # a sequence is a list, a map is a dict, and an empty optional is None
    expected: list[Any] | None  # in the order of the model's outputs; None unless each has one known value


def to_onnx(case: Case, catalogue: Catalogue | None = None) -> OnnxExample:
    """The model of a case, with its feeds and its expected outputs.

    `onnx.checker` wants a type and a shape on every input and output, so this model declares those that are known.
    `model_bytes` gives the model exactly as it was drawn.
    """
    with np.errstate(all="ignore"):
        expectation = expect(case, catalogue or installed_catalogue())
        expected = _expected(expectation)
    delivery: dict[str, Delivery] = {
        name: "declared" if way == "undeclared" else way for name, way in case.delivery.items()
    }
    outputs = tuple(map(_declared, case.outputs, expectation.outputs)) if expectation.outputs else case.outputs
    model = onnx.ModelProto.FromString(model_bytes(replace(case, delivery=delivery, outputs=outputs)))
    if expectation.outputs and not all(port.type for port in outputs):  # an empty list of maps shows no type
        model = onnx.shape_inference.infer_shapes(model)
    for port in model.graph.input:
        if isinstance(value := case.values[port.name], Sparse):
            port.type.sparse_tensor_type.shape.dim.extend(_Dimension(dim_value=each) for each in value.shape)
    inner = (value for node in all_nodes(case.nodes) for body in node.subgraphs for value in body.constants.values())
    types = {*map(type_of, [*case.values.values(), *inner]), *(port.type for port in outputs if port.type)}
    model.ir_version = max([model.ir_version, *(_IR_VERSIONS.get(NAME[element_dtype(each)], 0) for each in types)])
    return OnnxExample(model, {name: _plain(value) for name, value in case.feeds.items()}, expected)


class _NoSingleValueError(Exception):
    pass


def _expected(expectation: Expectation) -> list[Any] | None:
    try:
        return list(map(_plain, expectation.outputs)) if expectation.outputs else None
    except _NoSingleValueError:
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, Satisfying) or (isinstance(value, Close) and value.free is not None and np.any(value.free)):
        raise _NoSingleValueError
    if isinstance(value, Close):
        return value.rounded()
    if isinstance(value, Sequence | list):
        return [_plain(item) for item in (value.items if isinstance(value, Sequence) else value)]
    if isinstance(value, Optional):
        return _plain(value.value)
    if isinstance(value, Map):
        return dict(zip(value.keys.tolist(), _plain(value.values).tolist()))
    # Drawn tensors are read-only views of memory that all cases share.
    return value.copy() if isinstance(value, np.ndarray) else value


def _declared(port: Port, result: Any) -> Port:
    if isinstance(result, np.ndarray | Close | Satisfying):
        shape = np.shape(result.value) if isinstance(result, Close) else result.shape
        extents = tuple(f"{port.name}_{axis}" if extent < 0 else extent for axis, extent in enumerate(shape))
        return Port(port.name, TENSOR_TYPE[result.dtype], extents)
    if isinstance(result, list):  # of maps
        return Port(port.name, f"seq(map({NAME[result[0].keys.dtype]},float))") if result else port
    return Port(port.name, type_of(result))
