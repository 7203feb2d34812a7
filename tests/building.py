"""Small cases for tests."""

import numpy as np

from hypothesis_onnx.case import Case, Node, Port, Settings


def one_node(op_type, *inputs, delivery="declared", opset=14, domain="", outputs=("y",), optimization="none", **attrs):
    values = {f"x{index}": value for index, value in enumerate(inputs)}
    node = Node(op_type, tuple(values), outputs, attrs, domain)
    ports = tuple(map(Port, outputs))
    opsets = {"": 14, domain: opset}
    return Case((node,), opsets, values, dict.fromkeys(values, delivery), ports, Settings(optimization))


def floats(*values):
    return np.array(values, np.float32)
