"""What ONNX Runtime lacks of arithmetic and matrix products."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "Div Mod",
    Limit(
        "unused-zero-divisor",
        lambda call: not call[1].all(),
        "It refuses an integer divisor of 0 even when the output is empty.",
        "Integer (division|modulo) by zero",
    ),
)
lacks(
    "CumSum CumProd",
    Limit(
        "exclusive-values",
        lambda call: call.attr("exclusive") not in (0, 1),
        "It takes only 0 and 1 for exclusive, where the spec reads any other value as 0.",
        "exclusive (can only|attribute must) be 0 or 1",
    ),
)
lacks(
    "com.microsoft::CDist",
    Limit(
        "metric",
        lambda call: not call.attr("metric").endswith("euclidean"),
        "It has only the two Euclidean metrics.",
        "NOT_IMPLEMENTED|[Nn]ot implemented|^$|Exception during initialization",
    ),
    Limit("no-features", lambda call: not call[0].shape[1], "It takes no empty rows.", "CDist kernel has wrong shape"),
)
lacks(
    "com.microsoft::FusedMatMul",
    Limit(
        "batch-transpose-ranks",
        lambda call: call[0].ndim != call[1].ndim,
        "It transposes a batch only for operands of one rank.",
        "should have same rank and rank >= 3",
    ),
)
lacks(
    "com.microsoft::SparseToDenseMatMul",
    Limit("B-rank", lambda call: call[1].ndim != 2, "It takes only a matrix as B.", "supporting only 2-D matrices"),
    Limit(
        "flat-coordinates",
        lambda call: call.inputs[0].indices.ndim == 1,
        "It takes no flat positions for a sparse tensor.",
        "Expecting COO 2-D indices",
    ),
)
