"""Recurrent networks."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import DOUBLE, INT8
from onnxfuzz.targets.limits import Limit, lacks


def _has_zero_points_by_channel(call: Call) -> bool:
    return any(
        points.ndim == 2 and (points != (0 if points.dtype == INT8 else points.flat[0])).any()
        for points in (call[9], call[11])
    )


lacks(
    "RNN GRU LSTM com.microsoft::AttnLSTM",
    Limit(
        "batch-first",
        lambda call: call.attrs.get("layout"),
        "It has only layout 0, with time first.",
        r"Batchwise recurrent operations \(layout == 1\) are not supported",
    ),
    Limit("double", lambda call: call[0].dtype == DOUBLE, "It does not compute in double.", r"does not support double"),
)
lacks(
    "RNN GRU LSTM com.microsoft::AttnLSTM com.microsoft::DynamicQuantizeLSTM",
    Limit(
        "hidden_size-left-out",
        lambda call: "hidden_size" not in call.attrs,
        "It needs the optional attribute hidden_size.",
        r'GetAttr\("hidden_size"',
    ),
)
lacks(
    "com.microsoft::AttnLSTM",
    Limit(
        "empty-sequence",
        lambda call: (lengths := call.optional(4)) is not None and not lengths.all(),
        "Each sequence must have at least one step.",
        r"All values must be > 0",
    ),
)
lacks(
    "com.microsoft::DynamicQuantizeLSTM",
    Limit(
        "zero-points-by-channel",
        _has_zero_points_by_channel,
        "All channels share one zero point, which for int8 is 0.",
        r"point must be (zero|constant)",
    ),
)
