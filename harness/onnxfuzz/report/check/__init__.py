"""The answer of `onnxfuzz check`, for a terminal, a page, CI and pytest."""
