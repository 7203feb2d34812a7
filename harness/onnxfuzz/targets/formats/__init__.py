"""ONNX Runtime's own files: `.ort` models and LoRA adapters."""
