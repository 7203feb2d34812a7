"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16, FLOATS, INT32, INTEGERS, UINT8, Array, DType, Shape
from hypothesis_onnx.generation.values import TAME_FLOAT_STYLES
from hypothesis_onnx.ops.quantization._quantized import (
    RESCALING_ERROR,
    block_count,
    quantized,
    repeat_blocks,
    scales,
    zero_points,
)
from hypothesis_onnx.results import Close, UnspecifiedError, wide
from hypothesis_onnx.rules import (
    Assumption,
    Rule,
    flags,
)

# Beyond every quantised type, yet finite, so that an error bound can be added to it.
_FAR_OUT_OF_RANGE = 2.0**40
_PRECISIONS = (FLOAT, FLOAT16, BFLOAT16, DOUBLE)


class Layout(NamedTuple):
    shape: Shape
    parameters: Shape
    axis: int | None = None
    block_size: int | None = None


def _data_shape(draw: Draw) -> Shape:
    # Kernels split their work into blocks of 128 or more elements, and take several threads only for many blocks.
    if draw.chance(0.03) and not draw.room:
        return draw.choice(((4099,), (3, 1367), (67, 65), (2, 130, 17)))
    return draw.shape(limit=300)


def _layout(draw: Draw) -> Layout:
    shape = _data_shape(draw)
    if not shape or not draw.has("axis") or not draw.chance(0.65):
        return Layout(shape, (1,) if draw.chance(0.1) else ())
    axis = draw.axis(len(shape))
    spelled = None if axis == 1 and not draw.schema.domain and draw.chance() else axis
    if not draw.has("block_size") or not draw.chance(0.55):
        return Layout(shape, (shape[axis],), spelled)
    sizes = (2, 1, 3, 4, 5, 16, 32, 128, max(shape[axis], 1), *((32, 64, 129, 256, 1024) if draw.room else ()))
    # One block of a vector looks like per-tensor quantisation, so that is drawn seldom.
    block_size = draw.choice(sizes if len(shape) > 1 or draw.chance(0.2) else sizes[:3])
    parameters = list(shape)
    parameters[axis] = block_count(shape[axis], block_size)
    return Layout(shape, tuple(parameters), spelled, block_size)


def _zero_points(draw: Draw, dtype: DType, shape: Shape) -> Array:
    if dtype in FLOATS and draw.chance(0.03):
        return draw.tensor(dtype, shape, between=(-2, 2))
    return zero_points(draw, dtype, shape) if dtype in INTEGERS and dtype != INT32 else np.zeros(shape, dtype)


def _signed_scales(draw: Draw, shape: Shape, dtype: DType) -> Array:
    return scales(draw, shape, dtype, near=draw.choice((1, 1, 1, 1, 2.0**-7, 16, -1)))


def _is_per_tensor(parameter: Array) -> bool:
    return parameter.shape in ((), (1,))


def _block_size(call: Call) -> int:
    return int(call.attr("block_size", 0))


def _axis(call: Call) -> int:
    return int(call.attr("axis", 1))


def _uses_axis(call: Call) -> bool:
    return not _is_per_tensor(call[1]) or _block_size(call) > 0


def _scale_fits(call: Call) -> bool:
    if not _uses_axis(call):
        return True
    shape, axis, block_size = list(call[0].shape), _axis(call), _block_size(call)
    if not block_size:
        return bool(call[1].shape == (shape[axis],))
    shape[axis] = block_count(shape[axis], block_size)
    return bool(call[1].shape == tuple(shape))


def _zero_point_fits(call: Call) -> bool:
    zero_point = call.optional(2)
    if zero_point is None:
        return True
    return zero_point.shape == call[1].shape or (_is_per_tensor(zero_point) and _is_per_tensor(call[1]))


def _output_dtype_allowed(call: Call) -> bool:
    code, allowed = call.attr("output_dtype", 0), call.schema.types[call.schema.outputs[0].type]
    return not code or (code in dtypes.BY_CODE and dtypes.TENSOR_TYPE[dtypes.BY_CODE[code]] in allowed)


