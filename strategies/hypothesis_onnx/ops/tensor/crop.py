"""Crop."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.ops.tensor._movement import data_shape, parts_of
from hypothesis_onnx.rules import Refusable, Rule, has_rank


def crop_calls(draw: Draw) -> Call:
    shape = data_shape(draw, 4, 4, limit=600)[:4]
    (top, bottom, height), (left, right, width) = (_margins(draw, extent) for extent in shape[2:])
    return draw.call(draw.tensor(0, shape), border=[left, top, right, bottom], scale=draw.maybe([height, width], 0.4))


def _margins(draw: Draw, extent: int) -> tuple[int, int, int]:
    """The border before, the border after, and a size that fits."""
    before, after, _ = parts_of(draw, extent if draw.chance(0.1) else max(extent - 1, 0), 3)
    return before, after, extent - before - draw.integer(0, after)


def _window(call: Call) -> tuple[int, int, int, int]:
    """The top, bottom, left and right limits of what is kept."""
    left, top, right, bottom = call.attr("border")
    if scale := call.attr("scale"):
        return top, top + scale[0], left, left + scale[1]
    return top, call[0].shape[2] - bottom, left, call[0].shape[3] - right


def _window_inside(call: Call) -> bool:
    top, bottom, left, right = _window(call)
    return bool(0 <= top <= bottom <= call[0].shape[2] and 0 <= left <= right <= call[0].shape[3])


def _borders_inside(call: Call) -> bool:
    left, top, right, bottom = call.attr("border")
    return bool(min(right, bottom) >= 0 and top + bottom <= call[0].shape[2] and left + right <= call[0].shape[3])


def crop(call: Call) -> Array:
    top, bottom, left, right = _window(call)
    return call[0][:, :, top:bottom, left:right]


declare(
    "Crop",
    crop_calls,
    [
        has_rank(0, 4, name="input"),
        Rule("border-length", lambda call: len(call.attr("border", ())) == 4, "border is left, top, right, bottom."),
        Rule(
            "scale-length",
            lambda call: "scale" not in call.attrs or len(call.attrs["scale"]) == 2,
            "scale is a height and a width.",
            lenient=lambda call: not call.attrs["scale"],
        ),
        Rule("window-inside", _window_inside, "The cropped region lies inside the image."),
        Refusable(
            "borders-inside",
            _borders_inside,
            "The schema does not say whether borders that scale overrides must fit the image.",
        ),
    ],
    crop,
    extremes=True,
)
