"""The rules of a graph as a whole, which hold whatever its operators are."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Node, Port, type_of
from hypothesis_onnx.dtypes import TENSOR_TYPE
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.rules import Rule


def _graph_rule(name: str, source: str, *, lenient: bool = False) -> Rule:
    """No single call can break it."""
    return Rule(name, lambda call: True, source, lenient=lenient)


DEFINED_ONCE = _graph_rule("graph-defined-once", "Each name in a graph is defined once.")
DEFINED = _graph_rule("graph-defined", "Each name that a node reads or a graph returns is defined.")
IN_ORDER = _graph_rule("graph-order", "Each node comes after those whose outputs it reads.", lenient=True)
OUTPUT_TYPES = _graph_rule("graph-output-types", "An output is declared with the type that its node gives it.")
GRAPH_RULES = (DEFINED_ONCE, DEFINED, IN_ORDER, OUTPUT_TYPES)


def broken_graph_rule(
    nodes: tuple[Node, ...], given: Iterable[str], outputs: tuple[Port, ...], outer: frozenset[str] = frozenset()
) -> Rule | None:
    """`given` has the names of a graph's inputs and constants, and `outer` those of the graphs around it."""
    defined, early = {*given}, []
    for node in nodes:
        if not defined.issuperset(node.inputs):
            early += [name for name in node.inputs if name and name not in defined and name not in outer]
        for graph in node.subgraphs:
            own = [*graph.constants, *(port.name for port in graph.inputs)]
            later = (name for each in nodes if each is not node for name in each.outputs)
            if broken := broken_graph_rule(graph.nodes, own, graph.outputs, outer.union(defined, later)):
                return broken
        for name in node.outputs:
            if name and name in defined:
                return DEFINED_ONCE
            defined.add(name)
    for port in outputs:
        if port.name not in defined and port.name not in outer:
            return DEFINED
    return None if not early else IN_ORDER if defined.issuperset(early) else DEFINED


def declares_other_types(case: Case, results: list[Any]) -> bool:
    for port, result in zip(case.outputs, results):
        if port.type is None or result is None:
            continue
        if isinstance(result, list):  # a sequence whose items have tolerances
            if not port.type.startswith("seq("):
                return True
        elif port.type != (TENSOR_TYPE[result.dtype] if isinstance(result, Close | Satisfying) else type_of(result)):
            return True
    return False


def declares_falsely(case: Case, results: Mapping[str, Any]) -> bool:
    """Whether a packaging declares a value that is computed otherwise. A symbolic extent is named after its number."""
    for name, kind, shape in case.packaging.declared:
        if (result := results.get(name)) is None:
            continue
        if not isinstance(result, np.ndarray | Close | Satisfying) or kind != TENSOR_TYPE[result.dtype]:
            return True
        due = np.shape(result.value) if isinstance(result, Close) else result.shape
        if shape is not None and [str(said).removeprefix("n") for said in shape] != list(map(str, due)):
            return True
    return False


def declares_other_shapes(case: Case, results: list[Any]) -> bool:
    """Exporters leave stale shapes behind and runtimes mostly ignore them, so this only makes a refusal right."""
    for port, result in zip(case.outputs, results):
        shape = np.shape(result.value) if isinstance(result, Close) else getattr(result, "shape", None)
        if port.shape is None or shape is None:
            continue
        extents = zip(port.shape, shape)
        if len(port.shape) != len(shape) or any(type(said) is int and due not in (said, -1) for said, due in extents):
            return True
    return False
