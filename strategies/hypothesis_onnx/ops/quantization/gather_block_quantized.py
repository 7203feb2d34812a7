"""GatherBlockQuantized."""

from typing import Any

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, UINT8, Array, Shape
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.ops.quantization._quantized import (
    block_count,
    is_block_size,
    packed_length,
    repeat_blocks,
    scales,
    unpack,
)
from hypothesis_onnx.ops.tensor._movement import with_extent
from hypothesis_onnx.results import Close, fits, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    axis_in_range,
)


def block_gather_calls(draw: Draw) -> Call:
    dtype, block_size = draw.dtype(), draw.choice((32, 128, 256, 512) if draw.room else (16, 16, 32, 64, 128))
    in_bytes = dtype == UINT8
    shape = draw.shape(1 if not in_bytes and draw.chance(0.05) else 2, 3, low=1, limit=12)
    gather_axis, axis = (
        (0, draw.choice((len(shape) - 1, -1))) if in_bytes else (draw.axis(len(shape)) for _ in range(2))
    )
    bits = draw.choice((4, 8, 2) if draw.has("bits") else (4,)) if in_bytes else 8
    if in_bytes and bits == 8 and draw.chance(0.05):
        axis = 0
    extent = block_size * draw.integer(1, 3) - draw.choice((0, 0, 1, 7, block_size - 1))
    shape = with_extent(shape, axis, packed_length(extent, bits))
    if dtype in FLOATS and draw.chance(0.2):
        block_size = 0
    blocks = block_count(shape[axis] * 8 // bits, block_size) if block_size else 1
    shared = tuple(1 if dtype in FLOATS and draw.chance(0.3) else each for each in shape)
    rows = shape[gather_axis]
    beyond = draw.chance(0.15)
    zero_points = with_extent(shape, axis, packed_length(blocks, bits))
    return draw.call(
        draw.tensor(dtype, shape),
        draw.tensor(1, draw.shape(0, 2, limit=6), between=(-rows - beyond, rows - 1 + beyond)),
        scales(draw, with_extent(shared, axis, blocks), draw.dtype(2)),
        draw.tensor(dtype, zero_points) if dtype not in FLOATS and draw.chance(0.6) else None,
        bits=bits if in_bytes else None,
        block_size=block_size,
        gather_axis=gather_axis,
        quantize_axis=axis,
    )


def _code_bits(call: Call) -> int:
    """The width of a code in uint8 data. Other types hold one code per element, as uint8 does with 8 bits."""
    return int(call.attr("bits", 4)) if call[0].dtype == UINT8 else 8


def _table_shape(call: Call) -> Shape:
    shape = call[0].shape
    return (*shape[:-1], shape[-1] * 8 // _code_bits(call))


def _scales_fit(call: Call) -> bool:
    shape, block_size = _table_shape(call), call.attr("block_size")
    axis = call.attr("quantize_axis") % len(shape)
    wanted = with_extent(shape, axis, block_count(shape[axis], block_size) if block_size else 1)
    return call[2].ndim == len(shape) and all(
        extent == full or (extent == 1 and at != axis and call[0].dtype in FLOATS)
        for at, (extent, full) in enumerate(zip(call[2].shape, wanted))
    )


def _zero_points_fit(call: Call) -> bool:
    shape = (*call[2].shape[:-1], packed_length(call[2].shape[-1], _code_bits(call)))
    return call.optional(3) is None or call[3].shape == shape


def _in_range(call: Call) -> Array:
    extent = call[0].shape[call.attr("gather_axis")]
    return np.asarray((call[1] >= -extent) & (call[1] < extent))


def block_gather(call: Call) -> Close:
    shape, bits, dtype = _table_shape(call), _code_bits(call), call[2].dtype
    gather_axis, axis = call.attr("gather_axis") % len(shape), call.attr("quantize_axis")
    fits(shape[:gather_axis] + call[1].shape + shape[gather_axis + 1 :], dtype)

    def spread(per_block: Array) -> Array:
        return repeat_blocks(wide(per_block), call.attr("block_size") or shape[axis], shape[axis], axis)

    offsets: Any = 2.0 ** (bits - 1) if call[0].dtype == UINT8 else 0.0
    if call.optional(3) is not None:
        offsets = spread(unpack(call[3], bits))
    table = (wide(unpack(call[0], bits)) - offsets) * spread(call[2])
    # An index that is out of range selects a slice of zeros, which goes after the others.
    table = np.concatenate([table, np.zeros(with_extent(shape, gather_axis, 1))], gather_axis)
    rows = np.where(_in_range(call), call[1] % shape[gather_axis], -1)
    return Close(np.asarray(table.take(rows, gather_axis)), dtype, ulps=1)


declare(
    "com.microsoft::GatherBlockQuantized",
    block_gather_calls,
    [
        axis_in_range("gather_axis"),
        axis_in_range("quantize_axis"),
        Rule(
            "block-size",
            lambda call: is_block_size(size := call.attr("block_size")) or (not size and call[0].dtype in FLOATS),
            "block_size is a power of two, at least 16; or 0 for data of a float type.",
        ),
        Rule("bits-known", lambda call: _code_bits(call) in (2, 4, 8), "uint8 data holds codes of 2, 4 or 8 bits."),
        Assumption(
            "bits-fit-type",
            lambda call: call.attr("bits", 4) == 4 or call[0].dtype == UINT8 or call[0].dtype in FLOATS,
            "The spec does not say what another width means beside data of a 4-bit integer type.",
        ),
        Rule(
            "bytes-gather-axis",
            lambda call: call[0].dtype != UINT8 or call.attr("gather_axis") % call[0].ndim == 0,
            "For uint8 data, gather_axis is 0.",
        ),
        Rule(
            "packed-axes-differ",
            lambda call: _code_bits(call) == 8 or call.attr("quantize_axis") % call[0].ndim,
            "For codes of under 8 bits in uint8 data, gather_axis and quantize_axis differ.",
        ),
        Assumption("table-not-empty", lambda call: call[0].size, "The contract does not cover an empty table."),
        Rule("scales-shape", _scales_fit, "scales has data's shape, with one element per block along quantize_axis."),
        Rule(
            "floats-symmetric",
            lambda call: call.optional(3) is None or call[0].dtype not in FLOATS,
            "Data of a float type has no zero_points.",
        ),
        Rule("zero-points-shape", _zero_points_fit, "zero_points has the shape of scales, packed as the data is."),
    ],
    block_gather,
    nonfinite=Confined(),
    constants=(0, 2, 3),
)
