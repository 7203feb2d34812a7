"""Which of ONNX Runtime's operators share their code, and which of them only the runtime itself puts into graphs."""

_FAMILIES = {
    "pooling": "MaxPool AveragePool LpPool MaxpoolWithMask NhwcMaxPool QLinearAveragePool",
    "global pooling": "GlobalMaxPool GlobalAveragePool GlobalLpPool",
    "convolution": "Conv FusedConv ConvInteger QLinearConv",
    "transposed convolution": "ConvTranspose ConvTransposeWithDynamicPads",
    "reduction": "ReduceSum ReduceL1 ReduceL2 ReduceSumSquare ReduceProd ReduceMean ReduceLogSum ReduceLogSumExp"
    " ReduceMax ReduceMin ArgMax ArgMin",
    "softmax": "Softmax LogSoftmax",
    "resizing": "Resize Upsample",
    "slicing": "Slice DynamicSlice",
    "scattering": "Scatter ScatterElements",
    "joining": "Concat ConcatFromSequence",
    "casting": "Cast CastLike",
    "extremes": "Max Min",
    "cumulation": "CumSum CumProd",
    "general products": "Gemm FusedGemm",
    "products": "MatMul FusedMatMul TransposeMatMul",
    "integer products": "MatMulIntegerToFloat DynamicQuantizeMatMul",
    "quantised arithmetic": "QLinearAdd QLinearMul",
    "quantised activations": "QLinearLeakyRelu QLinearSigmoid",
    "long short-term memory": "LSTM DynamicQuantizeLSTM",
    "layer normalisation": "LayerNormalization SimplifiedLayerNormalization RMSNormalization",
    "skip normalisation": "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    "embedding": "EmbedLayerNormalization QEmbedLayerNormalization",
    "gelu with a bias": "BiasGelu FastGelu",
    "trees": "TreeEnsembleRegressor TreeEnsembleClassifier",
    "windows": "HannWindow HammingWindow BlackmanWindow",
    "random values": "RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "text generation": "GreedySearch Sampling BeamSearch WhisperBeamSearch",
    "experts": "MoE QMoE",
    "copies": "MemcpyFromHost MemcpyToHost",
}
_FAMILY_OF = {op_type: family for family, members in _FAMILIES.items() for op_type in members.split()}
_BLOCKED_LAYOUT = "com.microsoft.nchwc"
_INTERNAL = ("MemcpyFromHost", "MemcpyToHost", "SampleOp", "NhwcMaxPool")


def family_of(operator: str) -> str:
    """One fix to shared code cures a defect of every operator in a family."""
    domain, _, op_type = operator.rpartition("::")
    family = _FAMILY_OF.get(op_type, op_type)
    return f"blocked {family}" if domain == _BLOCKED_LAYOUT else family


def is_internal(operator: str) -> bool:
    domain, _, op_type = operator.rpartition("::")
    return domain == _BLOCKED_LAYOUT or op_type in _INTERNAL
