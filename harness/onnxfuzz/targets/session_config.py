"""The config entries of ONNX Runtime that choose kernels and passes.

A case may hold only these, so no case file can point the runtime at a file or a device.
A release ignores a key that it does not have.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from hypothesis_onnx.draw import Choices
from onnxfuzz.targets.refusals import Refusal, gist

Config = tuple[tuple[str, str], ...]


class Entry(NamedTuple):
    values: tuple[str, ...]  # other than the default
    does: str
    operators: tuple[str, ...] = ()  # it matters only to models with one of these; if empty, to any
    chance: float = 0.25  # that a model to which it matters gets it
    suits: Callable[[Mapping[str, Any]], bool] = lambda attrs: True  # whether a node can get the kernel that it chooses


def _suits_lookup_tables(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs.get("bits") == 2 and not (attrs["N"] % 128 or attrs["K"] % 32 or attrs["block_size"] % 32))


_SURROUNDINGS = re.compile(
    r"Load model from \S+ failed:|\[TypeInferenceError\] Graph attribute inferencing failed: |Node \(.*?\) Op \(\w+\) "
    r"|In Node, \(.*\) , Error |\S+ (?=initializer name is not unique)|(?<=Invalid input name): \S+"
)
_ON = ("1",)
_QDQ = ("DequantizeLinear",)
_NBITS = ("MatMulNBits",)
_CONV = ("Conv", "FusedConv")

ENTRIES = {
    "mlas.use_lut_gemm": Entry(
        _ON, "multiplies 2-bit weights through lookup tables", _NBITS, 0.5, _suits_lookup_tables
    ),
    "mlas.qnbit.force_fp32": Entry(_ON, "multiplies n-bit weights in float", _NBITS, 0.15),
    "mlas.disable_kleidiai": Entry(_ON, "leaves out Arm's KleidiAI kernels", ("Gemm", "MatMul", *_NBITS, *_CONV), 0.05),
    "mlas.nchwc_depthwise_sliding": Entry(("0", "1"), "chooses the blocked depthwise convolution", _CONV),
    "mlas.nchwc_pointwise_conv_max_input_channel_batch": Entry(
        ("8", "16", "64", "512"), "sets how many channels a blocked pointwise convolution takes at once", _CONV
    ),
    "ep.cpu.qmoe_deferred_scale": Entry(("0", "1"), "chooses when quantised experts apply scales", ("QMoE",), 0.5),
    "optimization.enable_cast_chain_elimination": Entry(_ON, "merges casts in a row", ("Cast",)),
    "optimization.enable_gelu_approximation": Entry(_ON, "replaces Gelu by FastGelu", ("Erf", "Gelu", "BiasGelu")),
    "optimization.constant_folding_max_output_size_in_bytes": Entry(("1", "64"), "limits constant folding", (), 0.03),
    "session.x64quantprecision": Entry(
        _ON, "makes signed 8-bit weights unsigned", (*_QDQ, "MatMulInteger", "QLinearMatMul", "QLinearConv")
    ),
    "session.qdqisint8allowed": Entry(_ON, "fuses signed 8-bit pairs too", _QDQ),
    "session.disable_quant_qdq": Entry(_ON, "fuses no quantised pairs", _QDQ, 0.05),
    "session.disable_double_qdq_remover": Entry(_ON, "keeps two quantised pairs in a row", _QDQ, 0.05),
    "session.disable_qdq_constant_folding": Entry(_ON, "folds no dequantised constants", _QDQ, 0.05),
    "session.enable_quant_qdq_cleanup": Entry(_ON, "removes the pairs that were not fused", _QDQ, 0.1),
    "session.enable_dq_matmulnbits_fusion": Entry(_ON, "fuses reshaped weights into MatMulNBits", _QDQ),
    "session.qdq_matmulnbits_accuracy_level": Entry(
        ("0", "1", "2", "3"), "sets a fused product's precision", _QDQ, 0.1
    ),
    "session.qdq_matmulnbits_block_size": Entry(("16", "64", "256", "-1"), "sets a fused product's blocks", _QDQ, 0.1),
    "session.disable_aot_function_inlining": Entry(_ON, "inlines functions after the passes, not before", (), 0.05),
    "session.graph_optimizations_loop_level": Entry(("0", "2"), "sets which passes are repeated", (), 0.05),
    "session.dynamic_block_base": Entry(("1", "4"), "shares a loop among threads in shrinking blocks", (), 0.05),
    "session.prepack.enable_parallel": Entry(_ON, "packs weights on several threads", (), 0.05),
    "session.use_deterministic_compute": Entry(_ON, "prefers kernels that repeat exactly", (), 0.03),
    "session.use_device_allocator_for_initializers": Entry(_ON, "keeps constants out of the arena", (), 0.05),
}
# Only a case file of format 3 holds these.
LATER_ENTRIES = {
    "optimization.minimal_build_optimizations": Entry(
        ("apply",), "applies only the passes of a minimal build", (), 0.02
    ),
    "session.record_ep_graph_assignment_info": Entry(_ON, "records which provider got each node", (), 0.02),
    "session.layer_assignment_settings": Entry(("cpu(layer, =head)",), "places nodes by their annotations", (), 0.01),
    "session.name_based_layer_assignment": Entry(("cpu(Mul, v_)",), "places nodes by their names", (), 0.02),
    "session.external_data_loader.threads": Entry(("2",), "reads external data on several threads", (), 0.05),
    "session.enable_moe_expert_counting": Entry(_ON, "counts the tokens that each expert gets", ("MoE", "QMoE")),
    "session.enable_moe_expert_statistics": Entry(_ON, "logs the tokens that each expert gets", ("MoE", "QMoE")),
}
ENTRIES |= LATER_ENTRIES
# What the runtime says that an entry needs: the entries that must all be set, the name of the limit, and its words.
_LIMITS = (
    (
        {"session.layer_assignment_settings", "session.name_based_layer_assignment"},
        "one way to assign layers",
        "These options are mutually exclusive",
    ),
    ({"session.enable_moe_expert_counting"}, "a declared number of experts", "static positive expert dimension"),
    ({"session.enable_moe_expert_statistics"}, "a declared number of experts", "static positive expert dimension"),
)


def config_gap(config: Config, refusal: Refusal) -> str | None:
    keys = dict(config).keys()
    return next(
        (f"config: {name}" for given, name, words in _LIMITS if given <= keys and words in refusal.message), None
    )


def is_limit_of_sessions(refusal: Refusal) -> bool:
    """Whether the runtime says that a saved format cannot hold a type, or that an entry allows one run at a time."""
    return bool(re.search(r"We do not support type \[\d+\] for now|Concurrent Runs are not supported", refusal.message))


def innermost_gist(refusal: Refusal) -> str:
    """Of a refusal in a program: without files, names, and the graphs and nodes around the place of the error."""
    return gist(refusal._replace(message=_SURROUNDINGS.sub("", refusal.message)))


def draw_config(choices: Choices, op_types: Collection[str]) -> Config:
    """Entries that matter to a model with these operators, which are named without their domains."""
    return tuple(
        (key, choices.choice(entry.values))
        for key, entry in ENTRIES.items()
        if (not entry.operators or any(each in op_types for each in entry.operators)) and choices.chance(entry.chance)
    )
