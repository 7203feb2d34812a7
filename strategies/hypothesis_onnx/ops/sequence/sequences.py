"""Operators that build, read and edit a sequence."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Optional, Sequence, Value
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BY_CODE, CODE, FLOAT, INT64, TENSOR_TYPE, Array, DType, element_dtype
from hypothesis_onnx.rules import Refusable, Rule, single_value


def _item(draw: Draw, dtype: DType) -> Array:
    return draw.tensor(dtype, draw.shape(0, 3, limit=30))


def _sequence(draw: Draw, dtype: DType, fewest: int = 0) -> Sequence:
    return Sequence(dtype, [_item(draw, dtype) for _ in range(max(draw.choice((1, 2, 3, 0, 2, 5)), fewest))])


def value_of_type(draw: Draw, type_name: str, *, present: bool = False) -> Value:
    """A small tensor, sequence or optional. With `present`, an optional has an element."""
    kind, _, inner = type_name[:-1].partition("(")
    if kind != "optional":
        return (_sequence if kind == "seq" else _item)(draw, element_dtype(type_name))
    if not present and draw.chance(0.3):
        return Optional(inner, None)
    return Optional(inner, (_sequence if inner.startswith("seq") else _item)(draw, element_dtype(inner)))


def _items(call: Call) -> list[Array]:
    return call.inputs[0].items  # type: ignore[no-any-return]


def _position(call: Call, index: int, default: int) -> int:
    return default if call.optional(index) is None else int(call[index].item())


def _position_rules(index: int, highest: Callable[[int], int], described: str) -> tuple[Rule, ...]:
    def in_range(call: Call) -> bool:
        count = len(_items(call))
        return -count <= _position(call, index, highest(count)) <= highest(count)

    single, scalar = single_value(index, name="position")
    return single, Rule("position-range", in_range, f"position lies in {described} for n tensors."), scalar


_EXISTING_POSITION = _position_rules(1, lambda count: count - 1, "[-n, n - 1]")


def sequence_position_calls(draw: Draw) -> Call:
    sequence = _sequence(draw, draw.dtype(0), 1)
    position = draw.array(draw.axis(len(sequence.items)), 1)
    return draw.call(sequence, draw.maybe(position, 0.8) if draw.schema.input(1).option == "optional" else position)


def sequence_erase(call: Call) -> Sequence:
    items = _items(call).copy()
    del items[_position(call, 1, -1)]
    return Sequence(call.inputs[0].dtype, items)


declare(
    "SequenceAt", sequence_position_calls, _EXISTING_POSITION, lambda call: _items(call)[call[1].item()], extremes=True
)
declare("SequenceErase", sequence_position_calls, _EXISTING_POSITION, sequence_erase, extremes=True)


def sequence_insert_calls(draw: Draw) -> Call:
    sequence = _sequence(draw, draw.dtype(0))
    count = len(sequence.items)
    position = draw.maybe(draw.array(count - draw.integer(0, 2 * count), 2), 0.8)
    # The schema lets the two types differ, and no mutation changes a type.
    return draw.call(sequence, _item(draw, draw.dtype(1) if draw.chance(0.02) else sequence.dtype), position)


def sequence_insert(call: Call) -> Sequence:
    items = _items(call).copy()
    items.insert(_position(call, 2, len(items)), call[1])
    return Sequence(call[1].dtype, items)


declare(
    "SequenceInsert",
    sequence_insert_calls,
    [
        Rule("same-type", lambda call: call[1].dtype == call.inputs[0].dtype, "tensor has the sequence's type."),
        *_position_rules(2, lambda count: count, "[-n, n]")[:2],
        Refusable(
            "position-scalar",
            lambda call: call.optional(2) is None or not call[2].ndim,
            "The text asks for a scalar position, but ONNX's own tests give one of shape [1].",
        ),
    ],
    sequence_insert,
    extremes=True,
)
declare(
    "SequenceLength",
    lambda draw: draw.call(_sequence(draw, draw.dtype(0))),
    reference=lambda call: np.array(len(_items(call)), INT64),
    extremes=True,
)
declare(
    "SequenceConstruct",
    lambda draw: draw.call(*_sequence(draw, draw.dtype(0), 1).items),
    reference=lambda call: Sequence(call[0].dtype, call.inputs.copy()),
    extremes=True,
)


def _empty_type_allowed(call: Call) -> bool:
    dtype = BY_CODE.get(call.attr("dtype", CODE[FLOAT]))
    return dtype is not None and f"seq({TENSOR_TYPE[dtype]})" in call.schema.types["S"]


declare(
    "SequenceEmpty",
    lambda draw: draw.call(dtype=draw.maybe(CODE[draw.dtype("S")], 0.9)),
    [Rule("dtype-allowed", _empty_type_allowed, "dtype is a type that a sequence may hold.")],
    lambda call: Sequence(BY_CODE.get(call.attr("dtype"), FLOAT), []),
)
