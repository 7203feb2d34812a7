"""Draw how a model's file spells it, and list the simpler ways that a shrinker can try."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.case import FUNCTION_ATTRIBUTES, Case, Node, Packaging, Port, type_of
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.graphs.parts import is_control_flow, made_by
from hypothesis_onnx.packaging import declared_shape

# In bytes: everything, what ONNX Runtime keeps outside a loaded model, and onnx's default.
_EXTERNAL_FROM = (1, 128, 128, 1024)
# Rounding can change the extents of their results, and of all that follows.
_SHAPED_BY_DATA = ("NonZero", "Unique", "Compress", "NonMaxSuppression")


def packaged(choices: Choices, case: Case, known: Mapping[str, Any]) -> Case:
    """The case as some exporter might write it. `known` has the computed values that it may declare."""
    packaging = Packaging(
        _declarations(choices, case, known) if choices.chance(0.45) else (),
        typed_fields=choices.chance(0.35),
        constant_nodes=choices.chance(0.35),
        named_nodes=choices.chance(),
        external_from=choices.choice(_EXTERNAL_FROM) if choices.chance(0.12) else 0,
    )
    if choices.chance(0.45):
        packaging = packaging._replace(
            function=_some_nodes(choices, case.nodes),
            function_constants=choices.chance(),
            function_attributes=choices.choice(FUNCTION_ATTRIBUTES),
            function_nested=choices.chance(0.25),
            function_shadows=choices.chance(0.4),
            function_twice=choices.chance(0.3),
            function_optionals=choices.chance(0.3),
        )
    return replace(case, packaging=packaging)


def _declarations(choices: Choices, case: Case, known: Mapping[str, Any]) -> tuple[Port, ...]:
    """Of the outputs, or of every value. Their extents are as open as those of the inputs."""
    names = made_by(case.nodes) if choices.chance(0.6) else [port.name for port in case.outputs]
    is_static = all(case.delivery[name] == "declared" for name in case.feeds)
    way = "declared" if is_static or choices.chance(0.2) else "symbolic"
    if any(node.op_type in _SHAPED_BY_DATA for node in case.nodes):
        way = "undeclared"
    tensors = {name: value for name in names if type(value := known.get(name)) is np.ndarray}
    return tuple(Port(name, type_of(value), declared_shape(value.shape, way)) for name, value in tensors.items())


def _some_nodes(choices: Choices, nodes: tuple[Node, ...]) -> tuple[str, ...]:
    """The outputs of all nodes or of some in a row, in this graph or in a body."""
    bodies = [body for node in nodes if is_control_flow(node) for body in node.subgraphs if body.nodes]
    if bodies and choices.chance():
        return _some_nodes(choices, choices.choice(bodies).nodes)
    first, last = sorted(choices.integers(2, 0, len(nodes) - 1)) if choices.chance(0.6) else (0, len(nodes))
    return tuple(made_by(nodes[first : last + 1]))


def plainer_packagings(case: Case) -> Iterator[Case]:
    """The boldest first."""
    packaging, plain = case.packaging, Packaging()
    if packaging == plain:
        return
    yield replace(case, packaging=plain)
    for name, default in plain._asdict().items():
        if getattr(packaging, name) != default:
            yield replace(case, packaging=packaging._replace(**{name: default}))
    for name in ("declared", "function"):
        items = getattr(packaging, name)
        for kept in (items[: len(items) // 2], items[len(items) // 2 :], items[1:], items[:-1]) if items[1:] else ():
            yield replace(case, packaging=packaging._replace(**{name: kept}))
