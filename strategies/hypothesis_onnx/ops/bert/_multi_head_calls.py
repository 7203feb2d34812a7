"""Strategies for MultiHeadAttention and DecoderMaskedMultiHeadAttention."""

from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import INT32, Array
from hypothesis_onnx.ops.bert._key_masks import draw_filter_value, draw_key_mask
from hypothesis_onnx.ops.bert._scaled_dot_product import (
    activations,
    draw_attention_bias,
    draw_head_size,
    draw_heads,
    draw_length,
    draw_past,
    draw_scale,
)


class Inputs(NamedTuple):
    """Where an operator takes the inputs that follow query, key and value."""

    bias: int
    mask: int
    attention_bias: int
    past_key: int
    past_value: int
    past_length: int
    indirection: int


MULTI_HEAD, DECODER = Inputs(3, 4, 5, 6, 7, 8, 9), Inputs(10, 3, 4, 5, 6, 7, 9)
BEAM_WIDTH = 8
# No input fixes the type of qk.
_OUTPUT_TYPES = (None, None, None, "tensor(float)")


def _draw_bias(draw: Draw, hidden: int, value_hidden: int, *, cross: bool) -> Array | None:
    bias = draw.maybe(activations(draw, 0, (2 * hidden + value_hidden,)))
    return bias * (np.arange(len(bias)) < hidden) if cross and bias is not None else bias


def _draw_step(draw: Draw, at: Inputs, *, cross: bool, beams: int) -> tuple[list[Any], int]:
    """The inputs of one decoding step, and the number of heads. With no `beams`, there is no indirection."""
    groups, heads, size = draw.integer(1, 2), draw_heads(draw, draw.integer(1, 3)), draw_head_size(draw)
    batch = groups * max(beams, 1)
    past = draw_past(draw, draw_length(draw)) - (at is DECODER)
    token, cache = (batch, 1, heads * size), (batch, heads, past + draw.integer(1, 3), size)
    total = cache[2] if cross else past + 1
    inputs: list[Any] = [activations(draw, 0, cache if cross and index else token) for index in range(3)] + [None] * 8
    inputs[at.bias] = _draw_bias(draw, token[2], token[2], cross=cross)
    inputs[at.mask] = draw.maybe(draw.tensor(INT32, (batch, total), between=(0, 1)))
    scores = (1 if beams > 1 else batch, heads, 1, total)
    inputs[at.attention_bias] = draw_attention_bias(draw, scores, 0.03 if cross else 0.4)
    if not cross:
        inputs[at.past_key], inputs[at.past_value] = activations(draw, 0, cache), activations(draw, 0, cache)
        inputs[at.past_length] = draw.array([past], INT32)
    if beams:
        inputs[at.indirection] = draw.tensor(INT32, (groups, beams, cache[2]), between=(0, beams - 1))
    return inputs, heads


def decoder_calls(draw: Draw) -> Call:
    cross = not draw.chance(0.75)
    beams = 0 if cross else draw.choice((0, 1, 2, 3, 0))
    inputs, heads = _draw_step(draw, DECODER, cross=cross, beams=beams)
    inputs[BEAM_WIDTH] = draw.array([beams], INT32) if beams else None
    if not cross and draw.chance(0.01):
        inputs[:3] = np.concatenate(inputs[:3], axis=2), None, None
    shared = not cross and (beams or not draw.chance(0.03))
    if not (cross or shared):
        past, inputs[DECODER.past_length] = inputs[DECODER.past_length].item(), None
        for index in (DECODER.past_key, DECODER.past_value):
            inputs[index] = inputs[index][:, :, :past].copy()
    scores = draw.chance(0.3)
    return draw.call(
        *inputs,
        outputs=(True, not cross, not cross, True) if scores else 1 if cross else 3,
        num_heads=heads,
        past_present_share_buffer=1 if shared else None,
        output_types=_OUTPUT_TYPES,
        output_qk=1 if scores else None,
        scale=draw_scale(draw),
        mask_filter_value=draw_filter_value(draw),
    )


def multi_head_calls(draw: Draw) -> Call:
    attrs: dict[str, Any] = {
        "scale": draw_scale(draw),
        "mask_filter_value": draw_filter_value(draw),
        "output_types": _OUTPUT_TYPES,
    }
    form = draw.choice(("plain", "masked", "masked", "cached", "cached", "cross", "beams"))
    if form == "beams":
        inputs, heads = _draw_step(draw, MULTI_HEAD, cross=False, beams=0 if draw.chance(0.05) else draw.integer(1, 3))
        return draw.call(*inputs, outputs=draw.choice((3, 4)), num_heads=heads, **attrs)
    batch, heads = draw.integer(1, 3), draw_heads(draw, draw.integer(1, 3))
    queries, size = draw_length(draw), draw_head_size(draw)
    keys = draw_past(draw, draw_length(draw)) if draw.chance(0.4) else queries
    if form == "plain" and draw.chance(0.08):  # more keys than the blocked kernel fits in a level-2 cache of 2 MB
        batch, heads, keys, size = 1, 1, 520, 130
    value_size = draw_head_size(draw) if form in ("plain", "masked") and draw.chance(0.3) else size
    past = draw_past(draw, draw.integer(0, 4)) if form == "cached" else 0
    scores = (batch, heads, queries, past + keys)
    operands = [activations(draw, 0, (batch, queries, heads * size))] + [
        activations(draw, 0, (batch, heads, keys, each) if form == "cross" else (batch, keys, heads * each))
        for each in (size, value_size)
    ]
    bias = _draw_bias(draw, heads * size, heads * value_size, cross=form == "cross")
    if form == "plain" and value_size == size and draw.chance(0.05):
        at = 0 if keys == queries and draw.chance() else 1
        packed = np.stack([each.reshape(batch, keys, heads, size) for each in operands[at:]], axis=3)
        return draw.call(*operands[:at], packed, *[None] * (2 - at), bias, num_heads=heads, **attrs)
    if form == "plain":  # the only form that takes the blocked kernel
        return draw.call(*operands, bias, num_heads=heads, **attrs)
    present = form == "cached" or (form == "masked" and draw.chance(0.3))
    return draw.call(
        *operands,
        bias,
        draw_key_mask(draw, scores, starts=False),
        draw_attention_bias(draw, scores, 0.4),
        *[activations(draw, 0, (batch, heads, past, size)) for _ in range(2 if form == "cached" else 0)],
        outputs=(True, present, present, True) if draw.chance(0.25) else 3 if present else 1,
        num_heads=heads,
        unidirectional=draw.choice((None, 1, 0)) if keys == queries else None,
        **attrs,
    )
