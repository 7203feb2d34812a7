"""What the operators that move elements without computing have in common: shapes, integer lists and indices."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array, Shape
from hypothesis_onnx.rules import Refusable, Rule


def data_shape(draw: Draw, min_rank: int = 0, max_rank: int = 4, *, low: int = 0, limit: int = 300) -> Shape:
    """Mostly a small shape. Now and then its rank outgrows inline storage, or its size is worth splitting up."""
    pick = draw.fraction()
    if pick < 0.9 or not max_rank or draw.room:
        return draw.shape(min_rank, max_rank, low=low, limit=limit)
    if pick < 0.97:
        rank = draw.integer(5, 7) if max_rank >= 4 else max_rank
        return tuple(draw.choice((1, 2, 1, 2, 3)) for _ in range(rank))
    shape = list(draw.shape(max(min_rank, 1), max_rank, low=1, limit=limit))
    elements = limit * (4 if draw.dtype(0) == STRING else draw.choice((10, 30, 120)))
    shape[draw.integer(0, len(shape) - 1)] *= max(elements // math.prod(shape), 1)
    return tuple(shape)


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    extents = list(shape)
    extents[axis] = extent
    return tuple(extents)


def some_axes(draw: Draw, rank: int, *, fewest: int = 1) -> list[int]:
    """Distinct axes in any order."""
    return draw.permutation(range(rank))[: draw.integer(min(fewest, rank), rank)]


def from_either_end(draw: Draw, axes: Sequence[int], rank: int) -> list[int]:
    """The same axes, some counted from the back."""
    return [axis - rank if draw.chance(0.3) else axis for axis in axes]


def parts_of(draw: Draw, total: int, count: int) -> list[int]:
    """`count` sizes that add up to `total`."""
    cuts = [0, *sorted(draw.integers(count - 1, 0, total)), total]
    return [end - start for start, end in pairwise(cuts)]


def integer_list(call: Call, name: str, index: int) -> list[int] | None:
    """A list that is an attribute in early opsets and an input in later ones."""
    if name in call.schema.attributes:
        return call.attrs.get(name)
    tensor = call.optional(index)
    return None if tensor is None else tensor.ravel().tolist()


def along(axis: int, start: int | None, end: int | None) -> tuple[slice, ...]:
    """The index that slices one axis, which is not negative."""
    return (*[slice(None)] * axis, slice(start, end))


def within(indices: Array, extent: int) -> bool:
    """Whether every index lies in [-extent, extent - 1]."""
    return not indices.size or (-extent <= int(indices.min()) and int(indices.max()) < extent)


def all_axes(axes: Sequence[int] | None, rank: int) -> bool:
    return all(-rank <= axis < rank for axis in axes or ())


def distinct_axes(axes: Sequence[int] | None, rank: int) -> bool:
    return not axes or len({axis % rank for axis in axes}) == len(axes)


def flat_list(*indices: int, name: str) -> Rule:
    return Rule(
        f"{name}-vector",
        lambda call: all((tensor := call.optional(index)) is None or tensor.ndim == 1 for index in indices),
        f"The rank of {name} is 1.",
        lenient=True,
    )


def plain_list(index: int, *, name: str) -> Refusable:
    """`flat_list`, for an input whose rank the spec does not state."""
    rule = flat_list(index, name=name)
    return Refusable(rule.name, rule.holds, f"The spec gives no meaning to a {name} whose rank is not 1.")


def forward_axis(until: int = 10) -> Refusable:
    return Refusable(
        "axis-non-negative",
        lambda call: call.attrs.get("axis", 0) >= 0,
        "This version of the spec gives no meaning to a negative axis.",
        until=until,
    )


def zeros_like(tensor: Array) -> Array:
    return np.full(tensor.shape, "" if tensor.dtype == STRING else 0, tensor.dtype)
