"""The reference of Resize and Upsample: sizes, coordinates and filters. It declares no operator."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import float32
from hypothesis_onnx.dtypes import FLOAT, FLOATS, Array, DType
from hypothesis_onnx.generation.values import is_tame
from hypothesis_onnx.ops._interpolation import clamped, in_doubt, interpolated, is_dyadic, magnitude, neighbours
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, affordable, fits, wide

CROP = "tf_crop_and_resize"
TRANSFORMATIONS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", CROP)
# Each rounding, and the fraction of a coordinate at which its result steps.
ROUNDINGS: dict[str, tuple[Callable[[Array], Any], float]] = {
    "round_prefer_floor": (lambda x: np.ceil(x - 0.5), 0.5),
    "round_prefer_ceil": (lambda x: np.floor(x + 0.5), 0.5),
    "floor": (np.floor, 0.0),
    "ceil": (np.ceil, 0.0),
}


def given_scales(call: Call) -> Array | None:
    if call.opset < 9:
        return np.array(call.attrs["scales"])
    scales = call.optional(1 if call.opset < 11 else 2)
    return scales if scales is not None and (scales.size or call.opset < 11) else None


def given_targets(call: Call) -> Array:
    """Whichever of scales and sizes is given."""
    return call[3] if (scales := given_scales(call)) is None else scales


def listed_axes(call: Call) -> Sequence[int]:
    return call.attrs.get("axes") or range(call[0].ndim)


def is_cropping(call: Call) -> bool:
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


def stretches_of(call: Call) -> list[Stretch]:
    shape, axes, targets = call[0].shape, listed_axes(call), given_targets(call).tolist()
    extents = [shape[axis] for axis in axes]
    policy = call.attrs.get("keep_aspect_ratio_policy", "stretch")
    if given_scales(call) is not None:
        listed = list(map(_scaled, extents, targets))
    elif policy == "stretch":
        listed = [Stretch(extent, size, size or 1, extent or 1) for extent, size in zip(extents, targets)]
    elif 0 in extents:
        raise UnspecifiedError("an empty axis has no aspect ratio")
    else:
        ratio = (min if policy == "not_larger" else max)(map(Fraction, targets, extents))
        listed = [Stretch(each, int(ratio * each + Fraction(1, 2)), *ratio.as_integer_ratio()) for each in extents]
    if is_cropping(call):
        roi = call[1].tolist()
        listed = [each._replace(start=start, end=end) for each, start, end in zip(listed, roi, roi[len(listed) :])]
        if given_scales(call) is not None and any(each.end - each.start != 1 for each in listed):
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


def type_holds(dtype: DType, y: Array) -> bool:
    low, high = dtypes.integer_range(dtype)
    return bool(low - 0.5 < y.min() and y.max() < high + 0.5)


def _is_settled(call: Call, stretch: Stretch, transformation: str) -> bool:
    """Whether the spec decides where the elements along an axis come from."""
    if stretch.extent == 1:
        return True
    if stretch.above == stretch.below:
        # Read literally, this transformation also shifts the batch and the channels.
        rounds_down = call.attr("mode") == "nearest" and "floor" in call.attr("nearest_mode", "floor")
        return transformation != "tf_half_pixel_for_nn" or rounds_down
    # The text defines the scale as the ratio of the lengths, where the tests use the given one. And before opset 11
    # nothing says which elements survive a reduction.
    return stretch.size != stretch.extent and (call.opset >= 11 or stretch.above > 1)


def resize(call: Call) -> Any:
    x, stretches = call[0], stretches_of(call)
    nearest = call.attr("mode") == "nearest"
    if not nearest and x.dtype in FLOATS and not is_tame(x):
        raise UnspecifiedError("the spec does not say whether an element whose weight is 0 is read")
    shape = fits([each.size for each in stretches], x.dtype)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    transformation = call.attr("coordinate_transformation_mode", "asymmetric")
    if not all(_is_settled(call, each, transformation) for each in stretches):
        return Satisfying(x.dtype, shape)
    y = x if nearest else wide(x)
    free = outside = np.zeros((), bool)
    for axis, stretch in reversed(list(enumerate(stretches))):
        if stretch[2:] == (stretch.above, stretch.above, 0, 1):
            continue
        affordable(y.size // stretch.extent * stretch.size)
        coordinates, exact = source_coordinates(stretch, transformation)
        if transformation == CROP:
            beyond = np.maximum(-coordinates, coordinates - (stretch.extent - 1))
            outside = outside | _along(beyond > 0, axis, x.ndim)
            free = free | _along(in_doubt(beyond, stretch.extent, exact=exact), axis, x.ndim)
            coordinates = clamped(coordinates, stretch.extent)
        if nearest:
            rounding, step = ROUNDINGS[call.attr("nearest_mode", "floor")]
            gap = coordinates - step - np.rint(coordinates - step)
            free = free | _along(in_doubt(gap, stretch.extent, exact=exact), axis, x.ndim)
            y = y.take(clamped(rounding(coordinates), stretch.extent).astype(np.intp), axis)
        else:
            y = _filtered(call, y, axis, stretch, coordinates)
            if x.dtype not in FLOATS and not type_holds(x.dtype, y):
                raise UnspecifiedError("a cubic overshoots the range of an integer type")
    if outside.any():
        y = np.where(outside, call.attr("extrapolation_value"), y)
    return Close(y, x.dtype, ulps=0, free=free) if nearest else _interpolated(x, y, free)


def _interpolated(x: Array, y: Array, free: Any) -> Close:
    # A coordinate's rounding grows with the extent.
    ulps, scale = 16 + 2 * sum(x.shape), magnitude(wide(x))
    if x.dtype in FLOATS:
        return interpolated(y, x.dtype, ulps, scale, free)
    # The spec names no rounding. Runtimes truncate, round after each axis, or hold weights in fixed point.
    return Close(y, x.dtype, slack=2 + ulps * dtypes.epsilon(FLOAT) * scale, free=free)
