"""The references of quantised products, against PyTorch: dequantise, multiply, and quantise again."""

import math
import struct

import numpy as np
import pytest
from with_torch import check, fields, functional, plus, tensors, torch


def real(codes, zero, scale=1.0):
    return (codes - (0 if zero is None else zero)).double() * scale


def requantized(values, scale, zero, dtype):
    limits = np.iinfo(dtype)
    return ((values / scale).round() + zero).clamp(limits.min, limits.max)


def matmul_integer(call):
    left, right, left_zero, right_zero = tensors(call, 4)
    return (real(left, left_zero) @ real(right, right_zero),)


def qlinear_matmul(call):
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = tensors(call, 8)
    product = real(left, left_zero, left_scale) @ real(right, right_zero, right_scale)
    return (requantized(product, scale, zero, call[7].dtype),)


def biased(product, bias):
    """A bias of one element adds no axis to the product with a vector."""
    return (plus(product, None if bias is None else bias.squeeze()),)


def integer_to_float(call):
    left, right, left_scale, right_scale, left_zero, right_zero, bias = tensors(call, 7)
    return biased(real(left, left_zero, left_scale) @ real(right, right_zero, right_scale), bias)


def dynamic_matmul(call):
    left, right, scale, zero, bias = tensors(call, 5)
    return biased(left @ real(right, zero, scale), bias)


def qgemm(call):
    left, left_scale, left_zero, right, right_scale, right_zero, addend, scale, zero = tensors(call, 9)
    left, right = left.T if call.attr("transA") else left, right.T if call.attr("transB") else right
    product = real(left, left_zero, left_scale) @ real(right, right_zero, right_scale)
    y = call.attr("alpha") * plus(product, None if addend is None else addend * left_scale * right_scale)
    return (y if scale is None else requantized(y, scale, zero, call[8].dtype),)


def nbits(call):
    left, packed, scales, zeros, groups, bias = tensors(call, 6)
    terms, columns, bits, block = map(call.attr, ("K", "N", "bits", "block_size"))
    if not packed.numel():
        return (plus(left.new_zeros(*left.shape[:-1], columns), bias),)
    scales = scales.reshape(columns, -1)
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if zeros is None else zeros.reshape(columns, -1)
    zeros = zeros if zeros.is_floating_point() else fields(zeros, bits)
    groups = (torch.arange(scales.shape[1]).repeat_interleave(block) if groups is None else groups)[:terms]
    weights = real(fields(packed, bits).flatten(1)[:, :terms], zeros[:, groups], scales[:, groups])
    return (functional.linear(left, weights, bias),)


def normal_float4():
    """Quantiles of the normal distribution, as the QLoRA paper builds them."""
    edge = 1 - (1 / 32 + 1 / 30) / 2
    above, below = (torch.special.ndtri(torch.linspace(edge, 0.5, n, dtype=torch.float64)[:-1]) for n in (9, 8))
    return torch.cat((-below, above.new_zeros(1), above.flip(0))) / above[0]


def bnb4(call):
    left, packed, absmax = tensors(call, 3)
    terms, columns = call.attr("K"), call.attr("N")
    float4 = torch.tensor((0, 0.0625, 8, 12, 4, 6, 2, 3), dtype=torch.float64) / 12
    values = normal_float4() if call.attr("quant_type") else torch.cat((float4, -float4))
    codes = torch.stack((packed // 16, packed % 16), 1).flatten()[: terms * columns]
    weights = (values[codes] * absmax.repeat_interleave(call.attr("block_size"))[: len(codes)]).reshape(columns, terms)
    return (left @ (weights.T if call.attr("transB") else weights),)


def fpq4(call):
    (left,), (terms, columns) = tensors(call, 1), call[2].tolist()
    layout, weights = ("<f16B", "<f17B", "<f32B")[call.attr("blk_quant_type")], []
    for scale, *packed in struct.iter_unpack(layout, call[1].tobytes()):
        zero = packed.pop(0) if len(packed) % 2 else 8
        for run in torch.tensor(packed).split(16):
            weights.append(real(torch.cat((run % 16, run // 16)), zero, scale))
    return (left @ torch.cat(weights).reshape(columns, -1)[:, :terms].T,)


def convolved(call, x, weights):
    rank, mode = x.ndim - 2, call.attr("auto_pad")
    strides, dilations = call.attr("strides", [1] * rank), call.attr("dilations", [1] * rank)
    pads = call.attr("pads", [0] * 2 * rank)
    pairs = list(zip(pads[:rank], pads[rank:]))
    if mode.startswith("SAME"):
        for axis, (extent, stride, dilation) in enumerate(zip(x.shape[2:], strides, dilations)):
            covered = (math.ceil(extent / stride) - 1) * stride + (weights.shape[2 + axis] - 1) * dilation + 1
            total = max(covered - extent, 0)
            pairs[axis] = (total // 2, total - total // 2)[:: 1 if mode == "SAME_UPPER" else -1]
    padded = functional.pad(x, [each for pair in reversed(pairs) for each in pair])
    return torch.convolution(
        padded, weights, None, strides, [0] * rank, dilations, False, [0] * rank, call.attr("group")
    )


def per_map(parameter, rank):
    return None if parameter is None else parameter.reshape(-1, *[1] * (rank - 1))


def conv_integer(call):
    x, weights, x_zero, weight_zero = tensors(call, 4)
    return () if x.ndim > 5 else (convolved(call, real(x, x_zero), real(weights, per_map(weight_zero, x.ndim))),)


def qlinear_conv(call):
    x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero, bias = tensors(call, 9)
    if x.ndim > 5:  # PyTorch has up to three spatial axes
        return ()
    x = x.movedim(-1, 1) if call.attr("channels_last") else x
    weights = real(weights, per_map(weight_zero, x.ndim), per_map(weight_scale, x.ndim))
    y = convolved(call, real(x, x_zero, x_scale), weights)
    y = plus(y, None if bias is None else per_map(bias.double() * x_scale * weight_scale, x.ndim - 1))
    return (requantized(y.movedim(1, -1) if call.attr("channels_last") else y, scale, zero, call[7].dtype),)


IN_TORCH = {
    "MatMulInteger": matmul_integer,
    "QLinearMatMul": qlinear_matmul,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
    "com.microsoft::QLinearConv": qlinear_conv,
    "com.microsoft::MatMulIntegerToFloat": integer_to_float,
    "com.microsoft::DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft::QGemm": qgemm,
    "com.microsoft::MatMulNBits": nbits,
    "com.microsoft::MatMulBnb4": bnb4,
    "com.microsoft::MatMulFpQ4": fpq4,
}


@pytest.mark.parametrize("operator", IN_TORCH)
def test_the_reference_agrees_with_pytorch(operator, record_property):
    check(operator, IN_TORCH[operator], record_property)
