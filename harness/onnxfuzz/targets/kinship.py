"""What ONNX Runtime's operators, attributes and errors have in common, and which operators only the runtime inserts."""

import re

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
# These give sizes, a layout or a model's own data. The same code runs whatever they hold.
_DESCRIPTIVE = re.compile(
    r"axis|axes|keepdims|strides|pads|group|direction|trans[AB]|equation|epsilon|scale|model_type|encoder|init_decoder"
    r"|(hidden|vocab)_size|\w*num_heads|\w+_token_id|n_(targets|supports)|coefficients|intercepts|rho|kernel_params"
    r"|support_vectors|vectors_per_class|multi_class|(nodes|class|classlabels|target|keys|values|imputed|replaced)_\w+"
)
_PASSES_OF_MANY_REWRITES = (
    "ConstantFolding",
    "NchwcTransformer",
    "NhwcTransformer",
    "QDQPropagationTransformer",
    "QDQSelectorActionTransformer",
    "TransposeOptimizer",
)
_WRAPPING = re.compile(
    r".*(InferenceError\]|\(op_type:[^)]*\):|\[ONNXRuntimeError\] : \S+ : \w+ :|is an invalid model\.|in execution:) ",
    re.DOTALL,
)
_LOST_VALUE = re.compile(r"Missing Input: |Invalid model\. Node input ")
_OF_THE_GRAPH = re.compile(r"This is an invalid model|Subgraph must have|Could not find an implementation for Func")
_TELLING_WORDS = 8


def family_of(operator: str) -> str:
    """One fix to shared code cures a defect of every operator in a family."""
    domain, _, op_type = operator.rpartition("::")
    family = _FAMILY_OF.get(op_type, op_type)
    return f"blocked {family}" if domain == _BLOCKED_LAYOUT else family


def is_internal(operator: str) -> bool:
    domain, _, op_type = operator.rpartition("::")
    return domain == _BLOCKED_LAYOUT or op_type in _INTERNAL


def is_descriptive(attribute: str) -> bool:
    return bool(_DESCRIPTIVE.fullmatch(attribute))


def has_many_rewrites(optimiser_pass: str) -> bool:
    """Such a pass has code of its own for each operator."""
    return optimiser_pass in _PASSES_OF_MANY_REWRITES


def pass_at(function: str) -> str:
    """The optimiser pass whose entry point this is, if any."""
    scope, _, name = function.rpartition("::")
    return scope.rpartition("::")[2] if name == "ApplyImpl" else ""


def is_kernel_entry(function: str) -> bool:
    return function.endswith("::Compute")


def is_graph_error(message: str) -> bool:
    """Whether it comes from the code that resolves graphs, and from no operator's own."""
    return bool(_OF_THE_GRAPH.search(message))


def error_kind(message: str) -> str:
    """The check that failed, without the layers that passed its message on and the names that it quotes."""
    if _LOST_VALUE.search(message):
        return "a value is lost"
    innermost = _WRAPPING.sub("", message)
    condition, is_assertion, _ = innermost.partition(" was false")
    if is_assertion:
        return condition
    words = [word for word in innermost.split()[:_TELLING_WORDS] if re.fullmatch(r"[A-Za-z]+[.:,]?", word)]
    return " ".join(words[:5]) or re.sub(r"\d+", "", innermost.partition(" ")[0])
