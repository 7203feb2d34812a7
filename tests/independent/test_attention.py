"""The references of attention and rotary embeddings, against PyTorch."""

import math
from itertools import pairwise

import pytest
from with_torch import check, fields, functional, plus, tensors, torch


def by_head(x, heads):
    return x if x.ndim == 4 else x.unflatten(2, (heads, -1)).transpose(1, 2)


def side_by_side(x):
    return x.transpose(1, 2).flatten(2)


def hiding(visible, filler=-math.inf):
    return torch.zeros(visible.shape, dtype=torch.float64).masked_fill(~visible, filler)


def attend(query, key, value, bias, scale, softcap=0.0, sink=None):
    """PyTorch's own attention. A soft cap goes into the bias, and a sink is one more key, with a value of zero."""
    bias = bias + torch.zeros(*query.shape[:3], key.shape[2], dtype=torch.float64)
    if softcap:
        keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
        scores = query @ keys.mT * (query.shape[3] ** -0.5 if scale is None else scale)
        bias = bias + softcap * torch.tanh(scores / softcap) - scores
    if sink is not None:
        bias = torch.cat((bias, sink.reshape(-1, 1, 1).expand(*bias.shape[:3], 1)), 3)
        key, value = functional.pad(key, (0, 0, 0, 1)), functional.pad(value, (0, 0, 0, 1))
    return functional.scaled_dot_product_attention(query, key, value, bias, scale=scale, enable_gqa=True)


def standard_attention(call):
    query, key, value, mask, past_key, past_value, unpadded = tensors(call, 7)
    query = by_head(query, call.attr("q_num_heads"))
    key, value = by_head(key, call.attr("kv_num_heads")), by_head(value, call.attr("kv_num_heads"))
    if past_key is not None:
        key, value = torch.cat((past_key, key), 2), torch.cat((past_value, value), 2)
    queries, keys, visible = query.shape[2], key.shape[2], []
    for entry in range(len(query)):
        offset = (0 if past_key is None else past_key.shape[2]) if unpadded is None else int(unpadded[entry]) - queries
        band = torch.ones(queries, keys, dtype=torch.bool)
        band[:, keys if unpadded is None else int(unpadded[entry]) :] = False
        if call.attr("is_causal"):
            band = band.tril(offset)
        if call.attr("right_window_size", -1) >= 0:
            band = band.tril(offset + call.attr("right_window_size"))
        if call.attr("left_window_size", -1) >= 0:
            band = band.triu(offset - call.attr("left_window_size"))
        visible.append(band)
    bias = hiding(torch.stack(visible)[:, None])
    if mask is not None:
        mask = hiding(mask) if mask.dtype == torch.bool else mask
        bias = bias + functional.pad(mask, (0, keys - mask.shape[-1]), value=-math.inf)
    y = attend(query, key, value, bias, call.attr("scale"), call.attr("softcap"))
    return side_by_side(y) if call[0].ndim == 3 else y, key, value


def masked_attention(call, query, key, value, mask, bias):
    """Attention with the masks of the BERT family."""
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    total = torch.zeros(batch, 1, queries, keys, dtype=torch.float64)
    if mask is not None and mask.ndim == 1:
        ends, starts = mask[:batch].tolist(), mask[batch:].tolist() or [0] * batch
        mask = torch.tensor([[start <= at < end for at in range(keys)] for start, end in zip(starts, ends)])
    if mask is not None:
        total = total + hiding(mask.reshape(batch, 1, -1, keys) > 0, call.attr("mask_filter_value", -10000.0))
    if call.attr("unidirectional"):
        total = total + hiding(torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries))
    return side_by_side(attend(query, key, value, plus(total, bias), call.attr("scale")))


