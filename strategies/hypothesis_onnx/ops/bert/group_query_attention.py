"""GroupQueryAttention."""

from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT8, INT32, INT64, UINT8, Array
from hypothesis_onnx.generation.workloads import HEAD_SIZES
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.bert import _quantized_cache as quantization
from hypothesis_onnx.ops.bert._grouped_heads import (
    PAST_KEY,
    draw_operands,
    draw_rotary,
    extended,
    operand_rules,
    operands,
    past_shape,
)
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    Inexact,
    activations,
    attend,
    attention_bias_shape,
    custom_scale,
    draw_attention_bias,
    draw_length,
    draw_past,
    draw_scale,
    has,
    number,
    ordinary,
    within,
)
from hypothesis_onnx.results import Close, affordable, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    flags,
    has_shape,
    one_of,
)

_LAST_POSITIONS, _TOTAL, _COS, _SIN, _POSITIONS, _BIAS, _SINK = range(5, 12)
_QUERY_NORM, _KEY_NORM, _QUERY_COUNTS = range(14, 17)


class _Step(NamedTuple):
    """The lengths of one call."""

    length: int
    total: int
    capacity: int | None  # of the past cache, if there is one
    totals: list[int]
    counts: list[int] | None = None
    window: int | None = None


def _draw_step(draw: Draw, form: str, batch: int) -> _Step:
    length = 1 if form == "token" else draw_length(draw)
    if form == "prompt":
        totals = [length, *draw.integers(batch - 1, 1, length)]
        return _Step(length, length, draw.choice((None, 0, length, length + 2)), draw.permutation(totals))
    past = draw_past(draw, draw.choice((130, 260, 600)) if draw.chance(0.02) else draw_length(draw))
    total, pasts = past + length, draw.permutation([past, *draw.integers(batch - 1, 0, past)])
    counts = None
    if form == "padded" or (form == "sliding" and length > 1 and batch > 1):
        counts = [draw.integer(0 if each else 1, length) for each in pasts]
    totals = [each + count for each, count in zip(pasts, counts or [length] * batch)]
    if form == "sliding":
        window = draw.integer(1, max(total // 2, 4) if draw.room else 4)
        return _Step(length, total, window + draw.integer(0, 3), totals, counts, window)
    return _Step(length, total, draw.choice((total, total + 3, total if form == "shared" else past)), totals, counts)


def group_query_calls(draw: Draw) -> Call:
    form = draw.choice(("prompt", "token", "prompt", "token", "chunk", "padded", "sliding", "shared"))
    if form in ("padded", "sliding", "shared") and len(draw.schema.inputs) <= _QUERY_COUNTS:
        form = "token"
    batch = 1 if form in ("chunk", "shared") else draw.integer(1, 3)
    step = _draw_step(draw, form, batch)
    bits = draw.choice((0, 0, 0, 8, 4)) if draw.has("kv_cache_bit_width") and step.capacity is not None else 0
    size = draw.choice((32, 64) if bits and form == "sliding" else (8, 16, 16, 8, 32, 24, 16, 16, 48, 64))
    if draw.chance(0.02):
        size = draw.choice((4, 12, 8, 24))
    elif draw.room:
        size = draw.choice(HEAD_SIZES)
    inputs, attrs = draw_operands(draw, batch, step.length, size)
    if form == "shared" and inputs[1] is not None:
        inputs[1:] = inputs[1][:, :0], inputs[2][:, :0]
    cache = (batch, attrs["kv_num_heads"], step.capacity or 0, size // 2 if bits == 4 else size)
    for _ in range(2):
        past = draw.tensor(INT8 if bits == 8 else UINT8, cache) if bits else activations(draw, 0, cache)
        inputs.append(None if step.capacity is None else past)
    angles, rotary = draw_rotary(draw, step.total, size)
    positions = None
    if rotary and draw.chance(0.3):
        positions = draw.tensor(INT64, (batch, step.length), between=(0, 0 if form == "prompt" else step.total - 1))
    scales, quantized = quantization.draw_scales(draw, bits, attrs["kv_num_heads"], size)
    causal = step.counts or step.window or not draw.has("causal") or not draw.chance(0.15)
    windows = (1, 2, 3, max(step.total // 2, 1) if draw.room else 8, -1)
    shown = draw.choice((1, 2)) if draw.has("qk_output") and not step.window and draw.chance(0.2) else None
    return draw.call(
        *inputs,
        draw.array([each - 1 for each in step.totals], INT32),
        draw.array(draw.choice((step.total, [step.total])), INT32),
        *angles,
        positions,
        draw_attention_bias(draw, (batch, attrs["num_heads"], step.length, step.total), 0.25),
        draw.maybe(activations(draw, 0, (attrs["num_heads"],)), 0.15),
        *scales,
        None,
        None,
        None if step.counts is None else draw.array(step.counts, INT32),
        outputs=4 if shown else 3,
        causal=None if causal else 0,
        local_window_size=step.window or (draw.maybe(draw.choice(windows), 0.35) if causal else None),
        sliding_window_cache=1 if step.window else None,
        qk_output=shown,
        scale=draw_scale(draw),
        softcap=draw.choice((None, None, None, 1.0, 30.0)),
        smooth_softmax=draw.maybe(1, 0.15),
        **attrs,
        **rotary,
        **quantized,
    )


def _totals(call: Call) -> Array:
    return np.add(call[_LAST_POSITIONS], 1, dtype=INT64)


def _pasts(call: Call) -> Array:
    """How many tokens each batch entry had before this call."""
    if has(call, _QUERY_COUNTS):
        return _totals(call) - call[_QUERY_COUNTS]
    return np.asarray(_totals(call) - call[0].shape[1]).clip(0)


def _is_prompt(call: Call) -> bool:
    return not has(call, _QUERY_COUNTS) and number(call, _TOTAL) == call[0].shape[1]


def _shares_keys(call: Call) -> bool:
    """Empty keys and values mean that the cache holds this step's tokens already."""
    return has(call, 1) and not call[1].size


def _capacity(call: Call) -> int:
    return call[PAST_KEY].shape[2] if has(call, PAST_KEY) else 0


def _evicted(call: Call, tokens: Array) -> Array:
    """How many of its first `tokens` a cache no longer holds."""
    if not call.attr("sliding_window_cache"):
        return np.zeros_like(tokens)
    stride = _capacity(call) - call.attr("local_window_size") + 1
    return np.maximum(-((_capacity(call) - tokens) // stride), 0) * stride  # type: ignore[no-any-return]


def _rotary_positions(call: Call) -> Array:
    steps = np.arange(call[0].shape[1])
    if not has(call, _POSITIONS):
        return _pasts(call)[:, None] + steps
    return call[_POSITIONS][:1, :1] + steps if _is_prompt(call) else call[_POSITIONS]


def _visible(call: Call, keys: Array, positions: Array) -> Array:
    """Which of the `keys` each query sees; both are absolute positions."""
    visible = keys < _totals(call).reshape(-1, 1, 1, 1)
    if call.attr("causal", 1):
        visible = visible & (keys <= positions)
    window = call.attr("local_window_size")
    return visible & (positions - keys < window) if window > 0 else visible


def _present(call: Call, rows: Inexact, dropped: Array) -> Close:
    """The cache after this call. `rows` starts at absolute position `dropped`."""
    totals = _totals(call)
    evicted = _evicted(call, totals)
    row = np.arange(_capacity(call) if call.attr("sliding_window_cache") else rows.value.shape[2])
    unused = (row >= (totals - evicted)[:, None])[:, None, :, None]
    if call.attr("sliding_window_cache"):
        kept = np.minimum(row + (evicted - dropped)[:, None], rows.value.shape[2] - 1)
        rows = rows.rearranged(np.take_along_axis, kept[:, None, :, None], 2)
    return quantization.stored(call, rows, unused) if quantization.bits(call) else rows.close(call[0].dtype, unused)


def group_query_attention(call: Call) -> Any:
    dtype, (batch, length, _), total = call[0].dtype, call[0].shape, number(call, _TOTAL)
    width = _capacity(call) + length if call.attr("sliding_window_cache") else max(total, _capacity(call))
    affordable(call[0].size * max(width, total) // 16)
    totals, pasts = _totals(call), _pasts(call)
    dropped = _evicted(call, pasts)
    query, *fresh = operands(call, _COS, _rotary_positions(call))
    starts = totals if _shares_keys(call) else pasts - dropped
    caches, seen = [], []
    for which, new in enumerate(fresh):
        past = call[PAST_KEY + which] if has(call, PAST_KEY) else new.value[:, :, :0]
        if quantization.bits(call):
            past, new = quantization.levels(call, past), quantization.quantized(call, which, new)
        caches.append(extended(past, new, starts, totals - dropped, width))
        seen.append(quantization.dequantized(call, which, caches[-1]) if quantization.bits(call) else caches[-1])
    keys = (dropped[:, None] + np.arange(width))[:, None, None, :]
    positions = (pasts[:, None] + np.arange(length))[:, None, :, None]
    visible = _visible(call, keys, positions)
    bias: Any = 0.0
    if has(call, _BIAS):
        bias = np.take_along_axis(wide(call[_BIAS]), np.minimum(keys, total - 1), 3)
    smooth = 0.0 if call.attr("smooth_softmax") == 1 else None
    stages = attend(
        query,
        *seen,
        dtype=dtype,
        scale=custom_scale(call),
        bias=bias,
        allowed=visible,
        softcap=call.attr("softcap", 0.0),
        sink=wide(call[_SINK]).reshape(-1, 1, 1) if has(call, _SINK) else smooth,
    )
    unsettled = positions >= totals.reshape(batch, 1, 1, 1)
    if "sliding_window_cache" not in call.schema.attributes and call.attr("local_window_size") > 0:
        # Older releases do not say whether the window includes the query's own token, and differ on it.
        unsettled = unsettled | (positions >= call.attr("local_window_size"))
    outputs = [stages.result(dtype, unsettled), *[_present(call, each, dropped) for each in caches]]
    if call.wants(3):
        before = call.attr("qk_output") == 1
        unknown = unsettled | stages.overflowed | (~visible if before else keys >= totals.reshape(batch, 1, 1, 1))
        shown = (stages.scores if before else stages.weights).rearranged(lambda each: each[..., :total])
        outputs.append(shown.close(dtype, unknown[..., :total]))
    return tuple(outputs)


def _chunk_fits(call: Call) -> bool:
    length, total = call[0].shape[1], number(call, _TOTAL)
    room = call.attr("sliding_window_cache") or _pasts(call).max() + length <= max(total, _capacity(call))
    counted = within(call[_QUERY_COUNTS], 0, np.minimum(_totals(call), length))
    return bool(counted and room and _totals(call).max() <= total)


def _step_described(call: Call) -> bool:
    (batch, length, _), total, capacity = call[0].shape, number(call, _TOTAL), _capacity(call)
    if _shares_keys(call) and (total > capacity or call.attr("sliding_window_cache") or has(call, _QUERY_COUNTS)):
        return False
    if has(call, _QUERY_COUNTS):
        return bool(total >= length)
    sized = call.attr("sliding_window_cache") or total <= capacity or total == capacity + length
    whole = _is_prompt(call) or (_totals(call).min() >= length and 1 in (batch, length))
    return bool(sized and whole)


def _positions_known(call: Call) -> bool:
    real = np.arange(call[0].shape[1]) < (_totals(call) - _pasts(call))[:, None]
    return within(_rotary_positions(call) * real, 0, len(call[_COS]) - 1)


_CACHE_RULES = [
    *quantization.RULES,
    has_shape(
        PAST_KEY,
        lambda call: past_shape(2 if quantization.bits(call) == 4 else 1, call),
        name="past_key",
        described="(batch_size, kv_num_heads, length, head_size), with half the last for 4 bits",
    ),
    flags("sliding_window_cache"),
    Assumption(
        "smooth_softmax-known",
        lambda call: call.attr("smooth_softmax", 0) in (-1, 0, 1),
        "The spec gives a meaning only to 0, 1 and the default for smooth_softmax.",
        readings=lambda call: [{**call.attrs, "smooth_softmax": each} for each in (0, 1)],
    ),
    one_of("causal", 0, 1),
    Assumption(
        "window-positive",
        lambda call: (window := call.attr("local_window_size")) == -1 or window > 0,
        "local_window_size is a length, or -1.",
    ),
    Rule(
        "window-causal",
        lambda call: call.attr("causal", 1) or call.attr("local_window_size") == -1,
        "local_window_size must be -1 when causal is 0.",
    ),
    Rule(
        "sliding-capacity",
        lambda call: not call.attr("sliding_window_cache") or 0 < call.attr("local_window_size") <= _capacity(call),
        "sliding_window_cache needs a positive local_window_size and a cache that holds it.",
    ),
    Assumption(
        "sliding-without-qk",
        lambda call: not (call.attr("sliding_window_cache") and call.attr("qk_output")),
        "The spec does not say which columns output_qk has beside a windowed cache.",
    ),
]
_LENGTH_RULES = [
    *excused(
        lambda call: call[_LAST_POSITIONS].size == len(call[0]),
        has_shape(_LAST_POSITIONS, lambda call: call[0].shape[:1], name="seqlens_k", described="(batch_size)"),
    ),
    has_shape(_QUERY_COUNTS, lambda call: call[0].shape[:1], name="query_seqlens", described="(batch_size)"),
    Rule(
        "seqlens_k-range",
        lambda call: (
            _totals(call).min() > 0
            and (call.attr("sliding_window_cache") or _totals(call).max() <= max(number(call, _TOTAL), _capacity(call)))
        ),
        "seqlens_k is the position of the last token, which lies in the cache.",
    ),
    Rule(
        "query_seqlens-contract",
        lambda call: (
            not has(call, _QUERY_COUNTS) or (has(call, PAST_KEY) and call.attr("causal") and _chunk_fits(call))
        ),
        "query_seqlens needs causal attention, a past cache with room for the chunk, and counts within the chunk.",
    ),
    Rule(
        "total-covers-step",
        lambda call: _totals(call).max() <= number(call, _TOTAL),
        "total_sequence_length is the largest total length in the batch, or a bound on it.",
        lenient=True,
    ),
    Assumption(
        "step-described", _step_described, "A call is a prompt, a token, or a chunk, on a full or growing cache."
    ),
    Rule(
        "past-held",
        lambda call: call.attr("sliding_window_cache") or _pasts(call).max() <= _capacity(call),
        "past_key holds the tokens that come before this step.",
    ),
]

declare(
    "com.microsoft::GroupQueryAttention",
    group_query_calls,
    [
        *operand_rules(_TOTAL, _COS),
        *_CACHE_RULES,
        *_LENGTH_RULES,
        Assumption(
            "position_ids-used",
            lambda call: not has(call, _POSITIONS) or has(call, _COS),
            "position_ids is described only for do_rotary.",
        ),
        *excused(
            lambda call: call[_POSITIONS].shape[1:] > call[0].shape[1:2],
            has_shape(_POSITIONS, lambda call: call[0].shape[:2], name="position_ids", described="(batch, sequence)"),
        ),
        Rule(
            "positions-range",
            lambda call: not has(call, _POSITIONS) or _positions_known(call),
            "Each position is a row of the rotary caches.",
        ),
        Refusable(
            "unused-positions",
            lambda call: not has(call, _POSITIONS) or within(call[_POSITIONS], 0, len(call[_COS]) - 1),
            "Nothing says whether a position that no token uses must be a row of the rotary caches.",
        ),
        attention_bias_shape(
            _BIAS, lambda call: (len(call[0]), call.attrs["num_heads"], call[0].shape[1], number(call, _TOTAL))
        ),
        has_shape(_SINK, lambda call: (call.attrs["num_heads"],), name="head_sink", described="(num_heads)"),
        Rule(
            "norm-weights-absent",
            lambda call: not (has(call, _QUERY_NORM) or has(call, _KEY_NORM)),
            "Providers other than CUDA and WebGPU must reject q_norm_weight and k_norm_weight.",
        ),
        one_of("qk_output", 0, 1, 2),
        Assumption(
            "outputs-described",
            lambda call: call.wants(1) == call.wants(2) and call.wants(3) == bool(call.attr("qk_output")),
            "The spec describes the present outputs as a pair, and output_qk only together with qk_output.",
        ),
        Rule(
            "epsilons-positive",
            lambda call: all(0 < call.attrs.get(f"{each}_norm_epsilon", 1) < np.inf for each in "qk"),
            "q_norm_epsilon and k_norm_epsilon are finite and positive.",
            lenient=True,
        ),
        Refusable(
            "qk_norm_epsilon-positive",
            lambda call: 0 < call.attrs.get("qk_norm_epsilon", 1) < np.inf,
            "qk_norm_epsilon has no use without the weights of the normalisation.",
        ),
        ordinary("softcap", high=1e4),
    ],
    group_query_attention,
    nonfinite=Confined(0, 1, 2, PAST_KEY, PAST_KEY + 1, _BIAS, _SINK),
    deterministic=False,  # padding rows and unused cache rows are documented to hold anything
)
