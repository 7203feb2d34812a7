"""Operators that run only when an output is bound to the memory of an input, which therefore is never a constant."""

# By operator type: the position of each such input, and that of its output.
SHARED_BUFFERS: dict[str, dict[int, int]] = {"SparseAttention": {3: 1, 4: 2}}
