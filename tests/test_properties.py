"""The property tests that users get, on operators in which the installed runtime has no known defect."""

from onnxfuzz.testing import property_tests

test_matches_reference_or_fails_cleanly = property_tests("Abs", "ai.onnx::Relu", "Transpose")
