"""Conversions between element types: Cast, CastLike and BitCast."""

import math
import re
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, BY_CODE, BY_NAME, CODE, FLOAT, FLOATS, INTEGERS, STRING, Array, DType, Shape
from hypothesis_onnx.generation import values
from hypothesis_onnx.ops._element_wise import FLAG, operand, operand_shape
from hypothesis_onnx.results import Close, Satisfying, UnspecifiedError, wide
from hypothesis_onnx.rules import Assumption, Rule, flags, one_of

_POWERS_OF_TWO = BY_NAME["float8e8m0"]
_FLOAT4 = BY_NAME["float4e2m1"]
_INTEGER_LITERAL = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT_LITERAL = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?|inf)|nan", re.IGNORECASE)
_FLOAT_TEXTS = (
    *("1", "0", "-1", "3.14", "1000", "1e-5", "1E8", "-0.0", "+2.5", "0.1", "007", "1.", ".5", "65520", "464"),
    *("INF", "+INF", "-INF", "inf", "-Inf", "NaN", "nan", "1e39", "-1e39", "1e-46", "0.30000000000000004", "16777217"),
)


def _literal_pool(to: DType, rng: np.random.Generator) -> Array:
    if to in FLOATS:
        return rng.choice(np.array(_FLOAT_TEXTS, object), values.POOL_SIZE)
    styles = [values.pool(to, style)[:500].astype(np.int8 if to == BOOL else to) for style in values.styles(to, True)]
    return rng.choice(np.array([str(int(each)) for each in np.concatenate(styles)], object), values.POOL_SIZE)


