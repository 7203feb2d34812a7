"""Resize and Upsample."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, Shape
from hypothesis_onnx.generation.workloads import activation_shape
from hypothesis_onnx.ops._interpolation import magnitude
from hypothesis_onnx.ops.tensor._resize_reference import (
    CROP,
    ROUNDINGS,
    TRANSFORMATIONS,
    given_scales,
    given_targets,
    is_cropping,
    listed_axes,
    resize,
    type_holds,
)
from hypothesis_onnx.rules import Assumption, Refusable, Rule, excused, flags, is_empty, one_of

# A rank, and the axes of it that models usually resize together.
_CUBIC_LAYOUTS = ((2, (0, 1)), (4, (2, 3)), (4, (2, 3)), (4, (1, 2)))
_LINEAR_LAYOUTS = (*_CUBIC_LAYOUTS, (4, (1, 2)), (3, (0, 1, 2)), (5, (2, 3, 4)))
_NEAREST_LAYOUTS = ((1, (0,)), (1, (0,)), *_LINEAR_LAYOUTS, (4, (0, 1, 2, 3)), (6, (0, 2, 5)))
LAYOUTS = {"nearest": _NEAREST_LAYOUTS, "linear": _LINEAR_LAYOUTS, "cubic": _CUBIC_LAYOUTS}
_UPSCALES = (2, 2, 3, 1, 1.5, 4, 2.5, 1.25, 1.7)
_SCALES = (*_UPSCALES, 0.5, 0.5, 0.25, 0.75, 0.6, 0.8)
_CROP_ENDS = (0, 1, 0.5, 0.25, 0.75, 0.4, 0.6, -0.25, 1.25, 1.7)


def _draw_layout(draw: Draw, mode: str | None) -> tuple[int, tuple[int, ...]]:
    """Only nearest has a result for NaN and infinities, so no other mode draws them."""
    draw.extremes = draw.extremes and mode in (None, "nearest")
    return draw.choice(LAYOUTS["nearest" if draw.chance(0.03) else mode or "nearest"])


def _draw_shape(draw: Draw, rank: int, resized: Sequence[int]) -> Shape:
    longest = (40, 33 if draw.chance(0.2) else 9, 5, 3)[len(resized) - 1]
    shape = [draw.choice((1, 1, 2, 3)) if rank < 6 else 1 for _ in range(rank)]
    for axis in resized:
        shape[axis] = draw.integer(1, longest)
    if draw.room:
        # The output is several times the input.
        grown = activation_shape(draw, min(rank, len(resized) + 2), draw.room >> min(2 * len(resized), 4))
        channels = [axis for axis in range(rank) if axis not in resized][-2:]
        for axis, extent in zip([*channels, *resized], grown):
            shape[axis] = extent
    elif rank == 4 and len(resized) == 2 and draw.chance(0.1):
        shape[1 if 3 in resized else 3] = draw.choice((4, 8, 16, 17))
    if draw.chance(0.02):
        shape[draw.integer(0, rank - 1)] = 0
    return tuple(shape)


def _draw_scales(draw: Draw, shape: Shape, resized: Sequence[int], options: Sequence[float]) -> list[float]:
    """A scale per axis. Doubling has code of its own, and stands in for a scale too small to change an extent."""
    doubling = draw.chance(0.15)
    scales = [1.0] * len(shape)
    for axis in resized:
        scale = draw.choice(options)
        scales[axis] = 2 if doubling or shape[axis] < shape[axis] * scale < shape[axis] + 1 else scale
    return scales


def upsample_calls(draw: Draw) -> Call:
    """Upsample and the first Resize, which take nothing but scales and a mode."""
    mode = draw.choice((None, "nearest", "linear", "linear"))
    rank, resized = _draw_layout(draw, mode)
    shape = _draw_shape(draw, rank, resized)
    scales = _draw_scales(draw, shape, resized, _SCALES if draw.opset == 10 and draw.chance(0.1) else _UPSCALES)
    return draw.call(draw.tensor(0, shape), draw.array(scales, FLOAT), mode=mode, scales=scales)


def _draw_mode(draw: Draw) -> dict[str, Any]:
    mode = draw.choice((None, "nearest", "linear", "linear", "cubic"))
    antialias = draw.has("antialias") and draw.chance(0.5 if mode in ("linear", "cubic") else 0.01)
    # Runtimes tend to have plain cubic code for floats only.
    if mode == "cubic" and not antialias and draw.dtype(0) != FLOAT and not draw.chance(0.05):
        mode = "linear"
    of_version = {11: ("tf_half_pixel_for_nn",), 19: ("half_pixel_symmetric",) * 2}.get(draw.opset, ())
    transformation = draw.choice((None, *TRANSFORMATIONS, *of_version))
    return {
        "mode": mode,
        "antialias": 1 if antialias else draw.maybe(0, 0.1),
        "coordinate_transformation_mode": transformation,
        "nearest_mode": draw.maybe(draw.choice(list(ROUNDINGS)), 0.8 if mode in (None, "nearest") else 0.1),
        "exclude_outside": draw.maybe(1, 0.4) if antialias or mode == "cubic" or draw.chance(0.03) else None,
        "cubic_coeff_a": draw.maybe(draw.choice((-0.5, -0.75, -1, 0))) if mode == "cubic" else None,
        "extrapolation_value": draw.maybe(draw.choice((10, 0, 7, 100))) if transformation == CROP else None,
    }


@cache
def _delicate_lengths(longest: int, *, centred: bool, step: float) -> list[tuple[int, int]]:
    """Extents and sizes for which a rounded scale moves some coordinate off the `step` of a rounding."""
    extents, sizes = np.arange(1, longest + 1)[:, None, None], np.arange(1, 49)[:, None]
    halves = np.arange(centred, 96, 2)
    exact = halves * extents / sizes
    rounded = halves.astype(FLOAT) / (sizes / extents).astype(FLOAT)
    moved = (halves < 2 * sizes) & ((exact - centred) / 2 % 1 == step) & (rounded != exact)
    return [(extent + 1, size + 1) for extent, size in np.argwhere(moved.any(axis=2)).tolist()]


def _tie_call(draw: Draw) -> Call:
    """Nearest resizing of one axis, with coordinates on the steps of the rounding."""
    transformation = draw.choice((None, None, "asymmetric", "align_corners", "pytorch_half_pixel"))
    rounding = draw.choice([*ROUNDINGS, "round_prefer_floor", "round_prefer_ceil"])
    centred = transformation not in ("asymmetric", "align_corners")
    # The error grows with the extent, so short and long axes fail for different reasons.
    lengths = _delicate_lengths(draw.choice((24, 24, 24, 48)), centred=centred, step=ROUNDINGS[rounding][1])
    extent, size = draw.choice(lengths)
    outer = (1,) * draw.choice((0, 1, 3))
    unused = (draw.array([], 1), draw.array([], FLOAT)) if draw.opset < 13 else (None, None)
    return draw.call(
        draw.tensor(0, (*outer, extent), between=(0, 100)),
        *unused,
        draw.array([*outer, size]),
        coordinate_transformation_mode=transformation,
        nearest_mode=rounding,
    )


def resize_calls(draw: Draw) -> Call:
    if draw.opset == 10:
        return upsample_calls(draw)
    if draw.chance(0.15):
        return _tie_call(draw)
    attrs = _draw_mode(draw)
    rank, resized = _draw_layout(draw, attrs["mode"])
    shape = _draw_shape(draw, rank, resized)
    listed = list(range(rank))
    if draw.has("axes") and draw.chance(0.3):
        listed = draw.permutation(resized)
        attrs["axes"] = [axis - rank if draw.chance(0.15) else axis for axis in listed]
    only_up = attrs["mode"] == "cubic" and resized == (1, 2) and not attrs["antialias"]
    # Before opset 13 an unused input is there, but empty.
    roi = draw.array([], 1) if draw.opset < 13 or draw.chance(0.1) else None
    scales, sizes = draw.array([], FLOAT) if draw.opset < 13 else None, None
    cropping = attrs["coordinate_transformation_mode"] == CROP
    if cropping:
        ends = [(draw.choice(_CROP_ENDS), draw.choice(_CROP_ENDS[::-1])) if at in resized else (0, 1) for at in listed]
        roi = draw.array(np.ravel(ends, order="F"), draw.dtype(1) if draw.chance(0.05) else FLOAT)
    if cropping or draw.chance():
        targets = list(shape)
        for axis in resized:
            targets[axis] = shape[axis] and draw.integer(shape[axis] if only_up else 1, shape[axis] * 2 + 3)
        sizes = draw.array([targets[axis] for axis in listed])
        if len(listed) == len(resized) and 0 not in shape:
            attrs["keep_aspect_ratio_policy"] = draw.choice((None, None, "stretch", "not_larger", "not_smaller"))
    else:
        per_axis = _draw_scales(draw, shape, resized, _UPSCALES if only_up else _SCALES)
        scales = draw.array([per_axis[axis] for axis in listed], FLOAT)
    return draw.call(draw.tensor(0, shape), roi, scales, sizes, **attrs)


def _extrapolation_fits(call: Call) -> bool:
    value = call.attr("extrapolation_value")
    if call[0].dtype in FLOATS:
        return bool(abs(value) <= dtypes.largest(call[0].dtype))
    return bool(value.is_integer() and type_holds(call[0].dtype, np.array(value)))


def _is_sized(call: Call) -> bool:
    return given_targets(call).dtype == INT64


RULES = [
    one_of("mode", *LAYOUTS),
    one_of("coordinate_transformation_mode", *TRANSFORMATIONS, "tf_half_pixel_for_nn", "half_pixel_symmetric"),
    one_of("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
    Assumption(
        "nearest_mode-used",
        lambda call: (
            (name := call.attr("nearest_mode", "floor")) in ROUNDINGS or (name and "nearest" in call.attr("mode"))
        ),
        "Only nearest interpolation reads nearest_mode, and an empty one has no meaning.",
    ),
    one_of("nearest_mode", *ROUNDINGS),
    flags("antialias", "exclude_outside"),
    Assumption("input-axes", lambda call: call[0].ndim > 0, "A scalar has no axis to resize."),
    Assumption("axes-not-empty", lambda call: call.attrs.get("axes") != [], "Empty axes may or may not mean all."),
    Rule(
        "axes-range",
        lambda call: all(-call[0].ndim <= axis < call[0].ndim for axis in call.attrs.get("axes", ())),
        "Each of axes lies in [-r, r - 1] for rank r.",
        since=18,
    ),
    Assumption(
        "axes-distinct",
        lambda call: len({axis % call[0].ndim for axis in listed_axes(call)}) == len(listed_axes(call)),
        "Behaviour is undefined if an axis is repeated.",
        since=18,
    ),
    Assumption(
        "sizes-not-empty",
        lambda call: (sizes := call.optional(3)) is None or sizes.size or given_scales(call) is None,
        "Empty sizes beside scales may or may not count as left out.",
        since=11,
    ),
    Refusable(
        "scales-not-empty",
        lambda call: (scales := call.optional(2)) is None or scales.size or call.optional(3) is None,
        "From opset 13 unused scales are left out, and empty ones may or may not count as that.",
        since=13,
    ),
    Rule(
        "scales-or-sizes",
        lambda call: (given_scales(call) is None) != (call.optional(3) is None),
        "Exactly one of scales and sizes is given.",
        since=11,
    ),
    *excused(
        is_empty,
        Rule(
            "targets-length",
            lambda call: given_targets(call).size == len(listed_axes(call)),
            "scales or sizes has one entry per axis of the input, or per entry of axes.",
        ),
    ),
    Rule("targets-vector", lambda call: given_targets(call).ndim == 1, "scales and sizes have rank 1.", lenient=True),
    Rule(
        "scales-at-least-1",
        lambda call: all(1 <= each < math.inf for each in given_targets(call).tolist()),
        "Upsample's scales are finite and at least 1.",
        until=9,
    ),
    Rule(
        "targets-positive",
        lambda call: all(
            0 < each < math.inf or (each == 0 and _is_sized(call)) for each in given_targets(call).tolist()
        ),
        "Scales are finite and greater than 0, and sizes are not negative.",
    ),
    Assumption(
        "sizes-keep-emptiness",
        lambda call: (
            not _is_sized(call)
            or all((size == 0) == (call[0].shape[axis] == 0) for axis, size in zip(listed_axes(call), call[3].tolist()))
        ),
        "No scale above 0 empties an axis or fills an empty one.",
        since=11,
    ),
    Assumption(
        "roi-given",
        lambda call: not is_cropping(call) or ((roi := call.optional(1)) is not None and roi.size),
        "The spec gives no default for the region to crop.",
        since=11,
    ),
    *excused(
        lambda call: is_cropping(call) and call[1].size == 2 * call[0].ndim,
        Rule(
            "roi-length",
            lambda call: not is_cropping(call) or call[1].size == 2 * len(listed_axes(call)),
            "roi has a start and an end for each resized axis.",
            since=11,
        ),
    ),
    Assumption(
        "crop-ordinary",
        lambda call: (
            not is_cropping(call) or (call[1].ndim == 1 and magnitude(call[1]) <= 4 and _extrapolation_fits(call))
        ),
        "roi is a vector of normalised coordinates, and the input's type holds extrapolation_value.",
        since=11,
    ),
    Rule(
        "mode-of-opset", lambda call: call.attr("mode") != "cubic", "cubic came with opset 11.", until=10, lenient=True
    ),
    Assumption(
        "cubic_coeff_a-ordinary",
        lambda call: call.attr("mode") != "cubic" or -1 <= call.attr("cubic_coeff_a") <= 0,
        "The filter that the spec cites interpolates only for a coefficient from -1 to 0.",
    ),
]

declare("Resize", resize_calls, RULES, resize, extremes=True)
declare("Upsample", upsample_calls, RULES, resize, extremes=True)
