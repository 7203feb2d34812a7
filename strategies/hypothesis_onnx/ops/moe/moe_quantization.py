"""QMoE: a mixture of experts with integer or 4-bit float weights."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, UINT8, Array, DType, Shape
from hypothesis_onnx.ops._alternatives import either
from hypothesis_onnx.ops.moe._experts import (
    ACTIVATIONS,
    Layer,
    bias_rules,
    draw_routing,
    expert_count,
    expert_rules,
    fusion_size,
    hidden_size,
    mixture,
    optional_bias,
)
from hypothesis_onnx.ops.quantization._quantized import (
    is_block_size,
    is_ordinary_scale,
    packed_bytes,
    packed_length,
    released_since,
    repeat_blocks,
    scales,
    unpack,
)
from hypothesis_onnx.results import Close, Satisfying, wide
from hypothesis_onnx.rules import Assumption, Rule, has_shape


class Slots(NamedTuple):
    """The inputs that hold one layer."""

    weights: int
    scales: int
    bias: int
    zero_points: int
    global_scale: int


class Storage(NamedTuple):
    quant_type: str
    bits: int
    block_size: int  # 0 for one scale per row
    prepacked: int = -1

    @property
    def shared(self) -> bool:
        """Whether this is a layout that the CPU shares with CUDA, which has a kernel and limits of its own."""
        return self.bits == 3 or self.prepacked == 1


_FIRST, _SECOND = _LAYERS = Slots(2, 3, 4, 11, 15), Slots(5, 6, 7, 12, 16)
_ROUTER_WEIGHTS = 14
_UNSUPPORTED_INPUTS = (8, 9, 10, 13, 17, 18, 19, 20)
_FLOAT4_SCALES = {"fp4": dtypes.BY_NAME["float8e8m0"], "nvfp4": dtypes.BY_NAME["float8e4m3fn"]}
_SHARED_STORAGES = (
    *[Storage("int", bits, size, int(bits != 3)) for size in (32, 64, 128) for bits in (4, 2, 3)],
    *[Storage("fp4", 4, 32, 1), Storage("nvfp4", 4, 16, 1)] * 2,
)
# Prepacked integer weights are interleaved in tiles of this many inputs.
_TILE = 64


def _shared_storages(dtype: DType) -> list[Storage]:
    return [each for each in _SHARED_STORAGES if each.bits != 3 or dtype != FLOAT]


def _is_interleaved(storage: Storage) -> bool:
    return storage.quant_type == "int" and storage.prepacked == 1


def _size_step(storage: Storage) -> int:
    """What hidden_size and inter_size must be multiples of."""
    return max(storage.block_size, _TILE if _is_interleaved(storage) else 32 if storage.shared else 8 // storage.bits)


def _widths(recent: bool) -> tuple[int, ...]:
    return (4, 8, 4, 2) if recent else (4, 8)


def _draw_storage(draw: Draw) -> Storage:
    recent = released_since(draw.schema, 32)
    if recent and (draw.dtype() == BFLOAT16 or draw.chance(0.2)):
        return draw.choice(_shared_storages(draw.dtype()))
    block_size = draw.choice((0, 16, 0, 32, 16, 32, 64)) if draw.has("block_size") else 0
    return Storage("int", draw.choice(_widths(recent)), block_size)


def _scale_shape(storage: Storage, matrices: Shape) -> Shape:
    return (*matrices[:2], matrices[2] // storage.block_size) if storage.block_size else matrices[:2]


def _packed_shape(storage: Storage, shape: Shape) -> Shape:
    return (*shape[:-1], packed_length(shape[-1], storage.bits))


def _draw_layer(draw: Draw, storage: Storage, slots: Slots, matrices: Shape, asymmetric: bool) -> dict[int, Any]:
    packed, grid = _packed_shape(storage, matrices), _scale_shape(storage, matrices)
    # Any interleaving leaves weights alone that all have one code, so those have a reference.
    uniform = _is_interleaved(storage) and draw.chance(0.85)
    byte = draw.integer(0, 2**storage.bits - 1) * 255 // (2**storage.bits - 1)
    float4 = storage.quant_type != "int"
    scale_type = _FLOAT4_SCALES.get(storage.quant_type, draw.dtype())
    return {
        slots.weights: np.full(packed, byte, UINT8) if uniform else packed_bytes(draw, packed),
        slots.scales: scales(draw, grid, scale_type, near=1 if float4 else 0.5**storage.bits),
        slots.bias: optional_bias(draw, matrices[:2]),
        slots.zero_points: packed_bytes(draw, _packed_shape(storage, grid))
        if asymmetric and not draw.chance(0.1)
        else None,
        slots.global_scale: scales(draw, matrices[:1], near=1 / 16) if float4 else None,
    }


def qmoe_calls(draw: Draw) -> Call:
    storage = _draw_storage(draw)
    step = _size_step(storage)
    hidden, inner = (step * draw.extent(low=1, high=max(48 // step, 1 + (step < _TILE))) for _ in range(2))
    activation = draw.choice(ACTIVATIONS) if released_since(draw.schema, 32) and not storage.shared else "swiglu"
    routing = draw_routing(draw, hidden, activation)
    asymmetric = not storage.shared and draw.chance(0.3)
    inputs = {
        0: routing.tokens,
        1: routing.logits,
        **_draw_layer(draw, storage, _FIRST, (routing.experts, fusion_size(activation) * inner, hidden), asymmetric),
        **_draw_layer(draw, storage, _SECOND, (routing.experts, hidden, inner), asymmetric),
        _ROUTER_WEIGHTS: draw.tensor(0, routing.logits.shape, between=(0.1, 1)) if draw.chance(0.25) else None,
    }
    return draw.call(
        *map(inputs.get, range(max(inputs) + 1)),
        expert_weight_bits=storage.bits,
        block_size=storage.block_size or None,
        quant_type=storage.quant_type,
        weights_prepacked=storage.prepacked if storage.shared else draw.maybe(0, 0.3),
        accuracy_level=draw.maybe(4, 0.3),
        normalize_routing_weights=int(not draw.chance(0.1)),
        **routing.attrs,
    )


def _storage(call: Call) -> Storage:
    attr = call.attr
    return Storage(
        attr("quant_type", "int"), attr("expert_weight_bits"), attr("block_size", 0), attr("weights_prepacked", -1)
    )


def _storage_supported(call: Call) -> bool:
    storage, dtype, recent = _storage(call), call[0].dtype, released_since(call.schema, 32)
    swiglu = call.attr("activation_type") == "swiglu"
    if any(call.attr(f"fc{layer}_expert_weight_bits", storage.bits) != storage.bits for layer in (1, 2, 3)):
        return False
    if storage.shared:
        symmetric = all(call.optional(each.zero_points) is None for each in _LAYERS)
        return recent and swiglu and symmetric and storage in _shared_storages(dtype)
    raw = storage.quant_type == "int" and storage.prepacked in (-1, 0) and storage.bits in _widths(recent)
    return raw and dtype != BFLOAT16 and (swiglu or recent)


def _inputs_supported(call: Call) -> bool:
    kind = _storage(call).quant_type
    return all(call.optional(index) is None for index in _UNSUPPORTED_INPUTS) and all(
        call[each.scales].dtype == _FLOAT4_SCALES.get(kind, call[0].dtype)
        and (call.optional(each.global_scale) is None) == (kind == "int")
        for each in _LAYERS
    )


def _matrices(call: Call) -> tuple[Shape, Shape]:
    """The shapes of the two layers' weights, unpacked."""
    experts, hidden = expert_count(call), hidden_size(call)
    inner = call[_SECOND.weights][0].size * 8 // _storage(call).bits // hidden
    return (experts, fusion_size(call.attr("activation_type")) * inner, hidden), (experts, hidden, inner)


