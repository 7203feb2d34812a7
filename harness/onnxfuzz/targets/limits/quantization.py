"""Quantised operators. `lifted_in` is the first release on which a limit was seen to be gone."""

import math
from collections.abc import Callable

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, FLOATS, UINT8
from onnxfuzz.targets.limits import Limit, lacks


def _varies(*inputs: int) -> Callable[[Call], bool]:
    """Whether one of these scales or zero points is other than a single value."""
    return lambda call: any((each := call.optional(at)) is not None and each.shape not in ((), (1,)) for at in inputs)


def _per_tensor_a(*inputs: int) -> Limit:
    return Limit(
        "per-row-quantization",
        _varies(*inputs),
        "The left operand is quantised only per tensor.",
        "input(1| a)? (zero point|scale) must be a scalar",
    )


def _rescales_far(call: Call) -> bool:
    count = math.prod(call[0].shape[1:-1] if call.attr("channels_last") else call[0].shape[2:])
    return not 2.0**-31 * count < call[1].item() / call[3].item() < 255.9 * count


def _has_large_blocks(call: Call) -> bool:
    return bool(call.attr("block_size") > 256)


def _gathers_out_of_range(call: Call) -> bool:
    extent = call[0].shape[call.attr("gather_axis")]
    return bool(((call[1] < -extent) | (call[1] >= extent)).any())


lacks("MatMulInteger", _per_tensor_a(2))
lacks("QLinearMatMul", _per_tensor_a(1, 2))
lacks("com.microsoft::MatMulIntegerToFloat", _per_tensor_a(4))
lacks(
    "com.microsoft::QGemm",
    Limit(
        "unlike-parameters",
        lambda call: call[4].shape != call[5].shape,
        "The scale and zero point of B have one shape.",
        "zero point and scale of input b should have same shape",
    ),
)
lacks(
    "ConvInteger",
    Limit(
        "per-channel-zero-points",
        _varies(3),
        "The weights have one zero point.",
        "Non per-tensor quantization is not supported",
    ),
)
lacks(
    "QLinearConv com.microsoft::QLinearConv",
    Limit(
        "per-channel-zero-points",
        _varies(5),
        "All channels of the weights have the same zero point.",
        "zero point of per-channel filter must be same",
        lifted_in=(1, 27),
    ),
)
lacks(
    "ConvInteger QLinearConv com.microsoft::QLinearConv",
    Limit(
        "dilation-with-same-padding",
        lambda call: call.attr("auto_pad").startswith("SAME") and any(each > 1 for each in call.attr("dilations", ())),
        "A dilated filter needs explicit pads.",
        "Dilation not supported for AutoPadType",
    ),
)
lacks(
    "com.microsoft::QLinearAveragePool com.microsoft::QLinearGlobalAveragePool",
    Limit(
        "rescaling-range",
        _rescales_far,
        "x_scale / (y_scale * the image's size) lies between 2**-32 and 256.",
        "parameter out of computation range",
    ),
)
lacks(
    "com.microsoft::QLinearAveragePool",
    Limit(
        "spatial-rank", lambda call: call[0].ndim > 5, "It pools at most 3 spatial axes.", "unsupported pooling size"
    ),
)
lacks(
    "QuantizeLinear",
    Limit(
        "division-precision",
        lambda call: call.attr("precision", 0) not in (0, dtypes.CODE[FLOAT], dtypes.CODE[FLOAT16]),
        "The division is in float or float16.",
        "only supports precision",
    ),
)
lacks(
    "DequantizeLinear",
    Limit(
        "float-zero-points",
        lambda call: call[0].dtype in FLOATS and call.optional(2) is not None and call[2].astype(FLOAT).any(),
        "The zero point of a float type is 0.",
        "should have no zero point or all zero points should be 0",
    ),
)
lacks(
    "com.microsoft::MatMulNBits",
    Limit(
        "odd-widths",
        lambda call: call.attr("bits") not in (2, 4, 8),
        "Weights have 2, 4 or 8 bits.",
        r"Only [\db, and]+ quantization is supported",
    ),
    Limit(
        "2-and-8-bits",
        lambda call: call.attr("bits") != 4,
        "Weights of 2 and 8 bits are missing, or have only some kernels.",
        r"Only [\db, and]+ quantization is supported",
        lifted_in=(1, 27),
    ),
    Limit(
        "large-blocks",
        _has_large_blocks,
        "A block has at most 256 weights. Later releases take more, but not with 2 bits or g_idx.",
        "block_size must not exceed|does not support block_size >|Only block sizes",
    ),
    Limit(
        "unpacked-8-bit-zero-points",
        lambda call: call.attr("bits") == 8 and call.optional(3) is not None and call[3].dtype != UINT8,
        "Weights of 8 bits have zero points of uint8.",
        "does not support 8-bit weights with floating-point zero points|supported for unpacked compute",
    ),
    Limit(
        "groups-with-other-widths",
        lambda call: call.attr("bits") != 4 and call.optional(4) is not None,
        "g_idx goes with weights of 4 bits.",
        r"g_idx \(reorder index\) is not supported|supported for unpacked compute",
    ),
    Limit(
        "undeclared-shape",
        lambda call: call.optional(5) is not None,
        "The model must declare the shape of the bias.",
        r"bias shape must be (known|\[N\])",
        unless_declared=(5,),
    ),
)
lacks(
    "com.microsoft::MatMulBnb4",
    Limit("large-blocks", _has_large_blocks, "A block has at most 256 weights.", "only block size .* are supported"),
)
lacks(
    "com.microsoft::MatMulFpQ4",
    Limit(
        "no-avx512",
        lambda call: True,
        "The kernel exists only for CPUs with AVX-512.",
        "not yet supported on this hardware platform",
    ),
)
lacks(
    "com.microsoft::GatherBlockQuantized",
    Limit(
        "bytes-quantize-axis",
        lambda call: call[0].dtype == UINT8 and call.attr("quantize_axis") % call[0].ndim != call[0].ndim - 1,
        "uint8 data is quantised along its last axis.",
        "quantize_axis must be (the )?last dim",
    ),
    Limit(
        "indices-out-of-range",
        _gathers_out_of_range,
        "An index out of range is an error, and does not select zeros.",
        "indices element out of data bounds",
        lifted_in=(1, 32),
    ),
    Limit(
        "2-bits",
        lambda call: call.attr("bits") == 2,
        "Codes have 4 or 8 bits.",
        "only support bits==4 or 8",
        lifted_in=(1, 27),
    ),
    Limit(
        "bytes-zero-points",
        lambda call: call[0].dtype == UINT8 and call.optional(3) is not None,
        "uint8 data has no zero points.",
        "zero_points are not supported for uint8_t",
        lifted_in=(1, 24),
    ),
)
