"""The rounding of the kernel that `mlas.use_lut_gemm` chooses, which is approximate by design."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Node
from hypothesis_onnx.results import wide
from onnxfuzz.targets.session_config import ENTRIES

_KEY = "mlas.use_lut_gemm"
# A table holds sums of four activations in 8 bits, and is read once for each bit of the weights. The two bits weigh
# a half and one, and the zero point takes the rest.
_READS = 2


def lookup_table_error(case: Case, node: Node, values: Mapping[str, Any]) -> Any:
    """How far the tables may move each element of a node's output, or None if it has none."""
    entry = ENTRIES[_KEY]
    if (_KEY, "1") not in case.settings.config or node.op_type not in entry.operators or not entry.suits(node.attrs):
        return None
    left, scales = (np.abs(wide(values[node.inputs[at]])) for at in (0, 2))
    size, blocks = node.attrs["block_size"], -(-node.attrs["K"] // node.attrs["block_size"])
    if not left.size or scales.size != blocks * node.attrs["N"]:
        return None
    largest = np.maximum.reduceat(left, np.arange(blocks) * size, axis=-1)
    return _READS * size / 254 * largest @ scales.reshape(-1, blocks).T
