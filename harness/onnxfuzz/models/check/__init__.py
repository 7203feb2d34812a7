"""`onnxfuzz check`: whether one model is right on a release and on a processor."""
