"""Dropout."""

import math
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, FLOAT, Array
from hypothesis_onnx.ops._element_wise import operand, operand_shape
from hypothesis_onnx.results import Close, Satisfying, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule, excused, is_empty, single_value


def dropout_calls(draw: Draw) -> Call:
    data, outputs = operand(draw, 0, operand_shape(draw)), draw.integer(1, 2)
    ratio = draw.choice((None, 0.5, 0.0, 0.1, 0.75, 0.99))
    if draw.has("ratio"):
        return draw.call(data, outputs=outputs, ratio=ratio)
    return draw.call(
        data,
        None if ratio is None else draw.array(ratio, 1),
        draw.maybe(draw.array(draw.chance(0.7), BOOL), 0.8),
        outputs=outputs,
        seed=draw.choice((None, 0, 1, -1, 2**40)),
    )


def _ratio(call: Call) -> float:
    given = call.optional(1)
    return float(call.attr("ratio", 0.5) if given is None else given.item())


def _training(call: Call) -> bool:
    mode = call.optional(2)
    return mode is not None and bool(mode.item())


def dropout(call: Call) -> tuple[Any, Any]:
    data, ratio = call[0], _ratio(call)
    if call.opset < 12:
        # These versions do not say what the mask holds outside training.
        mask_type = BOOL if call.opset >= 10 else data.dtype
        return data, Close(np.ones(data.shape, mask_type), mask_type, free=np.True_)
    if not _training(call) or not ratio:
        return data, np.ones(data.shape, BOOL)
    scaled = wide(data) / (1 - ratio)

    def right_output(actual: Array, outputs: list[Any]) -> bool:
        # Kernels may hold the ratio in float32, and its rounding grows as it nears 1.
        precision = 4 * max(dtypes.epsilon(data.dtype), dtypes.epsilon(FLOAT)) / (1 - ratio)
        kept = np.isclose(wide(actual), scaled, precision, dtypes.smallest_normal(data.dtype))
        mask = outputs[1] if call.wants(1) else actual != 0
        overflows = ~(np.abs(scaled) < dtypes.largest(data.dtype) * (1 - precision))
        return mask.shape == data.shape and bool((np.where(mask, kept, actual == 0) | overflows).all())

    def right_mask(actual: Array, outputs: list[Any]) -> bool:
        # By Hoeffding's inequality, a fair mask fails this once in 10**13 draws.
        return bool(abs(np.count_nonzero(actual) - (1 - ratio) * actual.size) <= 4 * math.sqrt(actual.size))

    return Satisfying(data.dtype, data.shape, right_output), Satisfying(BOOL, data.shape, right_mask)


declare(
    "Dropout",
    dropout_calls,
    excused(
        is_empty,
        *single_value(2, name="training_mode"),
        Assumption(
            "ignored-ratio-single",
            lambda call: _training(call) or (ratio := call.optional(1)) is None or ratio.size == 1,
            "Outside training the ratio is ignored.",
        ),
        *single_value(1, name="ratio"),
        # Kernels hold the ratio in float32, where a tiny negative one is 0.
        Rule("ratio-range", lambda call: not _training(call) or -1e-45 < _ratio(call) < 1, "ratio lies in [0, 1)."),
        Refusable("ignored-ratio-range", lambda call: 0 <= _ratio(call) < 1, "Outside training the ratio is ignored."),
    ),
    dropout,
    extremes=True,
    deterministic=False,
)
