"""What ONNX Runtime lacks of the operators that move, sample or convert elements."""

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import BFLOAT16, BOOL, FLOAT16
from hypothesis_onnx.ops.tensor._resize_reference import stretches_of
from hypothesis_onnx.ops.tensor.pad import crops_to_nothing, reflects_again
from onnxfuzz.targets.limits import Limit, lacks

# By rank, the sets of axes that a filter can resize together.
_LINEAR_AXES = {2: [{0, 1}], 3: [{0, 1, 2}], 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}]}
_CUBIC_AXES = {2: [{0, 1}], 4: [{2, 3}]}


def _resized_axes(call: Call) -> set[int]:
    return {axis for axis, each in enumerate(stretches_of(call)) if each.above != each.below}


def _filters_other_axes(call: Call) -> bool:
    mode = call.attr("mode")
    supported = (_CUBIC_AXES if mode == "cubic" else _LINEAR_AXES).get(call[0].ndim, [])
    return mode != "nearest" and not any(_resized_axes(call) <= axes for axes in supported)


def _is_cubic_with_channels_last(call: Call) -> bool:
    return call.attr("mode") == "cubic" and call[0].ndim == 4 and _resized_axes(call) <= {1, 2}


def _lacks_cubic_with_channels_last(call: Call) -> bool:
    shrinks = any(each.above < each.below for each in stretches_of(call))
    return _is_cubic_with_channels_last(call) and shrinks and not call.attr("antialias")


lacks(
    "Resize Upsample",
    Limit(
        "filtered-axes",
        lambda call: _filters_other_axes(call) and not _is_cubic_with_channels_last(call),
        "It interpolates only along the spatial axes of images, and linearly along those of volumes.",
        "mode only support",
    ),
    Limit(
        "cubic-channels-last-down",
        _lacks_cubic_with_channels_last,
        "With channels last, its cubic filter shrinks an image only with antialias.",
        "'Cubic' mode only support|Downsampling is not supported",
    ),
    Limit(
        "cubic-channels-last",
        _is_cubic_with_channels_last,
        "Its cubic filter takes no image with channels last.",
        "'Cubic' mode only support",
        lifted_in=(1, 22),
    ),
    Limit(
        "antialias-nearest",
        lambda call: call.attr("antialias") and call.attr("mode") == "nearest",
        "It refuses antialias in nearest mode, where it has no effect.",
        "when anti-aliasing is set",
    ),
    Limit(
        "exclude-outside",
        lambda call: call.attr("exclude_outside") and call.attr("mode") != "cubic",
        "It takes exclude_outside only for a cubic or an antialiased filter.",
        "exclude_outside can be set to 1",
    ),
)
lacks(
    "GridSample",
    Limit(
        "spatial-rank",
        lambda call: call[0].ndim not in (4, 5),
        "It samples only images and volumes.",
        "Only 4-D or 5-D tensor is supported",
    ),
    Limit(
        "cubic-volume",
        lambda call: call[0].ndim != 4 and call.attr("mode") == "cubic",
        "Its cubic filter samples only images.",
        "Cubic mode in 4-D cases",
    ),
)
lacks(
    "DeformConv",
    Limit("spatial-rank", lambda call: call[0].ndim != 4, "It deforms convolutions of images only.", "must be 4D"),
)
lacks(
    "Pad com.microsoft::Pad",
    Limit(
        "cropped-to-nothing",
        lambda call: call.attr("mode") != "constant" and crops_to_nothing(call),
        "Only in constant mode does it remove all elements of an axis.",
        "with zero effective input extent",
    ),
    Limit("reflects-again", reflects_again, "It does not reflect past the other end of an axis.", "Pad reflect"),
    Limit("scalar", lambda call: not call[0].ndim, "It takes no scalar.", "Input tensor has no dimensions"),
)
lacks(
    "Slice DynamicSlice", Limit("scalar", lambda call: not call[0].ndim, "It takes no scalar.", "Cannot slice scalars")
)
lacks(
    "Split",
    Limit(
        "empty-axis",
        lambda call: not call[0].shape[call.attr("axis")],
        "It does not split an empty axis by num_outputs.",
        "Invalid num_outputs value",
    ),
)
lacks(
    "ScatterElements ScatterND",
    Limit(
        "reduction-type",
        lambda call: call[0].dtype in (BOOL, FLOAT16, BFLOAT16),
        "It lacks some reductions for bool and for 16-bit floats.",
        "data type is not supported with Scatter",
    ),
)
lacks(
    "Cast CastLike",
    Limit(
        "unused-saturate",
        lambda call: call.attr("saturate") == 0,
        "It refuses a saturate of 0 where the spec ignores it.",
        "saturate is only used for cast to float 8",
    ),
    Limit(
        "unused-round_mode",
        lambda call: call.attr("round_mode", "up") != "up",
        "It refuses a round_mode where the spec ignores it.",
        "round_mode is only used for cast to float8e8m0",
    ),
)
lacks(
    "com.microsoft::UnfoldTensor",
    Limit(
        "type",
        lambda call: call[0].dtype.kind not in "if" or call[0].itemsize < 4,
        "It takes only float, double, int32 and int64.",
        "Unsupported data type",
    ),
    Limit("long-step", lambda call: call.attr("step") >= 2**31, "It holds step in 32 bits.", "Integer overflow"),
)
lacks(
    "MemcpyFromHost MemcpyToHost com.microsoft::SampleOp",
    Limit(
        "internal",
        lambda call: True,
        "The node is for the runtime's own use, so a model that holds one may be refused.",
        "",
    ),
)
