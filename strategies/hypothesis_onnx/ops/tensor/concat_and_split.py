"""Operators that join tensors along an axis, or split one."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Sequence
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import (
    along,
    data_shape,
    flat_list,
    forward_axis,
    integer_list,
    parts_of,
    with_extent,
)
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range, flags, rank_between

_PART_COUNTS = (1, 2, 2, 2, 3, 3, 4, 7)
# A reference builds the items of a sequence one by one, each at the cost of about this many elements.
_ITEM_COST = 400


def _joinable(draw: Draw) -> tuple[list[Array], int]:
    shape = data_shape(draw, 1, limit=100)
    axis = draw.axis(len(shape), negative=draw.opset >= 11)
    extents = [draw.choice((shape[axis], 1, 2, 3, shape[axis], 0)) for _ in range(draw.choice(_PART_COUNTS))]
    return [draw.tensor(0, with_extent(shape, axis, extent)) for extent in extents], axis


def concat_calls(draw: Draw) -> Call:
    parts, axis = _joinable(draw)
    return draw.call(*parts, axis=axis)


def concat_from_sequence_calls(draw: Draw) -> Call:
    if not draw.chance():
        parts, axis = _joinable(draw)
        return draw.call(Sequence(draw.dtype(0), parts), axis=axis, new_axis=draw.maybe(0))
    shape = data_shape(draw, limit=100)
    parts = [draw.tensor(0, shape) for _ in range(draw.choice(_PART_COUNTS))]
    return draw.call(Sequence(draw.dtype(0), parts), axis=draw.axis(len(shape) + 1), new_axis=1)


def _join_rules(parts: Callable[[Call], list[Array]]) -> tuple[Rule, ...]:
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

    source = "All inputs have the same shape, except along the axis."
    return (
        Assumption("inputs-given", lambda call: parts(call), "The spec gives no result for no tensors."),
        Assumption("axis-given", lambda call: "axis" in call.attrs, "The first version has a default axis.", until=3),
        Rule("axis-range", axis_fits, "axis lies in [-r, r - 1] for output rank r."),
        Rule("shapes-agree", lambda call: agree(call, [part for part in parts(call) if part.size]), source),
        # Runtimes skip empty inputs, which exporters make with any shape.
        Assumption("empty-shapes-agree", lambda call: agree(call, parts(call)), source),
    )


declare(
    "Concat",
    concat_calls,
    [*_join_rules(lambda call: call.inputs), forward_axis()],
    lambda call: np.concatenate(call.inputs, call.attr("axis")),
    extremes=True,
)


def concat_from_sequence(call: Call) -> Array:
    parts, axis = call.inputs[0].items, call.attr("axis")
    for part in parts:
        affordable(max(part.shape, default=0))
    return np.stack(parts, axis) if call.attr("new_axis") else np.concatenate(parts, axis)


declare(
    "ConcatFromSequence",
    concat_from_sequence_calls,
    [flags("new_axis"), *_join_rules(lambda call: call.inputs[0].items)],
    concat_from_sequence,
    extremes=True,
)


def split_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 1)
    axis = draw.maybe(draw.axis(len(shape), negative=draw.opset >= 11), 0.8)
    count, extent = draw.choice(_PART_COUNTS), shape[axis or 0]
    if draw.chance(0.65):
        sizes = parts_of(draw, extent, count)
        return draw.call(draw.tensor(0, shape), draw.array(sizes), outputs=count, axis=axis, split=sizes)
    chunk = -(-extent // count)
    if draw.has("num_outputs"):
        chunk = max(chunk, draw.integer(1, 3))
    shortfall = draw.integer(0, min(chunk, count) - 1) if draw.has("num_outputs") else 0
    data = draw.tensor(0, with_extent(shape, axis or 0, chunk * count - shortfall))
    return draw.call(data, outputs=count, axis=axis, num_outputs=count)


def _extent(call: Call) -> int:
    return int(call[0].shape[call.attr("axis")])


def _sizes(call: Call) -> list[int] | None:
    return integer_list(call, "split", 1)


def _chunk(call: Call) -> int:
    return -(-_extent(call) // len(call.outputs))


def _cut(call: Call, sizes: list[int]) -> list[Array]:
    """Consecutive parts of these sizes, the last of which may be cut short."""
    axis = call.attr("axis") % call[0].ndim
    return [call[0][along(axis, *bounds)] for bounds in pairwise(accumulate(sizes, initial=0))]


def _size_rules(sizes: Callable[[Call], list[int] | None]) -> tuple[Rule, ...]:
    return (
        Assumption("split-not-empty", lambda call: sizes(call) != [], "An empty split may count as left out."),
        Rule("split-non-negative", lambda call: min(sizes(call) or [0]) >= 0, "No size in split is negative."),
        Rule(
            "split-sum",
            lambda call: (given := sizes(call)) is None or sum(given) == _extent(call),
            "The sizes in split add up to the dimension that is split.",
        ),
    )


declare(
    "Split",
    split_calls,
    [
        Assumption("inputs-of-opset-2", lambda call: False, "The first version takes other inputs.", until=1),
        axis_in_range(),
        forward_axis(),
        flat_list(1, name="split"),
        *_size_rules(_sizes),
        Rule(
            "split-length",
            lambda call: (sizes := _sizes(call)) is None or len(sizes) == len(call.outputs),
            "split has one size for each output.",
        ),
        Rule(
            "equal-parts",
            lambda call: _sizes(call) or _extent(call) % len(call.outputs) == 0,
            "Without split, the parts have equal sizes.",
            until=17,
        ),
        Assumption(
            "count-given",
            lambda call: call.attr("num_outputs", 0 if _sizes(call) else -1) != -1,
            "Runtimes read a num_outputs of -1 as none, and with no split either may fall back on equal parts.",
            since=18,
        ),
        Rule(
            "split-or-count",
            lambda call: not _sizes(call) or "num_outputs" not in call.attrs,
            "Either split or num_outputs is given, but not both.",
        ),
        Rule(
            "count-matches",
            lambda call: call.attr("num_outputs", len(call.outputs)) == len(call.outputs),
            "num_outputs is the number of outputs.",
        ),
        Assumption(
            "last-chunk",
            lambda call: _sizes(call) or _chunk(call) * (len(call.outputs) - 1) < _extent(call),
            "The spec does not say how to split when nothing is left for the last chunk.",
            since=18,
        ),
    ],
    lambda call: tuple(_cut(call, _sizes(call) or [_chunk(call)] * len(call.outputs))),
    extremes=True,
)


def split_to_sequence_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4, limit=300)
    axis = draw.maybe(draw.axis(len(shape)), 0.8)
    extent = shape[axis or 0]
    sizes = draw.choice((None, draw.integer(1, extent + 1), parts_of(draw, extent, draw.choice(_PART_COUNTS))))
    split = None if sizes is None else draw.array(sizes, 1)
    keepdims = draw.maybe(draw.integer(0, 1), 0.8 if split is None else 0.2)
    return draw.call(draw.tensor(0, shape), split, axis=axis, keepdims=keepdims)


def _listed_sizes(call: Call) -> list[int] | None:
    return None if call.optional(1) is None or not call[1].ndim else _sizes(call)


def split_to_sequence(call: Call) -> Sequence:
    sizes = _listed_sizes(call)
    if sizes is None:
        (chunk,) = _sizes(call) or [1]
        count = -(-_extent(call) // chunk)
        affordable(count * _ITEM_COST)
        sizes = [chunk] * count
    parts = _cut(call, sizes)
    if call.optional(1) is None and not call.attr("keepdims"):
        parts = [part.squeeze(call.attr("axis")) for part in parts]
    return Sequence(call[0].dtype, parts)


declare(
    "SplitToSequence",
    split_to_sequence_calls,
    [
        axis_in_range(),
        flags("keepdims"),
        Assumption("split-rank", rank_between(1, 0, 1, name="split").holds, "split is a scalar or a vector."),
        Rule(
            "chunk-positive",
            lambda call: call.optional(1) is None or call[1].ndim or call[1] > 0,
            "A scalar split is positive.",
        ),
        *_size_rules(_listed_sizes),
    ],
    split_to_sequence,
    extremes=True,
)