def _weights_sized(call: Call) -> bool:
    bits = _storage(call).bits
    pairs = zip(_LAYERS, _matrices(call))
    return all(call[slots.weights][0].size * 8 == rows * columns * bits for slots, (_, rows, columns) in pairs)


def _weights_shaped(call: Call) -> bool:
    storage = _storage(call)
    return all(
        call[slots.weights].shape == _packed_shape(storage, shape) and shape[2] % _size_step(storage) == 0
        for slots, shape in zip(_LAYERS, _matrices(call))
    )


def _scales_per_row(call: Call) -> bool:
    return all(call[slots.scales].shape[:2] == shape[:2] for slots, shape in zip(_LAYERS, _matrices(call)))


def _one_granularity(call: Call) -> bool:
    """Kernels judge from the scales whether weights are blocked, and may overrule block_size."""
    if not _storage(call).block_size:
        return all(call[each.scales].ndim == 2 for each in _LAYERS)
    return all(call[each.scales].ndim == 3 for each in _LAYERS) and (
        _scales_shaped(call) or all(call[each.scales].shape[2] != 1 for each in _LAYERS)
    )


def _scales_shaped(call: Call) -> bool:
    pairs = zip(_LAYERS, _matrices(call))
    return all(call[slots.scales].shape == _scale_shape(_storage(call), shape) for slots, shape in pairs)


