"""Loop."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Port, Value, type_of
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, CODE, FLOAT, INT64, INT64_MAX, Array, element_dtype
from hypothesis_onnx.ops.controlflow._subgraphs import (
    ADDABLE,
    ALL_NAMED,
    Builder,
    after_rounding,
    broken,
    carried_type,
    declared_alike,
    rehearse,
    run,
    shape_of,
    stacked,
)
from hypothesis_onnx.ops.sequence.sequences import value_of_type
from hypothesis_onnx.results import UnspecifiedError, afford_iterations
from hypothesis_onnx.rules import Assumption, Rule, single_value


def _carry(body: Builder, name: str, initial: Value) -> tuple[Port, Port, bool]:
    """The input and the output of a loop-carried dependency, and whether it is a tensor that keeps its shape."""
    draw, type_name, shape = body.draw, type_of(initial), shape_of(initial)
    if shape and type_name in ADDABLE and draw.chance(0.25):
        return Port(name, type_name), Port(body.node("Concat", name, body.operand(initial), axis=0), type_name), False
    port = body.port(name, type_name, shape)
    following = port if draw.chance(0.1) else body.port(body.step(name, type_name), type_name, shape)
    return port, following, shape is not None


def loop_calls(draw: Draw) -> Call:
    scope: dict[str, Value] = {}
    body = Builder(draw, "step", scope)
    counted, conditional = draw.choice(((True, True), (True, False), (False, True)))
    trips = draw.choice((1, 2, 3, 1, 2, 3, 5, 2, 4, 9, 2, 1, 2, 3, 0))
    # The body always ends the loop, so that no edit of the trip count makes it run for long.
    stop = trips + draw.choice((0, 2, 0, 2, -1 if conditional or draw.chance(0.1) else 0))
    count = draw.choice((trips, trips, trips, INT64_MAX if conditional else trips))
    going = body.node("Less", body.node("Cast", "trip", to=CODE[FLOAT]), body.constant(np.array(stop - 1, FLOAT)))
    initials = [value_of_type(draw, carried_type(draw)) for _ in range(draw.choice((1, 2, int(draw.opset < 11), 3)))]
    inputs, outputs = [], []
    steady: list[tuple[str, Value]] = [("trip", np.array(0, INT64))]
    for at, initial in enumerate(initials):
        port, following, keeps_shape = _carry(body, f"carried{at}", initial)
        inputs.append(port)
        outputs.append(following)
        steady += [(port.name, initial)] * keeps_shape
    for _ in range(draw.integer(not initials, 2)):
        name, value = draw.choice(steady)
        outputs.append(body.port(body.step(name, type_of(value)), type_of(value), shape_of(value)))
    graph = body.graph(
        [Port("trip", "tensor(int64)", ()), Port("going", "tensor(bool)", ()), *inputs],
        [Port(going, "tensor(bool)", ()), *outputs],
    )
    call = draw.call(body=graph, outputs=len(outputs))
    call.inputs = [
        np.array(count, INT64) if counted else None,
        np.array(not draw.chance(0.04)) if conditional else None,
    ]
    call.inputs += initials
    call.scope = scope
    return call


def _carried_count(call: Call) -> int:
    return max(len(call.inputs) - 2, 0)


def _never_scanned(port: Port) -> Array:
    if port.type is None or port.shape is None or not all(type(extent) is int for extent in port.shape):
        raise UnspecifiedError("nothing gives the shape of a scan output when the loop never runs")
    return np.empty((0, *map(int, port.shape)), element_dtype(port.type))


def loop(call: Call) -> tuple[Any, ...]:
    body, carried, kept = call.attrs["body"], call.inputs[2:], _carried_count(call)
    limit = INT64_MAX if call.optional(0) is None else call[0].item()
    conditional = call.optional(1) is not None
    going = call[1] if conditional else np.array(True)
    scans: list[list[Any]] = []
    afford_iterations(0 if conditional else limit)
    while len(scans) < limit and (not conditional or going.item()):
        afford_iterations(len(scans))
        going, *outputs = run(call, body, [np.array(len(scans), INT64), going, *carried])
        if not isinstance(going, np.ndarray) or going.dtype != BOOL or going.size != 1:
            raise broken("body-condition", "The first output of the body is one bool.", lenient=not conditional)
        carried = outputs[:kept]
        scans.append(outputs[kept:])
    if scans:
        scanned = [stacked(list(elements)) for elements in zip(*scans)]
    else:
        rehearse(call, body, [np.array(0, INT64), going, *carried])
        scanned = [_never_scanned(port) for port in body.outputs[1 + kept :]]
    return tuple(after_rounding(each, len(scans)) for each in (*carried, *scanned))


_TRIPS_SINGLE, _TRIPS_SCALAR = single_value(0, name="M")
_COND_SINGLE, _COND_SCALAR = single_value(1, name="cond")
declare(
    "Loop",
    loop_calls,
    [
        Rule(
            "body-inputs",
            lambda call: len(call.attrs["body"].inputs) == 2 + _carried_count(call),
            "The body takes the iteration number, the condition and each loop-carried value.",
        ),
        Rule(
            "body-outputs",
            lambda call: len(call.attrs["body"].outputs) - 1 == len(call.outputs) >= _carried_count(call),
            "The body returns the condition, and then what the node returns: carried values and scan outputs.",
        ),
        _TRIPS_SINGLE,
        _COND_SINGLE,
        _TRIPS_SCALAR,
        _COND_SCALAR,
        ALL_NAMED,
        Assumption(
            "ends",
            lambda call: call.optional(0) is not None or call.optional(1) is not None,
            "With neither a trip count nor a condition, the loop never ends.",
        ),
        Rule(
            "carried-types",
            lambda call: declared_alike(call.attrs["body"].inputs[2:], call.attrs["body"].outputs[1:]),
            "The body returns each loop-carried value with the type that it takes.",
            lenient=True,
        ),
        Rule(
            "scan-output-types",
            lambda call: all(
                (port.type or "tensor").startswith("tensor")
                for port in call.attrs["body"].outputs[1 + _carried_count(call) :]
            ),
            "A scan output is a tensor.",
        ),
    ],
    loop,
    extremes=True,
)
