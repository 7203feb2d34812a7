"""The standard Attention and RotaryEmbedding."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "Attention",
    Limit(
        "zero-scale",
        lambda call: call.attr("scale") == 0,
        "A scale of 0 is not supported.",
        "scale must be greater than 0",
    ),
)
lacks(
    "RotaryEmbedding",
    Limit(
        "short-caches",
        lambda call: call[1].ndim == 2 and len(call[1]) < call[0].shape[-2],
        "The caches need a row for each token, even if position_ids names fewer.",
        "Updating cos_cache and sin_cache",
    ),
)
