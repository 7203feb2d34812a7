"""What ONNX Runtime lacks of the Fourier transforms."""

from onnxfuzz.targets.limits import Limit, lacks

lacks(
    "DFT",
    Limit(
        "onesided-inverse",
        lambda call: call.attr("onesided") and call.attr("inverse"),
        "It has no inverse of a one-sided spectrum, which ONNX allowed later without a new version.",
        "onesided and inverse attributes cannot be enabled",
        lifted_in=(1, 25),
    ),
)
