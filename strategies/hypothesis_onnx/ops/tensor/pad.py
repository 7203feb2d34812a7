"""Pad."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import STRING, Array
from hypothesis_onnx.ops.tensor._movement import (
    all_axes,
    data_shape,
    distinct_axes,
    flat_list,
    from_either_end,
    integer_list,
    some_axes,
)
from hypothesis_onnx.results import Satisfying, fits
from hypothesis_onnx.rules import Assumption, Refusable, Rule, excused, one_of


def pad_calls(draw: Draw) -> Call:
    mode = draw.choice((None, "constant", "reflect", "edge", *["wrap", "wrap"] * (draw.opset >= 19), "reflect"))
    constant = mode in (None, "constant")
    shape = data_shape(draw, 0 if draw.chance(0.03) else 1, limit=60, low=0 if constant or draw.chance(0.2) else 1)
    named = draw.opset >= 18 and draw.chance(0.35)
    axes = some_axes(draw, len(shape)) if named else list(range(len(shape)))
    # Trailing axes without pads are merged into one, which has its own paths.
    padded, crops = min(draw.choice((4, 1, 2, 4)), 2 if len(shape) > 4 else 4), draw.chance(0.3)
    pairs = [_pad_pair(draw, shape[axis], mode, crops) if at < padded else (0, 0) for at, axis in enumerate(axes)]
    pads = [before for before, _ in pairs] + [after for _, after in pairs]
    return draw.call(
        draw.tensor(0, shape),
        draw.array([pads] if draw.schema.domain and draw.chance(0.3) else pads),
        draw.maybe(draw.tensor(0, (1,) if draw.schema.domain else ()), 0.7 if constant else 0.1),
        draw.array(from_either_end(draw, axes, len(shape)), 3) if named else None,
        pads=pads,
        mode=mode,
        value=draw.choice((None, 1.5, -7.0, 0.1)),
    )


def _pad_pair(draw: Draw, extent: int, mode: str | None, crops: bool) -> tuple[int, int]:
    constant = mode in (None, "constant")
    cut = draw.integer(0, extent if constant else max(extent - 1, 0)) if crops and draw.chance(0.6) else 0
    kept = extent - cut
    if cut and draw.chance(0.25):
        first = draw.integer(0, cut)
        return -first, first - cut
    most = {"reflect": kept - 1, "wrap": kept, "edge": kept and 3}.get(mode or "", 3)
    if kept and draw.chance(0.03 if mode == "reflect" else 0.1):  # round the axis more than once
        most = 2 * kept + 3
    most = min(max(most, 0), 9)
    pair = (-cut or draw.integer(0, most), draw.integer(0, most))
    return (pair[1], pair[0]) if draw.chance() else pair


def _axes(call: Call) -> list[int]:
    axes = integer_list(call, "axes", 3)
    return list(range(call[0].ndim)) if axes is None else axes


def _pads(call: Call) -> list[int]:
    return integer_list(call, "pads", 1) or []


def _spans(call: Call) -> list[tuple[int, int, int, int]]:
    """Each padded axis with its extent and its two pads."""
    axes, pads, shape = _axes(call), _pads(call), call[0].shape
    return [(axis, shape[axis], *pair) for axis, pair in zip(axes, zip(pads, pads[len(axes) :])) if any(pair)]


def _kept(extent: int, before: int, after: int) -> int:
    return extent + min(before, 0) + min(after, 0)


def _output_shape(call: Call) -> list[int]:
    shape = list(call[0].shape)
    for axis, extent, before, after in _spans(call):
        shape[axis] = extent + before + after
    return shape


def _copied_axes(call: Call) -> list[tuple[int, int]]:
    """For each axis that is padded with copies of its elements: its extent, and how many of them are kept."""
    spans = () if call.attr("mode") == "constant" else _spans(call)
    return [(span[0], _kept(*span)) for _, *span in spans if max(span[1:]) > 0]


def crops_to_nothing(call: Call) -> bool:
    return any(not _kept(*span) for _, *span in _spans(call))


def reflects_again(call: Call) -> bool:
    """Whether a reflection reaches past the other end of its axis."""
    return call.attr("mode") == "reflect" and any(max(span[1:]) >= _kept(*span) for _, *span in _spans(call))


def _fill(call: Call) -> Any:
    if (value := call.optional(2)) is not None:
        return value.reshape(())
    return "" if call[0].dtype == STRING else call.attr("value", 0)


def _sources(mode: str, positions: Array, extent: int) -> Array:
    """The element that each position, in or beyond an axis, is a copy of."""
    if mode == "edge" or extent == 1:
        return np.minimum(np.maximum(positions, 0), extent - 1)
    if mode == "wrap":
        return positions % extent
    return extent - 1 - np.abs(positions % (2 * extent - 2) - (extent - 1))  # type: ignore[no-any-return]


def _copied(call: Call, *, crop_first: bool) -> Array:
    result = call[0]
    for axis, extent, before, after in _spans(call):
        first, kept = (max(-before, 0), _kept(extent, before, after)) if crop_first else (0, extent)
        result = result.take(
            first + _sources(call.attr("mode"), np.arange(-before, extent + after) - first, kept), axis
        )
    return result


def pad(call: Call) -> Array | Satisfying:
    data, mode = call[0], call.attr("mode")
    shape = fits(_output_shape(call), data.dtype)
    if 0 in shape:
        return np.empty(shape, data.dtype)
    if not shape:
        return data
    if mode == "constant":
        result = np.full(shape, _fill(call), data.dtype)
        source, target = [slice(None)] * data.ndim, [slice(None)] * data.ndim
        for axis, extent, before, after in _spans(call):
            kept = max(_kept(extent, before, after), 0)
            source[axis], target[axis] = (slice(max(at, 0), max(at, 0) + kept) for at in (-before, before))
        result[tuple(target)] = data[tuple(source)]
        return result
    result = _copied(call, crop_first=True)
    if mode == "edge" or min(_pads(call), default=0) >= 0 or data.dtype == STRING:
        return result
    # The spec does not say whether elements that are removed can still be copied.
    answers = {result.tobytes(), _copied(call, crop_first=False).tobytes()}
    if len(answers) == 1:
        return result
    return Satisfying(data.dtype, shape, lambda actual, _: actual.tobytes() in answers, result)


_RULES = (
    one_of("mode", "constant", "reflect", "edge", "wrap"),
    Rule("mode-of-opset", lambda call: call.attr("mode") != "wrap", "wrap came with opset 19.", until=18, lenient=True),
    *excused(
        lambda call: call.attr("mode") != "constant",
        Rule(
            "value-single",
            lambda call: (value := call.optional(2)) is None or value.size == 1,
            "The constant is a single value.",
        ),
    ),
    flat_list(3, name="axes"),
    Rule("axes-range", lambda call: all_axes(_axes(call), call[0].ndim), "Each axis lies in [-r, r - 1]."),
    Assumption(
        "axes-distinct",
        lambda call: distinct_axes(_axes(call), call[0].ndim),
        "The behaviour is undefined if an axis is repeated.",
    ),
    Rule("pads-length", lambda call: len(_pads(call)) == 2 * len(_axes(call)), "pads has two entries for each axis."),
    Rule(
        "output-non-negative", lambda call: min(_output_shape(call), default=0) >= 0, "No output dimension is negative."
    ),
    Assumption(
        "crops-inside",
        lambda call: all(_kept(*span) >= 0 for _, *span in _spans(call)),
        "The spec does not say what it means to remove more elements than an axis has.",
    ),
    Rule(
        "source-not-empty",
        lambda call: all(extent for extent, _ in _copied_axes(call)),
        "Every mode but constant needs an element to copy.",
        lenient=lambda call: 0 in _output_shape(call),
    ),
    Assumption(
        "source-kept",
        lambda call: all(kept for _, kept in _copied_axes(call)),
        "The spec does not say whether elements that are removed can still be copied.",
    ),
    Refusable(
        "value-scalar",
        lambda call: (value := call.optional(2)) is None or value.ndim <= bool(call.schema.domain),
        "The text asks for a scalar constant, but ONNX's own function bodies give one of shape [1].",
    ),
)
declare(
    "Pad",
    pad_calls,
    [
        Assumption("inputs-of-opset-2", lambda call: False, "The first version has other attributes.", until=1),
        flat_list(1, name="pads"),
        *_RULES,
    ],
    pad,
    extremes=True,
)
declare(
    "com.microsoft::Pad",
    pad_calls,
    [
        Rule("pads-row", lambda call: call[1].shape[:-1] in ((), (1,)), "pads is a vector or one row.", lenient=True),
        *_RULES,
    ],
    pad,
    extremes=True,
)
