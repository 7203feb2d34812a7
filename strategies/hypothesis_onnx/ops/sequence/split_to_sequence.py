"""SplitToSequence."""

from dataclasses import replace

from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Sequence
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops.tensor._movement import parts_of
from hypothesis_onnx.ops.tensor.split import PART_COUNTS, cut_into, size_rules, split_extent, split_sizes
from hypothesis_onnx.results import affordable
from hypothesis_onnx.rules import Assumption, Refusable, Rule, axis_in_range, flags, rank_between

# A reference builds the items of a sequence one by one, each at the cost of about this many elements.
_ITEM_COST = 400


def split_to_sequence_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4, limit=300)
    axis = draw.maybe(draw.axis(len(shape)), 0.8)
    extent = shape[axis or 0]
    sizes = draw.choice((None, draw.integer(1, extent + 1), parts_of(draw, extent, draw.choice(PART_COUNTS))))
    split = None if sizes is None else draw.array(sizes, 1)
    keepdims = draw.maybe(draw.integer(0, 1), 0.8 if split is None else 0.2)
    return draw.call(draw.tensor(0, shape), split, axis=axis, keepdims=keepdims)


def _listed_sizes(call: Call) -> list[int] | None:
    return None if call.optional(1) is None or not call[1].ndim else split_sizes(call)


def split_to_sequence(call: Call) -> Sequence:
    sizes = _listed_sizes(call)
    if sizes is None:
        (chunk,) = split_sizes(call) or [1]
        count = -(-split_extent(call) // chunk)
        affordable(count * _ITEM_COST)
        sizes = [chunk] * count
    parts = cut_into(call, sizes)
    if call.optional(1) is None and not call.attr("keepdims"):
        parts = [part.squeeze(call.attr("axis")) for part in parts]
    return Sequence(call[0].dtype, parts)


_KEEPDIMS = flags("keepdims")  # which is ignored when split is given
declare(
    "SplitToSequence",
    split_to_sequence_calls,
    [
        axis_in_range(),
        Assumption(
            _KEEPDIMS.name, lambda call: call.optional(1) is not None or _KEEPDIMS.holds(call), _KEEPDIMS.source
        ),
        replace(rank_between(1, 0, 1, name="split"), lenient=True),
        Rule(
            "chunk-positive",
            lambda call: call.optional(1) is None or call[1].ndim or call[1] > 0,
            "A scalar split is positive.",
        ),
        *size_rules(_listed_sizes),
        Refusable(
            "split-not-empty",
            lambda call: _listed_sizes(call) != [],
            "The text does not mention a split without entries, and ONNX's shape inference refuses one.",
        ),
    ],
    split_to_sequence,
    extremes=True,
)
