"""Generic mutations. They know no operator, so every operator gets all of them.

Each edits a copy of a call in place, and returns False if the call has nothing that it can edit.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Floats, Sequence, Strings
from hypothesis_onnx.draw import Choices, Draw
from hypothesis_onnx.dtypes import FLOATS, INT64_MAX, INT64_MIN, INTEGERS, Array, Shape
from hypothesis_onnx.generation import values
from hypothesis_onnx.schemas.catalogue import Variant

Mutation = Callable[[Choices, Call], bool]

_WILD_INTEGERS = (
    *(2**31, -(2**31), 2**31 - 1, 2**32, 2**32 + 1, 2**62 + 1, 2**62, 2**61, INT64_MAX, INT64_MAX, INT64_MIN),
    *(INT64_MAX // 3 + 1, 2**64 // 3 + 1, 65536, -65536, 1000, -1000),
)
_WILD_FLOATS = (0.0, -1.0, 2.0**100, -(2.0**100), math.nan, math.inf, -math.inf, 2.0**31, 2.0**63, 2.0**-100, 0.5, 1e3)
_LARGEST_TENSOR = 20_000


def _slots(call: Call, accept: Callable[[Any], object]) -> list[tuple[Any, Any]]:
    """The inputs and attributes that `accept` takes, each as a container and a key."""
    inputs = [(call.inputs, index) for index, value in enumerate(call.inputs) if accept(value)]
    return inputs + [(call.attrs, name) for name, value in call.attrs.items() if accept(value)]


def _parameter(draw: Choices, slots: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Of a few slots, the shortest: small tensors are the likeliest to be sizes, indices, scales or coordinates."""
    return min(draw.choice(slots), draw.choice(slots), key=lambda slot: len(_elements(slot[0][slot[1]])))


def _is_tensor(value: Any) -> bool:
    return type(value) is np.ndarray


def _is_integers(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size) and value.dtype.kind in "iu" and value.dtype.itemsize > 1
    return kind is int or (kind is list and bool(value))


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
    slots = _slots(call, lambda value: _is_tensor(value) or (type(value) is Sequence and value.items))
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


def change_shared_extent(draw: Choices, call: Call) -> bool:
    """Give one dimension another size in every input, which passes the checks that compare inputs."""
    tensors = [index for index, value in enumerate(call.inputs) if _is_tensor(value) and value.ndim]
    if not tensors:
        return False
    old = draw.choice(call[draw.choice(tensors)].shape)
    new = draw.choice((0, 1, old + 1, 0, old * 2))
    for index in tensors:
        shape = tuple(new if extent == old else extent for extent in call[index].shape)
        if _holdable(shape):
            call.inputs[index] = _refilled(call[index], shape)
    return bool(new != old)


def _wild_integer(draw: Choices, call: Call, current: int) -> int:
    pick = draw.fraction()
    if pick < 0.4:
        return draw.choice((0, -1, current + 1, current - 1, 1, -current, 2, -2, current * 2, 0, -1))
    if pick < 0.65:
        shapes = [value.shape for value in call.inputs if _is_tensor(value)] or [()]
        shape = draw.choice(shapes)
        extent = draw.choice((len(shape), *shape))
        wraps = 2**64 // max(extent, 3) + 1  # times the extent, it wraps round to a small size
        return draw.choice((extent, extent + 1, -extent - 1, -extent, extent - 1, wraps))
    return draw.choice(_WILD_INTEGERS)


def _with_elements(value: Any, changes: dict[int, Any]) -> Any:
    """A copy of a scalar, list or tensor with some flat positions changed. Integers saturate."""
    tensor = _is_tensor(value)
    low, high = dtypes.integer_range(value.dtype) if tensor and value.dtype in INTEGERS else (INT64_MIN, INT64_MAX)
    changes = {at: min(max(new, low), high) if isinstance(new, int) else new for at, new in changes.items()}
    if not tensor and not isinstance(value, list):
        return changes[0]
    edited = value.copy() if tensor else type(value)(value)
    flat = edited.reshape(-1) if tensor else edited
    for position, new in changes.items():
        flat[position] = new
    return edited


def _elements(value: Any) -> Any:
    return value.ravel() if _is_tensor(value) else value if isinstance(value, list) else [value]


