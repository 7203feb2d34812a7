"""Attention of the default domain."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, FLOATS, INT64, Array, Shape
from hypothesis_onnx.generation.values import TAME_LIMIT, is_tame
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    Inexact,
    activations,
    attend,
    draw_head_size,
    draw_heads,
    draw_length,
    draw_past,
    draw_scale,
    has,
    ordinary,
    split_heads,
    together,
    within,
)
from hypothesis_onnx.results import wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    flags,
    has_rank,
    has_shape,
    one_of,
    rank_between,
)
from hypothesis_onnx.shapes import broadcast

_MASK, _PAST_KEY, _PAST_VALUE, _UNPADDED = 3, 4, 5, 6


def _draw_mask(draw: Draw, scores: Shape, shortest: int) -> Array:
    shape = [draw.choice((extent, 1)) for extent in scores[:2]][draw.integer(0, 2) :] + list(scores[2:])
    if draw.chance(0.02):
        shape[-2] = 1
    if draw.opset >= 24 and draw.chance(0.03):
        shape[-1] = draw.integer(max(shortest, 1), scores[3])
    hidden = draw.tensor(BOOL, tuple(shape))
    if not draw.chance():
        return ~hidden
    mask, dtype = activations(draw, 0, tuple(shape)), draw.dtype(0)
    filler = draw.choice((None, -np.inf, -np.inf, -dtypes.largest(dtype), -10000.0))
    return mask if filler is None else np.where(hidden, np.array(filler, dtype), mask)


def attention_calls(draw: Draw) -> Call:
    batch, kv_heads, queries = draw.choice((1, 2, 3)), draw.choice((1, 2, 1, 3)), draw_length(draw)
    heads = kv_heads * draw_heads(draw, draw.choice((1, 2, 1, 3)))
    keys = draw_past(draw, draw_length(draw)) if draw.chance() else queries
    size = draw_head_size(draw)
    value_size = draw_head_size(draw) if draw.chance(0.4) else size
    cache = draw.choice(("none", "internal", "external" if draw.opset >= 24 else "none"))
    past = draw_past(draw, draw.integer(0, 4)) if cache == "internal" else 0
    flat = draw.chance()
    operands = [
        activations(draw, index, (batch, length, count * width) if flat else (batch, count, length, width))
        for index, (count, length, width) in enumerate(
            ((heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size))
        )
    ]
    unpadded = draw.tensor(INT64, (batch,), between=(0, keys)) if cache == "external" else None
    shortest = 0 if unpadded is None else int(unpadded.max())
    present, scores = cache == "internal" or (cache == "none" and draw.chance(0.2)), draw.chance(0.4)
    causal = draw.choice((None, 1, 0, 1))
    return draw.call(
        *operands,
        _draw_mask(draw, (batch, heads, queries, past + keys), shortest) if draw.chance() else None,
        activations(draw, 1, (batch, kv_heads, past, size)) if cache == "internal" else None,
        activations(draw, 2, (batch, kv_heads, past, value_size)) if cache == "internal" else None,
        unpadded,
        outputs=(True, present, present, True) if scores else 3 if present else 1,
        q_num_heads=heads if flat else None,
        kv_num_heads=kv_heads if flat else None,
        is_causal=causal,
        scale=0.0 if draw.chance(0.01) else draw_scale(draw),
        softcap=draw.choice((None, None, 1.0, 30.0, 0.0)),
        softmax_precision=draw.choice((None, None, None, 1, 11, 10)),
        qk_matmul_output_mode=draw.choice((None, 1, 2, 3)) if scores else None,
        left_window_size=draw.maybe(draw.integer(-1, 3), 0.3),
        right_window_size=draw.maybe(draw.integer(-1, 0 if causal else 3), 0.3),
    )


def _heads_shape(call: Call, index: int) -> Shape:
    """The shape of Q, K or V as (batch, heads, length, size)."""
    shape: Shape = call[index].shape
    if len(shape) == 4:
        return shape
    heads = call.attrs["kv_num_heads" if index else "q_num_heads"]
    return shape[0], heads, shape[1], shape[2] // heads


def _past(call: Call) -> int:
    return call[_PAST_KEY].shape[2] if has(call, _PAST_KEY) else 0


def _total(call: Call) -> int:
    return int(_past(call) + call[1].shape[-2])


def _past_shape(call: Call, index: int) -> Shape:
    batch, heads, _, size = _heads_shape(call, index)
    return batch, heads, _past(call), size


def _mask_fits(call: Call) -> bool:
    if not has(call, _MASK):
        return True
    shape, scores = call[_MASK].shape, (*_heads_shape(call, 0)[:3], _total(call))
    if call.opset >= 24 and shape and shape[-1] < scores[3]:
        shape = (*shape[:-1], 1)
    return broadcast(shape, scores) == scores


def _mask_covers(call: Call) -> bool:
    if not (has(call, _UNPADDED) and has(call, _MASK) and call[_MASK].ndim):
        return True
    return within(call[_UNPADDED], 0, call[_MASK].shape[-1])


def _untame(call: Call) -> list[int]:
    """The inputs that hold NaN or huge values. A mask may hide keys with -inf or with the type's lowest value."""
    return [
        index
        for index, tensor in enumerate(call.inputs)
        if tensor is not None and tensor.dtype in FLOATS and tensor.size
        if not (is_tame(tensor) or (index == _MASK and (wide(tensor) <= TAME_LIMIT).all()))
    ]


