"""The installed runtime against the references. A defect that `known_defects.json` does not list fails."""

from pathlib import Path

from onnxfuzz.testing import property_tests

test_matches_reference_or_fails_cleanly = property_tests(
    "MaxpoolWithMask",
    "ai.onnx::MaxPool",
    "ai.onnx::AveragePool",
    "LpPool",
    "OneHot",
    baseline=Path(__file__).with_name("known_defects.json"),
)
