"""EyeLike."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import BY_CODE, CODE, TENSOR_TYPE, Array
from hypothesis_onnx.ops.tensor._movement import data_shape
from hypothesis_onnx.ops.tensor.trilu import diagonal, diagonal_offsets
from hypothesis_onnx.rules import Rule, has_rank


def eye_like_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 2, 2)
    return draw.call(
        draw.tensor(0, shape), k=draw.maybe(diagonal(draw, *shape), 0.8), dtype=draw.maybe(CODE[draw.dtype("T2")])
    )


def _eye_type_allowed(call: Call) -> bool:
    dtype = BY_CODE.get(call.attr("dtype", CODE[call[0].dtype]))
    return dtype is not None and TENSOR_TYPE[dtype] in call.schema.types["T2"]


def eye_like(call: Call) -> Array:
    ones: Array = diagonal_offsets(*call[0].shape) == call.attr("k")
    return ones.astype(BY_CODE.get(call.attr("dtype"), call[0].dtype))


declare(
    "EyeLike",
    eye_like_calls,
    [has_rank(0, 2, name="input"), Rule("dtype-allowed", _eye_type_allowed, "dtype is valid as an output type.")],
    eye_like,
    extremes=True,
)
