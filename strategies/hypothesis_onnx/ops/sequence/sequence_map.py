"""SequenceMap, which runs as the spec's function: a Loop around its body."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Port, Sequence, Value
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, TENSOR_TYPE, Array, element_dtype
from hypothesis_onnx.ops.controlflow._subgraphs import ALL_NAMED, Builder, broken, rehearse, run
from hypothesis_onnx.results import afford_iterations, fits
from hypothesis_onnx.rules import Rule


def sequence_map_calls(draw: Draw) -> Call:
    scope: dict[str, Value] = {}
    body, length = Builder(draw, "step", scope), draw.choice((1, 2, 3, 2, 5, 0))
    inputs: list[Value] = []
    ports = []
    for at in range(draw.choice((1, 1, 2, 3))):
        dtype = element_dtype(draw.choice(draw.variant.types["S"])) if at else draw.dtype(0)
        shape, is_ragged = draw.shape(0, 3, limit=30), draw.chance(0.3)
        items = [draw.tensor(dtype, draw.shape(0, 2, limit=9) if is_ragged else shape) for _ in range(length)]
        inputs.append(Sequence(dtype, items) if not at or draw.chance() else draw.tensor(dtype, shape))
        ports.append(body.port(f"element{at}", TENSOR_TYPE[dtype], None if is_ragged else shape))
    sources = [draw.choice(ports) for _ in range(draw.choice((1, 1, 2)))]
    outputs = [port._replace(name=body.step(port.name, port.type or "")) for port in sources]
    call = draw.call(*inputs, outputs=len(outputs), body=body.graph(ports, outputs))
    call.scope = scope
    return call


def _lengths(call: Call) -> set[int]:
    return {len(each.items) for each in call.inputs if type(each) is Sequence}


def _stand_in(value: Value, port: Port) -> Value:
    """A sample that an empty sequence might have had."""
    if type(value) is not Sequence:
        return value
    shape = fits([extent if type(extent) is int else 1 for extent in port.shape or ()], value.dtype)
    return np.full(shape, "" if value.dtype == STRING else 1, value.dtype)


def _tensor(output: Any) -> Array:
    if type(output) is not np.ndarray:
        raise broken("body-tensors", "Each output of the body is a tensor.")
    return output


def sequence_map(call: Call) -> tuple[Any, ...]:
    body, (length,) = call.attrs["body"], _lengths(call)
    afford_iterations(length)
    if not length:
        outputs = rehearse(call, body, map(_stand_in, call.inputs, body.inputs))
        return tuple(Sequence(_tensor(each).dtype, []) for each in outputs)
    samples = ([each.items[at] if type(each) is Sequence else each for each in call.inputs] for at in range(length))
    columns = zip(*(run(call, body, sample) for sample in samples))
    return tuple(Sequence(_tensor(column[0]).dtype, list(column)) for column in columns)


declare(
    "SequenceMap",
    sequence_map_calls,
    [
        ALL_NAMED,
        Rule(
            "body-arity",
            lambda call: (
                (len(call.attrs["body"].inputs), len(call.attrs["body"].outputs))
                == (len(call.inputs), len(call.outputs))
            ),
            "The body has as many inputs and outputs as the node.",
        ),
        Rule(
            "same-length",
            lambda call: len(_lengths(call)) == 1,
            "All input sequences have the same number of samples.",
            lenient=lambda call: min(_lengths(call)) == len(call.inputs[0].items),
        ),
    ],
    sequence_map,
    extremes=True,
)
