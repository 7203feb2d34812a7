"""Block-sparse attention."""

from onnxfuzz.targets.limits import lacks
from onnxfuzz.targets.limits.bert import grouped_head_limits

lacks("com.microsoft::SparseAttention", *grouped_head_limits(9))
