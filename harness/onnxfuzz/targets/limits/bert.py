"""Attention and the other layers of transformer models."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import FLOAT
from hypothesis_onnx.ops.bert._grouped_heads import head_size
from onnxfuzz.targets.limits import Limit, lacks

_INT32_LIMIT = 2**31


def grouped_head_limits(cos: int) -> tuple[Limit, ...]:
    """`cos` is where the rotary caches are among the inputs."""
    return (
        Limit(
            "unaligned-head",
            lambda call: head_size(call) % 8,
            "A head has a multiple of 8 elements.",
            "head_size must be a multiple of 8",
        ),
        Limit(
            "unaligned-rotation",
            lambda call: call.optional(cos) is not None and (head_size(call) % 16 or call[cos].shape[1] % 8),
            "Rotary embedding takes heads, and rotates parts of them, of a multiple of 16 elements.",
            "head_size shall be a multiple of 16|cache dimension 1 must be <= head_size / 2 and a multiple of 8",
        ),
    )


def _has_unaligned_window(call: Call) -> bool:
    return bool(call.attr("sliding_window_cache") and head_size(call) * call.attr("kv_cache_bit_width", 0) % 128)


def _is_extended(call: Call) -> bool:
    sizes = ("state_length", "input_channels", "input_channel_offset", "state_update_capacity")
    return any(map(call.attr, sizes)) or call.attr("state_channels_last", -1) != -1


lacks(
    "com.microsoft::Attention",
    Limit(
        "bias-with-past",
        lambda call: call.optional(4) is not None and call.optional(5) is not None,
        "attention_bias cannot be combined with a past state.",
        "cannot have both past and",
    ),
)
lacks(
    "com.microsoft::MultiHeadAttention",
    Limit(
        "packed-operands",
        lambda call: call.optional(2) is None,
        "The CPU kernel takes no packed operands of rank 5.",
        "Packed Q?KV .*not implemented for CPU",
    ),
)
lacks(
    "com.microsoft::MultiHeadAttention com.microsoft::DecoderMaskedMultiHeadAttention",
    Limit(
        "undeclared-qk",
        lambda call: call.wants(3),
        "No input or attribute fixes the type of qk, so the model must declare it.",
        "type inference failed, inferred types: index=3,",
    ),
)
lacks(
    "com.microsoft::DecoderMaskedMultiHeadAttention",
    Limit(
        "bias-in-cross-attention",
        lambda call: call.optional(4) is not None and call.optional(1) is not None and call[1].ndim == 4,
        "Cross-attention takes no attention_bias.",
        "does not support attention bias for cross-attention",
    ),
    Limit(
        "separate-buffers",
        lambda call: not call.attr("past_present_share_buffer"),
        "Self-attention needs a past state that shares its buffer with the present one.",
        "past_present_share_buffer_ was false|past_key != nullptr && past_value != nullptr was false",
    ),
    Limit(
        "other-value-size",
        lambda call: call.optional(2) is not None and call[1].shape != call[2].shape,
        "Values have the head size of keys.",
        "QK head size should be same as V head size",
    ),
)
lacks(
    "com.microsoft::GroupQueryAttention",
    *grouped_head_limits(7),
    Limit(
        "mixed-quantization",
        lambda call: call.attr("k_quant_type") != call.attr("v_quant_type"),
        "The CPU kernel quantises keys and values alike.",
        "requires k_quant_type == v_quant_type",
    ),
    Limit(
        "float16-with-quantized-cache",
        lambda call: call[0].dtype != FLOAT and call.attr("kv_cache_bit_width"),
        "A quantised cache goes with queries of float32.",
        "only supports float Q dtype with quantized KV cache",
        lifted_in=(1, 32),
    ),
    Limit(
        "present-left-out",
        lambda call: not (call.wants(1) and call.wants(2)),
        "A quantised, windowed or ragged cache needs the outputs present_key and present_value.",
        "requires the present_key and present_value outputs|present_key and present_value must be provided",
    ),
    Limit(
        "unaligned-window",
        _has_unaligned_window,
        "The rows of a windowed, quantised cache are multiples of 16 bytes.",
        r"must be a multiple of \d+ for an? \d-bit KV cache",
    ),
)
lacks(
    "com.microsoft::RotaryEmbedding com.microsoft::MRotaryEmbedding",
    Limit(
        "short-caches",
        lambda call: len(call[2]) < call[0].shape[-2],
        "The caches need a row for each token, even if position_ids names fewer.",
        "Updating cos_cache and sin_cache",
    ),
)
lacks(
    "com.microsoft::GatedDeltaNet",
    Limit(
        "chunk-size",
        lambda call: not 0 < call.attr("chunk_size") < _INT32_LIMIT,
        "The hint chunk_size is a positive 32-bit number.",
        "chunk_size must be positive",
    ),
)
lacks(
    "com.microsoft::LinearAttention com.microsoft::CausalConvWithState",
    Limit(
        "state-window",
        lambda call: call.attr("state_window"),
        "The CPU kernel keeps only the last state.",
        "does not support state_window > 0",
    ),
)
lacks(
    "com.microsoft::CausalConvWithState",
    Limit(
        "extended-attributes",
        _is_extended,
        "Only the CUDA kernel slices channels, overrides the state's layout or captures updates.",
        "does not support extended channel/state options",
    ),
)
lacks(
    "com.microsoft::VarlenCausalConvWithState",
    Limit(
        "dynamic-weights",
        lambda call: call.optional(6) is not None,
        "Only the CUDA kernel has the dynamic grouped mode.",
        "does not support dynamic grouped convolution",
    ),
)
lacks(
    "com.microsoft::CausalConvWithState com.microsoft::VarlenCausalConvWithState",
    Limit(
        "huge-dilation",
        lambda call: call.attr("dilation", 1) >= _INT32_LIMIT,
        "dilation has 32 bits.",
        "dilation must be <= INT_MAX",
    ),
)
