"""CenterCropPad, which runs as the spec's function."""

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array
from hypothesis_onnx.ops.tensor._movement import all_axes, distinct_axes, flat_list, from_either_end, some_axes
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Assumption, Refusable, Rule


def center_crop_pad_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4, low=1, limit=200)
    axes = from_either_end(draw, some_axes(draw, len(shape)), len(shape)) if draw.chance() else None
    extents = [max(shape[axis] + draw.integer(-3, 3), 1) for axis in axes or range(len(shape))]
    return draw.call(draw.tensor(0, shape), draw.array(extents, 1), axes=axes)


def _axes(call: Call) -> list[int]:
    return call.attrs.get("axes") or list(range(call[0].ndim))


def center_crop_pad(call: Call) -> Array:
    x, shape = call[0], list(call[0].shape)
    for axis, extent in zip(_axes(call), call[1].tolist()):
        shape[axis] = extent
    y = np.full(fits(shape, x.dtype), "" if x.dtype == STRING else 0, x.dtype)

    def window(own: tuple[int, ...], other: tuple[int, ...]) -> tuple[slice, ...]:
        starts = (max(mine - theirs, 0) // 2 for mine, theirs in zip(own, other))
        return tuple(slice(start, start + extent) for start, extent in zip(starts, other))

    y[window(y.shape, x.shape)] = x[window(x.shape, y.shape)]
    return y


declare(
    "CenterCropPad",
    center_crop_pad_calls,
    [
        Assumption("axes-listed", lambda call: call.attrs.get("axes") != [], "An empty list of axes has no meaning."),
        flat_list(1, name="shape"),
        Rule("axes-range", lambda call: all_axes(_axes(call), call[0].ndim), "Each axis lies in [-r, r - 1]."),
        Assumption(
            "axes-distinct",
            lambda call: distinct_axes(_axes(call), call[0].ndim),
            "The behaviour is undefined if an axis is repeated.",
        ),
        Rule("shape-length", lambda call: call[1].size == len(_axes(call)), "shape has one entry for each axis."),
        Rule("shape-sizes", lambda call: (call[1] >= 0).all(), "No entry of shape is negative."),
        Refusable("has-axes", lambda call: call[0].ndim, "The spec does not say that a scalar has a centre."),
        Assumption(
            "numbers-padded",
            lambda call: call[0].dtype != STRING or all(np.take(call[0].shape, _axes(call)) >= call[1]),
            "The padding is zero, which no string is.",
        ),
    ],
    center_crop_pad,
    extremes=True,
)
