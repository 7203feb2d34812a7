"""The references of mixtures of experts, against PyTorch, one token and expert at a time."""

import math

import pytest
from with_torch import check, fields, functional, tensors, torch

FLOAT4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
ACTIVATIONS = {
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "identity": lambda x: x,
}


def activated(call, first, third):
    name, fusion = call.attr("activation_type"), call.attr("swiglu_fusion")
    if name in ACTIVATIONS:
        return ACTIVATIONS[name](first)
    gate, up = (first, third) if not fusion else first.unflatten(0, (-1, 2)).T if fusion == 1 else first.chunk(2)
    if name == "geglu":
        return ACTIVATIONS["gelu"](gate) * up
    limit, alpha = call.attr("swiglu_limit", math.inf), call.attr("activation_alpha")
    if call.attr("swiglu_limit_after_activation"):
        gate = (functional.silu(alpha * gate) / alpha).clamp(max=limit)
    else:
        gate = functional.silu(alpha * gate.clamp(max=limit)) / alpha
    return gate * (up.clamp(-limit, limit) + call.attr("activation_beta"))


def mixed(call, layers, weights=None):
    """`layers` has the weights and bias of FC1, FC2 and FC3."""
    x, logits = tensors(call, 2)
    tokens = x.flatten(0, -2)
    output = torch.zeros_like(tokens)

    def through(layer, expert, values):
        matrix, bias = layers[layer]
        if matrix is None:
            return None
        return functional.linear(values, matrix[expert], None if bias is None else bias[expert])

    for row, token in enumerate(tokens):
        experts = logits[row].topk(call.attr("k")).indices
        shares = (logits[row].softmax(0) if weights is None else weights[row])[experts]
        if call.attr("normalize_routing_weights"):
            shares = shares / shares.sum()
        for expert, share in zip(experts, shares):
            inner = activated(call, through(0, expert, token), through(2, expert, token))
            output[row] += share * through(1, expert, inner)
    return (output.reshape(x.shape),)


def moe(call):
    inputs = tensors(call, 8)
    return mixed(call, [inputs[at : at + 2] for at in (2, 4, 6)])


def quantized_moe(call):
    inputs, block, layers = tensors(call, 17), call.attr("block_size"), []
    for layer in range(3):
        packed, scales, bias = inputs[2 + 3 * layer : 5 + 3 * layer]
        if packed is None:
            layers.append((None, None))
            continue
        bits = call.attr(f"fc{layer + 1}_expert_weight_bits", call.attr("expert_weight_bits"))
        codes, zeros = fields(packed, bits), inputs[11 + layer]
        zeros = torch.full(scales.shape, 2 ** (bits - 1)) if zeros is None else fields(zeros, bits)
        zeros = zeros[..., : scales.shape[-1]]
        if call.attr("quant_type") != "int":
            codes = torch.tensor(FLOAT4_MAGNITUDES)[codes % 8] * (1 - 2 * (codes // 8))
            scales, zeros = scales * inputs[15 + layer][:, None, None], zeros * 0
        blocks = codes.unflatten(2, (-1, block)) if block else codes
        layers.append((((blocks - zeros[..., None]).double() * scales[..., None]).flatten(2), bias))
    return mixed(call, layers, inputs[14])


def group_router(call):
    logits, bias, projection = tensors(call, 3)
    weights = (logits if projection is None else functional.linear(logits, projection)).flatten(0, -2).sigmoid()
    scores = weights + bias
    if not call.wants(0):
        return None, scores, weights
    groups = scores.unflatten(1, (call.attr("n_group"), -1))
    strengths = groups.topk(min(call.attr("group_topk"), groups.shape[2])).values.sum(2)
    kept = torch.zeros(strengths.shape, dtype=torch.bool).scatter(1, strengths.topk(call.attr("topk_group"))[1], True)
    chosen = groups.masked_fill(~kept[..., None], -math.inf).flatten(1).topk(call.attr("top_k")).indices
    logs = weights.clamp(min=1e-20).log().gather(1, chosen)
    return (torch.full_like(scores, call.attr("router_sentinel")).scatter(1, chosen, logs),)


IN_TORCH = {
    "com.microsoft::MoE": moe,
    "com.microsoft::QMoE": quantized_moe,
    "com.microsoft::MoEGroupRouter": group_router,
}


@pytest.mark.parametrize("operator", IN_TORCH)
def test_the_reference_agrees_with_pytorch(operator, record_property):
    check(operator, IN_TORCH[operator], record_property)
