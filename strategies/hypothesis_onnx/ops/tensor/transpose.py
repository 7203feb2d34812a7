"""Transpose."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.rules import (
    Rule,
)


def transpose_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 0, 5, limit=600)
    if (
        draw.chance(0.2) and not draw.room
    ):  # matrices that fill the tiles of the vectorised kernels, with and without a remainder
        shape = (*draw.shape(0, 2, limit=4), draw.integer(4, 35), draw.integer(4, 35), *draw.shape(0, 1, limit=4))
    perm = list(range(len(shape)))
    if shape and draw.chance(0.4):  # moving a single axis has its own kernels
        perm.insert(draw.axis(len(shape), negative=False), perm.pop(draw.axis(len(shape))))
    else:
        perm = draw.permutation(perm)
    return draw.call(draw.tensor(0, shape), perm=draw.maybe(perm or None, 0.85))


declare(
    "Transpose",
    transpose_calls,
    [
        Rule(
            "perm-permutation",
            lambda call: "perm" not in call.attrs or sorted(call.attrs["perm"]) == list(range(call[0].ndim)),
            "perm holds each axis in [0, r - 1] exactly once.",
            lenient=lambda call: not call.attrs["perm"],
        ),
    ],
    lambda call: call[0].transpose(call.attrs.get("perm")).copy(),
    extremes=True,
)
