"""Generic mutations. They know no operator, so every operator gets all of them.

Each edits a copy of a call in place, and returns False if the call has nothing that it can edit.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Floats, Sequence, Strings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOATS, Array, Shape
from hypothesis_onnx.generation import values
from hypothesis_onnx.generation.signature_mutations import (
    blank_input,
    change_type,
    cut_signature,
    toggle_attribute,
    toggle_input,
    toggle_output,
)
from hypothesis_onnx.generation.slots import (
    WILD_FLOATS,
    elements_of,
    is_integers,
    is_tensor,
    slots_of,
    wild_integer,
    with_elements,
)
from hypothesis_onnx.generation.subgraph_mutations import change_subgraph
from hypothesis_onnx.schemas.catalogue import Schema

Mutation = Callable[[Choices, Call], bool]

_LARGEST_TENSOR = 20_000


def _parameter(draw: Choices, slots: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Of a few slots, the shortest: small tensors are the likeliest to be sizes, indices, scales or coordinates."""
    return min(draw.choice(slots), draw.choice(slots), key=lambda slot: len(elements_of(slot[0][slot[1]])))


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (type(value) is np.ndarray and value.ndim == 1 and value.size <= 64)


def _refilled(tensor: Array, shape: Shape) -> Array:
    """A tensor of another shape with the same kind of contents, so that only the shape is at fault."""
    count = math.prod(shape)
    flat = tensor.ravel() if tensor.size else values.pool(tensor.dtype, "whole")
    return (flat[:count] if count <= flat.size else flat.take(np.arange(count), mode="wrap")).reshape(shape)


