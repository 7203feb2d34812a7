"""The integer masks of the BERT family of attention operators. Scores are shaped (batch, heads, queries, keys)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array, Shape
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.ops.bert._scaled_dot_product import has, ordinary, within
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
)


def draw_key_mask(draw: Draw, scores: Shape, *, starts: bool) -> Array | None:
    """No mask, or one in any format. With `starts`, start positions may follow the end positions."""
    batch, _, queries, keys = scores
    shape = draw.choice((None, None, (batch,), (batch * (1 + starts),), (batch, keys), (batch, queries, keys)))
    return None if shape is None else draw.tensor(INT32, shape, between=(0, keys if len(shape) == 1 else 1))


def draw_filter_value(draw: Draw) -> float | None:
    return draw.choice((None, None, -1e6, -3.0))


def key_mask_bias(call: Call, index: int, scores: Shape) -> Any:
    """What the mask adds to the scores."""
    mask = call.optional(index)
    if mask is None:
        return 0.0
    batch, _, _, keys = scores
    if mask.ndim == 1:
        bounds, key = mask.reshape(-1, batch, 1), np.arange(keys)
        mask = (key < bounds[0]) & (key >= (bounds[1] if len(bounds) > 1 else 0))
    return np.where(mask.reshape(batch, 1, -1, keys), 0.0, call.attr("mask_filter_value", -10000.0))


def oddly_masked(call: Call, index: int, scores: Shape) -> Any:
    """The queries whose mask holds a value that has no meaning."""
    mask, (batch, _, _, keys) = call.optional(index), scores
    if mask is None:
        return False
    if mask.ndim == 1:
        return ((mask < 0) | (mask > keys)).reshape(-1, batch, 1, 1, 1).any(0)
    return ((mask < 0) | (mask > 1)).reshape(batch, 1, -1, keys).any(3, keepdims=True)


def causal(call: Call, scores: Shape) -> Any:
    """Which keys each query may see."""
    _, _, queries, keys = scores
    return np.tri(queries, keys, keys - queries, bool) if call.attr("unidirectional") else True


def key_mask_rules(index: int, scores: Callable[[Call], Shape], *, starts: bool) -> list[Rule]:
    def described(call: Call) -> bool:
        return not (call[index].shape == (3 * len(call[0]) + 2,) or (starts and call[index].ndim == 4))

    def fits(call: Call) -> bool:
        batch, _, queries, keys = scores(call)
        return call[index].shape in ((batch,), (batch * (1 + starts),), (batch, keys), (batch, queries, keys))

    return [
        Assumption(
            "mask-format",
            lambda call: not has(call, index) or described(call),
            "The spec lists this shape of mask without saying what it holds.",
        ),
        Rule(
            "mask-shape",
            lambda call: not has(call, index) or fits(call),
            "A mask holds positions per batch entry, or a flag per key, or a flag per query and key.",
            lenient=lambda call: call[index].shape[1:] == (1,),
        ),
        Rule(
            "mask-positions",
            lambda call: (
                not (starts and has(call, index)) or call[index].ndim > 1 or call[index][: len(call[0])].min() >= 0
            ),
            "End positions are not negative. The operators whose masks hold only lengths clamp them instead.",
        ),
        Refusable(
            "mask-values",
            lambda call: not has(call, index) or within(call[index], 0, 1 if call[index].ndim > 1 else scores(call)[3]),
            "A mask holds 0 and 1, or positions within the sequence. Batch entries with other values are left open.",
        ),
        ordinary("mask_filter_value", -TAME_LIMIT, 0),
    ]
