"""Mixtures of experts."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import BFLOAT16
from onnxfuzz.targets.limits import Limit, lacks


def _widths(call: Call) -> set[int]:
    bits = call.attr("expert_weight_bits")
    return {bits, *[call.attr(f"fc{layer}_expert_weight_bits", bits) for layer in (1, 2, 3)]}


def _has_shared_layout(call: Call) -> bool:
    """Whether the weights are in a layout that the CPU shares with CUDA, which has a kernel of its own."""
    return 3 in _widths(call) or call.attr("weights_prepacked") == 1 or call.attr("quant_type", "int") != "int"


lacks(
    "com.microsoft::MoE com.microsoft::QMoE",
    Limit(
        "gpu-activations",
        lambda call: call.attr("activation_type") in ("relu2", "geglu"),
        "Only the CUDA kernel has relu2 and GEGLU.",
        "Unsupported MoE activation type",
    ),
    Limit(
        "swiglu-not-interleaved",
        lambda call: call.attr("activation_type") == "swiglu" and call.attr("swiglu_fusion") != 1,
        "The CPU kernel has SwiGLU only with an interleaved FC1.",
        "only supports interleaved SwiGLU|FC3 .*not (yet )?implemented",
    ),
    Limit(
        "limit-after-activation",
        lambda call: call.attr("swiglu_limit_after_activation"),
        "Only the CUDA kernel clamps the gate after its activation.",
        "Post-activation SwiGLU clipping",
    ),
)
lacks(
    "com.microsoft::QMoE",
    Limit(
        "mixed-widths",
        lambda call: len(_widths(call)) > 1,
        "On the CPU, all layers have one width.",
        "Mixed-width QMoE|mixed projection bit widths|must produce byte-aligned weights",
    ),
    Limit(
        "bfloat16-raw-weights",
        lambda call: call[0].dtype == BFLOAT16,
        "bfloat16 needs weights of 3 bits, or prepacked ones of 2 or 4.",
        "bfloat16 QMoE requires a shared layout",
    ),
    Limit(
        "shared-layout",
        _has_shared_layout,
        "Prepacked, 3-bit and 4-bit float weights come only symmetric, in some block sizes, and with SwiGLU.",
        "Shared (CPU )?QMoE (requires (integer|block_size|interleaved|prepacked)|does not support FC3)",
    ),
)
