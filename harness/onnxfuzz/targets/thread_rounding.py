"""Kernels of ONNX Runtime whose arithmetic depends on the number of threads by design."""

# Each thread quantises its own rows of the batch, with a scale that follows from those rows.
ROUNDED_BY_THREAD = ("com.microsoft::DynamicQuantizeLSTM",)
