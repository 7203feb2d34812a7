"""GatherPacked."""

from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, FLOAT16, Array
from hypothesis_onnx.ops.quantization._ggml_formats import FORMATS
from hypothesis_onnx.ops.quantization._quantized import (
    packed_bytes,
)
from hypothesis_onnx.results import Close, Satisfying, fits, wide
from hypothesis_onnx.rules import (
    Rule,
    has_rank,
    one_of,
)

_FORMAT_IDS = tuple(FORMATS)


def packed_gather_calls(draw: Draw) -> Call:
    packed_type = draw.choice(_FORMAT_IDS)
    elements, nbytes, *_ = FORMATS[packed_type]
    # Narrow outputs are converted 256 elements at a time.
    blocks = draw.extent(low=1, high=max(300 // elements, 2))
    rows, dtype = draw.integer(1, 4), draw.dtype("T2")
    return draw.call(
        packed_bytes(draw, (rows, blocks * nbytes)),
        draw.tensor(1, draw.shape(0, 2, limit=4), between=(-1, rows)),
        K=blocks * elements,
        packed_type=packed_type,
        output_dtype=None if dtype == BFLOAT16 and draw.chance() else dtypes.CODE[dtype],
    )


def _row_bytes(call: Call) -> int:
    elements, nbytes, *_ = FORMATS[call.attr("packed_type")]
    return int(call.attr("K") // elements * nbytes)


def packed_gather(call: Call) -> Array | Close | Satisfying:
    dtype, (_, nbytes, decode, magnitudes) = (
        dtypes.BY_CODE[call.attr("output_dtype")],
        FORMATS[call.attr("packed_type")],
    )
    shape = fits((*call[1].shape, call.attr("K")), dtype)
    if not call[1].size:
        return np.zeros(shape, dtype)
    rows = np.where((call[1] >= 0) & (call[1] < len(call[0])), call[1], 0)
    values = decode(call[0][rows].reshape(-1, nbytes)).reshape(shape)
    # With a scale that is not finite, the result depends on the order of the multiplications.
    free = ~np.isfinite(values)
    if not magnitudes:
        return Close(values, dtype, ulps=1, free=free)
    options = Close(np.multiply.outer(magnitudes, values), dtype, ulps=1)

    def has_a_listed_magnitude(actual: Array, _: list[Any]) -> Any:
        near = (np.abs(wide(actual) - options.value) <= options.tolerance()) | (actual == options.rounded())
        return near.any(0) | free

    return Satisfying(dtype, shape, has_a_listed_magnitude)


declare(
    "com.microsoft::GatherPacked",
    packed_gather_calls,
    [
        Rule(
            "format-known",
            lambda call: call.attr("packed_type") in FORMATS,
            "packed_type is one of the listed formats.",
        ),
        one_of("output_dtype", *[dtypes.CODE[each] for each in (FLOAT, FLOAT16, BFLOAT16)]),
        Rule(
            "whole-blocks",
            lambda call: call.attr("K") > 0 and call.attr("K") % FORMATS[call.attr("packed_type")].elements == 0,
            "K is a positive multiple of the format's block size.",
        ),
        has_rank(0, 2, name="data"),
        Rule("row-bytes", lambda call: call[0].shape[1] == _row_bytes(call), "A row of data holds K packed elements."),
        Rule(
            "vocabulary-not-empty",
            lambda call: len(call[0]) or not call[1].size,
            "An index out of range selects row 0, so there is one.",
        ),
    ],
    packed_gather,
)
