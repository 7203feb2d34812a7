"""Resize and Upsample."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw, float32
from hypothesis_onnx.dtypes import FLOAT, FLOATS, INT64, Array, DType, Shape
from hypothesis_onnx.interpolation import clamped, in_doubt, is_dyadic, magnitude, neighbours
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, one_of

CROP = "tf_crop_and_resize"
_TRANSFORMATIONS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", CROP)
# Each rounding, and the fraction of a coordinate at which its result steps.
_ROUNDINGS: dict[str, tuple[Callable[[Array], Any], float]] = {
    "round_prefer_floor": (lambda x: np.ceil(x - 0.5), 0.5),
    "round_prefer_ceil": (lambda x: np.floor(x + 0.5), 0.5),
    "floor": (np.floor, 0.0),
    "ceil": (np.ceil, 0.0),
}
_UPSCALES = (2, 2, 3, 1, 1.5, 4, 2.5, 1.25, 1.7)
_SCALES = (*_UPSCALES, 0.5, 0.5, 0.25, 0.75, 0.6, 0.8)
_CROP_ENDS = (0, 1, 0.5, 0.25, 0.75, 0.4, 0.6, -0.25, 1.25, 1.7)
# A rank, and the axes of it that runtimes can resize together.
_CUBIC_LAYOUTS = ((2, (0, 1)), (4, (2, 3)), (4, (2, 3)), (4, (1, 2)))
_LINEAR_LAYOUTS = (*_CUBIC_LAYOUTS, (4, (1, 2)), (3, (0, 1, 2)), (5, (2, 3, 4)))
_NEAREST_LAYOUTS = ((1, (0,)), (1, (0,)), *_LINEAR_LAYOUTS, (4, (0, 1, 2, 3)), (6, (0, 2, 5)))
_LAYOUTS = {"nearest": _NEAREST_LAYOUTS, "linear": _LINEAR_LAYOUTS, "cubic": _CUBIC_LAYOUTS}


def _draw_shape(draw: Draw, rank: int, resized: Sequence[int]) -> Shape:
    longest = (40, 33 if draw.chance(0.2) else 9, 5, 3)[len(resized) - 1]
    shape = [draw.choice((1, 1, 2, 3)) if rank < 6 else 1 for _ in range(rank)]
    for axis in resized:
        shape[axis] = draw.integer(1, longest)
    if rank == 4 and len(resized) == 2 and draw.chance(0.1):
        shape[1 if 3 in resized else 3] = draw.choice((4, 8, 16, 17))
    if draw.chance(0.02):
        shape[draw.integer(0, rank - 1)] = 0
    return tuple(shape)


def upsample_calls(draw: Draw) -> Call:
    """Upsample and the first Resize, which take nothing but scales and a mode."""
    mode = draw.choice((None, "nearest", "linear", "linear"))
    rank, resized = draw.choice(_LAYOUTS[mode or "nearest"])
    options = (2,) if draw.chance(0.2) else _SCALES if draw.opset == 10 and draw.chance(0.3) else _UPSCALES
    scales = [draw.choice(options) if axis in resized else 1 for axis in range(rank)]
    x = draw.tensor(0, _draw_shape(draw, rank, resized))
    return draw.call(x, draw.array(scales, FLOAT), mode=mode, scales=scales)


def _draw_mode(draw: Draw) -> dict[str, Any]:
    mode = draw.choice((None, "nearest", "linear", "linear", "cubic"))
    antialias = draw.has("antialias") and mode in ("linear", "cubic") and draw.chance()
    # Runtimes tend to have plain cubic code for floats only.
    if mode == "cubic" and not antialias and draw.dtype(0) != FLOAT and not draw.chance(0.05):
        mode = "linear"
    of_version = {11: ("tf_half_pixel_for_nn",), 19: ("half_pixel_symmetric",) * 2}.get(draw.opset, ())
    transformation = draw.choice((None, *_TRANSFORMATIONS, *of_version))
    return {
        "mode": mode,
        "antialias": 1 if antialias else draw.maybe(0, 0.1),
        "coordinate_transformation_mode": transformation,
        "nearest_mode": draw.maybe(draw.choice(list(_ROUNDINGS)), 0.8 if mode in (None, "nearest") else 0.1),
        "exclude_outside": draw.maybe(1, 0.4) if antialias or mode == "cubic" else None,
        "cubic_coeff_a": draw.maybe(draw.choice((-0.5, -0.75, -1, 0))) if mode == "cubic" else None,
        "extrapolation_value": draw.maybe(draw.choice((10, 0, 7, 100))) if transformation == CROP else None,
    }


def resize_calls(draw: Draw) -> Call:
    if draw.opset == 10:
        return upsample_calls(draw)
    attrs = _draw_mode(draw)
    rank, resized = draw.choice(_LAYOUTS[attrs["mode"] or "nearest"])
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
        options = (2,) if draw.chance(0.15) else _UPSCALES if only_up else _SCALES
        scales = draw.array([draw.choice(options) if axis in resized else 1 for axis in listed], FLOAT)
    return draw.call(draw.tensor(0, shape), roi, scales, sizes, **attrs)


def _scales(call: Call) -> Array | None:
    if call.opset < 9:
        return np.array(call.attrs["scales"])
    scales = call.optional(1 if call.opset < 11 else 2)
    return scales if scales is not None and (scales.size or call.opset < 11) else None


def _targets(call: Call) -> Array:
    """Whichever of scales and sizes is given."""
    return call[3] if (scales := _scales(call)) is None else scales


def _axes(call: Call) -> Sequence[int]:
    return call.attrs.get("axes") or range(call[0].ndim)


def _cropping(call: Call) -> bool:
    return call.attrs.get("coordinate_transformation_mode") == CROP


class Stretch(NamedTuple):
    """What becomes of one axis. Its scale is `above / below`, kept apart so that ties stay exact."""

    extent: int
    size: int
    above: float = 1
    below: float = 1
    start: float = 0
    end: float = 1


def _scaled(extent: int, scale: float) -> Stretch:
    size = int(extent * scale)
    if size < 2**24 and size != int(float32(extent * scale)):
        raise UnspecifiedError("the output's size depends on the precision in which the scale is applied")
    return Stretch(extent, size, scale)


def _stretches(call: Call) -> list[Stretch]:
    shape, axes, targets = call[0].shape, _axes(call), _targets(call).tolist()
    extents = [shape[axis] for axis in axes]
    policy = call.attrs.get("keep_aspect_ratio_policy", "stretch")
    if _scales(call) is not None:
        listed = list(map(_scaled, extents, targets))
    elif policy == "stretch":
        listed = [Stretch(extent, size, size or 1, extent or 1) for extent, size in zip(extents, targets)]
    elif 0 in extents:
        raise UnspecifiedError("an empty axis has no aspect ratio")
    else:
        ratio = (min if policy == "not_larger" else max)(map(Fraction, targets, extents))
        listed = [Stretch(each, int(ratio * each + Fraction(1, 2)), *ratio.as_integer_ratio()) for each in extents]
    if _cropping(call):
        roi = call[1].tolist()
        listed = [each._replace(start=start, end=end) for each, start, end in zip(listed, roi, roi[len(listed) :])]
        if _scales(call) is not None and any(each.end - each.start != 1 for each in listed):
            raise UnspecifiedError("the spec's formula and its shape inference differ on the size of a scaled crop")
    stretches = [Stretch(extent, extent) for extent in shape]
    for axis, stretch in zip(axes, listed):
        stretches[axis] = stretch
    return stretches


def source_coordinates(stretch: Stretch, transformation: str) -> tuple[Array, bool]:
    """Where each output position lies in the input, and whether the ties among those are exact."""
    extent, size, above, below, start, end = stretch
    at = np.arange(size, dtype=np.float64)
    if transformation == CROP:
        steps = at * ((end - start) * (extent - 1)) / (size - 1) if size > 1 else at + (end - start) * (extent - 1) / 2
        return start * (extent - 1) + steps, is_dyadic((start, end))
    if transformation == "align_corners":
        return at * (extent - 1) / max(size - 1, 1), True
    if transformation == "asymmetric" or (transformation == "pytorch_half_pixel" and size == 1):
        return at * below / above, True
    centres = (at + 0.5) * below / above
    if transformation == "tf_half_pixel_for_nn":
        return centres, True
    offset = (extent - size * below / above) / 2 if transformation == "half_pixel_symmetric" else 0
    return centres + (offset - 0.5), not offset


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - axis - 1))


def interpolate(x: Array, axis: int, positions: Array, weights: Array) -> Array:
    """Apply a filter along one axis, repeating the elements at its ends."""
    affordable(x.size // x.shape[axis] * positions.size)
    cells = x.take(clamped(positions, x.shape[axis]), axis)
    return (cells * weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))).sum(axis + 1)  # type: ignore[no-any-return]


def _filtered(call: Call, y: Array, axis: int, stretch: Stretch, coordinates: Array) -> Array:
    shrink = min(stretch.above / stretch.below, 1) if call.attrs.get("antialias") else 1
    cubic_a = call.attr("cubic_coeff_a") if call.attrs["mode"] == "cubic" else None
    positions, weights = neighbours(coordinates, cubic_a, shrink)
    if call.attrs.get("exclude_outside"):
        weights = weights * ((positions >= 0) & (positions < stretch.extent))
    return interpolate(y, axis, positions, weights / weights.sum(axis=1, keepdims=True))


def _holds(dtype: DType, y: Array) -> bool:
    low, high = dtypes.integer_range(dtype)
    return bool(low - 0.5 < y.min() and y.max() < high + 0.5)


def _require_support(call: Call, stretches: list[Stretch]) -> None:
    """Raise for the combinations of axes that ONNX Runtime documents as beyond its linear and cubic modes."""
    mode = call.attrs["mode"]
    changed = {axis for axis, each in enumerate(stretches) if each.above != each.below}
    layouts = [axes for rank, axes in _LAYOUTS[mode] if rank == len(stretches) and changed.issubset(axes)]
    shrinks = any(each.above < each.below for each in stretches)
    if not layouts or (mode == "cubic" and layouts[0] == (1, 2) and shrinks and not call.attrs.get("antialias")):
        raise UnspecifiedError("runtimes interpolate only along the spatial axes of images and volumes")


def resize(call: Call) -> Any:
    x, stretches = call[0], _stretches(call)
    nearest = call.attr("mode") == "nearest"
    if not nearest:
        _require_support(call, stretches)
    shape = fits([each.size for each in stretches], x.dtype)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    scaled = [each for each in stretches if each.above != each.below]
    # The spec's text defines the scale as the ratio of the lengths, where its tests use the given one. And before
    # opset 11 it does not say which elements survive a reduction.
    if (scaled and shape == x.shape) or (call.opset < 11 and any(each.above < 1 for each in scaled)):
        return Satisfying(x.dtype, shape)
    transformation = call.attr("coordinate_transformation_mode", "asymmetric")
    y, free, outside = x if nearest else wide(x), np.False_, np.False_
    for axis, stretch in reversed(list(enumerate(stretches))):
        if stretch[2:] == (stretch.above, stretch.above, 0, 1) and transformation != "tf_half_pixel_for_nn":
            continue
        affordable(y.size // stretch.extent * stretch.size)
        coordinates, exact = source_coordinates(stretch, transformation)
        if transformation == CROP:
            beyond = np.maximum(-coordinates, coordinates - (stretch.extent - 1))
            outside = outside | _along(beyond > 0, axis, x.ndim)
            free = free | _along(in_doubt(beyond, stretch.extent, exact=exact), axis, x.ndim)
            coordinates = clamped(coordinates, stretch.extent)
        if nearest:
            rounding, step = _ROUNDINGS[call.attr("nearest_mode", "floor")]
            gap = coordinates - step - np.rint(coordinates - step)
            free = free | _along(in_doubt(gap, stretch.extent, exact=exact), axis, x.ndim)
            y = y.take(clamped(rounding(coordinates), stretch.extent).astype(np.intp), axis)
        else:
            y = _filtered(call, y, axis, stretch, coordinates)
            if x.dtype not in FLOATS and not _holds(x.dtype, y):
                # The spec does not say what becomes of a cubic's overshoot beyond an integer type.
                return Satisfying(x.dtype, shape)
    if outside.any():
        y = np.where(outside, call.attr("extrapolation_value"), y)
    return Close(y, x.dtype, ulps=0, free=free) if nearest else _interpolated(x, y, free)


def _interpolated(x: Array, y: Array, free: Any) -> Close:
    # A coordinate's rounding grows with the extent.
    ulps, scale = 16 + 2 * sum(x.shape), magnitude(wide(x))
    if x.dtype in FLOATS:
        return Close(y, x.dtype, ulps, scale, free=free)
    # The spec names no rounding. Runtimes truncate, round after each axis, or hold weights in fixed point.
    return Close(y, x.dtype, slack=2 + ulps * dtypes.epsilon(FLOAT) * scale, free=free)


def _extrapolation_fits(call: Call) -> bool:
    value = call.attr("extrapolation_value")
    if call[0].dtype in FLOATS:
        return bool(abs(value) <= dtypes.largest(call[0].dtype))
    return bool(value.is_integer() and _holds(call[0].dtype, np.array(value)))


def _filter_options_apply(call: Call) -> bool:
    mode, antialias = call.attr("mode"), call.attrs.get("antialias")
    return mode == "cubic" or (mode == "linear" if antialias else not call.attrs.get("exclude_outside"))


def _is_sized(call: Call) -> bool:
    return _targets(call).dtype == INT64


RULES = [
    one_of("mode", *_LAYOUTS),
    one_of("coordinate_transformation_mode", *_TRANSFORMATIONS, "tf_half_pixel_for_nn", "half_pixel_symmetric"),
    one_of("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
    Assumption(
        "nearest_mode-used",
        lambda call: (
            (name := call.attr("nearest_mode", "floor")) in _ROUNDINGS or (name and "nearest" in call.attr("mode"))
        ),
        "Only nearest interpolation reads nearest_mode, and an empty one has no meaning.",
    ),
    one_of("nearest_mode", *_ROUNDINGS),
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
        lambda call: len({axis % call[0].ndim for axis in _axes(call)}) == len(_axes(call)),
        "Behaviour is undefined if an axis is repeated.",
        since=18,
    ),
    Assumption(
        "sizes-not-empty",
        lambda call: (sizes := call.optional(3)) is None or sizes.size or _scales(call) is None,
        "Empty sizes beside scales may or may not count as left out.",
        since=11,
    ),
    Rule(
        "scales-or-sizes",
        lambda call: (_scales(call) is None) != (call.optional(3) is None),
        "Exactly one of scales and sizes is given.",
        since=11,
    ),
    Rule(
        "targets-length",
        lambda call: _targets(call).size == len(_axes(call)),
        "scales or sizes has one entry per axis of the input, or per entry of axes.",
    ),
    Assumption("targets-vector", lambda call: _targets(call).ndim == 1, "scales and sizes have rank 1."),
    Rule(
        "scales-at-least-1",
        lambda call: all(1 <= each < math.inf for each in _targets(call).tolist()),
        "Upsample's scales are finite and at least 1.",
        until=9,
    ),
    Rule(
        "targets-positive",
        lambda call: all(0 < each < math.inf or (each == 0 and _is_sized(call)) for each in _targets(call).tolist()),
        "Scales are finite and greater than 0, and sizes are not negative.",
    ),
    Assumption(
        "sizes-keep-emptiness",
        lambda call: (
            not _is_sized(call)
            or all((size == 0) == (call[0].shape[axis] == 0) for axis, size in zip(_axes(call), call[3].tolist()))
        ),
        "No scale above 0 empties an axis or fills an empty one.",
        since=11,
    ),
    Assumption(
        "roi-given",
        lambda call: not _cropping(call) or ((roi := call.optional(1)) is not None and roi.size),
        "The spec gives no default for the region to crop.",
        since=11,
    ),
    Rule(
        "roi-length",
        lambda call: not _cropping(call) or call[1].size == 2 * len(_axes(call)),
        "roi has a start and an end for each resized axis.",
        since=11,
    ),
    Assumption(
        "crop-ordinary",
        lambda call: (
            not _cropping(call) or (call[1].ndim == 1 and magnitude(call[1]) <= 4 and _extrapolation_fits(call))
        ),
        "roi is a vector of normalised coordinates, and the input's type holds extrapolation_value.",
        since=11,
    ),
    Assumption(
        "filter-options",
        _filter_options_apply,
        "antialias needs a linear or cubic filter, and exclude_outside one that reaches past the edge.",
        since=11,
    ),
    Assumption(
        "cubic_coeff_a-ordinary",
        lambda call: call.attr("mode") != "cubic" or -1 <= call.attr("cubic_coeff_a", 1) <= 0,
        "The cubic filter interpolates well only for a coefficient from -1 to 0, and has none before opset 11.",
    ),
]

declare("Resize", resize_calls, RULES, resize)
declare("Upsample", upsample_calls, RULES, resize)
