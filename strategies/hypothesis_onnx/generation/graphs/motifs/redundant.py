"""Nodes that an optimiser removes: no-ops, repeats, chains that cancel, and work on constants."""

from contextlib import suppress
from typing import Any

import numpy as np

from hypothesis_onnx.dtypes import BOOL, BY_NAME, CODE, FLOAT, FLOAT16, INT64, INT64_MAX, INTEGERS
from hypothesis_onnx.expectation import call_of
from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.motifs.motif import ANY, AXES, COMMON, REAL, commuted, motif, scalar
from hypothesis_onnx.generation.graphs.steering import join_any

_CAST_TYPES = [BY_NAME[name] for name in ("float", "float16", "double", "int32", "int64", "bool", "uint8", "int8")]
_CAST_TYPES += [*_CAST_TYPES[:5], *(BY_NAME[name] for name in ("int16", "uint16", "uint32", "uint64", "bfloat16"))]


@motif(ANY, 4)
def no_op(graph: Builder, x: str) -> str:
    shape, rank = graph[x].shape, graph[x].ndim
    pick = graph.integer(0, 10)
    if pick == 0:
        return graph.add("Identity", x)
    if pick == 1:
        outputs = graph.add_all("Dropout", x, outputs=graph.integer(1, 2) if graph.opset >= 12 else 1)
        if graph.chance(0.3):
            graph.expose(outputs[-1])
        return outputs[0]
    if pick == 2:
        return graph.add("Cast", x, to=CODE[graph[x].dtype])
    if pick == 3:
        ones = [1] * graph.choice((0, 0, 1))
        return graph.add("Expand", x, ones + [graph.choice((each, 1)) for each in shape][graph.integer(0, rank // 2) :])
    if pick == 4:
        graph.require(rank)
        axis = graph.axis(rank)
        end = graph.choice((INT64_MAX, INT64_MAX, shape[axis], 2**31 - 1, -1))
        steps = graph.choice((None, None, [1], [2], [-1]))
        return graph.add("Slice", x, starts=[0], ends=[end], axes=[axis], steps=steps)
    if pick == 5:
        operator, parameter = graph.choice((("Tile", [1] * rank), ("Reshape", list(shape))))
        return graph.add(operator, x, parameter)
    if pick == 6:
        return graph.add("Transpose", x, perm=list(range(rank)) or None)
    operator, neutral = graph.choice((("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1)))
    operand = scalar(graph, x, neutral)
    if graph.chance(0.15):
        operand = np.full(graph.choice(((0,), shape[-1:], (2, *shape))), neutral, operand.dtype)
    return commuted(graph, operator, x, operand)


@motif(ANY, 3)
def casts(graph: Builder, x: str) -> str:
    """There and back, through types that may or may not hold every value."""
    home = graph[x].dtype
    if home in INTEGERS and x in graph.inputs and graph.chance():
        x = graph.input(graph.like(x, style=graph.choice(("limits", "words", "any"))))
    for _ in range(graph.integer(1, 2)):
        x = graph.add("Cast", x, to=CODE[graph.choice(_CAST_TYPES)])
        if graph.chance(0.25):
            x = join_any(graph, COMMON, x)
    return graph.add("Cast", x, to=CODE[home if graph.chance(0.7) else graph.choice(_CAST_TYPES)])


@motif(REAL)
def half_precision(graph: Builder, x: str) -> str:
    """Kernels that lack float16 get casts around them, which are then merged with the graph's own."""
    x = graph.add("Cast", x, to=CODE[FLOAT16])
    for _ in range(graph.integer(1, 3)):
        if graph.chance(0.3):
            x = join_any(graph, graph.wanted or graph.catalogue.operators, x)
            continue
        operator = graph.choice(("Add", "Mul", "Sub", "Relu", "Sigmoid", "Abs", "Transpose", "Softmax"))
        x = graph.add(operator, x, graph.like(x)) if operator in ("Add", "Mul", "Sub") else graph.add(operator, x)
    return graph.add("Cast", x, to=CODE[graph.choice(_CAST_TYPES)]) if graph.chance(0.7) else x


@motif(ANY, 3)
def twins(graph: Builder, x: str) -> str:
    """The same node twice, or nearly, on the same or on equal constants."""
    first = join_any(graph, COMMON, x)
    node, slip = graph.nodes[-1], graph.slip
    names = [
        graph.constant(graph[name]) if name in graph.constants and graph.chance() else name for name in node.inputs
    ]
    graph.slip = graph.choice((0.0, 1.0))
    second = graph.place(call_of(node, graph.values, graph.opsets, graph.catalogue), names)[0]
    graph.slip = slip
    graph.require(second in graph.tensors)
    with suppress(MisfitError):
        return graph.add(graph.choice(("Add", "Sub", "Concat")), first, second, axis=0)
    return graph.add("Identity", second)


@motif(REAL, 1)
def equal_constants(graph: Builder, x: str) -> str:
    """Constants with the same bytes may still differ in shape or type, and zeros in sign."""
    contents = graph.like(x, (graph[x].shape[-1],)) if graph.chance() else scalar(graph, x, graph.choice((0, 1, 2)))
    shapes = (contents.shape, (contents.size, 1), (1, contents.size))
    y = graph.add(graph.choice(("Add", "Mul")), x, contents)
    other = -contents if graph.chance(0.2) else contents
    return graph.add(graph.choice(("Mul", "Sub", "Max")), y, np.reshape(other, graph.choice(shapes)))


@motif(AXES, 3)
def folded(graph: Builder, x: str) -> str:
    """Work on constants alone, whose result meets a real input."""
    constant = graph.constant(graph.like(x))
    for _ in range(graph.integer(1, 2)):
        operators = COMMON if graph.chance(0.6) else graph.catalogue.operators
        constant = join_any(graph, operators, constant, lambda _, value: graph.constant(value))
    with suppress(MisfitError):
        return commuted(graph, graph.choice(("Add", "Mul")), x, constant)
    return graph.add("Concat", constant, graph.peer(constant), axis=0)


@motif(REAL, 1)
def unsqueezed_constant(graph: Builder, x: str) -> str:
    constant = graph.add("Unsqueeze", graph.like(x, graph[x].shape[-1:]), axes=graph.choice(([0], [0, 1], [-2])))
    return commuted(graph, graph.choice(("Add", "Mul")), x, constant)


@motif(ANY, 1)
def negated_choice(graph: Builder, x: str) -> str:
    condition = graph.add("Greater", x, graph.like(x)) if graph.chance() else graph.input(graph.filled((), BOOL))
    negated = graph.add("Not", condition)
    y = graph.add("Where", negated, x, graph.peer(x))
    return graph.add("Where", graph.choice((negated, condition)), graph.like(x), y) if graph.chance(0.4) else y


@motif(ANY, 1)
def relabelled(graph: Builder, x: str) -> str:
    tables: dict[str, list[Any]] = {"int64s": [0, 1, 2, 3, -1], "strings": list("abcde"), "floats": [0, 1, 2, 0.5, -1]}
    kind = "floats" if graph[x].dtype == FLOAT else "int64s"
    if graph[x].dtype not in (FLOAT, INT64):
        x = graph.add("Cast", x, to=CODE[INT64])
    for _ in range(graph.integer(2, 3)):
        after, count = graph.choice(("int64s", "strings", "int64s", "strings", "floats")), graph.integer(1, 5)
        attrs: dict[str, Any] = {
            f"keys_{kind}": graph.permutation(tables[kind])[:count],
            f"values_{after}": [graph.choice(tables[after]) for _ in range(count)],
            f"default_{after[:-1]}": graph.maybe(graph.choice(tables[after])),
        }
        x, kind = graph.add("ai.onnx.ml::LabelEncoder", x, **attrs), after
    return x
