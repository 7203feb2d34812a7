"""Mutations of which inputs, outputs and attributes a call has, and of their types."""

from functools import lru_cache

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Floats, Strings, type_of
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INTEGERS, DType
from hypothesis_onnx.generation import values
from hypothesis_onnx.generation.slots import WILD_FLOATS, is_tensor, wild_integer, with_elements
from hypothesis_onnx.schemas.catalogue import Schema, Variant

_NUMBERS = FLOATS | INTEGERS


def toggle_attribute(draw: Choices, call: Call) -> bool:
    optional = [name for name, attribute in call.schema.attributes.items() if not attribute.required]
    if not optional:
        return False
    name = draw.choice(optional)
    kind = call.schema.attributes[name].type
    if name in call.attrs:
        del call.attrs[name]
    elif kind == "INT":
        # Attributes are often checked against each other.
        sibling = draw.choice([0, *(value for value in call.attrs.values() if type(value) is int)])
        call.attrs[name] = with_elements(0, {0: wild_integer(draw, call, sibling)})
    elif kind == "INTS":
        rank = call[0].ndim if call.inputs and is_tensor(call[0]) else 1
        length = max(draw.choice((rank - 2, 2 * rank - 4, rank, 1, 2)), 1)
        call.attrs[name] = with_elements([draw.integer(0, 1)] * length, {0: wild_integer(draw, call, 1)})
    elif kind in ("FLOAT", "FLOATS"):
        number = draw.choice(WILD_FLOATS)
        call.attrs[name] = number if kind == "FLOAT" else Floats([number] * draw.integer(0, 3))
    elif kind in ("STRING", "STRINGS"):
        text = draw.choice(("?", ""))
        call.attrs[name] = text if kind == "STRING" else Strings([text] * draw.integer(0, 3))
    elif kind == "TENSOR":
        call.attrs[name] = np.ones(draw.integer(0, 3), FLOAT)
    else:
        return False
    return True


def toggle_input(draw: Choices, call: Call) -> bool:
    schema = call.schema
    positions = [index for index, parameter in enumerate(schema.inputs) if parameter.option != "single"]
    if not positions:
        return False
    index = draw.choice(positions)
    if schema.inputs[index].option == "variadic":
        if len(call.inputs) <= index:
            return False
        call.inputs[-1:] = call.inputs[-1:] * draw.choice((0, 2))
    elif call.optional(index) is not None:
        call.inputs[index] = None
    else:
        key = schema.inputs[index].type
        tensors = [(at, value) for at, value in enumerate(call.inputs) if is_tensor(value)]
        same = [value.dtype for at, value in tensors if schema.input(at).type == key]
        shape = draw.choice([(), (1,), (2,), *(value.shape for _, value in tensors)])
        dtype = same[0] if same else dtypes.element_dtype(draw.choice(schema.types[key]))
        call.inputs += [None] * (index + 1 - len(call.inputs))
        call.inputs[index] = Draw(draw.fraction, Variant(schema, 0, {}, 0)).tensor(dtype, shape, style="whole")
    _trim(call)
    return True


def toggle_output(draw: Choices, call: Call) -> bool:
    schema = call.schema
    positions = [index for index, parameter in enumerate(schema.outputs) if parameter.option != "single"]
    if not positions:
        return False
    index = draw.choice(positions)
    wanted = list(call.outputs)
    if schema.outputs[index].option == "variadic":
        wanted[-1:] = [True] * draw.choice((0, 2))
    else:
        wanted += [False] * (index + 1 - len(wanted))
        wanted[index] = not wanted[index]
    if any(wanted):
        call.outputs = tuple(wanted)
    return any(wanted)


def cut_signature(draw: Choices, call: Call) -> bool:
    """Leave out all the optional inputs, or outputs, from some position on."""
    schema = call.schema
    if draw.chance():
        start = draw.integer(1, max(len(call.inputs) - 1, 1))
        cut = [at for at in range(start, len(call.inputs)) if schema.input(at).option == "optional"]
        call.inputs = [None if at in cut else value for at, value in enumerate(call.inputs)]
        _trim(call)
        return len(cut) > 1
    kept = draw.integer(1, 2)
    cut = [at for at in range(kept, len(call.outputs)) if schema.output(at).option == "optional"]
    if len(cut) < 2 or len(cut) < len(call.outputs) - kept or not any(call.outputs[:kept]):
        return False
    call.outputs = call.outputs[:kept]
    return True


def blank_input(draw: Choices, call: Call) -> bool:
    """Spell out that the last inputs are left out. A kernel that counts its inputs then takes them to be there."""
    formal, count = call.schema.inputs, len(call.inputs)
    if count >= len(formal) and formal and formal[-1].option == "variadic":
        call.inputs[-1] = None
        return True
    if count >= len(formal) or formal[-1].option == "variadic":
        return False
    call.inputs += [None] * draw.integer(1, len(formal) - count)
    return True


@lru_cache(maxsize=4096)
def _other_types(schema: Schema, types: tuple[str | None, ...], picked: int) -> tuple[DType, ...]:
    """The other element types that some kernel takes for one input, if the rest stay as they are."""
    key = schema.input(picked).type
    rest = [(schema.input(at).type, name) for at, name in enumerate(types) if name and schema.input(at).type != key]
    if not rest and schema.input(picked).homogeneous:
        return ()  # strategies draw these
    offered = dict.fromkeys(
        name
        for variant in schema.catalogue.variants(schema.operator)
        if variant.schema is schema and all(name in variant.types[other] for other, name in rest)
        for name in variant.types[key]
    )
    return tuple(dtypes.element_dtype(name) for name in offered if name.startswith("tensor") and name != types[picked])


def change_type(draw: Choices, call: Call) -> bool:
    """Give one type parameter another type. A kernel is registered for it, but may not expect it beside the others."""
    schema, tensors = call.schema, [at for at, value in enumerate(call.inputs) if is_tensor(value)]
    if len(tensors) < 2:
        return False
    picked = draw.choice(tensors)
    others = _other_types(schema, tuple([None if each is None else type_of(each) for each in call.inputs]), picked)
    if not others:
        return False
    parameter, old, new = schema.input(picked), call[picked].dtype, draw.choice(others)
    bound = [at for at in tensors if schema.input(at).type == parameter.type]
    for at in bound if parameter.homogeneous else [picked]:
        if call[at].size and {old, new} <= _NUMBERS:
            call.inputs[at] = call[at].astype(np.float64 if old in FLOATS else np.int64).astype(new)
        else:
            call.inputs[at] = draw.window(values.pool(new, "whole"), call[at].shape)
    return True


def _trim(call: Call) -> None:
    while call.inputs and call.inputs[-1] is None:
        call.inputs.pop()
