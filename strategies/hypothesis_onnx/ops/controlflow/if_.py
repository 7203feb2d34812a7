"""If."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Port, Value, type_of
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import element_dtype
from hypothesis_onnx.expectation import InvalidError
from hypothesis_onnx.ops.controlflow._subgraphs import (
    ALL_NAMED,
    Builder,
    after_rounding,
    broken,
    carried_type,
    declared_alike,
    rehearse,
    run,
    shape_of,
)
from hypothesis_onnx.ops.sequence.sequences import value_of_type
from hypothesis_onnx.rules import Rule


def _branch(draw: Draw, prefix: str, types: list[str], scope: dict[str, Value], *, nested: bool) -> Graph:
    body = Builder(draw, prefix, scope)
    ports: list[Port] = []
    for type_name in types:
        if nested and draw.chance(0.1):
            condition = body.operand(np.array(draw.chance()))
            branches = _branches(draw, f"{prefix}{len(ports)}_", [type_name], scope, nested=False)
            ports.append(Port(body.node("If", condition, **branches), type_name))
            continue
        # Before opset 11 both branches give the same shape.
        value = value_of_type(draw, type_name) if draw.opset >= 11 else draw.tensor(element_dtype(type_name), (2,))
        name = body.operand(value)
        # A constant may be an output as it is; a value from outside has to pass through a node.
        if name in scope or draw.chance(0.7):
            name = body.step(name, type_name)
        ports.append(body.port(name, type_name, shape_of(value)))
    return body.graph((), ports)


def _branches(draw: Draw, prefix: str, types: list[str], scope: dict[str, Value], *, nested: bool) -> dict[str, Any]:
    return {f"{side}_branch": _branch(draw, prefix + side, types, scope, nested=nested) for side in ("then", "else")}


def if_calls(draw: Draw) -> Call:
    types = [carried_type(draw) for _ in range(draw.choice((1, 1, 2, 3)))]
    scope: dict[str, Value] = {}
    condition = np.full(draw.choice(((), (), (1,), (1, 1))), draw.chance())
    call = draw.call(condition, outputs=len(types), **_branches(draw, "", types, scope, nested=True))
    call.scope = scope
    return call


def if_(call: Call) -> tuple[Any, ...]:
    taken, skipped = _both_branches(call)[:: 1 if call[0].item() else -1]
    outputs, others = run(call, taken, ()), rehearse(call, skipped, ())
    if list(map(type_of, outputs)) != list(map(type_of, others)):
        raise InvalidError(_BRANCH_TYPES)
    if call.opset < 11 and list(map(shape_of, outputs)) != list(map(shape_of, others)):
        raise broken("branch-shapes", "Before opset 11 both branches give the same shapes.", lenient=True)
    return tuple(after_rounding(each, 0) for each in outputs)


def _both_branches(call: Call) -> tuple[Graph, ...]:
    return call.attrs["then_branch"], call.attrs["else_branch"]


_BRANCH_TYPES = Rule(
    "branch-types",
    lambda call: declared_alike(*(each.outputs for each in _both_branches(call))),
    "Both branches give the same types.",
)
declare(
    "If",
    if_calls,
    [
        Rule("cond-single", lambda call: call[0].size == 1, "cond holds a single element."),
        Rule(
            "branch-arity",
            lambda call: all(
                not each.inputs and len(each.outputs) == len(call.outputs) for each in _both_branches(call)
            ),
            "Each branch has no inputs, and as many outputs as the node.",
        ),
        ALL_NAMED,
        _BRANCH_TYPES,
    ],
    if_,
    extremes=True,
)
