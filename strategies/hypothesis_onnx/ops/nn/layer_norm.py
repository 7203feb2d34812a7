"""LayerNormalization, and RMSNormalization under both of its names."""

from functools import partial
from typing import Any

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, Shape
from hypothesis_onnx.generation.workloads import HIDDEN_SIZES
from hypothesis_onnx.nonfinite import Confined, Propagates
from hypothesis_onnx.ops.nn._standardizing import (
    EPSILON_USABLE,
    STASH_IS_FLOAT,
    STASH_TYPES,
    draw_epsilon,
    standardize,
    standardize_as_function,
)
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import Assumption, Rule, axis_in_range
from hypothesis_onnx.shapes import broadcast, broadcastable_to


def draw_row_length(draw: Draw) -> int:
    if draw.room:
        return draw.size(768, *HIDDEN_SIZES)
    if draw.chance(0.03):
        return draw.choice((256, 768, 1025))
    # A row of one element says little about the statistics.
    return draw.extent(low=1 if draw.chance(0.1) else 2)


def wide_or(call: Call, index: int, absent: float) -> Any:
    tensor = call.optional(index)
    return absent if tensor is None else wide(tensor)


def layer_normalization_calls(draw: Draw) -> Call:
    shape = (*draw.shape(0, 3, low=0 if draw.chance(0.3) else 1, limit=16), draw_row_length(draw))
    axis = draw.maybe(draw.axis(len(shape)), 0.6)
    normalized = shape[-1 if axis is None else axis :]

    def parameter_shape() -> Shape:
        if not draw.chance(0.3):
            return normalized
        # Parameters that vary with the leading axes have fast paths of their own.
        leading = [extent if draw.chance() else 1 for extent in shape[: len(shape) - len(normalized)]]
        return draw.choice(((*leading, *normalized), broadcastable_to(draw, shape)))

    scale = parameter_shape()
    return draw.call(
        draw.tensor(0, shape),
        draw.tensor(1, scale),
        draw.maybe(draw.tensor(1, parameter_shape() if draw.chance(0.15) else scale), 0.6),
        outputs=draw.choice(((True,), (True,), (True, True, True), (True, True), (True, False, True))),
        axis=axis,
        epsilon=draw_epsilon(draw),
        stash_type=draw.maybe(1, 0.2),
    )


def layer_normalization(call: Call, *, centered: bool) -> Any:
    x = call[0]
    axes = tuple(range(call.attr("axis") % x.ndim, x.ndim))
    stash = STASH_TYPES[call.attr("stash_type")]
    precision = stash if stash.itemsize == 2 else FLOAT
    if centered and (x.dtype == BFLOAT16 or precision != FLOAT):
        rows = standardize_as_function(wide(x), axes, call.attr("epsilon"), precision)
    else:
        rows = standardize(wide(x), axes, call.attr("epsilon"), centered=centered, precision=precision)
    y = rows.affine(call[1].dtype, wide(call[1]), wide_or(call, 2, 0.0))
    if len(call.outputs) == 1:
        return y
    mean, inverse = rows.statistics(stash)
    return (y, mean, inverse) if centered else (y, inverse)


def _broadcasts_to_input(index: int, name: str) -> Rule:
    return Rule(
        f"{name}-broadcast",
        lambda call: (each := call.optional(index)) is None or broadcast(each.shape, call[0].shape) == call[0].shape,
        f"{name} broadcasts one way to X.",
    )


def _statistics_have_stash_type(call: Call) -> bool:
    stash = f"tensor({dtypes.NAME[STASH_TYPES[call.attr('stash_type')]]})"
    return not any(call.outputs[1:]) or stash in call.schema.types[call.schema.outputs[1].type]


_LAYER_RULES = [
    axis_in_range(default=-1),
    Assumption(
        "rows-present",
        lambda call: 0 not in call[0].shape[call.attr("axis") :],
        "An empty row has no mean.",
    ),
    _broadcasts_to_input(1, "scale"),
    _broadcasts_to_input(2, "B"),
    STASH_IS_FLOAT,
    Rule(
        "stash-statistics",
        _statistics_have_stash_type,
        "The statistics have the type stash_type, which the schema must allow for them.",
        lenient=True,
    ),
    EPSILON_USABLE,
]
declare(
    "LayerNormalization",
    layer_normalization_calls,
    _LAYER_RULES,
    partial(layer_normalization, centered=True),
    nonfinite=Propagates(),
)
for _operator in ("RMSNormalization", "SimplifiedLayerNormalization"):
    declare(
        _operator,
        layer_normalization_calls,
        _LAYER_RULES,
        partial(layer_normalization, centered=False),
        nonfinite=Confined(),
    )
