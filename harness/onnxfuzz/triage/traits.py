"""What sets a case apart from the plainest call of its operator.

A shrunk case has only the traits that its defect needs. So a new wrong result that lacks one of them has another cause.
"""

import numpy as np

from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INTEGERS, NAME
from hypothesis_onnx.generation.graphs.parts import inlined


def traits(case: Case) -> frozenset[str]:
    found: set[str] = set()
    for node in case.nodes:
        found.add(node.operator)
        found.update(
            f"{name}={value}" if type(value) is str and len(value) < 24 else name for name, value in node.attrs.items()
        )
        if len(case.nodes) == 1:
            found.update(f"input {index}" for index, name in enumerate(node.inputs[:16]) if name)
            found.update(f"output {index}" for index, name in enumerate(node.outputs[:4]) if name)
    for position, array in enumerate(array for value in case.values.values() for array in arrays_in(value)):
        if array.dtype != FLOAT and (array.dtype in FLOATS or not position):
            found.add("integers" if array.dtype in INTEGERS else NAME[array.dtype])
        if not array.size:
            found.add("empty")
        elif array.dtype in FLOATS and not np.isfinite(array).all():
            found.add("non-finite")
    if case.settings.optimization != "none":
        found.add("optimised")
    if case.settings.threads > 1:
        found.add("threads")
    if "constant" in case.delivery.values():
        found.add("constants")
    return frozenset(found)


def graph_traits(case: Case) -> frozenset[str]:
    """Coarser traits for a graph, which shrinking seldom rids of every attribute and type that it does not need."""
    empty = any(not array.size for value in case.values.values() for array in arrays_in(value))
    return frozenset([*inlined(case).operators, *case.operators, *["empty"] * empty])
