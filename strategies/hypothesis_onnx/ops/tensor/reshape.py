"""Reshape."""

import math

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import (
    data_shape,
    integer_list,
    plain_list,
)
from hypothesis_onnx.results import fits
from hypothesis_onnx.rules import Assumption, Rule, flags


def reshape_calls(draw: Draw) -> Call:
    factors = data_shape(draw, limit=100)
    source, target = _regrouped(draw, list(factors)), _regrouped(draw, draw.permutation(factors))
    allowzero = draw.choice((None, 1, 0)) if draw.has("allowzero") else None
    if not allowzero:
        if 0 in target:  # a zero can only be copied from the input
            target = [extent and draw.integer(1, 3) for extent in source]
        target = [0 if source[at : at + 1] == [each] and draw.chance(0.4) else each for at, each in enumerate(target)]
    if target and draw.chance(0.4):
        at = draw.integer(0, len(target) - 1)
        if 0 not in source or (0 not in target[:at] + target[at + 1 :]):
            target[at] = -1
    return draw.call(draw.tensor(0, tuple(source)), draw.array(target), shape=target, allowzero=allowzero)


def _regrouped(draw: Draw, factors: list[int]) -> list[int]:
    extents: list[int] = []
    for factor in factors:
        if extents and draw.chance(0.35):
            extents[-1] *= factor
        else:
            extents.append(factor)
    return [*extents, 1] if draw.chance(0.15) else extents


def _requested(call: Call) -> list[int]:
    return integer_list(call, "shape", 1) or []


def _zeros_resolved(call: Call) -> list[int]:
    if call.attr("allowzero"):
        return _requested(call)
    return [extent or call[0].shape[at] for at, extent in enumerate(_requested(call))]


def _keeps_size(call: Call) -> bool:
    product = math.prod(_zeros_resolved(call))
    return call[0].size % product == 0 if product < 0 else product == call[0].size


def reshape(call: Call) -> Array:
    extents = _zeros_resolved(call)
    if -1 in extents:
        extents = [call[0].size // -math.prod(extents) if extent < 0 else extent for extent in extents]
    return call[0].reshape(fits(extents, call[0].dtype))


declare(
    "Reshape",
    reshape_calls,
    [
        Assumption("shape-given", lambda call: "shape" in call.attrs, "The spec has no default shape.", until=4),
        plain_list(1, name="shape"),
        flags("allowzero"),
        Rule("shape-values", lambda call: min(_requested(call), default=0) >= -1, "No dimension is below -1."),
        Rule("one-inferred", lambda call: _requested(call).count(-1) <= 1, "At most one dimension is -1."),
        Rule(
            "zero-has-source",
            lambda call: call.attr("allowzero") or 0 not in _requested(call)[call[0].ndim :],
            "Without allowzero, a 0 copies the input's dimension at the same position.",
        ),
        Rule("size-kept", _keeps_size, "The input and the output have the same number of elements."),
        Rule(
            "zero-or-inferred",
            lambda call: not (call.attr("allowzero") and {0, -1} <= set(_requested(call))),
            "With allowzero, the shape does not hold both 0 and -1.",
            lenient=True,
        ),
        Assumption(
            "inferable",
            lambda call: not {0, -1} <= set(_zeros_resolved(call)),
            "Beside a copied dimension of 0, nothing determines the one given as -1.",
        ),
    ],
    reshape,
    extremes=True,
)
