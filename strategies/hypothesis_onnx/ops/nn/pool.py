"""MaxPool, AveragePool and LpPool."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT64, Array, Shape
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops._windows import Axis, Taps, draw_windows, gather, large_image, taps, window_axes, window_rules
from hypothesis_onnx.ops.nn.global_pool import IS_NORM, lp_norm
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, fits, wide
from hypothesis_onnx.rules import Assumption, Error, Rule, flags, rank_between


def pool_calls(draw: Draw, rank: int | None = None) -> Call:
    spatial, attrs = draw_windows(draw, rank or draw.choice((1, 2, 2, 3)), dilated=draw.has("dilations"))
    batch, channels = draw.extent(high=2), draw.choice((1, 2, 3, 1, 2, 8, 16, 17) if len(spatial) == 2 else (1, 2, 3))
    if draw.room:
        batch, channels = draw.choice((1, 1, 2, 5)), draw.choice((1, 3, 16, 17, 64, 96, 130))
        spatial = large_image(draw, spatial, batch * channels * math.prod(attrs["kernel_shape"]) // 2 + 1)
    return draw.call(
        draw.tensor(0, (batch, channels, *spatial)),
        outputs=draw.choice((1, 1, 2)),
        ceil_mode=draw.maybe(draw.choice((1, 1, 0)), 0.4) if attrs["auto_pad"] in (None, "NOTSET") else None,
        count_include_pad=draw.maybe(draw.choice((1, 1, 0))),
        storage_order=draw.maybe(draw.choice((1, 0)), 0.3),
        p=draw.maybe(draw.integer(1, 4)),
        **attrs,
    )


def _standard_pool_calls(draw: Draw) -> Call:
    """Now and then a call has what few models do: four spatial axes, no channels, or a pad as wide as the kernel."""
    oddity = draw.choice(("rank", "channels", "pad")) if draw.chance(0.02) else None
    call = pool_calls(draw, 4 if oddity == "rank" else None)
    if oddity == "channels":
        call.inputs[0] = call[0][:, :0]
    elif oddity == "pad" and "pads" in call.attrs and "dilations" not in call.attrs:
        last = _axes(call)[-1]
        call.attrs["pads"][-1] = last.kernel
        # The stride steps over the pad, so that no window lies wholly in it.
        call.attrs["strides"] = [axis.stride for axis in _axes(call)[:-1]] + [last.before + last.extent + last.kernel]
    return call


def _axes(call: Call) -> tuple[Axis, ...]:
    return window_axes(call, call[0].shape[2:], call.attrs["kernel_shape"])


def _same_pads_settled(call: Call) -> bool:
    """A total pad of -1 leaves the first window in place; with less, a runtime may shift the windows or not."""
    return not call.attrs.get("auto_pad", "").startswith("SAME") or all(
        (axis.count - 1) * axis.stride + axis.span - axis.extent >= -1 for axis in _axes(call)
    )


KERNEL_RANK_ERRORS = (
    Error("kernel_shape"),
    Error("kernel shape"),
    Error("Kernel shape"),
    Error("Unsupported pooling size"),
)
POOL_RULES = [
    rank_between(0, 3, name="input", errors=(Error("Input dimension cannot be less than 3"), Error("rank"))),
    Rule(
        "kernel-rank",
        lambda call: len(call.attr("kernel_shape", ())) == call[0].ndim - 2,
        "kernel_shape has one entry per spatial axis.",
        KERNEL_RANK_ERRORS,
    ),
    *window_rules(lambda call: call[0].shape[2:], lambda call: call.attrs["kernel_shape"]),
    flags("ceil_mode", "count_include_pad", "storage_order"),
    Assumption(
        "same-pads-settled",
        _same_pads_settled,
        "The spec's formula for SAME gives a negative pad, and it does not say whether that crops or counts as 0.",
    ),
]


def pool_windows(call: Call) -> tuple[Shape, Taps]:
    """The output's shape and the windows of a pooling call."""
    x, axes = call[0], _axes(call)
    shape = fits((*x.shape[:2], *[axis.count for axis in axes]), x.dtype)
    windows = taps(axes, x.shape[0] * x.shape[1])
    if not windows.inside.any(axis=1).all():
        raise UnspecifiedError("a window lies wholly in the padding")
    return shape, windows


def max_pool(call: Call) -> Any:
    x = call[0]
    shape, windows = pool_windows(call)
    cells = gather(wide(x), windows.position, -np.inf)
    maxima = cells.max(axis=3).reshape(shape)
    # The spec does not say whether NaN wins a maximum.
    unordered = np.isnan(maxima)
    values = Close(maxima, x.dtype, ulps=0, free=unordered)
    if not call.wants(1):
        return values
    position = windows.position
    plane_size = math.prod(x.shape[2:])
    if call.attr("storage_order"):
        column_major = np.arange(plane_size).reshape(x.shape[:1:-1]).T.ravel()
        position = np.append(column_major, plane_size)[position]
    candidates = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1) * plane_size + position
    winners = windows.inside & (cells == maxima.reshape(*cells.shape[:3], 1))

    def point_at_maxima(indices: Array, _: list[Any]) -> Any:
        chosen = (candidates == indices.reshape(*cells.shape[:3], 1)) & winners
        return chosen.any(axis=3).reshape(shape) | unordered

    first = np.take_along_axis(candidates, winners.argmax(axis=3)[..., None], axis=3).reshape(shape)
    return values, Satisfying(INT64, shape, point_at_maxima, first)


def average_pool(call: Call) -> Close:
    shape, windows = pool_windows(call)
    cells = gather(wide(call[0]), windows.position, 0)
    divisor = (windows.padded if call.attr("count_include_pad") else windows.inside).sum(axis=1)
    mean, scale = cells.sum(axis=3) / divisor, np.abs(cells).sum(axis=3) / divisor
    return Close(mean.reshape(shape), call[0].dtype, ulps=2 + math.sqrt(cells.shape[3]), scale=scale.reshape(shape))


def lp_pool(call: Call) -> Close:
    shape, windows = pool_windows(call)
    return lp_norm(gather(wide(call[0]), windows.position, 0), call.attr("p"), shape, call[0].dtype)


declare("MaxPool", _standard_pool_calls, POOL_RULES, max_pool, extremes=True)
declare("AveragePool", _standard_pool_calls, POOL_RULES, average_pool, nonfinite=Propagates())
declare("LpPool", _standard_pool_calls, [*POOL_RULES, IS_NORM], lp_pool, nonfinite=Confined())
