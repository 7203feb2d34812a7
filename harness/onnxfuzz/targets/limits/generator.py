"""What ONNX Runtime lacks of the operators that make a tensor."""

from hypothesis_onnx.dtypes import FLOATS, PACKED_BITS
from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "ConstantOfShape",
    Limit(
        "value-type",
        lambda call: (
            (value := call.attrs.get("value")) is not None
            and (value.dtype in PACKED_BITS or (value.dtype in FLOATS and value.itemsize == 1))
        ),
        "It fills no tensor with float8 values, or with values under 8 bits.",
        "Unsupported value attribute datatype",
    ),
)
lacks(
    "Multinomial",
    Limit(
        "nothing-sampled",
        lambda call: not (call[0].size and call.attr("sample_size")),
        "It needs at least one row and one sample.",
        "(batch_size|num_classes|num_samples) is < 1",
    ),
)