_RULES = [
    Rule("block-size", lambda call: _block_size(call) >= 0, "block_size is positive, or 0 without blocks."),
    Assumption(
        "blocks-need-scales",
        lambda call: not _block_size(call) or not _is_per_tensor(call[1]) or call[1].ndim == call[0].ndim == 1,
        "The spec describes block_size only for blocked quantisation, not beside a single scale.",
    ),
    Rule(
        "per-axis-declared",
        lambda call: _is_per_tensor(call[1]) or call.attr("axis") is not None,
        "Without an axis the scale is a scalar.",
        lenient=True,
    ),
    Rule(
        "axis-range",
        lambda call: not _uses_axis(call) or -call[0].ndim <= _axis(call) < call[0].ndim,
        "For per-axis and blocked quantisation, axis lies in [-r, r - 1] for rank r.",
    ),
    Rule(
        "scale-shape",
        _scale_fits,
        "The scale is a scalar, has one element per index of the axis, or has x's shape with one element per block.",
    ),
    Rule("zero-point-shape", _zero_point_fits, "The zero point has the shape of the scale."),
    Rule(
        "output-dtype-allowed",
        _output_dtype_allowed,
        "output_dtype is one of the output's types.",
        lenient=lambda call: abs(call.attr("output_dtype")) >= 2**31,
    ),
    Rule(
        "int32-symmetric",
        lambda call: call.schema.domain or call.optional(2) is None or call[2].dtype != INT32 or not call[2].any(),
        "The zero point of int32 is 0.",
        lenient=True,
    ),
]


def _spread(call: Call, index: int) -> Any:
    """A scale or zero point in float64, in a shape that broadcasts against x."""
    parameter = call.optional(index)
    if parameter is None:
        return 0.0
    if parameter.size == 1:
        return wide(parameter).reshape(())
    axis = _axis(call) % call[0].ndim
    if block_size := _block_size(call):
        return repeat_blocks(wide(parameter), block_size, call[0].shape[axis], axis)
    return wide(parameter).reshape(parameter.shape + (1,) * (call[0].ndim - axis - 1))


def quantize_calls(draw: Draw) -> Call:
    layout, real, target = _layout(draw), draw.dtype(0), draw.dtype(2)
    # Real models give x and its scale one type.
    scale_type = draw.dtype(1) if draw.chance(0.06) else real
    named = draw.has("output_dtype") and draw.chance(0.3)
    omitted = (named or target == UINT8) and draw.chance(0.6)
    return draw.call(
        draw.tensor(real, layout.shape),
        _signed_scales(draw, layout.parameters, scale_type),
        None if omitted else _zero_points(draw, target, layout.parameters),
        axis=layout.axis,
        block_size=layout.block_size,
        output_dtype=dtypes.CODE[target] if named else None,
        saturate=draw.maybe(draw.integer(0, 1), 0.7 if target in FLOATS else 0.1),
        precision=draw.maybe(dtypes.CODE[draw.choice((scale_type, scale_type, *_PRECISIONS))], 0.05),
    )


def _quantized_dtype(call: Call) -> DType:
    zero_point = call.optional(2)
    return dtypes.BY_CODE.get(call.attr("output_dtype", 0), UINT8) if zero_point is None else zero_point.dtype


def _to_small_float(call: Call, steps: Array, error: Array, dtype: DType, free: Array) -> Close:
    bounds, top = [steps - error, steps + error], dtypes.largest(dtype)
    if dtype in dtypes.PACKED_BITS:
        free = free | np.isnan(steps)
    if call.attr("saturate") or dtype in dtypes.PACKED_BITS:
        bounds = [np.clip(each, -top, top) for each in bounds]
        if "fnuz" in dtype.name and call.opset < 24:
            # Cast's table changed in opset 24: a saturated infinity was NaN in these types.
            free = free | (np.abs(steps) == _FAR_OUT_OF_RANGE)
    least, most = (wide(np.asarray(each).astype(dtype)) for each in bounds)
    finite = np.isfinite(least) & np.isfinite(most)
    free = free | (np.isfinite(least) != np.isfinite(most))
    return Close((least + most) / 2, dtype, ulps=0, slack=np.where(finite, most - least, 0) / 2, free=free)


def quantize(call: Call) -> Close:
    dtype, scale = _quantized_dtype(call), _spread(call, 1)
    precision = dtypes.BY_CODE.get(call.attr("precision", 0), call[1].dtype)
    if precision not in FLOATS or precision.itemsize == 1:
        precision = FLOAT
    steps = np.asarray(np.clip(wide(call[0]) / scale, -_FAR_OUT_OF_RANGE, _FAR_OUT_OF_RANGE))
    # An exact quotient is the same in any precision, so its ties go to even. Others may be rounded first.
    exact = wide(steps.astype(precision)) == steps
    error = np.where(exact, 0, np.abs(steps) * dtypes.epsilon(precision))
    free = (scale == 0) | ~np.isfinite(scale)
    if precision != FLOAT and call[0].dtype != precision:
        # x itself may be rounded to the narrower type.
        free = free | (np.abs(wide(call[0])) > dtypes.largest(precision))
        rounding = np.abs(wide(call[0].astype(precision)) - wide(call[0])) / np.abs(scale)
        error = error + np.where(np.isfinite(rounding), rounding, 0)
    if precision != FLOAT and call[1].dtype != precision:
        drift = np.abs(wide(np.asarray(scale).astype(precision)) / scale - 1)
        free, error = free | ~(drift < 0.5), error + np.where(drift < 0.5, 2 * drift * np.abs(steps), 0)
    if dtype in FLOATS:
        offset = _spread(call, 2)
        error = error + np.where(offset == 0, 0, np.abs(steps + offset) * dtypes.epsilon(precision))
        return _to_small_float(call, steps + offset, error, dtype, free | ~np.isfinite(offset))
    undefined = np.isnan(steps)
    steps, error = np.where(undefined, 0, steps), np.where(undefined, 0, error)
    return quantized(steps, np.asarray(_spread(call, 2)), dtype, error=error, free=free | undefined)


