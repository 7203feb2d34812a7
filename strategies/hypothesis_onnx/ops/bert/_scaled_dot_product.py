"""What the attention operators share: scaled dot-product attention with error bounds, and common rules."""

import math
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOAT16, Array, DType, Shape
from hypothesis_onnx.generation.values import TAME_FLOAT_STYLES, TAME_LIMIT
from hypothesis_onnx.generation.workloads import CACHED_TOKENS, HEAD_COUNTS, HEAD_SIZES, TOKENS
from hypothesis_onnx.results import Close, affordable
from hypothesis_onnx.rules import Assumption, Refusable, Rule, single_value

FLOAT_EPSILON = 2.0**-23
_MOST_SCORES_AT_ONCE = 1 << 19


def activations(draw: Draw, parameter: DType | str | int, shape: Shape) -> Array:
    """Mostly values near 1: a saturated softmax would hide every key but one."""
    return draw.tensor(parameter, shape, style=draw.choice(TAME_FLOAT_STYLES) if draw.chance(0.1) else "normal")


def draw_length(draw: Draw) -> int:
    if draw.room:
        return 1 if draw.chance(0.3) else draw.size(5, *TOKENS[3:], axes=2)
    return draw.choice((17, 33, 70)) if draw.chance(0.03) else draw.choice((1, 2, 3, 1, 4, 5, 2, 9))


def draw_past(draw: Draw, small: int) -> int:
    """The number of tokens in a cache."""
    return draw.size(small, *CACHED_TOKENS)


def draw_heads(draw: Draw, small: int) -> int:
    return draw.size(small, *HEAD_COUNTS) if draw.room and draw.chance(0.6) else small


def draw_head_size(draw: Draw) -> int:
    if draw.room:
        return draw.choice((*HEAD_SIZES, 17, 33, 65, 129))
    return draw.choice((32, 33, 64, 130)) if draw.chance(0.04) else draw.choice((1, 2, 4, 3, 8, 7, 16, 17))


def draw_scale(draw: Draw) -> float | None:
    return draw.choice((None, None, None, 1.0, 0.125, 2.5))


def draw_attention_bias(draw: Draw, scores: Shape, probability: float) -> Array | None:
    if not draw.chance(probability):
        return None
    return activations(draw, "T", (draw.choice((scores[0], 1)), draw.choice((scores[1], 1)), *scores[2:]))


def split_heads(x: Array, heads: int) -> Array:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


class Inexact(NamedTuple):
    """Values in float64, and how far a kernel's rounding may have moved each."""

    value: Array
    error: Array

    @staticmethod
    def exactly(value: Array) -> "Inexact":
        return Inexact(value.astype(np.float64), np.zeros(value.shape))

    def rearranged(self, move: Callable[..., Array], *arguments: Any) -> "Inexact":
        return Inexact(move(self.value, *arguments), move(self.error, *arguments))

    def after(self, past: Array) -> "Inexact":
        """These rows appended to a cache."""
        return Inexact(np.concatenate((past, self.value), 2), np.concatenate((np.zeros(past.shape), self.error), 2))

    def close(self, dtype: DType, free: Any = None) -> Close:
        return Close(self.value, dtype, ulps=1, slack=self.error, free=free)


class Attended(NamedTuple):
    """Each stage of attention, shaped (batch, heads, queries, keys) but for the output."""

    products: Inexact
    capped: Inexact
    scores: Inexact
    weights: Inexact
    output: Inexact
    overflowed: Array  # queries whose scores leave the type's range
    underflow: Array | None  # what weights below the normal range of float16 add to the output

    def result(self, dtype: DType, free: Any = False, arrange: Callable[[Array], Array] = merge_heads) -> Close:
        """The output, by default with its heads side by side. `free` marks queries, shaped like `overflowed`."""
        unknown = np.broadcast_to(self.overflowed | free, self.output.value.shape)
        close = self.output.rearranged(arrange).close(dtype, arrange(unknown))
        return close if self.underflow is None else replace(close, underflow=arrange(self.underflow))


