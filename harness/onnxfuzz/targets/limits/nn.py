"""Convolution, pooling and normalisation."""

from hypothesis_onnx.call import Call
from onnxfuzz.targets.limits import Limit, lacks

_POOLS = (
    "MaxPool AveragePool LpPool com.microsoft::MaxpoolWithMask com.microsoft::NhwcMaxPool "
    "com.microsoft::QLinearAveragePool com.microsoft.nchwc::MaxPool com.microsoft.nchwc::AveragePool"
)
_GLOBAL_POOLS = (
    "GlobalMaxPool GlobalAveragePool GlobalLpPool com.microsoft::QLinearGlobalAveragePool "
    "com.microsoft.nchwc::GlobalMaxPool com.microsoft.nchwc::GlobalAveragePool"
)


def _has_wide_pad(call: Call) -> bool:
    return any(pad >= size for pad, size in zip(call.attrs.get("pads", ()), call.attrs["kernel_shape"] * 2))


lacks(
    f"{_POOLS} {_GLOBAL_POOLS} MaxUnpool",
    Limit(
        "spatial-rank",
        lambda call: call[0].ndim > 5,
        "It pools at most 3 spatial axes.",
        r"Unsupported (pooling size|kernel dimension)",
    ),
    Limit(
        "no-channels",
        lambda call: 0 in call[0].shape[1:],
        "Of the input's dimensions, only the batch may be 0.",
        r"Only N can be zero",
    ),
)
lacks(
    f"{_POOLS} MaxUnpool",
    Limit("wide-pad", _has_wide_pad, "A pad must be narrower than the kernel.", r"Pad should be smaller than kernel"),
)
lacks(
    "com.microsoft::ConvTransposeWithDynamicPads",
    Limit(
        "pads-left-out",
        lambda call: call.optional(2) is None,
        "It needs the optional input Pads.",
        r"Dynamic pads tensor is required",
    ),
)
lacks(
    "BatchNormalization",
    Limit(
        "training-per-activation",
        lambda call: not call.attr("spatial", 1) and any(call.outputs[1:]),
        "It trains only with spatial statistics.",
        r"Training mode only supports spatial BN",
    ),
)
lacks(
    "LRN",
    Limit("rank", lambda call: call[0].ndim != 4, "It normalises images only.", r"NumDimensions\(\) == 4 was false"),
    Limit("even-size", lambda call: call.attr("size") % 2 == 0, "size must be odd.", r"size_ % 2 == 1 was false"),
)
lacks(
    "com.microsoft.nchwc::ReorderInput",
    Limit(
        "channels-in-fours",
        lambda call: call[0].shape[-1 if call.attr("channels_last") else 1] % 4,
        "The number of channels must be a multiple of 4.",
        r"channels % 4\) == 0 was false",
    ),
)