_QUANTIZE_RULES = [
    *_RULES,
    Rule(
        "output-dtype-matches",
        lambda call: call.attr("output_dtype", 0) in (0, dtypes.CODE[_quantized_dtype(call)]),
        "If both output_dtype and y_zero_point are given, output_dtype is the type of y_zero_point.",
    ),
    flags("saturate"),
    Assumption(
        "precision-known",
        lambda call: call.attr("precision", 0) in (0, *[dtypes.CODE[each] for each in (*_PRECISIONS, call[1].dtype)]),
        "The spec does not say how to divide in a type that is neither the scale's nor a float of 16 bits or more.",
    ),
]
declare("QuantizeLinear", quantize_calls, _QUANTIZE_RULES, quantize, extremes=True)
declare("com.microsoft::QuantizeLinear", quantize_calls, _QUANTIZE_RULES, quantize, extremes=True)


def dequantize_calls(draw: Draw) -> Call:
    layout, source, real = _layout(draw), draw.dtype(0), draw.dtype(1)
    output = draw.dtype("T3") if draw.has("output_dtype") and draw.chance(0.25) else real
    return draw.call(
        draw.tensor(source, layout.shape),
        _signed_scales(draw, layout.parameters, real),
        _zero_points(draw, source, layout.parameters) if draw.chance(0.7) else None,
        axis=layout.axis,
        block_size=layout.block_size,
        output_dtype=dtypes.CODE[output] if output != real or draw.chance(0.1) else None,
    )


def dequantize(call: Call) -> Close:
    dtype = dtypes.BY_CODE.get(call.attr("output_dtype", 0), call[1].dtype)
    centered, scale, top = wide(call[0]) - _spread(call, 2), _spread(call, 1), dtypes.largest(dtype)
    # The multiplication has the output's precision, so its operands may or may not overflow on the way there.
    free = None if dtype in (FLOAT, DOUBLE) else (np.abs(centered) > top) | (np.abs(scale) > top)
    # The spec does not say in which type the zero point is subtracted from int32.
    wraps = np.abs(centered + 0.5) > 2**31 if call[0].dtype == INT32 else None
    return Close(centered * scale, dtype, ulps=2, free=free, doubtful=wraps)


declare("DequantizeLinear", dequantize_calls, _RULES, dequantize, extremes=True)
declare("com.microsoft::DequantizeLinear", dequantize_calls, _RULES, dequantize, extremes=True)


def dynamic_calls(draw: Draw) -> Call:
    shape = (40_000,) if draw.chance(0.005) else _data_shape(draw)
    # A range of 255 gives a scale of 1, which puts halves on ties.
    between = draw.choice(((0, 0), (0, 255), (-127.5, 127.5), (-255, 0))) if draw.chance(0.15) else None
    return draw.call(draw.tensor(0, shape, between=between, style=draw.choice(TAME_FLOAT_STYLES)), outputs=3)


def dynamic_step(data: Array) -> float:
    """The scale that spreads the range of `data`, widened to include 0, over uint8."""
    step = (float(data.max(initial=0)) - float(data.min(initial=0))) / 255
    if 0 < step < 1e-30:
        raise UnspecifiedError("the scale underflows")
    return step


def dynamic_quantize(call: Call) -> tuple[Close, Close, Close]:
    data = wide(call[0])
    step = dynamic_step(data) or 1.0
    zero_point = quantized(-data.min(initial=0) / step, None, UINT8)
    result = quantized(data / step, zero_point.value, UINT8, error=RESCALING_ERROR * 256)
    # A zero point on a tie may go either way, and takes every element with it.
    result.slack = result.slack + zero_point.slack
    return result, Close(np.asarray(step), FLOAT), zero_point


declare(
    "DynamicQuantizeLinear",
    dynamic_calls,
    [
        Assumption(
            "range-finite",
            lambda call: np.isfinite(call[0].max(initial=0) - call[0].min(initial=0)),
            "The spec gives no scale for data whose range is NaN or overflows.",
        )
    ],
    dynamic_quantize,
    extremes=True,
)