def attend(
    query: Inexact,
    key: Inexact,
    value: Inexact,
    *,
    dtype: DType,
    scale: float | None,
    bias: Any = 0.0,
    allowed: Any = True,
    softcap: float = 0.0,
    sink: Any = None,
    step: float = 0.0,
) -> Attended:
    """Attention over (batch, heads, length, size) operands; keys and values may have fewer heads than queries.

    `sink` is a score that joins the softmax's denominator only. A query that sees no key gives zeros. `step` is the
    relative precision of intermediate results, where that is coarser than `dtype`'s.
    """
    batch, heads, queries, size = query.value.shape
    keys = key.value.shape[2]
    affordable(batch * heads * max(queries * keys, max(queries, keys) * max(size, value.value.shape[3])) * 2)
    if (group := heads // key.value.shape[1]) > 1:
        key, value = key.rearranged(np.repeat, group, 1), value.rearranged(np.repeat, group, 1)
    step = max(step, dtypes.epsilon(dtype))
    scale = size**-0.5 if scale is None else scale
    key_size, query_size = np.abs(key.value).swapaxes(2, 3), np.abs(query.value)
    reach = query_size @ key_size * abs(scale)
    inherited = query.error @ key_size + (query_size + query.error) @ key.error.swapaxes(2, 3)
    products = capped = Inexact(
        query.value @ key.value.swapaxes(2, 3) * scale, reach * _summing(step, size) + inherited * abs(scale)
    )
    if softcap:
        capped = Inexact(softcap * np.tanh(products.value / softcap), products.error + 8 * FLOAT_EPSILON * softcap)
    # A mask is added, so NaN in a hidden key may still reach its query.
    total = capped.value + bias + np.where(allowed, 0.0, -np.inf)
    seen = total > -np.inf
    scores = Inexact(total, np.where(seen, capped.error + 2 * step * np.abs(total), 0))
    weights = _softmax(scores, sink, _summing(step, keys))
    magnitude = np.abs(value.value)
    error = weights.error @ magnitude + (weights.value + weights.error) @ value.error
    limit = dtypes.largest(dtype) / 2
    best = total.max(3, keepdims=True, initial=-np.inf)
    overflowed = (reach > limit).any(3, keepdims=True) | ((np.abs(best) > limit) & (best > -np.inf))
    underflow = None
    if dtype == FLOAT16:
        underflow = weights.value * (weights.value < dtypes.smallest_normal(FLOAT16)) @ magnitude
    output = Inexact(weights.value @ value.value, error)
    return Attended(products, capped, scores, weights, output, overflowed, underflow)


def _summing(step: float, count: int) -> float:
    """The relative error of a dot product. Narrow types accumulate in float32."""
    return 3 * step + 2 * math.sqrt(count) * FLOAT_EPSILON


def _softmax(scores: Inexact, sink: Any, relative: float) -> Inexact:
    """A weight is least when its score errs down and all others err up, and the reverse."""
    if scores.value.size > _MOST_SCORES_AT_ONCE and scores.value.shape[2] > 1:
        # Its intermediate results are a dozen times the size of the scores.
        halves = zip(*(np.array_split(each, 2, axis=2) for each in scores))
        parts = [_softmax(Inexact(*half), sink, relative) for half in halves]
        return Inexact(*(np.concatenate(each, axis=2) for each in zip(*parts)))
    ends = np.stack((scores.value, scores.value - scores.error, scores.value + scores.error))
    logs = np.logaddexp.reduce(ends, axis=4, keepdims=True, initial=-np.inf)
    if sink is not None:
        logs = np.logaddexp(logs, sink)
    logs[logs == -np.inf] = 0
    weights, least, most = np.exp(np.minimum(ends - logs[[0, 2, 1]], 0))
    return Inexact(weights, np.maximum(most - weights, weights - least) + relative * most + 1e-35)


def custom_scale(call: Call) -> float | None:
    """The `scale` of a contrib operator, where 0 stands for the default."""
    return call.attr("scale") or None


def has(call: Call, index: int) -> bool:
    return call.optional(index) is not None


def number(call: Call, index: int) -> int:
    """The one element of an integer input."""
    return int(call[index].item())


def within(tensor: Array, low: Any, high: Any) -> bool:
    return bool(((tensor >= low) & (tensor <= high)).all())


def counts(*attributes: str) -> Rule:
    return Rule(
        "counts-positive",
        lambda call: all(call.attrs.get(name, 1) > 0 for name in attributes),
        f"{' and '.join(attributes)} must be at least 1.",
    )


def together(first: int, second: int, *, name: str) -> Rule:
    return Rule(
        f"{name}-together",
        lambda call: has(call, first) == has(call, second),
        f"The two {name} inputs are given together or not at all.",
    )


def shape_among(index: int, shapes: Callable[[Call], Container[Shape]], *, name: str, described: str) -> Rule:
    """Input `index`, if it is there, has one of several shapes."""
    return Rule(
        f"{name}-shape",
        lambda call: (tensor := call.optional(index)) is None or tensor.shape in shapes(call),
        f"The shape of {name} is {described}.",
    )


def attention_bias_shape(index: int, scores: Callable[[Call], Shape]) -> Rule:
    def shapes(call: Call) -> list[Shape]:
        batch, heads, *rest = scores(call)
        return [(first, second, *rest) for first in (batch, 1) for second in (heads, 1)]

    described = "(batch_size or 1, num_heads or 1, sequence_length, total_sequence_length)"
    return shape_among(index, shapes, name="attention_bias", described=described)


def not_empty(*indices: int) -> Assumption:
    return Assumption(
        "operands-present",
        lambda call: all(not has(call, index) or call[index].size for index in indices),
        "The operator is not described for an empty batch, sequence or head.",
    )


def ordinary(attribute: str, low: float = 1e-6, high: float = TAME_LIMIT) -> Assumption:
    """A float attribute that is 0, or from `low` to `high`."""
    return Assumption(
        f"{attribute}-ordinary",
        lambda call: (given := call.attrs.get(attribute, 0)) == 0 or low <= given <= high,
        f"{attribute} is described only for values of ordinary size and sign.",
    )


def moderate(attribute: str) -> list[Rule]:
    """A factor whose formula holds for either sign."""
    return [
        Assumption(
            f"{attribute}-moderate",
            lambda call: abs(call.attrs.get(attribute, 0)) <= TAME_LIMIT,
            f"The spec does not say where a product with a huge or non-finite {attribute} overflows.",
        ),
        Refusable(f"{attribute}-sign", lambda call: call.attrs.get(attribute, 0) >= 0, f"{attribute} is positive."),
    ]


def single_count(index: int, *, name: str) -> tuple[Rule, Rule]:
    """Input `index`, if it is there, is a scalar or a vector of one element."""
    flat = Rule(
        f"{name}-flat",
        lambda call: not has(call, index) or call[index].ndim <= 1,
        f"{name} is a single number, not a matrix.",
        lenient=True,
    )
    return single_value(index, name=name)[0], flat


def with_bias(x: Array, bias: Array | None) -> Inexact:
    if bias is None:
        return Inexact.exactly(x)
    total = x.astype(np.float64) + bias.astype(np.float64)
    return Inexact(total, np.abs(total) * dtypes.epsilon(x.dtype))
