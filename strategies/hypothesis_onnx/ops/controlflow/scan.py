"""Scan."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Graph, Value
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, INT64, INTEGERS, TENSOR_TYPE, Array, element_dtype
from hypothesis_onnx.ops.controlflow._subgraphs import (
    ADDABLE,
    ALL_NAMED,
    Builder,
    after_rounding,
    broken,
    carried_type,
    declared_alike,
    run,
    stacked,
)
from hypothesis_onnx.ops.tensor._movement import flat_list, zeros_like
from hypothesis_onnx.results import UnspecifiedError, afford_iterations
from hypothesis_onnx.rules import Assumption, Refusable, Rule

# Opset 8 has a batch axis and sequence lengths; later ones have a choice of axes instead.
_BATCHED = 8


def _body(body: Builder, elements: list[Array], state_count: int) -> tuple[Graph, list[int]]:
    """A body for states and scanned elements like `elements`, and the rank of each of its scan outputs."""
    draw = body.draw
    types = [TENSOR_TYPE[each.dtype] for each in elements]
    inputs = [body.port(f"element{at}", types[at], each.shape) for at, each in enumerate(elements)]
    sources = [*range(state_count), *draw.integers(draw.integer(not state_count, 2), 0, len(elements) - 1)]
    outputs = []
    for at in sources:
        alike = [
            other
            for other, each in enumerate(elements)
            if types[other] == types[at] and each.shape == elements[at].shape
        ]
        if types[at] in ADDABLE and draw.chance(0.6):
            name = body.node("Add", inputs[at].name, inputs[alike[-1]].name)
        else:
            name = body.step(inputs[draw.choice(alike)].name, types[at])
        # A runtime may need the rank of each output to set its buffer aside.
        outputs.append(body.port(name, types[at], elements[at].shape, ranked=True))
    return body.graph(inputs, outputs), [elements[at].ndim for at in sources[state_count:]]


def scan_calls(draw: Draw) -> Call:
    state_count, scan_count = draw.choice((1, 0, 2)), draw.choice((1, 1, 2, 3))
    length = 0 if draw.chance(0.02) else draw.choice((1, 2, 3, 2, 3, 5))
    batch = (draw.integer(1, 3),) if draw.opset == _BATCHED else ()
    elements: list[Array] = []
    for _ in range(state_count + scan_count):
        if elements and draw.chance(0.6):
            elements.append(elements[-1])
        else:
            elements.append(draw.tensor(element_dtype(carried_type(draw)), draw.shape(0, 2, limit=20)))
    scope: dict[str, Value] = {}
    body, output_ranks = _body(Builder(draw, "step", scope), elements, state_count)
    moved = not batch and draw.chance()
    axes = [draw.axis(each.ndim + 1, negative=draw.opset >= 11) if moved else 0 for each in elements[state_count:]]
    inputs: list[Array | None] = [draw.tensor(each.dtype, batch + each.shape) for each in elements[:state_count]]
    for axis, each in zip(axes, elements[state_count:]):
        at = axis % (each.ndim + 1)
        inputs.append(draw.tensor(each.dtype, (*batch, *each.shape[:at], length, *each.shape[at:])))
    if batch:
        inputs.insert(0, draw.maybe(draw.tensor(INT64, batch, between=(min(length, 1), length)), 0.4))
    directions = draw.maybe(draw.integers(scan_count, 0, 1))
    call = draw.call(
        *inputs,
        outputs=len(body.outputs),
        body=body,
        num_scan_inputs=scan_count,
        directions=directions,
        scan_input_directions=directions,
        scan_input_axes=axes if moved else None,
        scan_output_directions=draw.maybe(draw.integers(len(output_ranks), 0, 1) or None),
        scan_output_axes=draw.maybe([draw.axis(rank + 1, negative=draw.opset >= 11) for rank in output_ranks] or None),
    )
    call.scope = scope
    return call


def _operands(call: Call) -> list[Array]:
    return call.inputs[1:] if call.opset == _BATCHED else call.inputs


def _scan_count(call: Call) -> int:
    return int(call.attrs["num_scan_inputs"])


def _state_count(call: Call) -> int:
    return len(_operands(call)) - _scan_count(call)


def _scanned(call: Call) -> list[Array]:
    return _operands(call)[_state_count(call) :]


def _output_count(call: Call) -> int:
    return len(call.outputs) - _state_count(call)


def _input_axes(call: Call) -> list[int]:
    return call.attr("scan_input_axes") or [int(call.opset == _BATCHED)] * _scan_count(call)


def _lengths(call: Call) -> list[int]:
    return [each.shape[axis] for each, axis in zip(_scanned(call), _input_axes(call))]


def _iterate(call: Call, states: list[Array], sequences: list[Array]) -> tuple[list[Array], list[Array]]:
    """The final states and the scan outputs, for sequences that run along their first axis."""
    backward = call.attr("directions") or call.attr("scan_input_directions") or [0] * len(sequences)
    sequences = [each[::-1] if reverse else each for each, reverse in zip(sequences, backward)]
    shapes, rows = [each.shape for each in states], []
    for step in range(len(sequences[0])):
        outputs = run(call, call.attrs["body"], [*states, *(each[step, ...] for each in sequences)])
        states = outputs[: len(states)]
        if [each.shape for each in states] != shapes:
            raise broken("state-shape", "A state has one shape in all iterations.")
        rows.append(outputs[len(states) :])
    return states, [stacked(list(elements)) for elements in zip(*rows)]


def _batched_scan(call: Call) -> tuple[Any, ...]:
    batch, longest = _scanned(call)[0].shape[:2]
    afford_iterations(batch * longest)
    lengths = [longest] * batch if call.optional(0) is None else call[0].tolist()
    states, scans = zip(
        *(
            _iterate(
                call,
                [each[at, ...] for each in _operands(call)[: _state_count(call)]],
                [each[at, :length] for each in _scanned(call)],
            )
            for at, length in enumerate(lengths)
        )
    )
    results = [after_rounding(stacked(list(each)), longest) for each in zip(*states)]
    padding = np.arange(longest) >= np.array(lengths)[:, None]
    for rows in zip(*scans):
        padded = stacked([np.concatenate([row, zeros_like(row[[0] * (longest - len(row))])]) for row in rows])
        if not padding.any():
            results.append(after_rounding(padded, longest))
        elif padded.dtype in FLOATS or padded.dtype in INTEGERS:
            results.append(after_rounding(padded, longest, padding.reshape(padding.shape + (1,) * (padded.ndim - 2))))
        else:
            raise UnspecifiedError("the spec does not say what short sequences are padded with")
    return tuple(results)


def scan(call: Call) -> tuple[Any, ...]:
    if call.opset == _BATCHED:
        return _batched_scan(call)
    length = _lengths(call)[0]
    sequences = [np.moveaxis(each, axis, 0) for each, axis in zip(_scanned(call), _input_axes(call))]
    results, scans = _iterate(call, call.inputs[: _state_count(call)], sequences)
    defaults = [0] * len(scans)
    for each, reverse, axis in zip(
        scans, call.attr("scan_output_directions") or defaults, call.attr("scan_output_axes") or defaults
    ):
        if not -each.ndim <= axis < each.ndim:
            raise broken("output-axes-range", "Each scan output has the axis along which it is stacked.")
        results.append(np.moveaxis(each[::-1] if reverse else each, 0, axis))
    return tuple(after_rounding(each, length) for each in results)


def _runs_body(call: Call) -> bool:
    """Raises for a long scan, which is much work even if every element is empty, and so never a hang."""
    iterations = _lengths(call)[0] * (len(call[1]) if call.opset == _BATCHED else 1)
    afford_iterations(iterations)
    return iterations > 0


def _one_for_each(attribute: str, count: Callable[[Call], int], described: str) -> Rule:
    return Rule(
        f"{attribute}-length",
        lambda call: attribute not in call.attrs or len(call.attrs[attribute]) == count(call),
        f"{attribute} has one entry for each scan {described}.",
        lenient=lambda call: not call.attrs[attribute],
    )


_DIRECTIONS = ("directions", "scan_input_directions", "scan_output_directions")
_AXES = ("scan_input_axes", "scan_output_axes")
declare(
    "Scan",
    scan_calls,
    [
        ALL_NAMED,
        Rule(
            "scan-count",
            lambda call: 0 < _scan_count(call) <= len(_operands(call)),
            "num_scan_inputs counts the last inputs, at least one.",
        ),
        Rule(
            "body-inputs",
            lambda call: len(call.attrs["body"].inputs) == len(_operands(call)),
            "The body takes each state and an element of each scan input.",
        ),
        Rule(
            "body-outputs",
            lambda call: len(call.attrs["body"].outputs) == len(call.outputs) >= _state_count(call),
            "The body and the node return each state, and then the scan outputs.",
        ),
        _one_for_each("directions", _scan_count, "input"),
        _one_for_each("scan_input_directions", _scan_count, "input"),
        _one_for_each("scan_input_axes", _scan_count, "input"),
        _one_for_each("scan_output_directions", _output_count, "output"),
        _one_for_each("scan_output_axes", _output_count, "output"),
        Rule(
            "directions-known",
            lambda call: all(each in (0, 1) for name in _DIRECTIONS for each in call.attr(name, ())),
            "A direction is 0 for forward or 1 for reverse.",
        ),
        Rule(
            "input-axes-range",
            lambda call: all(-each.ndim <= axis < each.ndim for each, axis in zip(_scanned(call), _input_axes(call))),
            "Each scan input has the axis along which it is scanned.",
        ),
        Refusable(
            "axes-non-negative",
            lambda call: all(axis >= 0 for name in _AXES for axis in call.attr(name, ())),
            "Before opset 11 the spec gives no meaning to a negative axis.",
            until=10,
        ),
        Rule("same-length", lambda call: len(set(_lengths(call))) == 1, "All scan inputs have one sequence length."),
        Rule(
            "same-batch",
            lambda call: len({each.shape[:1] for each in _operands(call)}) == 1,
            "All states and scan inputs have one batch size.",
            until=_BATCHED,
        ),
        Rule(
            "lengths-count",
            lambda call: call.optional(0) is None or call[0].size == len(call[1]),
            "sequence_lens has one entry for each sequence of the batch.",
            until=_BATCHED,
        ),
        replace(flat_list(0, name="sequence_lens"), until=_BATCHED),
        Rule(
            "lengths-range",
            lambda call: call.optional(0) is None or ((call[0] >= 0) & (call[0] <= _lengths(call)[0])).all(),
            "Each of sequence_lens lies between 0 and the maximum sequence length.",
            until=_BATCHED,
        ),
        Assumption(
            "batch-not-empty",
            lambda call: len(call[1]) and (call.optional(0) is None or call[0].all()),
            "Nothing gives the shape of a scan output when the body never runs.",
            until=_BATCHED,
        ),
        Assumption(
            "sequence-not-empty",
            _runs_body,
            "Nothing gives the shape of a scan output when the body never runs.",
        ),
        Rule(
            "state-types",
            lambda call: declared_alike(call.attrs["body"].inputs[: _state_count(call)], call.attrs["body"].outputs),
            "The body returns each state with the type that it takes.",
        ),
    ],
    scan,
    extremes=True,
)