def projected(call, x, weights, shift, mask, past, bias=None):
    merged = functional.linear(x, weights.T, shift)
    parts = merged.split(call.attr("qkv_hidden_sizes") or merged.shape[2] // 3, 2)
    query, key, value = (by_head(each, call.attr("num_heads")) for each in parts)
    if past is not None:
        key, value = torch.cat((past[0], key), 2), torch.cat((past[1], value), 2)
    return masked_attention(call, query, key, value, mask, bias), torch.stack((key, value)) if call.wants(1) else None


def quantized_attention(call):
    x, weights, shift, x_scale, weight_scale, mask, x_zero, weight_zero, past = tensors(call, 9)
    x = (x - (0 if x_zero is None else x_zero)).double() * x_scale
    weights = (weights - (0 if weight_zero is None else weight_zero)).double() * weight_scale
    return projected(call, x, weights, shift, mask, past)


def multi_head(call, query, key, value, shift, mask, bias, past_key, past_value, past_length, beams):
    heads = call.attr("num_heads")
    if query.ndim == 5:
        query, key, value = (each.flatten(2) for each in query.unbind(3))
    elif key is None:
        query, key, value = query.chunk(3, 2)
    elif key.ndim == 5:
        key, value = (each.flatten(2) for each in key.unbind(3))
    shifts = [None] * 3 if shift is None else shift.tensor_split((query.shape[2], 2 * query.shape[2]))
    query, key, value = (
        by_head(plus(each, part), heads) if each.ndim == 3 else each for each, part in zip((query, key, value), shifts)
    )

    def after(past, new):
        past = past[:, :, : None if past_length is None else int(past_length)]
        if beams is not None:
            width, read = beams.shape[1], past.clone()
            for entry, sources in enumerate(beams.flatten(0, 1)):
                for at in range(past.shape[2]):
                    read[entry, :, at] = past[entry - entry % width + sources[at], :, at]
            past = read
        return torch.cat((past, new), 2)

    if past_key is not None:
        key, value = after(past_key, key), after(past_value, value)
    output = masked_attention(call, query, key, value, mask, bias)
    return (output, key, value) if past_length is None else (output,)


def decoder_masked(call):
    query, key, value, mask, bias, past_key, past_value, past_length, _, beams, shift = tensors(call, 11)
    return multi_head(call, query, key, value, shift, mask, bias, past_key, past_value, past_length, beams)


def turned(x, cos, sin, interleaved):
    """`x` is (batch, heads, length, size), and the angles (batch, length, pairs)."""
    part, rest = x.tensor_split([2 * cos.shape[-1]], 3)
    if interleaved:
        partners = torch.stack((-part[..., 1::2], part[..., ::2]), 4).flatten(3)
        cos, sin = cos.repeat_interleave(2, 2), sin.repeat_interleave(2, 2)
    else:
        first, second = part.chunk(2, 3)
        partners, cos, sin = torch.cat((-second, first), 3), cos.repeat(1, 1, 2), sin.repeat(1, 1, 2)
    return torch.cat((part * cos[:, None] + partners * sin[:, None], rest), 3)


def rotary(call, x, cos, sin):
    heads = call.attr("num_heads") or x.shape[-1] // (2 * cos.shape[-1])
    y = turned(by_head(x, heads), cos, sin, call.attr("interleaved"))
    return (side_by_side(y) if x.ndim == 3 else y,)


def standard_rotary(call):
    x, cos, sin, positions = tensors(call, 4)
    return rotary(call, x, cos, sin) if positions is None else rotary(call, x, cos[positions], sin[positions])


def contrib_rotary(call):
    x, positions, cos, sin = tensors(call, 4)
    if positions.ndim == 1:
        positions = positions + torch.arange(x.shape[-2])[None]
    return rotary(call, x, cos[positions], sin[positions])


def multimodal_rotary(call):
    x, positions, cos, sin = tensors(call, 4)
    sections = call.attr("mrope_section")

    def combined(streams):
        if not call.attr("mrope_layout"):
            return torch.cat([part[at] for at, part in enumerate(streams.split(sections, 3))], 2)
        angles = streams[0].clone()
        for at in (1, 2):
            angles[..., at : 3 * sections[at] : 3] = streams[at, ..., at : 3 * sections[at] : 3]
        return angles

    return rotary(call, x, combined(cos[positions]), combined(sin[positions]))


def grouped_operands(call, query, key, value, cos, sin, positions):
    heads, kv_heads = call.attr("num_heads"), call.attr("kv_num_heads")
    if key is None:
        query, key, value = by_head(query, heads + 2 * kv_heads).split((heads, kv_heads, kv_heads), 1)
    else:
        size = query.shape[2] // heads
        query = by_head(query, heads)
        key, value = (each.unflatten(2, (kv_heads, size)).transpose(1, 2) for each in (key, value))
    if call.attr("do_rotary"):
        rows = positions.clamp(max=len(cos) - 1)
        angles = cos[rows], sin[rows], call.attr("rotary_interleaved")
        query, key = turned(query, *angles), turned(key, *angles) if key.numel() else key
    return query, key, value


def resident(call, tokens):
    """How many of its tokens a cache holds."""
    if not call.attr("sliding_window_cache") or tokens <= (capacity := call[3].shape[2]):
        return tokens
    gap = capacity - call.attr("local_window_size") + 1
    return tokens - gap * math.ceil((tokens - capacity) / gap)


def cached(call, past, new, scale):
    """The values that attention reads from a past and new rows, which a quantised cache rounds."""
    if scale is None:
        return new if past is None else torch.cat((past, new), 2)
    limit = 2 ** (call.attr("kv_cache_bit_width") - 1)
    levels = past if limit == 128 else fields(past, 4) - 8
    return torch.cat((levels.double(), (new / scale).round().clamp(-limit, limit - 1)), 2) * scale


def group_query(call):
    query, key, value, past_key, past_value, last, total, cos, sin, positions, *rest = tensors(call, 17)
    bias, sink, key_scale, value_scale, _, _, counts = rest
    length, totals = query.shape[1], last + 1
    counts = totals.clamp(max=length) if counts is None else counts
    pasts, steps = totals - counts, torch.arange(length)
    if positions is None:
        positions = pasts[:, None] + steps
    elif int(total) == length and call.optional(16) is None:
        positions = positions[:1, :1] + steps
    query, key, value = grouped_operands(call, query, key, value, cos, sin, positions)
    if sink is None and call.attr("smooth_softmax") == 1:
        sink = torch.zeros(1, dtype=torch.float64)
    outputs = []
    for entry, (past, count) in enumerate(zip(pasts.tolist(), counts.tolist())):
        held = resident(call, past) if key.numel() else past + count
        keys, values = (
            cached(call, None if old is None else old[entry, None, :, :held], new[entry, None, :, :count], scale)
            for old, new, scale in ((past_key, key, key_scale), (past_value, value, value_scale))
        )
        first = past + count - keys.shape[2]
        visible = torch.ones(length, keys.shape[2], dtype=torch.bool)
        if call.attr("causal", 1):
            visible = visible.tril(past - first)
        if call.attr("local_window_size") > 0:
            visible = visible.triu(past - first - call.attr("local_window_size") + 1)
        own_bias = None if bias is None else bias[entry % len(bias), ..., first : past + count]
        options = call.attr("scale"), call.attr("softcap"), sink
        outputs.append(attend(query[entry, None], keys, values, plus(hiding(visible), own_bias), *options))
    return (side_by_side(torch.cat(outputs)),)


def sparse(call):
    query, key, value, past_key, past_value, rows, columns, _, totals, cos, sin = tensors(call, 11)
    length, block = query.shape[1], call.attr("sparse_block_size")
    pasts = (totals - length).clamp(min=0)
    query, key, value = grouped_operands(call, query, key, value, cos, sin, pasts[:, None] + torch.arange(length))
    layouts = torch.zeros(len(rows), rows.shape[1] - 1, rows.shape[1] - 1, dtype=torch.bool)
    for layout, edges, indices in zip(layouts, rows, columns):
        for row, start, end in zip(layout, edges, edges[1:]):
            row[indices[start:end]] = True
    masks = layouts.repeat_interleave(block, 1).repeat_interleave(block, 2).tril()
    masks, outputs = masks.repeat(query.shape[1] // len(masks), 1, 1), []
    for entry, past in enumerate(pasts.tolist()):
        keys, values = (
            torch.cat((old[entry, None, :, :past], new[entry, None]), 2)
            for old, new in ((past_key, key), (past_value, value))
        )
        bias = hiding(masks[:, past : past + length, : past + length])
        outputs.append(attend(query[entry, None], keys, values, bias, call.attr("scale")))
    return (side_by_side(torch.cat(outputs)),)


def recurrence(call, state, query, key, value, decay, beta):
    """`state` is (heads, key size, value size), and the others have a row per token. `query` has groups of heads."""
    outputs, states = [torch.zeros(0, *query.shape[1:3], value.shape[2], dtype=torch.float64)], [state]
    for at in range(len(key)):
        if decay is not None:
            state = state * decay[at].exp()[..., None]
        update = value[at]
        if beta is not None:
            update = beta[at][:, None] * (update - torch.einsum("hkv,hk->hv", state, key[at]))
        state = state + torch.einsum("hk,hv->hkv", key[at], update)
        outputs.append(torch.einsum("hgk,hkv->hgv", query[at], state)[None])
        states.append(state)
    return torch.cat(outputs) * (call.attr("scale") or key.shape[2] ** -0.5), states


def linear_attention(call):
    query, key, value, past, decay, beta = tensors(call, 6)
    heads, size, window = (
        call.attr("kv_num_heads"),
        query.shape[2] // call.attr("q_num_heads"),
        call.attr("state_window"),
    )
    query, key = (each.unflatten(2, (-1, size)) for each in (query, key))
    query, key = (each.repeat_interleave(max(heads // each.shape[2], 1), 2) for each in (query, key))
    value, outputs, presents = value.unflatten(2, (heads, -1)), [], []
    for entry in range(len(query)):
        state = torch.zeros(heads, size, value.shape[3], dtype=torch.float64)
        output, states = recurrence(
            call,
            state if past is None else (past[-1] if window else past)[entry],
            query[entry].unflatten(1, (heads, -1)),
            key[entry],
            value[entry],
            None if decay is None else decay[entry].unflatten(1, (heads, -1)),
            None if beta is None else beta[entry],
        )
        outputs.append(output.flatten(1))
        presents.append(torch.stack(([state] * window + states[1:])[-window:]) if window else states[-1])
    return torch.stack(outputs), torch.stack(presents, 1 if window else 0)


def gated_delta_net(call):
    query, key, value, bounds, decay, beta, state, a_log, dt_bias = tensors(call, 9)
    if key is None:
        _, heads, value_size, size = state.shape
        width = (query.shape[-1] - heads * value_size) // 2
        query, key, value = query.split((width, width, heads * value_size), -1)
        query, key = query.unflatten(-1, (-1, size)), key.unflatten(-1, (-1, size))
        value = value.unflatten(-1, (heads, -1))
    shape, heads = value.shape, value.shape[-2]
    query, key = (each.flatten(0, -3).repeat_interleave(heads // each.shape[-2], 1) for each in (query, key))
    value = value.flatten(0, -3)
    if call.attr("qk_l2_norm"):
        query, key = functional.normalize(query, dim=2), functional.normalize(key, dim=2)
    if decay is not None:
        decay = decay.reshape(len(key), heads, -1)
    if call.attr("gate_activation") in ("softplus", "qwen"):
        decay = -a_log.exp()[:, None] * functional.softplus(decay + dt_bias.reshape(heads, -1))
    elif call.attr("gate_activation") != "none":
        decay = call.attr("gate_lower_bound") * (a_log.exp()[:, None] * (decay + dt_bias.reshape(heads, -1))).sigmoid()
    if beta is not None:
        beta = (beta.sigmoid() if call.attr("beta_activation") == "sigmoid" else beta).reshape(-1, heads)
    if bounds is None:
        bounds = range(0, len(key) + 1, len(key) // (shape[0] if state is None else len(state)))
    outputs, finals = [], []
    for request, (start, end) in enumerate(pairwise(bounds)):
        initial = torch.zeros(heads, key.shape[2], shape[-1], dtype=torch.float64)
        own = [None if each is None else each[start:end] for each in (query[:, :, None], key, value, decay, beta)]
        output, states = recurrence(call, initial if state is None else state[request].mT, *own)
        outputs.append(output)
        finals.append(states[-1].mT)
    return torch.cat(outputs).reshape(shape), torch.stack(finals)


IN_TORCH = {
    "Attention": standard_attention,
    "RotaryEmbedding": standard_rotary,
    "com.microsoft::Attention": lambda call: projected(call, *tensors(call, 6)),
    "com.microsoft::QAttention": quantized_attention,
    "com.microsoft::MultiHeadAttention": lambda call: multi_head(call, *tensors(call, 10)),
    "com.microsoft::DecoderMaskedMultiHeadAttention": decoder_masked,
    "com.microsoft::GroupQueryAttention": group_query,
    "com.microsoft::SparseAttention": sparse,
    "com.microsoft::LinearAttention": linear_attention,
    "com.microsoft::GatedDeltaNet": gated_delta_net,
    "com.microsoft::RotaryEmbedding": contrib_rotary,
    "com.microsoft::MRotaryEmbedding": multimodal_rotary,
}


@pytest.mark.parametrize("operator", IN_TORCH)
def test_the_reference_agrees_with_pytorch(operator, record_property):
    check(operator, IN_TORCH[operator], record_property)
