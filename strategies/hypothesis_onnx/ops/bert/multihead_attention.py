"""MultiHeadAttention and DecoderMaskedMultiHeadAttention."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.dtypes import Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops._windows import borrowed
from hypothesis_onnx.ops.bert._key_masks import causal, key_mask_bias, key_mask_rules, oddly_masked
from hypothesis_onnx.ops.bert._multi_head_calls import (
    BEAM_WIDTH,
    DECODER,
    MULTI_HEAD,
    Inputs,
    decoder_calls,
    multi_head_calls,
)
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    Inexact,
    attend,
    attention_bias_shape,
    counts,
    custom_scale,
    has,
    moderate,
    not_empty,
    number,
    single_count,
    split_heads,
    together,
    with_bias,
    within,
)
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    flags,
    has_rank,
    has_shape,
    single_value,
)


def _operands(call: Call) -> list[Array]:
    return call.inputs[:3] if has(call, 1) else np.split(call[0], 3, axis=2)


def _hidden(call: Call) -> int:
    return int(call[0].shape[2] // (1 if has(call, 1) else 3))


def _is_cross(call: Call) -> bool:
    """Whether key and value come already split into heads."""
    return has(call, 1) and call[1].ndim == 4


def _value_hidden(call: Call) -> int:
    return int(call[2].shape[2]) if has(call, 2) and not _is_cross(call) else _hidden(call)


def _operands_agree(call: Call) -> bool:
    if not has(call, 1):
        return True
    (batch, _, hidden), key, value, heads = call[0].shape, call[1].shape, call[2].shape, call.attrs["num_heads"]
    if len(key) == 4:
        return bool(key == value == (batch, heads, key[2], hidden // heads))
    return len(key) == len(value) == 3 and key[::2] == (batch, hidden) and key[:2] == value[:2]


def _past(call: Call, at: Inputs) -> int:
    if not has(call, at.past_key):
        return 0
    return number(call, at.past_length) if has(call, at.past_length) else call[at.past_key].shape[2]


def _scores_shape(call: Call, at: Inputs) -> Shape:
    keys = call[1 if has(call, 1) else 0].shape[-2]
    return len(call[0]), call.attrs["num_heads"], call[0].shape[1], _past(call, at) + keys


def _history(call: Call, at: Inputs, cache: Array) -> Array:
    """The past rows that each batch entry attends to. The CPU kernel keeps keys in the plain layout."""
    past = _past(call, at)
    if not has(call, at.indirection):
        return cache[:, :, :past]
    beams = call[at.indirection]
    entries = beams[..., :past] + np.arange(len(beams))[:, None, None] * beams.shape[1]
    return cache[entries.reshape(len(cache), past), :, np.arange(past)].transpose(0, 2, 1, 3)


def _present(call: Call, at: Inputs, cache: Array | None, new: Inexact) -> Close:
    if cache is None:
        return new.close(call[0].dtype)
    rows = new.after(wide(cache[:, :, : _past(call, at)]))
    if not has(call, at.past_length):
        return rows.close(cache.dtype)
    used, whole = rows.value.shape[2], Inexact.exactly(cache)
    whole.value[:, :, :used], whole.error[:, :, :used] = rows
    return whole.close(cache.dtype, (np.arange(cache.shape[2]) >= used)[:, None])


def multi_head_attention(call: Call, at: Inputs) -> Any:
    dtype, heads, hidden, scores = call[0].dtype, call.attrs["num_heads"], _hidden(call), _scores_shape(call, at)
    shifts: Any = np.split(call[at.bias], (hidden, 2 * hidden)) if has(call, at.bias) else [None] * 3
    if _is_cross(call) and has(call, at.bias) and call[at.bias][hidden:].any():
        raise UnspecifiedError("keys and values that are split into heads may or may not hold their bias already")
    query, key, value = (
        with_bias(operand, shift).rearranged(split_heads, heads) if operand.ndim == 3 else Inexact.exactly(operand)
        for operand, shift in zip(_operands(call), shifts)
    )
    caches = call.optional(at.past_key), call.optional(at.past_value)
    seen = [
        new if cache is None else new.after(wide(_history(call, at, cache))) for cache, new in zip(caches, (key, value))
    ]
    bias = key_mask_bias(call, at.mask, scores) + (wide(call[at.attention_bias]) if has(call, at.attention_bias) else 0)
    allowed = causal(call, scores)
    stages = attend(query, *seen, dtype=dtype, scale=custom_scale(call), bias=bias, allowed=allowed)
    odd = oddly_masked(call, at.mask, scores)
    output = stages.result(dtype, odd)
    if len(call.outputs) == 1:
        return output
    # Nothing says whether the normalised product includes masks and biases.
    product = stages.products.close(dtype, (bias != 0) | odd | np.logical_not(allowed))
    return output, _present(call, at, caches[0], key), _present(call, at, caches[1], value), product


def _operand_rules(at: Inputs) -> list[Rule]:
    return [
        has_rank(0, 3, name="query"),
        together(1, 2, name="key-value"),
        not_empty(0, 1, 2),
        Rule("operands-agree", _operands_agree, "query, key and value agree on batch, lengths and hidden sizes."),
        Rule(
            "heads-divide",
            lambda call: (
                call[0].shape[2] % (call.attrs["num_heads"] * (1 if has(call, 1) else 3)) == 0
                and _value_hidden(call) % call.attrs["num_heads"] == 0
            ),
            "Each hidden size is num_heads times a head size.",
        ),
        has_shape(
            at.bias,
            lambda call: (2 * _hidden(call) + _value_hidden(call),),
            name="bias",
            described="(hidden_size + hidden_size + v_hidden_size)",
        ),
    ]


def _cache_rules(at: Inputs) -> list[Rule]:
    def past_shape(call: Call) -> Shape:
        heads = call.attrs["num_heads"]
        return len(call[0]), heads, call[at.past_key].shape[2], _hidden(call) // heads

    def indirection_fits(call: Call) -> bool:
        shape = call[at.indirection].shape
        return len(shape) == 3 and shape[0] * shape[1] == len(call[0]) and shape[2] == call[at.past_key].shape[2]

    return [
        together(at.past_key, at.past_value, name="past"),
        Assumption(
            "past-for-self-attention",
            lambda call: (
                not _is_cross(call) and _value_hidden(call) == _hidden(call)
                if has(call, at.past_key)
                else not (has(call, at.past_length) or has(call, at.indirection))
            ),
            "The past inputs are described together, for self-attention with one head size.",
        ),
        has_rank(at.past_key, 4, name="past_key"),
        *[
            has_shape(index, past_shape, name=name, described="(batch_size, num_heads, length, head_size)")
            for index, name in ((at.past_key, "past_key"), (at.past_value, "past_value"))
        ],
        *single_count(at.past_length, name="past_sequence_length"),
        Rule(
            "past-within-buffer",
            lambda call: (
                not has(call, at.past_length)
                or (_past(call, at) >= 0 and _scores_shape(call, at)[3] <= call[at.past_key].shape[2])
            ),
            "A shared buffer holds the past tokens and the new ones.",
        ),
        *excused(
            lambda call: not has(call, at.past_length),
            Rule(
                "cache_indirection-shape",
                lambda call: not has(call, at.indirection) or indirection_fits(call),
                "The shape of cache_indirection is (batch_size / beam_width, beam_width, max_sequence_length).",
            ),
        ),
        Refusable(
            "present-with-past",
            lambda call: call.wants(1) == call.wants(2) and (call.wants(1) or not has(call, at.past_key)),
            "Past keys and values are described together with both present outputs.",
        ),
    ]


def _score_rules(at: Inputs) -> list[Rule]:
    def beams_known(call: Call) -> bool:
        return within(call[at.indirection][..., : _past(call, at)], 0, call[at.indirection].shape[1] - 1)

    return [
        Rule(
            "cache_indirection-range",
            lambda call: not has(call, at.indirection) or beams_known(call),
            "cache_indirection names a beam for each past token.",
        ),
        *key_mask_rules(at.mask, partial(_scores_shape, at=at), starts=False),
        attention_bias_shape(at.attention_bias, partial(_scores_shape, at=at)),
        Assumption(
            "bias-shared-by-beams",
            lambda call: (
                not (has(call, at.indirection) and has(call, at.attention_bias))
                or 1 in (call[at.indirection].shape[1], len(call[at.attention_bias]))
            ),
            "Nothing says whether attention_bias has an entry per beam or per batch entry.",
        ),
        flags("unidirectional", "output_qk", "past_present_share_buffer"),
        *moderate("scale"),
    ]


def _packed_at(call: Call) -> int | None:
    """Which operand holds the later ones too, on an axis of their own."""
    return 0 if call[0].ndim == 5 else 1 if has(call, 1) and call[1].ndim == 5 else None


def _packing_fits(call: Call) -> bool:
    at = _packed_at(call)
    if at is None:
        return has(call, 1)
    alone = not any(has(call, later) for later in range(at + 1, 3))
    return alone and call[at].shape[2:4] == (call.attrs["num_heads"], 3 - at)


def _unpacked(call: Call) -> Call:
    at = _packed_at(call)
    if at is None:
        return call
    batch, length, heads, _, size = call[at].shape
    parts = [each.reshape(batch, length, heads * size) for each in np.moveaxis(call[at], 3, 0)]
    return replace(call, inputs=[*call.inputs[:at], *parts, *call.inputs[3:]])


_MULTI_HEAD_RULES = [
    *_operand_rules(MULTI_HEAD),
    *_cache_rules(MULTI_HEAD),
    Assumption(
        "shared-buffer-step",
        lambda call: not has(call, MULTI_HEAD.indirection) or has(call, MULTI_HEAD.past_length),
        "cache_indirection is described only for a shared buffer.",
    ),
    Assumption(
        "cross-without-present",
        lambda call: not (_is_cross(call) and (call.wants(1) or call.wants(2))),
        "The spec does not say what the present state of cross-attention holds.",
    ),
    Assumption(
        "unidirectional-square",
        lambda call: not call.attr("unidirectional") or call[0].shape[1] == call[1].shape[-2],
        "Which keys are previous tokens is defined only when each query brings one key.",
    ),
    *_score_rules(MULTI_HEAD),
]
declare(
    "com.microsoft::MultiHeadAttention",
    multi_head_calls,
    [
        counts("num_heads"),
        Rule("key-given", _packing_fits, "Keys and values are given apart, or packed by head in an operand of rank 5."),
        *borrowed(_MULTI_HEAD_RULES, _unpacked),
    ],
    lambda call: multi_head_attention(_unpacked(call), MULTI_HEAD),
    nonfinite=Confined(),
)


def _is_self_or_cross(call: Call) -> bool:
    shared = bool(call.attr("past_present_share_buffer"))
    if _is_cross(call):
        return not (shared or call.wants(1) or call.wants(2) or has(call, BEAM_WIDTH))
    return has(call, DECODER.past_length) == shared and (shared or not has(call, DECODER.indirection))


def _beams_agree(call: Call) -> bool:
    width = number(call, BEAM_WIDTH)
    return width == call[DECODER.indirection].shape[1] if has(call, DECODER.indirection) else width <= 1


declare(
    "com.microsoft::DecoderMaskedMultiHeadAttention",
    decoder_calls,
    [
        counts("num_heads"),
        *_operand_rules(DECODER),
        Rule(
            "single-token",
            lambda call: call[0].shape[1] == 1 and (not has(call, 1) or _is_cross(call) or call[1].shape[1] == 1),
            "query, and key and value for self-attention, hold one token.",
        ),
        *_cache_rules(DECODER),
        Assumption(
            "self-or-cross",
            _is_self_or_cross,
            "past_sequence_length and beams are described for a shared buffer, and cross-attention without a state.",
        ),
        single_value(BEAM_WIDTH, name="beam_width")[0],
        Assumption(
            "beam_width-given",
            lambda call: number(call, BEAM_WIDTH) > 0 if has(call, BEAM_WIDTH) else not has(call, DECODER.indirection),
            "cache_indirection is described together with a positive beam_width.",
        ),
        Rule(
            "beams-agree",
            lambda call: not has(call, BEAM_WIDTH) or _beams_agree(call),
            "Several beams need a cache_indirection with beam_width entries on its second axis.",
        ),
        Rule("mask-rank", lambda call: not has(call, 3) or call[3].ndim == 2, "mask_index has a flag per key."),
        Assumption(
            "qk-announced",
            lambda call: bool(call.attr("output_qk")) == call.wants(3),
            "output_qk says whether the qk output is there.",
        ),
        *_score_rules(DECODER),
    ],
    partial(multi_head_attention, at=DECODER),
    nonfinite=Confined(),
)