def _bias(call: Call) -> Any:
    mask = call.optional(_MASK)
    if mask is None:
        return 0.0
    bias = np.where(mask, 0.0, -np.inf) if mask.dtype == BOOL else wide(mask)
    if call.opset >= 24 and mask.ndim and (missing := _total(call) - mask.shape[-1]):
        return np.concatenate((bias, np.full((*mask.shape[:-1], missing), -np.inf)), axis=-1)
    return bias


def _visible(call: Call) -> Any:
    """Which keys each query may see, given its position."""
    queries, key = call[0].shape[-2], np.arange(_total(call))
    position = np.arange(queries)[:, None] + _past(call)
    visible: Any = True
    if has(call, _UNPADDED):
        unpadded = call[_UNPADDED].reshape(-1, 1, 1, 1)
        position, visible = position + unpadded - queries, key < unpadded
    left, right = call.attr("left_window_size", -1), 0 if call.attr("is_causal") else call.attr("right_window_size", -1)
    if left >= 0:
        visible = visible & (position - key <= left)
    return visible & (key - position <= right) if right >= 0 else visible


def attention(call: Call) -> Any:
    untame = _untame(call)
    return Confined().results(call, untame, _attention) if untame else _attention(call)


def _attention(call: Call) -> Any:
    dtype, flat = call[0].dtype, call[0].ndim == 3
    query, key, value = (split_heads(call[at], _heads_shape(call, at)[1]) if flat else call[at] for at in range(3))
    if has(call, _PAST_KEY):
        key, value = np.concatenate((call[_PAST_KEY], key), 2), np.concatenate((call[_PAST_VALUE], value), 2)
    precision = call.attr("softmax_precision")
    softmax_dtype = dtypes.BY_CODE[precision] if precision else dtype
    stages = attend(
        *map(Inexact.exactly, (query, key, value)),
        dtype=min(dtype, softmax_dtype, key=dtypes.largest),
        scale=call.attr("scale"),
        bias=_bias(call),
        allowed=_visible(call),
        softcap=call.attr("softcap"),
        step=max(dtypes.epsilon(dtype), dtypes.epsilon(softmax_dtype)),
    )
    y = stages.result(dtype) if flat else stages.result(dtype, arrange=np.asarray)
    shown = (stages.products, stages.capped, stages.scores, stages.weights)[call.attr("qk_matmul_output_mode")]
    # Kernels may hide a key with the type's lowest value in place of -inf.
    return y, key, value, shown.close(dtype, stages.overflowed | (shown.value == -np.inf))