@cache
def _aimed_pool(source: DType, to: DType) -> Array:
    """Elements that suit the target type: its literals, the ends of its range, or its rounding ties."""
    rng, size = np.random.default_rng(0), values.POOL_SIZE
    if source == STRING:
        return _literal_pool(to, rng)
    with np.errstate(all="ignore"):
        if to in INTEGERS:
            low, high = dtypes.integer_range(to)
            points = rng.choice(np.array([low, high, high / 2, high * 0.75, 0, 1, 2], np.float64), size)
            points += rng.choice((0, 0.5, -0.5, 0.99, -0.99, -1), size)
        else:
            exact = wide(np.concatenate([values.pool(to, style)[: size // 4] for style in ("special", "vast") * 2]))
            points = rng.permutation(exact + _spacing(exact, to) * rng.choice((0.5, -0.5, 0.25), size))
        return np.asarray(points * (1 + rng.integers(-1, 2, size) * dtypes.epsilon(source))).astype(source)


def _input(draw: Draw, to: DType, shape: Shape) -> Array:
    source = draw.dtype(0)
    numbers = source in FLOATS and (to in FLOATS or to in INTEGERS)
    if (source == STRING and to != STRING) or (numbers and draw.chance(0.3)):
        return draw.window(_aimed_pool(source, to), shape)
    return operand(draw, 0, shape)


def cast_calls(draw: Draw) -> Call:
    to = draw.dtype("T2")
    textual = STRING in (to, draw.dtype(0))
    return draw.call(
        _input(draw, to, draw.shape(0, 3, limit=40) if textual else operand_shape(draw)),
        draw.tensor(to, draw.shape(0, 1)) if len(draw.schema.inputs) > 1 else None,
        to=CODE[to],
        saturate=draw.choice(FLAG) if _is_float8(to) or draw.chance(0.02) else None,
        round_mode=draw.choice((None, "up", "down", "nearest")) if to == _POWERS_OF_TWO else None,
    )


def _is_float8(dtype: DType) -> bool:
    return dtype in FLOATS and dtype.itemsize == 1 and dtype != _FLOAT4


def _target(call: Call) -> DType:
    return call[1].dtype if len(call.inputs) > 1 else BY_CODE[call.attr("to")]


@cache
def _precision(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.finfo(dtype)
    return int(info.minexp), int(info.nmant)


def _spacing(x: Array, dtype: DType) -> Array:
    """The gap between neighbouring values of a float type around `x`, were its exponent unbounded above."""
    lowest_exponent, mantissa_bits = _precision(dtype)
    return np.asarray(np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, lowest_exponent) - mantissa_bits))


def _to_power_of_two(call: Call, x: Array) -> Close:
    mantissa, exponent = np.frexp(x)
    upward = {"up": mantissa > 0.5, "down": False, "nearest": mantissa >= 0.75}[call.attr("round_mode")]
    value = np.where(np.isfinite(x), np.ldexp(1.0, exponent - 1 + upward), x)
    low, high = 2.0**-127, 2.0**127
    negative = np.signbit(x) & ~np.isnan(x)
    if call.attr("saturate"):
        return Close(np.where(x < low, low, np.minimum(value, high)), _POWERS_OF_TWO, 0, free=negative)
    # The spec tests the range before rounding; testing it afterwards is as natural.
    borderline = ((x > high) | (x < low)) & (value >= low) & (value <= high)
    return Close(np.where((x < low) | (x > high), np.nan, value), _POWERS_OF_TWO, 0, free=negative | borderline)


def _to_float(call: Call, x: Array, to: DType) -> Any:
    if to.itemsize > 2:
        return x.astype(to)
    result = _to_narrow_float(call, x, to)
    single = wide(x.astype(FLOAT))
    if call[0].dtype.itemsize < 4 or np.array_equal(single, x, equal_nan=True):
        return result
    # A conversion through float32 may move a value onto a tie and so round it twice.
    twice = _to_narrow_float(call, single, to)
    result.free = result.free | ((twice.value != result.value) & ~(np.isnan(twice.value) & np.isnan(result.value)))
    return result


def _to_narrow_float(call: Call, x: Array, to: DType) -> Close:
    if to == _POWERS_OF_TWO:
        return _to_power_of_two(call, x)
    spacing, top = _spacing(x, to), dtypes.largest(to)
    value = np.rint(x / spacing) * spacing
    if to == _FLOAT4:
        return Close(np.clip(value, -top, top), to, 0, free=np.isnan(x))
    if _is_float8(to) and call.attr("saturate", 1):
        # Opset 24 changed what infinities become in the types that have no negative zero.
        changed = np.isinf(x) & (call.opset < 24 and dtypes.NAME[to].endswith("uz"))
        return Close(np.clip(value, -top, top), to, 0, free=changed)
    return Close(
        wide(np.where(np.abs(value) > top, np.copysign(np.inf, value), value).astype(to)), to, 0, free=np.False_
    )


def _to_integer(x: Array, to: DType) -> Close:
    low, high = dtypes.integer_range(to)
    packed = to in dtypes.PACKED_BITS
    whole = np.trunc(x)
    free = ~((x >= low) & (x <= high) & (whole < high + 1))
    # Floats are truncated, except that the types under 8 bits are also specified with rounding.
    slack = whole != x if packed else 0
    return Close(np.where(free, 0, whole).astype(np.int8 if packed else to).astype(to), to, slack=slack, free=free)


def _parsed(call: Call, to: DType) -> Any:
    texts, shape = call[0].ravel().tolist(), call[0].shape
    if not all(map((_FLOAT_LITERAL if to in FLOATS else _INTEGER_LITERAL).fullmatch, texts)):
        raise UnspecifiedError("a string that is no literal of the target type has no defined conversion")
    if to in FLOATS:
        return _to_float(call, np.array(list(map(float, texts))).reshape(shape), to)
    low, high = (0, 1) if to == BOOL else dtypes.integer_range(to)
    numbers = list(map(int, texts))
    if not all(low <= number <= high for number in numbers):
        raise UnspecifiedError("a literal beyond the range of the target type has no defined conversion")
    return np.array(numbers, to).reshape(shape)


def _spells(text: str, number: Any, dtype: DType) -> bool:
    if dtype not in FLOATS:
        return text == str(int(number)) or (dtype == BOOL and text.lower() == str(number).lower())
    if not _FLOAT_LITERAL.fullmatch(text):
        return False
    # The spec's example has eight digits, and fewer are enough for the narrow types.
    tolerance = max(dtypes.epsilon(dtype) / 2, 1e-7)
    return math.isnan(float(text)) if math.isnan(number) else math.isclose(float(text), number, rel_tol=tolerance)


def _printed(x: Array) -> Satisfying:
    def check(actual: Array, outputs: list[Any]) -> bool:
        numbers = (wide(x) if x.dtype in FLOATS else x).ravel().tolist()
        return all(_spells(text, number, x.dtype) for text, number in zip(actual.ravel().tolist(), numbers))

    return Satisfying(STRING, x.shape, check)


def cast(call: Call) -> Any:
    x, to = call[0], _target(call)
    if x.dtype == to and not _is_float8(to):
        return x
    if x.dtype == STRING:
        return _parsed(call, to)
    if to == STRING:
        return _printed(x)
    if to == BOOL:
        return wide(x) != 0
    if x.dtype in FLOATS:
        if x.dtype == to:
            # A cast to the same type may be dropped, although it would saturate infinities.
            return Close(wide(x), to, 0, free=np.isinf(wide(x)))
        return _to_float(call, wide(x), to) if to in FLOATS else _to_integer(wide(x), to)
    x = x.astype(np.int8) if x.dtype in dtypes.PACKED_BITS else x
    if to in FLOATS:
        # Going through float64 would round a 64-bit integer twice.
        return x.astype(to) if to.itemsize > 2 else _to_float(call, wide(x), to)
    return (x.astype(np.int8) if to in dtypes.PACKED_BITS else x).astype(to)


def bit_cast_calls(draw: Draw) -> Call:
    x = operand(draw, 0, operand_shape(draw))
    targets = map(dtypes.element_dtype, draw.variant.types["T2"])
    return draw.call(x, to=CODE[draw.choice([each for each in targets if _bits(each) == _bits(x.dtype)])])


def _bits(dtype: DType) -> int:
    return dtypes.PACKED_BITS.get(dtype, 8 * dtype.itemsize)


def bit_cast(call: Call) -> Array:
    to = _target(call)
    if to == BOOL and (call[0].view(np.uint8) > 1).any():
        raise UnspecifiedError("a bool is 0 or 1")
    return call[0].view(to)


_TARGET_RULES = (
    Assumption(
        "to-known",
        lambda call: not max(BY_CODE) < call.attr("to") < 2 * max(BY_CODE),
        "Later versions of ONNX add element types.",
    ),
    Rule(
        "to-allowed",
        lambda call: call.attr("to") in BY_CODE and dtypes.TENSOR_TYPE[_target(call)] in call.schema.types["T2"],
        "to names an element type that this version of the operator allows.",
    ),
)
_ROUNDING_RULES = (
    flags("saturate"),
    one_of("round_mode", "up", "down", "nearest"),
)

declare("Cast", cast_calls, [*_TARGET_RULES, *_ROUNDING_RULES], cast, extremes=True)
declare("CastLike", cast_calls, _ROUNDING_RULES, cast, extremes=True)
declare(
    "BitCast",
    bit_cast_calls,
    [
        *_TARGET_RULES,
        Rule(
            "same-width", lambda call: _bits(_target(call)) == _bits(call[0].dtype), "Both types have the same width."
        ),
    ],
    bit_cast,
    extremes=True,
)
