"""What ONNX Runtime lacks of the activation functions."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "com.microsoft::FastGelu",
    Limit("scalar", lambda call: not call[0].ndim, "It takes no scalar.", "is expected to have 1 or more dimensions"),
)
lacks(
    "com.microsoft::GatedAdd",
    Limit(
        "projected-mode",
        lambda call: call.optional(3) is not None,
        "Only CUDA takes gate_weight, and only in bfloat16.",
        "gate_weight",
    ),
    Limit(
        "empty-rows", lambda call: not call[0].shape[-1], "It takes no empty rows.", "last dimension must be positive"
    ),
)
