"""Concat."""

from collections.abc import Callable

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import (
    data_shape,
    forward_axis,
    with_extent,
)
from hypothesis_onnx.ops.tensor.split import PART_COUNTS, part_count
from hypothesis_onnx.rules import Assumption, Rule


def joinable_parts(draw: Draw) -> tuple[list[Array], int]:
    shape = data_shape(draw, 1, limit=100)
    axis = draw.axis(len(shape), negative=draw.opset >= 11)
    count = part_count(draw)
    if count not in PART_COUNTS:
        shape = draw.shape(len(shape), len(shape), limit=100)  # in what room the first shape has left
    extents = [draw.choice((shape[axis], 1, 2, 3, shape[axis], 0)) for _ in range(count)]
    return [draw.tensor(0, with_extent(shape, axis, extent)) for extent in extents], axis


def concat_calls(draw: Draw) -> Call:
    parts, axis = joinable_parts(draw)
    return draw.call(*parts, axis=axis)


def join_rules(parts: Callable[[Call], list[Array]]) -> tuple[Rule, ...]:
    def axis_fits(call: Call) -> bool:
        rank = max(part.ndim for part in parts(call)) + call.attr("new_axis", 0)
        return bool(-rank <= call.attr("axis") < rank)

    def agree(call: Call, tensors: list[Array]) -> bool:
        if len({tensor.ndim for tensor in tensors}) > 1:
            return False
        if call.attr("new_axis"):
            return len({tensor.shape for tensor in tensors}) <= 1
        axis = call.attr("axis")
        return (
            len({with_extent(each.shape, axis, 0) if -each.ndim <= axis < each.ndim else None for each in tensors}) < 2
        )

    return (
        Assumption("inputs-given", lambda call: parts(call), "The spec gives no result for no tensors."),
        Assumption("axis-given", lambda call: "axis" in call.attrs, "The first version has a default axis.", until=3),
        Rule("axis-range", axis_fits, "axis lies in [-r, r - 1] for output rank r."),
        Rule(
            "shapes-agree",
            lambda call: agree(call, parts(call)),
            "All inputs have the same shape, except along the axis.",
            # Exporters make empty inputs of any shape.
            lenient=lambda call: agree(call, [part for part in parts(call) if part.size]),
        ),
    )


declare(
    "Concat",
    concat_calls,
    [*join_rules(lambda call: call.inputs), forward_axis()],
    lambda call: np.concatenate(call.inputs, call.attr("axis")),
    extremes=True,
)