_RULES = [
    Rule(
        "mask-type",
        lambda call: not has(call, _MASK) or call[_MASK].dtype in (BOOL, call[0].dtype),
        "A mask is boolean or has the type of Q.",
        lenient=True,
    ),
    rank_between(0, 3, 4, name="Q"),
    Rule(
        "ranks-equal",
        lambda call: call[0].ndim == call[1].ndim == call[2].ndim,
        "Q, K and V have one rank.",
        lenient=True,
    ),
    Rule(
        "heads-given",
        lambda call: call[0].ndim == 4 or min(call.attr("q_num_heads", 0), call.attr("kv_num_heads", 0)) > 0,
        "q_num_heads and kv_num_heads must be used with inputs of rank 3.",
    ),
    Refusable(
        "heads-implied",
        lambda call: call[0].ndim == 3 or not call.attrs.keys() & {"q_num_heads", "kv_num_heads"},
        "q_num_heads and kv_num_heads are described only for inputs of rank 3.",
    ),
    Assumption(
        "heads-present",
        lambda call: all(all(_heads_shape(call, at)[1::2]) for at in range(3)),
        "The spec does not cover an operand without heads, or heads without elements.",
    ),
    Refusable("tokens-present", lambda call: call[0].size and call[1].size, "There are queries and keys."),
    Rule(
        "heads-divide",
        lambda call: call[0].ndim == 4 or all(call[at].shape[2] % _heads_shape(call, at)[1] == 0 for at in range(3)),
        "Each hidden size is the number of heads times the head size.",
    ),
    Rule(
        "key-shape",
        lambda call: _heads_shape(call, 0)[::3] == _heads_shape(call, 1)[::3],
        "Q and K have the same batch_size and head_size.",
    ),
    Rule(
        "value-shape",
        lambda call: _heads_shape(call, 1)[:3] == _heads_shape(call, 2)[:3],
        "K and V have the same batch_size, number of heads and length.",
    ),
    Rule(
        "heads-grouped",
        lambda call: _heads_shape(call, 0)[1] % _heads_shape(call, 1)[1] == 0,
        "q_num_heads is a multiple of kv_num_heads.",
    ),
    together(_PAST_KEY, _PAST_VALUE, name="past"),
    has_rank(_PAST_KEY, 4, name="past_key"),
    has_shape(_PAST_KEY, lambda call: _past_shape(call, 1), name="past_key", described="K's, but for the length"),
    has_shape(_PAST_VALUE, lambda call: _past_shape(call, 2), name="past_value", described="V's, as long as past_key"),
    Rule("mask-broadcast", _mask_fits, "attn_mask broadcasts to (batch, q_num_heads, q_length, total_length)."),
    Refusable("mask-axes", lambda call: not has(call, _MASK) or call[_MASK].ndim, "A mask has a last axis to pad."),
    has_shape(_UNPADDED, lambda call: call[0].shape[:1], name="nonpad_kv_seqlen", described="(batch_size)"),
    Rule(
        "one-cache",
        lambda call: not has(call, _UNPADDED) or not (has(call, _PAST_KEY) or call.wants(1) or call.wants(2)),
        "nonpad_kv_seqlen is not used with past or present keys and values.",
        lenient=True,
    ),
    Rule(
        "present-with-past",
        lambda call: call.wants(1) == call.wants(2) and (call.wants(1) or not has(call, _PAST_KEY)),
        "A cache inside the operator needs both present outputs.",
        lenient=True,
    ),
    Rule(
        "nonpad-range",
        lambda call: not has(call, _UNPADDED) or within(call[_UNPADDED], 0, _total(call)),
        "nonpad_kv_seqlen counts tokens of K.",
        lenient=True,
    ),
    Rule("mask-covers", _mask_covers, "A short mask is as long as the largest nonpad_kv_seqlen.", lenient=True),
    flags("is_causal"),
    *excused(lambda call: not call.wants(3), one_of("qk_matmul_output_mode", 0, 1, 2, 3)),
    Rule(
        "softmax_precision-known",
        lambda call: call.attr("softmax_precision", 1) in (1, 10, 11, 16),
        "softmax_precision is float, float16, double or bfloat16.",
        lenient=True,
    ),
    Rule(
        "window-sizes",
        lambda call: min(call.attr("left_window_size", -1), call.attr("right_window_size", -1)) >= -1,
        "A window size is -1 or non-negative.",
    ),
    Assumption(
        "scale-ordinary",
        lambda call: 0 <= call.attr("scale", 1) <= TAME_LIMIT,
        "Q and K are scaled by the root of scale, which a negative one lacks and a huge one makes overflow.",
    ),
    ordinary("softcap", high=1e4),
]
declare("Attention", attention_calls, _RULES, attention, extremes=True)