def change_integer(draw: Choices, call: Call) -> bool:
    slots = _slots(call, _is_integers)
    if not slots:
        return False
    holder, key = draw.choice(slots)
    elements = _elements(holder[key])
    position = draw.integer(0, len(elements) - 1)
    new = _wild_integer(draw, call, int(elements[position]))
    everywhere = len(elements) <= 8 and draw.chance(0.15)
    holder[key] = _with_elements(holder[key], dict.fromkeys(range(len(elements)) if everywhere else [position], new))
    return True


def change_coupled(draw: Choices, call: Call) -> bool:
    """Edit two entries together, so that a check of their sum, product or links still passes."""
    slots = _slots(call, lambda value: _is_integers(value) and len(_elements(value)) > 1)
    if not slots:
        return False
    holder, key = _parameter(draw, slots)
    elements = _elements(holder[key])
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
    holder[key] = _with_elements(holder[key], {first: pair[0], second: pair[1]})
    return True


def change_float(draw: Choices, call: Call) -> bool:
    def is_floats(value: Any) -> object:
        return (value.size and value.dtype in FLOATS) if _is_tensor(value) else type(value) in (float, Floats)

    slots = [(holder, key) for holder, key in _slots(call, is_floats) if len(_elements(holder[key]))]
    if not slots:
        return False
    holder, key = _parameter(draw, slots)
    position = draw.integer(0, len(_elements(holder[key])) - 1)
    holder[key] = _with_elements(holder[key], {position: draw.choice(_WILD_FLOATS)})
    return True


def change_length(draw: Choices, call: Call) -> bool:
    slots = _slots(call, lambda value: _is_list(value) and len(value))
    if not slots:
        return False
    holder, key = draw.choice(slots)
    value = holder[key]
    every = list(range(len(value)))
    kept = draw.choice((every[:-1], [*every, every[-1]], [], every[:1], every * 2, every[1:], [0] * len(every)))
    holder[key] = value[kept] if _is_tensor(value) else type(value)(value[position] for position in kept)
    return kept != every


def change_text(draw: Choices, call: Call) -> bool:
    slots = _slots(call, lambda value: type(value) is str or (type(value) is Strings and value))
    if not slots:
        return False
    holder, key = draw.choice(slots)
    elements = _elements(holder[key])
    position = draw.integer(0, len(elements) - 1)
    text = elements[position]
    holder[key] = _with_elements(holder[key], {position: draw.choice(("?", "", text[:-1], text * 2, text[::-1]))})
    return True


def toggle_attribute(draw: Choices, call: Call) -> bool:
    optional = [name for name, attribute in call.schema.attributes.items() if not attribute.required]
    if not optional:
        return False
    name = draw.choice(optional)
    kind = call.schema.attributes[name].type
    if name in call.attrs:
        del call.attrs[name]
    elif kind == "INT":
        call.attrs[name] = _wild_integer(draw, call, 0)
    elif kind == "INTS":
        rank = call[0].ndim if call.inputs and _is_tensor(call[0]) else 1
        length = max(draw.choice((rank - 2, 2 * rank - 4, rank, 1, 2)), 1)
        call.attrs[name] = _with_elements([draw.integer(0, 1)] * length, {0: _wild_integer(draw, call, 1)})
    elif kind in ("FLOAT", "FLOATS"):
        number = draw.choice(_WILD_FLOATS)
        call.attrs[name] = number if kind == "FLOAT" else Floats([number] * draw.integer(0, 3))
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
        tensors = [(at, value) for at, value in enumerate(call.inputs) if _is_tensor(value)]
        same = [value.dtype for at, value in tensors if schema.input(at).type == key]
        shape = draw.choice([(), (1,), (2,), *(value.shape for _, value in tensors)])
        dtype = same[0] if same else dtypes.element_dtype(draw.choice(schema.types[key]))
        call.inputs += [None] * (index + 1 - len(call.inputs))
        call.inputs[index] = Draw(draw.fraction, Variant(schema, 0, {}, 0)).tensor(dtype, shape, style="whole")
    while call.inputs and call.inputs[-1] is None:
        call.inputs.pop()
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


def refill(draw: Choices, call: Call) -> bool:
    """Other contents in the same shapes. It seldom makes a call invalid, and its session can be reused."""
    slots = [index for index, value in enumerate(call.inputs) if _is_tensor(value) and value.size]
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
)


def mutate(draw: Choices, call: Call) -> Call:
    """A copy of `call` with one mutation, or now and then two. It may still be valid."""
    mutant = call.copy()
    remaining = 2 if draw.chance(0.15) else 1
    for _ in range(8):
        remaining -= draw.choice(MUTATIONS)(draw, mutant)
        if not remaining:
            break
    return mutant
