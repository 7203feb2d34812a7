"""ONNX Runtime's optimiser passes, by the names that disable them, and which of them is at fault."""

from bisect import bisect_left
from collections.abc import Callable

# What shrinking puts in the place of a node. The passes remove the first and leave the second.
STAND_INS = ("Identity", "Abs")

# Passes that clear the way for others come first, so that the blame falls on the pass that they let in.
# A runtime ignores a name that it does not have.
PASSES = (
    "FuseFp16InitializerToFp32NodeTransformer",  # the other passes run again after it
    *("ConstantFolding", "ConstantSharing", "CommonSubexpressionElimination", "EliminateIdentity", "EliminateDropout"),
    *("EliminateSlice", "UnsqueezeElimination", "ExpandElimination", "CastElimination", "NoopElimination"),
    *("CastChainElimination", "FreeDimensionOverrideTransformer", "DQMatMulNBitsFusion"),
    *("PreShapeNodeElimination", "DivMulFusion", "FuseReluClip", "NotWhereFusion", "LabelEncoderFusion"),
    *("MatMulAddFusion", "MatMul_BatchNormalization_Fusion", "GemmSumFusion", "GemmTransposeFusion"),
    *("ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion", "DoubleQDQPairsRemover", "ReshapeFusion"),
    *("SliceConcatToSpaceToDepthFusion", "GeluFusion", "GeluFusionL1", "LayerNormFusion", "LayerNormFusionL1"),
    *("QDQPropagationTransformer", "WeightBiasQuantization", "WhereDummyDq", "TransposeOptimizer"),
    *("ClipQuantRewrite", "ReluQuantRewrite", "TransposeOptimizer_CPUExecutionProvider", "QDQS8ToU8Transformer"),
    "Avx2WeightS8ToU8Transformer",
    *("QDQSelectorActionTransformer", "GemmActivationFusion", "MatMulIntegerToFloatFusion"),
    *("DynamicQuantizeMatMulFusion", "ConvActivationFusion", "GeluFusionL2", "LayerNormFusionL2"),
    *("SimplifiedLayerNormFusion", "AttentionFusion", "EmbedLayerNormFusion", "GatherSliceToSplitFusion"),
    *("GatherToSliceFusion", "MatmulTransposeFusion", "BiasGeluFusion", "SkipLayerNormFusion"),
    *("BiasSkipLayerNormFusion", "FastGeluFusion", "QuickGeluFusion", "SwiGluFusion", "BiasSoftmaxFusion"),
    *("GroupQueryAttentionFusion", "GeluApproximation", "BiasDropoutFusion", "MatMulActivationFusion"),
    *("GroupQueryAttentionPreNormFusion", "MatMulNBitsQLoRAFusion", "MatMulNBitsMlpFusion", "MatMulNBitsQkvFusion"),
    *("MatMulScaleFusion", "MatMulNBitsFusion", "QDQFinalCleanupTransformer", "NchwcTransformer", "NhwcTransformer"),
    "ConvAddActivationFusion",
)
# No session can do without these, so no finding names them.
REQUIRED_PASSES = (
    *("EnsureUniqueDQForNodeUnit", "CastFloat16Transformer", "RemoveDuplicateCastTransformer", "MemcpyTransformer"),
)
# They apply the passes that are rewrite rules, which the runtime's log does not name.
RULE_SETS = ("Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer")


def pass_at_fault(fails_without: Callable[[tuple[str, ...]], bool]) -> str:
    """The pass with which a failure begins as passes are enabled one by one, or "" if it needs none of them."""
    enabled = bisect_left(range(len(PASSES)), True, key=lambda count: fails_without(PASSES[count:]))
    # A failure that needs an earlier run of its session shows with no passes, and the search ends at the last.
    return PASSES[enabled - 1] if enabled and (enabled < len(PASSES) or fails_without(())) else ""