def _zero_points_shaped(call: Call) -> bool:
    return all(
        (tensor := call.optional(each.zero_points)) is None
        or tensor.shape == _packed_shape(_storage(call), call[each.scales].shape)
        for each in _LAYERS
    )


def _layer(call: Call, slots: Slots) -> Layer:
    storage, grid = _storage(call), call[slots.scales].shape
    codes = unpack(call[slots.weights], storage.bits)

    def spread(values: Array) -> Array:
        return repeat_blocks(values, storage.block_size, codes.shape[2]) if storage.block_size else values[..., None]

    scale = wide(call[slots.scales])
    if storage.quant_type != "int":
        weights = wide(codes.view(dtypes.BY_NAME["float4e2m1"]))
        scale = scale * call[slots.global_scale][:, None, None]
    elif call.optional(slots.zero_points) is None:
        weights = codes - 2.0 ** (storage.bits - 1)
    else:
        weights = codes - spread(wide(unpack(call[slots.zero_points], storage.bits)[..., : grid[-1]]))
    # Blocks of 2 and 8 bits have no float kernel.
    int8_inputs = storage.bits != 4 or call.attr("accuracy_level") == 4
    # 4-bit floats are multiplied in bfloat16 where the CPU can.
    precision = None if storage.quant_type == "int" else BFLOAT16
    return Layer(weights * spread(scale), call.optional(slots.bias), storage.block_size > 0 and int8_inputs, precision)


def qmoe(call: Call) -> Close | Satisfying:
    storage = _storage(call)
    if _is_interleaved(storage) and any(np.ptp(unpack(call[each.weights], storage.bits)) for each in _LAYERS):
        return Satisfying(call[0].dtype, call[0].shape)
    mixed = partial(mixture, call, _layer(call, _FIRST), _layer(call, _SECOND), call.optional(_ROUTER_WEIGHTS))
    # The contract does not say whether normalize_routing_weights covers router_weights.
    return mixed() if call.optional(_ROUTER_WEIGHTS) is None else either(mixed, partial(mixed, as_given=True))


declare(
    "com.microsoft::QMoE",
    qmoe_calls,
    [
        *expert_rules(_SECOND.weights),
        Assumption("storage-supported", _storage_supported, "The CPU kernels support only some layouts and widths."),
        Rule(
            "scales-present",
            lambda call: all(call.optional(each.scales) is not None for each in _LAYERS),
            "Integer and 4-bit float weights come with scales.",
        ),
        Assumption(
            "inputs-supported",
            _inputs_supported,
            "The CPU kernels take no FC3 or activation scales, and only the scales that go with quant_type.",
        ),
        Rule(
            "block-size",
            lambda call: call.attr("block_size", 0) <= 0 or is_block_size(call.attr("block_size")),
            "block_size is a power of two, at least 16.",
        ),
        Assumption(
            "block-size-positive", lambda call: call.attr("block_size", 1) > 0, "Without blocks, block_size is omitted."
        ),
        Rule(
            "weights-size", _weights_sized, "FC1 maps hidden_size to inter_size, or twice that, and FC2 maps it back."
        ),
        Assumption(
            "weights-shape",
            _weights_shaped,
            "Runtimes also take the transposed shapes of older models, and may take rows that end in a partial block.",
        ),
        Rule("scales-per-row", _scales_per_row, "Each row of each expert's weights has its scales."),
        Assumption("one-granularity", _one_granularity, "Scales are per block if and only if block_size is given."),
        Rule("scales-per-block", _scales_shaped, "Each block of a row has one scale."),
        Rule("zero-points-shape", _zero_points_shaped, "Zero points have the shape of the scales, packed into bytes."),
        *bias_rules(_FIRST.bias, _SECOND.bias),
        has_shape(_ROUTER_WEIGHTS, lambda call: call[1].shape, name="router_weights", described="that of router_probs"),
        *[
            has_shape(each.global_scale, lambda call: call[1].shape[1:], name=name, described="(experts)")
            for each, name in zip(_LAYERS, ("fc1_global_scale", "fc2_global_scale"))
        ],
        Assumption(
            "factors-positive",
            lambda call: all(is_ordinary_scale(call.optional(index)) for index in (3, 6, _ROUTER_WEIGHTS, 15, 16)),
            "The contract does not cover scales or mixing weights that are negative, zero or extreme.",
        ),
    ],
    qmoe,
)
