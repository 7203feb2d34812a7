"""The Reduce operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BOOL, DOUBLE, FLOATS, Array, DType, Shape
from hypothesis_onnx.ops._element_wise import FLAG, NAN_UNORDERED, operand
from hypothesis_onnx.ops.math._products import adds_exactly, finite_sizes
from hypothesis_onnx.results import Close, Satisfying, fits, wide
from hypothesis_onnx.rules import Refusable, Rule, flags

# Adds or multiplies groups of elements with a NumPy ufunc: along some axes, or cumulatively along one.
Fold = Callable[[np.ufunc, Array], Array]

_LONG_SUM = 256
# Kernels choose a loop by which of the leading, middle and trailing axes are reduced, and by their sizes.
_LARGE_SHAPES = ((17, 260), (300, 5), (5, 300), (1100, 3), (800, 1, 4), (3, 70, 20), (4, 3, 300), (5000,), (60, 800))


def reduced_shape(draw: Draw, min_rank: int) -> Shape:
    if draw.chance(0.05) and not draw.room:
        return draw.choice(_LARGE_SHAPES)
    return draw.shape(max(min_rank, draw.choice((0, 1, 2))), 5, limit=300)


def reduce_calls(draw: Draw) -> Call:
    shape = reduced_shape(draw, 0)
    rank = len(shape)
    axes = None
    if draw.chance(0.85):
        chosen = draw.permutation(range(rank))[: draw.choice((1, 1, 2, 1, 2, 3, rank, 0))]
        axes = [axis - rank if draw.opset >= 11 and draw.chance(0.3) else axis for axis in chosen]
    data, keepdims = operand(draw, 0, shape), draw.choice(FLAG)
    if draw.has("axes"):
        return draw.call(data, axes=axes or None, keepdims=keepdims)
    axes_input = None if axes is None else draw.array(axes)
    return draw.call(data, axes_input, keepdims=keepdims, noop_with_empty_axes=draw.choice(FLAG))


def _given_axes(call: Call) -> list[int]:
    tensor = call.optional(1)
    return call.attr("axes", []) if tensor is None else tensor.ravel().tolist()


def _axes(call: Call) -> tuple[int, ...]:
    rank = call[0].ndim
    everything = () if call.attr("noop_with_empty_axes") else range(rank)
    return tuple({axis % rank for axis in _given_axes(call) or everything})


class _Reduction:
    """The groups of elements that a call reduces."""

    def __init__(self, call: Call) -> None:
        self.data, self.dtype = call[0], call[0].dtype
        self.axes, self.keepdims = _axes(call), bool(call.attr("keepdims"))
        self.count = math.prod(self.data.shape[axis] for axis in self.axes)
        fits([extent for axis, extent in enumerate(self.data.shape) if axis not in self.axes], self.dtype)

    def fold(self, ufunc: np.ufunc, terms: Array, **options: Any) -> Array:
        return np.asarray(ufunc.reduce(terms, self.axes, terms.dtype, keepdims=self.keepdims, **options), terms.dtype)


def _float_sum(fold: Fold, terms: Array, dtype: DType, count: int, *, final: bool = True) -> Close:
    """A sum that is not `final` goes through a function, so that its overflow need not show in the result."""
    sizes, top = finite_sizes(terms), dtypes.largest(dtype)
    size = fold(np.add, sizes)
    free = size > top * 0.999
    if free.any():
        # Whether a partial sum overflows depends on the order of the terms, unless the whole overflows the same way.
        scaled = fold(np.add, np.asarray(terms * 2.0**-32))
        beyond = np.abs(scaled) > top * 2.0**-32 if final else np.isinf(scaled)
        rising, falling = (fold(np.add, np.asarray(sizes * side)) > top * 0.999 for side in (terms > 0, terms < 0))
        free = (rising & ~(beyond & (scaled > 0))) | (falling & ~(beyond & (scaled < 0)))
        free &= ~np.isnan(scaled)
    # The bound for a long sum would hide a lost term.
    roundings = 0 if final and count > _LONG_SUM and adds_exactly(size, dtype, terms) else count
    return Close(fold(np.add, terms), dtype, 2 + roundings / 2, size, count * dtypes.smallest_normal(dtype), free)


def _unrepresentable(estimate: Array, dtype: DType) -> Array:
    """Where an integer result does not fit its type; kernels wrap round or saturate."""
    low, high = dtypes.integer_range(dtype)
    return np.asarray(~((estimate >= low) & (estimate <= high) & (np.abs(estimate) < 2.0**63 * (1 - 1e-9))))


def folded_sum(fold: Fold, data: Array, count: int, term: Callable[[Array], Any] = np.positive) -> Close:
    terms = np.asarray(term(wide(data)))
    if data.dtype in FLOATS:
        return _float_sum(fold, terms, data.dtype, count)
    # Wrapping arithmetic is exact whenever the result fits.
    exact = fold(np.add, np.asarray(term(data)))
    return Close(exact, data.dtype, free=_unrepresentable(fold(np.add, terms), data.dtype))


def folded_product(fold: Fold, data: Array, count: int) -> Close:
    dtype, factors = data.dtype, wide(data)
    value = fold(np.multiply, factors)
    if dtype not in FLOATS:
        return Close(fold(np.multiply, data), dtype, free=_unrepresentable(value, dtype))
    sizes = finite_sizes(factors)
    top, tiny = dtypes.largest(dtype), dtypes.smallest_normal(dtype)
    # These are the largest and the smallest partial product, in any order of the factors.
    growth = fold(np.multiply, np.asarray(np.maximum(sizes, 1)))
    decay = fold(np.multiply, np.where(np.abs(factors) < 1, sizes, 1))
    vanishes = decay < tiny
    overflows_anyway = ~vanishes & (np.minimum(growth, dtypes.largest(DOUBLE)) * decay >= top)
    meets_infinity = (growth > top * 0.999) | (vanishes & fold(np.logical_or, np.asarray(np.isinf(factors))))
    free = meets_infinity & ~overflows_anyway & ~fold(np.logical_or, np.asarray(np.isnan(factors)))
    return Close(value, dtype, 2 + count, slack=np.where(vanishes & ~free, tiny * growth, 0), free=free)


def _near_integer(value: Array, dtype: DType, slack: Any = 0) -> Close:
    """The spec does not say how a fraction is rounded to an integer."""
    free = _unrepresentable(value, dtype)
    value = np.where(free, 0, value)
    return Close(value.astype(dtype), dtype, slack=(value % 1 != 0) + np.floor(slack), free=free)


def _of_sum(
    each: _Reduction, term: Callable[[Array], Any], finish: Callable[[Array], Any], undefined: bool = False
) -> Close:
    """`finish` is monotonic, so the ends of the sum's interval bound the result."""
    floats = each.dtype in FLOATS
    total = _float_sum(
        each.fold, np.asarray(term(wide(each.data))), each.dtype if floats else dtypes.DOUBLE, each.count, final=False
    )
    value, error = finish(total.value), np.where(np.isfinite(total.value) & (total.scale > 0), total.tolerance(), 0)
    spread = np.where(
        error > 0, np.maximum(*(np.abs(finish(total.value + step) - value) for step in (error, -error))), 0
    )
    # NaN here means that the interval reaches beyond the domain of `finish`.
    free = total.free | undefined | (np.isnan(spread) & ~(np.isnan(value) & (error < np.abs(total.value))))
    slack = np.where(np.isfinite(spread), spread, 0)
    if floats:
        return Close(value, each.dtype, 4, slack=slack, free=free)
    return _near_integer(np.where(free, np.nan, value), each.dtype, slack)


