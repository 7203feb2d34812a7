"""Sliding windows over spatial axes: the geometry, rules and strategy that pooling and convolution share."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.generation.thresholds import threshold_shape
from hypothesis_onnx.results import Close, affordable
from hypothesis_onnx.rules import Assumption, Error, Refusable, Rule, one_of

Extents = Callable[[Call], Sequence[int]]


class Axis(NamedTuple):
    """The windows along one spatial axis."""

    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.extent + self.after


def window_axes(call: Call, spatial: Sequence[int], kernel: Sequence[int]) -> tuple[Axis, ...]:
    """The geometry that a call's strides, dilations, pads, auto_pad and ceil_mode give."""
    rank, attrs = len(kernel), call.attrs
    pads = attrs.get("pads") or (0,) * (2 * rank)
    strides, dilations = attrs.get("strides") or (1,) * rank, attrs.get("dilations") or (1,) * rank
    modes = [(attrs.get("auto_pad", "NOTSET"), attrs.get("ceil_mode", 0))] * rank
    return tuple(map(_axis, spatial, kernel, strides, dilations, pads, pads[rank:], modes))


@lru_cache(maxsize=8192)
def _axis(extent: int, kernel: int, stride: int, dilation: int, before: int, after: int, mode: tuple[str, int]) -> Axis:
    auto_pad, ceil_mode = mode
    span = (kernel - 1) * dilation + 1
    if auto_pad.startswith("SAME"):
        count = -(-extent // stride)
        total = max((count - 1) * stride + span - extent, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return Axis(extent, kernel, stride, dilation, before, total - before, count)
    # The spec's two formulas for VALID, with and without ceil_mode, give the same count.
    ceil_mode = ceil_mode and auto_pad == "NOTSET"
    room = extent + before + after - span
    count = (-(-room // stride) if ceil_mode else room // stride) + 1
    if ceil_mode and (count - 1) * stride >= extent + before:
        count -= 1
    return Axis(extent, kernel, stride, dilation, before, after, count)


class Taps(NamedTuple):
    """Each array has a row per window and a column per kernel position, both in row-major order."""

    position: Array  # in the flattened input; padding is the position just past its end
    inside: Array  # in the input
    padded: Array  # in the input or its pads, which leaves out what ceil_mode overhangs


def taps(axes: tuple[Axis, ...], planes: int = 1) -> Taps:
    """Where every window reads. `planes` is the number of channels that the caller will gather."""
    affordable(math.prod([axis.count * axis.kernel for axis in axes]) * max(planes, 1))
    position, inside, padded = _axis_taps(axes[0])
    for axis in axes[1:]:
        more = _axis_taps(axis)
        shape = (len(position) * axis.count, position.shape[1] * axis.kernel)
        position = (position[:, None, :, None] * axis.extent + more.position[:, None]).reshape(shape)
        inside = (inside[:, None, :, None] & more.inside[:, None]).reshape(shape)
        padded = (padded[:, None, :, None] & more.padded[:, None]).reshape(shape)
    return Taps(np.where(inside, position, math.prod([axis.extent for axis in axes])), inside, padded)


@lru_cache(maxsize=1024)
def _axis_taps(axis: Axis) -> Taps:
    position = (np.arange(axis.count) * axis.stride - axis.before)[:, None] + np.arange(axis.kernel) * axis.dilation
    return Taps(position, (position >= 0) & (position < axis.extent), position < axis.extent + axis.after)


def gather(tensor: Array, position: Array, fill: Any) -> Array:
    """The windows of an (N, C, spatial...) tensor, as (N, C, windows, kernel positions), padded with `fill`."""
    cells = math.prod(tensor.shape[2:])
    planes = np.empty((*tensor.shape[:2], cells + 1), tensor.dtype)
    planes[..., :cells] = tensor.reshape(*tensor.shape[:2], cells)
    planes[..., cells] = fill
    return planes.take(position, axis=2)


def scatter(cells: Array, position: Array, spatial: Sequence[int]) -> Array:
    """The adjoint of `gather`: add (N, C, *position.shape) cells into an (N, C, spatial...) tensor."""
    planes, size = cells.shape[0] * cells.shape[1], math.prod(spatial) + 1
    targets = np.arange(0, planes * size, size)[:, None] + position.ravel()
    sums = np.bincount(targets.ravel(), cells.ravel(), planes * size).astype(np.float64, copy=False)
    return sums.reshape(planes, size)[:, :-1].reshape(*cells.shape[:2], *spatial)


def channels_first(tensor: Array) -> Array:
    return tensor.transpose(0, -1, *range(1, tensor.ndim - 1)) if tensor.ndim > 2 else tensor


def channels_last(tensor: Array) -> Array:
    return tensor.transpose(0, *range(2, tensor.ndim), 1)


def borrowed(rules: Iterable[Rule], view: Callable[[Call], Call] | None = None) -> list[Rule]:
    """Rules for an operator that words its errors differently, and whose calls `view` turns into what they expect."""

    def through(holds: Callable[[Call], object]) -> Callable[[Call], object]:
        return holds if view is None else lambda call: holds(view(call))

    return [replace(rule, holds=through(rule.holds), errors=()) for rule in rules]


def draw_windows(
    draw: Choices, rank: int, *, dilated: bool = True, kernels: Sequence[int] = (2, 1, 3, 2, 3, 4, 5)
) -> tuple[Shape, dict[str, Any]]:
    """The spatial shape of an input, and window attributes that suit it."""
    kernel = [min(draw.choice(kernels), 9 - 2 * min(rank, 3)) for _ in range(rank)]
    dilations = draw.integers(rank, 1, 3 if rank < 3 else 2) if dilated and draw.chance(0.3) else None
    # A stride well over the kernel's size skips elements, and leaves SAME nothing to pad.
    strides = draw.integers(rank, 1, 5 if draw.chance(0.2) else 3) if draw.chance() else None
    auto_pad = draw.choice((None,) * 6 + ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    pads = None
    if auto_pad in (None, "NOTSET") and draw.chance(0.6):
        pads = [draw.integer(0, size - 1) for size in kernel * 2]
    spatial = []
    for axis, size in enumerate(kernel):
        span = (size - 1) * (dilations[axis] if dilations else 1) + 1
        padding = pads[axis] + pads[axis + rank] if pads else 0
        spare = draw.extent(high=(65, 17, 5)[min(rank, 3) - 1] if axis == rank - 1 else 4 if rank < 3 else 2)
        spatial.append(max(span - padding, 1) + (0 if draw.chance(0.15) or draw.room else spare))
    attrs = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "auto_pad": auto_pad, "pads": pads}
    return tuple(spatial), attrs


def large_image(draw: Choices, least: Shape, planes: int) -> Shape:
    """A spatial shape that fills the room of a large call, which has this many planes of it."""
    grown = threshold_shape(draw, len(least), max(draw.room // planes, 1))
    return tuple(map(max, grown, least))


def window_attribute_rules(spatial: Extents, kernel: Extents) -> list[Rule]:
    """The rules for window attributes, given a kernel that has one entry per spatial axis."""

    def length(name: str, per_axis: int, *errors: Error) -> Rule:
        return Rule(
            f"{name}-length",
            lambda call: not call.attrs.get(name) or len(call.attrs[name]) == per_axis * len(spatial(call)),
            f"{name} has {per_axis} entries per spatial axis.",
            errors,
        )

    def at_least(name: str, lowest: int, *errors: Error) -> Rule:
        return Rule(
            f"{name}-{'positive' if lowest else 'non-negative'}",
            lambda call: min(call.attrs.get(name) or (lowest,)) >= lowest,
            f"Every entry of {name} is at least {lowest}.",
            errors,
        )

    def explicit(call: Call) -> bool:
        return bool(call.attrs.get("auto_pad", "NOTSET") == "NOTSET")

    return [
        Rule(
            "auto_pad-named",
            lambda call: call.attrs.get("auto_pad") != "",
            "auto_pad names a mode, so it is not empty.",
            lenient=True,
        ),
        one_of("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", errors=(Error("Unknown AutoPadType"),)),
        Rule(
            "pads-or-auto_pad",
            lambda call: explicit(call) or "pads" not in call.attrs,
            "pads cannot be used together with auto_pad.",
            lenient=True,
        ),
        Rule(
            "lists-not-empty",
            lambda call: [] not in (call.attrs.get("pads"), call.attrs.get("strides"), call.attrs.get("dilations")),
            "pads, strides and dilations, if present, have entries for each spatial axis.",
            lenient=True,
        ),
        Rule(
            "kernel-positive",
            lambda call: min(kernel(call), default=1) > 0,
            "Every dimension of the kernel is at least 1.",
            (Error("kernel"), Error("Kernel")),
        ),
        length("strides", 1, Error("strides"), Error("Strides")),
        length("dilations", 1, Error("dilations"), Error("Dilations")),
        length("pads", 2, Error("pads"), Error("Pad")),
        at_least("strides", 1, Error("stride"), Error("Stride")),
        at_least("dilations", 1, Error("dilation"), Error("Dilation")),
        at_least("pads", 0, Error("negative")),
    ]


def window_rules(spatial: Extents, kernel: Extents) -> list[Rule]:
    """The rules for windows that slide over the `spatial` extents."""

    def on_each_axis(holds: Callable[[Axis], bool]) -> Callable[[Call], bool]:
        return lambda call: all(map(holds, window_axes(call, spatial(call), kernel(call))))

    return [
        *window_attribute_rules(spatial, kernel),
        Assumption(
            "window-fits",
            on_each_axis(lambda axis: axis.extent > 0 <= axis.count and max(axis.padded, axis.span) < 2**31),
            "The spec gives no result for an empty image, a negative output size, or padding too large to index.",
            (Error("Only N can be zero"),),
        ),
        Refusable(
            "windows-ordinary",
            on_each_axis(lambda axis: axis.count > 0 and max(axis.stride, axis.dilation) < 2**31),
            "The spec does not say that there may be no window, or that a step may exceed 32 bits.",
        ),
    ]


def as_channels_first(call: Call) -> Call:
    """The call with its first input, which has channels last, transposed."""
    return Call(call.schema, call.opsets, [channels_first(call[0]), *call.inputs[1:]], call.attrs, call.outputs)


def in_either_layout(call: Call) -> Call:
    """The call with channels first, for operators that have a channels_last attribute."""
    return as_channels_first(call) if call.attrs.get("channels_last") else call


def rearranged(result: Close, move: Callable[[Array], Array]) -> Close:
    """A result in another layout. Each of its bounds is one number or has the output's shape."""
    parts = (result.value, result.scale, result.slack, result.free)
    value, scale, slack, free = (move(part) if np.ndim(part) else part for part in parts)
    return Close(value, result.dtype, result.ulps, scale, slack, free)


def with_channels_last(result: Close) -> Close:
    return rearranged(result, channels_last)
