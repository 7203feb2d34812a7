"""What ONNX Runtime lacks of the reductions."""

from hypothesis_onnx.dtypes import BOOL
from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "ReduceMax ReduceMin",
    Limit(
        "empty-bools",
        lambda call: call[0].dtype == BOOL and not call[0].size,
        "It has no result for an empty set of bools.",
        "not defined for empty set with bool type",
    ),
)
