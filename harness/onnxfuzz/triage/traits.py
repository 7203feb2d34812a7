"""What sets a case apart from the plainest call of its operator.

A shrunk case has only the traits that its defect needs. So a new failure that lacks one of them has another cause.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Strings, arrays_in
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INTEGERS, NAME, Array
from hypothesis_onnx.generation.graphs.parts import is_composite
from hypothesis_onnx.generation.sizes import is_large
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.targets.cpus import NATIVE, OTHER_CPUS
from onnxfuzz.triage.programs import session_needs

EMPTY, NON_FINITE, EXTREME = UNUSUAL_VALUES = ("an empty tensor", "NaN or infinity", "extreme values")
OPTIMISED, THREADS, CONSTANTS = SESSION_TRAITS = ("optimisation", "several threads", "constant inputs")
INTEGER_TYPES = "integers"
LARGE_SIZES = "large sizes"
_LARGEST_ORDINARY_INTEGER = 1 << 24
_MODE_LENGTHS = range(3, 24)


def traits(case: Case) -> frozenset[str]:
    cpu = [OTHER_CPUS] * (case.settings.cpu != NATIVE)
    return _of_computation(case).union(case.packaging.features(), cpu)


def _of_computation(case: Case) -> frozenset[str]:
    if is_composite(case):
        # Shrinking seldom rids a graph of every attribute and type that it does not need.
        operators = (node.operator for node in all_nodes(case.nodes))
        return frozenset([*operators, *unusual_values(case) & {EMPTY}, *session_needs(case)])
    node = case.nodes[0]
    found = {trait for name, value in node.attrs.items() for trait in _of_attribute(name, value)}
    found.update(f"input {index}" for index, name in enumerate(node.inputs[:16]) if name)
    found.update(f"output {index}" for index, name in enumerate(node.outputs[:4]) if name)
    for position, array in enumerate(_arrays(case)):
        if array.dtype != FLOAT and (array.dtype in FLOATS or not position):
            found.add(INTEGER_TYPES if array.dtype in INTEGERS else NAME[array.dtype])
    found.update(session_needs(case))
    if is_large(case):
        found.add(LARGE_SIZES)
    session = (case.settings.optimization != "none", case.settings.threads > 1, "constant" in case.delivery.values())
    return frozenset(found | unusual_values(case) | {trait for trait, has in zip(SESSION_TRAITS, session) if has})


def features(case: Case, needed: frozenset[str], catalogue: Catalogue) -> list[str]:
    """Of the traits that a one-node failure needs, those that a model could do without, in the schema's words."""
    node = case.nodes[0]
    schema = catalogue.schema(node.operator, case.opsets.get(node.domain, 0))
    if is_composite(case) or schema is None:
        return []
    # One host needs another processor for what the next shows by itself.
    words = {trait: trait for trait in needed.difference(session_needs(case), [OTHER_CPUS])}
    words |= {name: "" for name, attribute in schema.attributes.items() if attribute.required}
    for side, formal in (("input", schema.inputs), ("output", schema.outputs)):
        for trait in (each for each in needed if each.startswith(f"{side} ")):
            port = formal[min(int(trait.split()[1]), len(formal) - 1)] if formal else None
            words[trait] = f"{side} {port.name}" if port and port.option == "optional" else ""
    if schema.inputs and "tensor(float)" not in schema.types[schema.inputs[0].type]:
        words[INTEGER_TYPES] = ""
    last = (*SESSION_TRAITS, *UNUSUAL_VALUES)
    return sorted(filter(None, map(words.get, needed)), key=lambda each: (each in last, each))


def unusual_values(case: Case) -> set[str]:
    """What a case holds that real models and their data seldom do."""
    arrays = _arrays(case)
    for value in (value for node in case.nodes for value in node.attrs.values()):
        if type(value) is np.ndarray or (np.size(value) and np.asarray(value).dtype.kind in "if"):
            arrays.append(np.asarray(value))
    return {trait for array in arrays if (trait := _unusual(array))}


def _arrays(case: Case) -> list[Array]:
    return [array for value in case.values.values() for array in arrays_in(value)]


def _unusual(array: Array) -> str | None:
    if not array.size:
        return EMPTY
    if array.dtype in FLOATS and not is_tame(array):
        return EXTREME if np.isfinite(array).all() else NON_FINITE
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize >= 4
    return EXTREME if is_wide and max(int(array.max()), -int(array.min())) > _LARGEST_ORDINARY_INTEGER else None


def _of_attribute(name: str, value: Any) -> Iterator[str]:
    """An attribute is there, or names modes. Labels, which are text too, say nothing of the code that runs."""
    if type(value) is str and len(value) in _MODE_LENGTHS:
        yield f"{name}={value}"
        return
    yield name
    if type(value) is Strings:
        yield from (f"{name}={each}" for each in set(value) if len(each) in _MODE_LENGTHS and each[0].isupper())
