"""The processors that a case can name, and what ONNX Runtime does differently on them."""

import platform
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnxfuzz.errors import OnnxfuzzError

NATIVE = "native"
# The target of a campaign that runs on other processors, and the trait of a case that names one.
OTHER_CPUS = "other CPUs"


class Level(NamedTuple):
    """An x86-64 processor, which is made from a better one by hiding features."""

    features: frozenset[str]  # as `worker/hidden_features.py` names their groups
    weight: int  # in the share that a default campaign gives to the levels below its host


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_AVX2 = frozenset({"avx", "avx2"})
# A finding is stored with the first level that shows it. Nearly every host can run avx2, and the rest go downwards.
LEVELS = {
    "avx2": Level(_AVX2, 1),
    "avx512-vnni": Level(_AVX2 | {"avx512", "avx512-vnni"}, 0),
    "avx512": Level(_AVX2 | {"avx512"}, 1),
    "avx2-vnni": Level(_AVX2 | {"avx-vnni"}, 1),
    "avx": Level(frozenset({"avx"}), 1),
    "sse4": Level(frozenset(), 2),
}
LOWEST_LEVEL = "sse4"


class Core(NamedTuple):
    """An Arm processor, which is emulated."""

    model: str  # as qemu takes it
    part: int  # the number by which the runtime knows the core


# In the order in which a finding is stored. Pointer authentication is slow to emulate, and chooses no kernel.
ARM_CORES = {
    "neoverse-n1": Core("neoverse-n1", 0xD0C),
    "cortex-a53": Core("cortex-a53", 0xD03),
    "arm64": Core("max,pauth=off", 0xD4F),
}
CPUS = (NATIVE, *LEVELS, *ARM_CORES)

SATURATION = "8-bit products saturate"
SATURATION_TITLE = "Products of uint8 and int8 saturate on x86 without VNNI; session.x64quantprecision avoids it"
SATURATION_REMEDY = (
    "ONNX Runtime documents this. Set the session's config entry session.x64quantprecision to 1, which works for"
    " constant weights with full optimisation. Or quantise the weights to uint8, or to 7 bits (reduce_range)."
)
SATURATION_OPTION = ("session.x64quantprecision", "1")
# The operators that multiply 8-bit matrices, and the one from which the optimiser makes them.
_BYTE_PRODUCTS = _names(
    "MatMulInteger QLinearMatMul QGemm MatMulIntegerToFloat DynamicQuantizeMatMul ConvInteger QLinearConv QAttention"
    " DynamicQuantizeLSTM DequantizeLinear"
)
# These enter other functions at sse4 than at avx512, or call kernels in assembly that are chosen likewise.
_OWN_CODE = _BYTE_PRODUCTS | _names(
    "Conv ConvTranspose FusedConv Gemm FusedGemm MatMul FusedMatMul Einsum MatMulNBits MatMulFpQ4 QMoE"
    " MaxPool AveragePool GlobalAveragePool GRU LSTM Attention MultiHeadAttention GroupQueryAttention RotaryEmbedding"
    " Erf Exp Sigmoid Tanh Gelu BiasGelu FastGelu QuickGelu Softmax LogSoftmax Cast"
    " LayerNormalization RMSNormalization SkipLayerNormalization"
    " QuantizeLinear DynamicQuantizeLinear QLinearAdd QLinearMul QLinearSoftmax QLinearGlobalAveragePool"
)
# Arm has kernels for float16 and for NEON, and converts floats to integers in its own way.
_OWN_CODE_ON_ARM = _OWN_CODE | _names(
    "GlobalMaxPool NhwcMaxPool NhwcFusedConv Relu LeakyRelu Add Mul Min Max Mod Pow Round Transpose Resize GridSample"
    " ReduceMax ReduceMin ReduceSum SimplifiedLayerNormalization SkipSimplifiedLayerNormalization"
    " QLinearAveragePool QLinearConcat QLinearSigmoid QLinearLeakyRelu"
)


def has_own_code(operator: str, *, on_arm: bool = False) -> bool:
    """Whether the runtime chooses an operator's code by the processor."""
    name = operator.rpartition("::")[2]
    return name in _OWN_CODE_ON_ARM and not needs_x86(operator) if on_arm else name in _OWN_CODE


def needs_x86(operator: str) -> bool:
    """Cases for other architectures are drawn from an x86 build's schemas, and the blocked layout's are its alone."""
    return operator.startswith("com.microsoft.nchwc::")


def multiplies_bytes(operator: str) -> bool:
    return operator.rpartition("::")[2] in _BYTE_PRODUCTS


def levels_below(features: frozenset[str], *, widespread: bool) -> tuple[str, ...]:
    """Each as often as its weight. The `widespread` ones are those that other machines are sure to have."""
    below = [name for name, level in LEVELS.items() if level.features < features]
    wanted = [name for name in below if not widespread or LEVELS[name].features <= _AVX2]
    return tuple(name for name in wanted for _ in range(LEVELS[name].weight))


def is_emulated(cpu: str) -> bool:
    return cpu in ARM_CORES


def is_arm(cpu: str) -> bool:
    return is_emulated(cpu) or platform.machine().lower() in ("aarch64", "arm64")


def only_on_text(cpus: Sequence[str]) -> str:
    """Such as "only on avx2 and avx512". It is empty for a failure that every processor shows."""
    names = ["the CPU that found it" if cpu == NATIVE else cpu for cpu in cpus]
    listed = " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
    return listed and f"only on {listed}" + ", emulated" * any(map(is_emulated, cpus))


def saturates(features: frozenset[str]) -> bool:
    return "avx2" in features and features.isdisjoint({"avx-vnni", "avx512-vnni"})


def parse_cpus(given: Iterable[str]) -> tuple[str, ...]:
    """Names separated by commas or spaces, in any case."""
    names = [name for text in given for name in re.split(r"[,\s]+", text.lower().replace("_", "-")) if name]
    if unknown := [name for name in names if name not in CPUS]:
        raise OnnxfuzzError(f"There is no CPU {unknown[0]!r}, only {', '.join(CPUS)}.")
    return tuple(dict.fromkeys(names))
