"""Small cases for tests."""

from dataclasses import replace

import numpy as np
import onnx

from hypothesis_onnx.case import Case, Node, Port, Settings
from onnxfuzz.store.onnx_reading.conversion import case_from_proto


def one_node(op_type, *inputs, delivery="declared", opset=14, domain="", outputs=("y",), optimization="none", **attrs):
    values = {f"x{index}": value for index, value in enumerate(inputs)}
    node = Node(op_type, tuple(values), outputs, attrs, domain)
    ports = tuple(map(Port, outputs))
    opsets = {"": 14, domain: opset}
    return Case((node,), opsets, values, dict.fromkeys(values, delivery), ports, Settings(optimization))


def floats(*values):
    return np.array(values, np.float32)


def graph_case(text, opset=17, **feeds):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>{text}')
    return replace(case_from_proto(model, feeds), settings=Settings("all"))
