"""QMoE: a mixture of experts with integer or 4-bit float weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, FLOAT, UINT8, Array, DType, Shape
from hypothesis_onnx.nonfinite import Confined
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
    repeat_blocks,
    scales,
    unpack,
)
from hypothesis_onnx.results import Close, Satisfying, wide
from hypothesis_onnx.rules import (
    Assumption,
    Refusable,
    Rule,
    excused,
    has_shape,
    one_of,
)


class Slots(NamedTuple):
    """The inputs that hold one layer."""

    number: int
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


_FIRST, _SECOND, _THIRD = Slots(1, 2, 3, 4, 11, 15), Slots(2, 5, 6, 7, 12, 16), Slots(3, 8, 9, 10, 13, 15)
_ROUTER_WEIGHTS = 14
_ACTIVATION_SCALES = (17, 18, 19, 20)
_FLOAT4_SCALES = {"fp4": dtypes.BY_NAME["float8e8m0"], "nvfp4": dtypes.BY_NAME["float8e4m3fn"]}
_FLOAT4_BLOCKS = {"fp4": 32, "nvfp4": 16}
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


def _has_many_widths(draw: Draw) -> bool:
    """Whether the schema is one that lists widths under 4 bits, and the layouts that go with them."""
    return draw.has("fc1_expert_weight_bits")


def _draw_storage(draw: Draw) -> Storage:
    recent = _has_many_widths(draw)
    if recent and (draw.dtype() == BFLOAT16 or draw.chance(0.2)):
        return draw.choice(_shared_storages(draw.dtype()))
    block_size = draw.choice((0, 16, 0, 32, 16, 32, 64)) if draw.has("block_size") else 0
    return Storage("int", draw.choice((4, 8, 4, 2) if recent else (4, 8)), block_size)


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
    step = storage.block_size if storage.shared and draw.chance(0.1) else _size_step(storage)
    hidden, inner = (step * draw.extent(low=1, high=max(48 // step, 1 + (step < _TILE))) for _ in range(2))
    activation = draw.choice(ACTIVATIONS) if _has_many_widths(draw) and not storage.shared else "swiglu"
    routing = draw_routing(draw, hidden, activation, varied=storage.bits != 3 and storage.quant_type == "int")
    asymmetric = not storage.shared and draw.chance(0.3)
    first = (routing.experts, routing.fusion_size * inner, hidden)
    mixed = _has_many_widths(draw) and not storage.shared and storage.bits < 8 and draw.chance(0.02)
    inputs = {
        0: routing.tokens,
        1: routing.logits,
        **(_draw_layer(draw, storage, _THIRD, first, asymmetric) if routing.has_third_layer else {}),
        **_draw_layer(draw, storage, _FIRST, first, asymmetric),
        **_draw_layer(
            draw, storage._replace(bits=8) if mixed else storage, _SECOND, (routing.experts, hidden, inner), asymmetric
        ),
        _ROUTER_WEIGHTS: draw.tensor(0, routing.logits.shape, between=(0.1, 1)) if draw.chance(0.25) else None,
    }
    return draw.call(
        *map(inputs.get, range(max(inputs) + 1)),
        expert_weight_bits=storage.bits,
        fc2_expert_weight_bits=8 if mixed else None,
        block_size=storage.block_size or None,
        quant_type="fp8" if storage.shared and draw.chance(0.03) else storage.quant_type,
        weights_prepacked=storage.prepacked if storage.shared else draw.maybe(0, 0.3),
        accuracy_level=draw.maybe(4, 0.3),
        normalize_routing_weights=int(not draw.chance(0.1)),
        **routing.attrs,
    )


def _storage(call: Call, slots: Slots = _FIRST) -> Storage:
    kind = call.attr("quant_type", "int")
    bits = call.attr(f"fc{slots.number}_expert_weight_bits", call.attr("expert_weight_bits"))
    return Storage(kind, bits, call.attr("block_size", _FLOAT4_BLOCKS.get(kind, 0)), call.attr("weights_prepacked", -1))


def _layers(call: Call) -> list[tuple[Slots, Storage, Shape]]:
    """Each layer that is there, with the shape of its weights once unpacked."""
    experts, hidden = expert_count(call), hidden_size(call)
    inner = call[_SECOND.weights][0].size * 8 // _storage(call, _SECOND).bits // hidden
    first, second = (experts, fusion_size(call) * inner, hidden), (experts, hidden, inner)
    return [
        (slots, _storage(call, slots), shape)
        for slots, shape in ((_FIRST, first), (_SECOND, second), (_THIRD, first))
        if call.optional(slots.weights) is not None
    ]


def _widths(call: Call) -> list[int]:
    return [_storage(call, slots).bits for slots in (_FIRST, _SECOND, _THIRD)]


def _widths_known(call: Call) -> bool:
    first, _, third = widths = _widths(call)
    known = {*widths, call.attr("expert_weight_bits")} <= {2, 3, 4, 8}
    return known and (first == third or fusion_size(call) == 1)


def _meets_int3_profile(call: Call) -> bool:
    storage, interleaved = _storage(call), (call.attr("activation_type"), call.attr("swiglu_fusion")) == ("swiglu", 1)
    raw = storage.quant_type == "int" and storage.prepacked == 0 and storage.block_size in (32, 64, 128)
    return raw and interleaved and call[0].dtype != FLOAT


def _storage_described(call: Call) -> bool:
    storage = _storage(call)
    if storage.quant_type == "int":
        return True
    sized = set(_widths(call)) == {4} and storage.block_size == _FLOAT4_BLOCKS[storage.quant_type]
    return sized and (storage.quant_type == "fp4" or storage.prepacked == 1)


def _inputs_described(call: Call) -> bool:
    kind = _storage(call).quant_type
    unused = [*_ACTIVATION_SCALES]
    if kind == "int":
        unused += [_FIRST.global_scale, _SECOND.global_scale]
    else:
        unused += [_FIRST.zero_points, _SECOND.zero_points, _THIRD.weights]
    if call.optional(_THIRD.weights) is None:
        unused += [_THIRD.scales, _THIRD.zero_points]
    scales_type = _FLOAT4_SCALES.get(kind, call[0].dtype)
    return all(call.optional(index) is None for index in unused) and call[_FIRST.scales].dtype == scales_type


def _scales_present(call: Call) -> bool:
    return all(
        call.optional(slots.scales) is not None
        and (storage.quant_type == "int" or call.optional(slots.global_scale) is not None)
        for slots, storage, _ in _layers(call)
    )


def _each_layer(holds: Callable[[Call, Slots, Storage, Shape], object]) -> Callable[[Call], bool]:
    return lambda call: all(holds(call, *layer) for layer in _layers(call))


@_each_layer
def _weights_sized(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    return call[slots.weights].size * 8 == math.prod(shape) * storage.bits


@_each_layer
def _weights_shaped(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    return call[slots.weights].shape == _packed_shape(storage, shape) and shape[2] % (storage.block_size or 1) == 0


@_each_layer
def _tiles_whole(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    return shape[2] % _size_step(storage) == 0


@_each_layer
def _scales_per_row(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    return call[slots.scales].shape[:2] == shape[:2]


@_each_layer
def _scales_shaped(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    return call[slots.scales].shape == _scale_shape(storage, shape)


@_each_layer
def _zero_points_shaped(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    tensor = call.optional(slots.zero_points)
    return tensor is None or tensor.shape == _packed_shape(storage, call[slots.scales].shape)


@_each_layer
def _int3_is_symmetric(call: Call, slots: Slots, storage: Storage, shape: Shape) -> object:
    if storage.bits != 3 or call.optional(slots.zero_points) is None:
        return True
    return bool((unpack(call[slots.zero_points], 3)[..., : shape[2] // storage.block_size] == 4).all())


def _layer(call: Call, slots: Slots, storage: Storage) -> Layer:
    grid, codes = call[slots.scales].shape, unpack(call[slots.weights], storage.bits)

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
    # The spec promises float activations only for blocks of 4 bits.
    int8_inputs = storage.bits != 4 or call.attr("accuracy_level") == 4
    # 4-bit floats are multiplied in bfloat16 where the CPU can.
    precision = None if storage.quant_type == "int" else BFLOAT16
    return Layer(weights * spread(scale), call.optional(slots.bias), storage.block_size * int8_inputs, precision)


def _is_float8(call: Call) -> bool:
    return call.attr("quant_type") in ("fp8", "wfp4afp8")


def qmoe(call: Call) -> Close | Satisfying:
    """Only the type and shape are known for 8-bit floats, and for weights in the order of some provider."""
    if _is_float8(call) or any(
        _is_interleaved(storage) and np.ptp(unpack(call[slots.weights], storage.bits))
        for slots, storage, _ in _layers(call)
    ):
        return Satisfying(call[0].dtype, call[0].shape)
    layers = [_layer(call, slots, storage) for slots, storage, _ in _layers(call)]
    mixed = partial(mixture, call, layers, call.optional(_ROUTER_WEIGHTS))
    # The contract does not say whether normalize_routing_weights covers router_weights.
    return mixed() if call.optional(_ROUTER_WEIGHTS) is None else either(mixed, partial(mixed, as_given=True))


def _unless_float8(rule: Rule) -> Rule:
    return replace(rule, holds=lambda call: _is_float8(call) or rule.holds(call))


_FACTORS = (_FIRST.scales, _SECOND.scales, _THIRD.scales, _FIRST.global_scale, _SECOND.global_scale, _ROUTER_WEIGHTS)
_PACKED_RULES = [
    Assumption(
        "storage-described",
        _storage_described,
        "The spec gives 4-bit floats one width and one block size, and NVFP4 one layout that all providers share.",
    ),
    Rule("scales-present", _scales_present, "Weights come with scales, and 4-bit floats with a global scale too."),
    Assumption(
        "inputs-described",
        _inputs_described,
        "The spec gives no meaning to scales and zero points that belong to another quant_type or to no layer.",
    ),
    Rule(
        "block-size",
        lambda call: not call.attr("block_size") or is_block_size(call.attr("block_size")),
        "block_size is a power of two, at least 16.",
    ),
    Refusable("block-size-positive", lambda call: call.attr("block_size", 1), "Without blocks, block_size is omitted."),
    Rule("weights-size", _weights_sized, "FC1 maps hidden_size to inter_size, or twice that, and FC2 maps it back."),
    Rule(
        "weights-shape",
        _weights_shaped,
        "Weights are shaped (experts, outputs, packed inputs), and the inputs are whole blocks.",
        lenient=True,
    ),
    Refusable("tiles-whole", _tiles_whole, "The spec does not say which sizes a prepacked layout can hold."),
    Rule("scales-per-row", _scales_per_row, "Each row of each expert's weights has its scales."),
    Rule(
        "scales-per-block",
        _scales_shaped,
        "Each block of a row has one scale, or the whole row if block_size is omitted.",
        lenient=True,
    ),
    Rule("zero-points-shape", _zero_points_shaped, "Zero points have the shape of the scales, packed into bytes."),
    Rule("int3-symmetric", _int3_is_symmetric, "Each zero point of 3 bits is 4."),
    *bias_rules(_FIRST.bias, _SECOND.bias, _THIRD.bias),
    *[
        has_shape(each.global_scale, lambda call: call[1].shape[1:], name=name, described="(experts)")
        for each, name in ((_FIRST, "fc1_global_scale"), (_SECOND, "fc2_global_scale"))
    ],
    Assumption(
        "factors-positive",
        lambda call: all(is_ordinary_scale(call.optional(index)) for index in _FACTORS),
        "The contract does not cover scales or mixing weights that are negative, zero or extreme.",
    ),
]
declare(
    "com.microsoft::QMoE",
    qmoe_calls,
    [
        *expert_rules(_SECOND.weights, _THIRD.weights),
        one_of("quant_type", "int", "fp4", "nvfp4", "fp8", "wfp4afp8"),
        *excused(lambda call: call.attr("quant_type") != "int", one_of("weights_prepacked", -1, 0, 1)),
        Rule("widths-known", _widths_known, "Weights have 2, 3, 4 or 8 bits, and a fused FC3 has those of FC1."),
        Rule(
            "int3-profile",
            lambda call: 3 not in _widths(call) or _meets_int3_profile(call),
            "3 bits need raw integers in blocks of 32 to 128, interleaved SwiGLU, and activations of 16 bits.",
        ),
        has_shape(_ROUTER_WEIGHTS, lambda call: call[1].shape, name="router_weights", described="that of router_probs"),
        *map(_unless_float8, _PACKED_RULES),
    ],
    qmoe,
    nonfinite=Confined(0, _FIRST.bias, _SECOND.bias),
)
