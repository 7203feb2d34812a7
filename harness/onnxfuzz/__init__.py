"""A fuzzing and conformance harness for ONNX Runtime."""