def _extreme(ufunc: np.ufunc, end: int) -> Callable[[_Reduction], Array | Satisfying]:
    def reference(each: _Reduction) -> Array | Satisfying:
        dtype = each.dtype
        ends = (-np.inf, np.inf) if dtype in FLOATS else (False, True) if dtype == BOOL else dtypes.integer_range(dtype)
        result = each.fold(ufunc, each.data, initial=dtype.type(ends[end]))
        if dtype not in FLOATS or not (unordered := np.isnan(result)).any():
            return result
        # The spec does not order NaN, so it may win or be skipped, but not depending on where it stands.
        missing = np.isnan(each.data)
        skipping = each.fold(ufunc, np.where(missing, dtype.type(ends[end]), each.data))
        decided = ~each.fold(np.logical_and, np.asarray(missing))

        def check(actual: Array, _: list[Any]) -> bool:
            wins = np.where(unordered, np.isnan(actual), actual == result)
            return bool((wins | ~decided).all() or ((actual == skipping) | ~decided).all())

        return Satisfying(dtype, result.shape, check)

    return reference


def _log_sum_exp(each: _Reduction) -> Close:
    data = wide(each.data)
    peak = np.max(data, each.axes, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(peak), peak, 0)
    logarithm = np.log(each.fold(np.add, np.asarray(np.exp(data - shift))))
    value = np.asarray(logarithm + shift.reshape(logarithm.shape))
    if each.dtype in FLOATS:
        # An infinite term decides the result whatever a NaN beside it stands for, so both are fair answers.
        either = np.isnan(value) & each.fold(np.logical_or, np.asarray(data == np.inf))
        return Close(value, each.dtype, 4, 2 + each.count / 8, free=either)
    return _near_integer(value, each.dtype, finite_sizes(value) * 2.0**-51)


_REDUCE_RULES = (
    flags("keepdims", "noop_with_empty_axes"),
    Rule(
        "axes-list", lambda call: (axes := call.optional(1)) is None or axes.ndim == 1, "axes has rank 1.", lenient=True
    ),
    Rule(
        "axes-range",
        lambda call: all(-call[0].ndim <= axis < call[0].ndim for axis in _given_axes(call)),
        "Each axis lies in [-r, r - 1] for rank r.",
        lenient=lambda call: not call[0].ndim,
    ),
    Refusable(
        "axes-distinct",
        lambda call: len(_axes(call)) >= len(_given_axes(call)),
        "An axis that is named twice may be reduced once, or be an error as in NumPy.",
    ),
)


def reduction(operator: str, reference: Callable[[_Reduction], Any], *rules: Rule) -> None:
    declare(operator, reduce_calls, (*_REDUCE_RULES, *rules), lambda call: reference(_Reduction(call)), extremes=True)


reduction("ReduceSum", lambda each: folded_sum(each.fold, each.data, each.count))
reduction("ReduceL1", lambda each: folded_sum(each.fold, each.data, each.count, np.abs))
reduction("ReduceSumSquare", lambda each: folded_sum(each.fold, each.data, each.count, np.square))
reduction("ReduceProd", lambda each: folded_product(each.fold, each.data, each.count))
reduction("ReduceMean", lambda each: _of_sum(each, np.positive, lambda total: total / each.count, not each.count))
reduction("ReduceL2", lambda each: _of_sum(each, np.square, lambda total: np.sqrt(np.maximum(total, 0))))
reduction("ReduceLogSum", lambda each: _of_sum(each, np.positive, np.log))
reduction("ReduceLogSumExp", _log_sum_exp)
reduction("ReduceMax", _extreme(np.maximum, 0), NAN_UNORDERED)
reduction("ReduceMin", _extreme(np.minimum, 1), NAN_UNORDERED)
