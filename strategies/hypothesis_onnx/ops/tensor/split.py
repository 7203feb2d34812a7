"""Split."""

from collections.abc import Callable
from itertools import accumulate, pairwise

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import (
    along,
    data_shape,
    forward_axis,
    integer_list,
    parts_of,
    plain_list,
    with_extent,
)
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range

PART_COUNTS = (1, 2, 2, 2, 3, 3, 4, 7)


def part_count(draw: Draw) -> int:
    return draw.choice((16, 33, 130)) if draw.room and draw.chance(0.2) else draw.choice(PART_COUNTS)


def split_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1)
    axis = draw.maybe(draw.axis(len(shape), negative=draw.opset >= 11), 0.8)
    count, extent = part_count(draw), shape[axis or 0]
    if draw.chance(0.65):
        sizes = parts_of(draw, extent, count)
        return draw.call(draw.tensor(0, shape), draw.array(sizes), outputs=count, axis=axis, split=sizes)
    chunk = -(-extent // count)
    if draw.has("num_outputs") and extent:
        chunk = max(chunk, draw.integer(1, 3))
    shortfall = draw.integer(0, min(chunk, count) - 1) if draw.has("num_outputs") and extent else 0
    data = draw.tensor(0, with_extent(shape, axis or 0, chunk * count - shortfall))
    return draw.call(data, outputs=count, axis=axis, num_outputs=count)


def split_extent(call: Call) -> int:
    return int(call[0].shape[call.attr("axis")])


def split_sizes(call: Call) -> list[int] | None:
    return integer_list(call, "split", 1)


def _chunk(call: Call) -> int:
    return -(-split_extent(call) // len(call.outputs))


def cut_into(call: Call, sizes: list[int]) -> list[Array]:
    """Consecutive parts of these sizes, the last of which may be cut short."""
    axis = call.attr("axis") % call[0].ndim
    return [call[0][along(axis, *bounds)] for bounds in pairwise(accumulate(sizes, initial=0))]


def size_rules(sizes: Callable[[Call], list[int] | None]) -> tuple[Rule, ...]:
    return (
        Rule("split-non-negative", lambda call: min(sizes(call) or [0]) >= 0, "No size in split is negative."),
        Rule(
            "split-sum",
            lambda call: (given := sizes(call)) is None or sum(given) == split_extent(call),
            "The sizes in split add up to the dimension that is split.",
            lenient=lambda call: sizes(call) == [],
        ),
    )


declare(
    "Split",
    split_calls,
    [
        Assumption("inputs-of-opset-2", lambda call: False, "The first version takes other inputs.", until=1),
        axis_in_range(),
        forward_axis(),
        plain_list(1, name="split"),
        *size_rules(split_sizes),
        Rule(
            "split-length",
            lambda call: (sizes := split_sizes(call)) is None or len(sizes) == len(call.outputs),
            "split has one size for each output.",
            lenient=lambda call: split_sizes(call) == [],
        ),
        Rule(
            "equal-parts",
            lambda call: split_sizes(call) or split_extent(call) % len(call.outputs) == 0,
            "Without split, the parts have equal sizes.",
            until=17,
        ),
        Rule(
            "split-or-count",
            lambda call: (split_sizes(call) is None) == ("num_outputs" in call.attrs),
            "Either split or num_outputs is given, but not both.",
            since=18,
            lenient=lambda call: call.attr("num_outputs", -1) == -1,
        ),
        Rule(
            "count-matches",
            lambda call: call.attr("num_outputs", len(call.outputs)) == len(call.outputs),
            "num_outputs is the number of outputs.",
            lenient=lambda call: call.attr("num_outputs") == -1,
        ),
        Assumption(
            "last-chunk",
            lambda call: split_sizes(call) or _chunk(call) * (len(call.outputs) - 1) < max(split_extent(call), 1),
            "The spec does not say how to split when nothing is left for the last chunk.",
            since=18,
        ),
    ],
    lambda call: tuple(cut_into(call, split_sizes(call) or [_chunk(call)] * len(call.outputs))),
    extremes=True,
)