def _other_shape(draw: Choices, shape: Shape) -> Shape:
    extents = list(shape)
    edit = draw.integer(0, 11) if shape else 2
    axis = draw.integer(0, max(len(shape) - 1, 0))
    if edit == 0:
        return ()
    if edit == 1:
        del extents[axis]
    elif edit == 2:
        extents.insert(draw.integer(0, len(shape)), draw.choice((1, 2, 0)))
    elif edit == 3:
        return (math.prod(shape),)
    elif edit == 4:
        extents[axis] = 0
        extents[draw.integer(0, len(shape) - 1)] = draw.choice((2**31, 2**32 + 1, 2**40))
        extents[axis] = 0
    else:
        extent = shape[axis]
        extents[axis] = max((0, 1, extent - 1, extent + 1, extent // 2, extent * 2, extent * 8 + 3)[edit - 5], 0)
    return tuple(extents)


def _holdable(shape: Shape) -> bool:
    return math.prod(shape) <= _LARGEST_TENSOR and math.prod(filter(None, shape)) < 2**56


def change_shape(draw: Choices, call: Call) -> bool:
    slots = slots_of(call, lambda value: is_tensor(value) or (type(value) is Sequence and value.items))
    if not slots:
        return False
    holder, key = draw.choice(slots)
    if type(holder[key]) is Sequence:
        holder[key] = Sequence(holder[key].dtype, holder[key].items.copy())
        holder, key = holder[key].items, draw.integer(0, len(holder[key].items) - 1)
    shape = _other_shape(draw, holder[key].shape)
    if shape == holder[key].shape or not _holdable(shape):
        return False
    holder[key] = _refilled(holder[key], shape)
    return True


def _shaped_inputs(call: Call) -> list[int]:
    return [index for index, value in enumerate(call.inputs) if is_tensor(value) and value.ndim]


def _reshape(call: Call, index: int, shape: Shape) -> None:
    if shape != call[index].shape and _holdable(shape):
        call.inputs[index] = _refilled(call[index], shape)


def _replace_extent(call: Call, tensors: list[int], old: int, new: int) -> None:
    for index in tensors:
        _reshape(call, index, tuple(new if extent == old else extent for extent in call[index].shape))


def change_shared_extent(draw: Choices, call: Call) -> bool:
    """Give one dimension another size in every input, which passes the checks that compare inputs."""
    if not (tensors := _shaped_inputs(call)):
        return False
    old = draw.choice(call[draw.choice(tensors)].shape)
    new = draw.choice((0, 1, old + 1, 0, old * 2))
    _replace_extent(call, tensors, old, new)
    return bool(new != old)


def change_shared_rank(draw: Choices, call: Call) -> bool:
    """Add an axis to all inputs of the first one's rank, and an entry to each list that has one for each axis."""
    if not (tensors := _shaped_inputs(call)) or (rank := call[tensors[0]].ndim) < 3:
        return False
    for index in [each for each in tensors if call[each].ndim == rank]:
        _reshape(call, index, (*call[index].shape, 1))
    for name, value in call.attrs.items():
        if type(value) is list and len(value) == rank - 2:
            call.attrs[name] = [*value, 1]
        elif type(value) is list and len(value) == 2 * (rank - 2):
            call.attrs[name] = [*value[: rank - 2], 0, *value[rank - 2 :], 0]
    return True


def widen_empty(draw: Choices, call: Call) -> bool:
    """Empty the batch and make another dimension vast, in every input. Only so are the limits of sizes reached."""
    batched = [index for index in _shaped_inputs(call) if call[index].ndim > 1]
    # Beside weights that are not empty, a vast dimension may rightly ask for vast memory.
    if len(batched) < 2 or len({len(call[index]) for index in batched}) > 1:
        return False
    old = draw.choice(call[draw.choice(batched)].shape[1:])
    new = draw.choice((2**31 - 1, 2**31, (old or 1) * 2**31))
    for index in batched:
        _reshape(call, index, (0, *(new if extent == old else extent for extent in call[index].shape[1:])))
    return True


def change_integer(draw: Choices, call: Call) -> bool:
    slots = slots_of(call, is_integers)
    if not slots:
        return False
    holder, key = draw.choice(slots)
    elements = elements_of(holder[key])
    position = draw.integer(0, len(elements) - 1)
    new = wild_integer(draw, call, int(elements[position]))
    everywhere = len(elements) <= 8 and draw.chance(0.15)
    holder[key] = with_elements(holder[key], dict.fromkeys(range(len(elements)) if everywhere else [position], new))
    return True


def change_coupled(draw: Choices, call: Call) -> bool:
    """Edit two entries together, so that a check of their sum, product or links still passes."""
    slots = slots_of(call, lambda value: is_integers(value) and len(elements_of(value)) > 1)
    if not slots:
        return False
    holder, key = _parameter(draw, slots)
    elements = elements_of(holder[key])
    first = draw.integer(0, len(elements) - 1)
    second = (first + draw.integer(1, len(elements) - 1)) % len(elements)
    if not draw.chance(0.2):  # the entry that grows is used before the one that gives it away is looked at
        first, second = sorted((first, second))
    left, right = int(elements[first]), int(elements[second])
    shift = draw.choice((right + 1, right + 20, right + 100, right + 100, right + 1000, 1, 2**31, 2**62))
    pair = draw.choice(
        (
            *[(left + shift, right - shift)] * 7,
            (-left, -right),
            (left + 2**62, right * 4),  # the product wraps round to four times what it was
            (2**32, 2**32),
            (right, left),
            (left, left),
            (second, first),
            (first, right),
        )
    )
    holder[key] = with_elements(holder[key], {first: pair[0], second: pair[1]})
    return True


def change_float(draw: Choices, call: Call) -> bool:
    def is_floats(value: Any) -> object:
        return (value.size and value.dtype in FLOATS) if is_tensor(value) else type(value) in (float, Floats)

    slots = [(holder, key) for holder, key in slots_of(call, is_floats) if len(elements_of(holder[key]))]
    if not slots:
        return False
    holder, key = _parameter(draw, slots)
    position = draw.integer(0, len(elements_of(holder[key])) - 1)
    holder[key] = with_elements(holder[key], {position: draw.choice(WILD_FLOATS)})
    return True


def change_length(draw: Choices, call: Call) -> bool:
    slots = slots_of(call, lambda value: _is_list(value) and len(value))
    if not slots:
        return False
    holder, key = draw.choice(slots)
    every = list(range(len(holder[key])))
    kept = draw.choice((every[:-1], [*every, every[-1]], [], every[:1], every * 2, every[1:], [0] * len(every)))
    # Editing all lists of this length passes the checks that compare them.
    alike = [slot for slot in slots if len(slot[0][slot[1]]) == len(every)] if draw.chance(0.3) else [(holder, key)]
    for holder, key in alike:
        value = holder[key]
        holder[key] = value[kept] if is_tensor(value) else type(value)(value[position] for position in kept)
    return kept != every


def change_text(draw: Choices, call: Call) -> bool:
    slots = slots_of(call, lambda value: type(value) is str or (type(value) is Strings and value))
    if not slots:
        return False
    holder, key = draw.choice(slots)
    elements = elements_of(holder[key])
    position = draw.integer(0, len(elements) - 1)
    text = elements[position]
    holder[key] = with_elements(holder[key], {position: draw.choice(("?", "", text[:-1], text * 2, text[::-1]))})
    return True


def refill(draw: Choices, call: Call) -> bool:
    """Other contents in the same shapes. It seldom makes a call invalid, and its session can be reused."""
    slots = [index for index, value in enumerate(call.inputs) if is_tensor(value) and value.size]
    if not slots:
        return False
    index = min(draw.choice(slots), draw.choice(slots))
    dtype = call[index].dtype
    call.inputs[index] = draw.window(values.pool(dtype, draw.choice(values.styles(dtype, True))), call[index].shape)
    return True


MUTATIONS: tuple[Mutation, ...] = (
    *[change_shape, change_integer] * 5,
    *[change_length, change_coupled, change_float, change_shared_extent, toggle_attribute] * 2,
    change_coupled,
    toggle_input,
    toggle_input,
    toggle_output,
    change_text,
    refill,
    change_type,
    change_type,
    change_shared_rank,
    widen_empty,
    cut_signature,
    blank_input,
)


@cache
def _mutations_for(schema: Schema) -> tuple[Mutation, ...]:
    has_subgraphs = any(attribute.type == "GRAPH" for attribute in schema.attributes.values())
    return MUTATIONS + (change_subgraph,) * len(MUTATIONS) * has_subgraphs


def mutate(draw: Choices, call: Call) -> Call:
    """A copy of `call` with one mutation, or now and then two. It may still be valid."""
    mutant, mutations = call.copy(), _mutations_for(call.schema)
    remaining = 2 if draw.chance(0.15) else 1
    for _ in range(8):
        remaining -= draw.choice(mutations)(draw, mutant)
        if not remaining:
            break
    return mutant


def with_number(draw: Choices, call: Call, number: int) -> Call:
    """A copy of `call` that has `number` in one place, as an extent, a rank, a length or an integer."""
    mutant = call.copy()
    for _ in range(8):
        if draw.choice((_plant_shared_extent, _plant_extent, _plant_count, _plant_integer))(draw, mutant, number):
            break
    return mutant


def _plant_shared_extent(draw: Choices, call: Call, number: int) -> bool:
    tensors = _shaped_inputs(call)
    if not tensors or not 0 <= number <= _LARGEST_TENSOR:
        return False
    old = draw.choice(call[draw.choice(tensors)].shape)
    # Sizes are often stated again, in an attribute or in a small input.
    restated = slots_of(call, lambda value: is_integers(value) and len(elements_of(value)) <= 8) * draw.chance()
    for holder, key in restated:
        if positions := [at for at, element in enumerate(elements_of(holder[key])) if element == old]:
            holder[key] = with_elements(holder[key], dict.fromkeys(positions, number))
    _replace_extent(call, tensors, old, number)
    return bool(old != number)


def _plant_extent(draw: Choices, call: Call, number: int) -> bool:
    if not (tensors := _shaped_inputs(call)) or number < 0:
        return False
    index = draw.choice(tensors)
    old, axis = call[index], draw.integer(0, call[index].ndim - 1)
    _reshape(call, index, (*old.shape[:axis], number, *old.shape[axis + 1 :]))
    return call[index] is not old


def _plant_count(draw: Choices, call: Call, number: int) -> bool:
    """The rank of an input, or the length of a list."""
    slots = slots_of(call, lambda value: is_tensor(value) or (isinstance(value, list) and value))
    if not slots or not 0 <= number <= 9:
        return False
    holder, key = draw.choice(slots)
    old = holder[key]
    if not is_tensor(old):
        holder[key] = type(old)((old * number)[:number])
        return len(old) != number
    holder[key] = _refilled(old, (*old.shape, *[1] * number)[:number]) if old.size else old
    return bool(holder[key].ndim != old.ndim)


def _plant_integer(draw: Choices, call: Call, number: int) -> bool:
    if not (slots := slots_of(call, is_integers)):
        return False
    holder, key = _parameter(draw, slots)
    holder[key] = with_elements(holder[key], {draw.integer(0, len(elements_of(holder[key])) - 1): number})
    return True
