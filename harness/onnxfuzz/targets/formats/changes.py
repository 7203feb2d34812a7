"""Changes to what only `.ort` and adapter files have."""

import math

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import BY_CODE
from hypothesis_onnx.generation.malformed.draft import VAST, Change, Draft
from hypothesis_onnx.generation.malformed.message import Message, replaced
from onnxfuzz.targets.formats.layouts import ADAPTER, NEEDED, ORT

_INDICES = (0, 1, 2, 9, 4096, 200_000_000, 2**31 - 1, 2**32 - 1)
# Passes that replay what was recorded when a file was saved, each with some of its actions.
_RECORDED = {
    "QDQSelectorActionTransformer": ("dropQDQ", "dropDQ", "1DQ", "2DQ", "*DQ", "Conv", "MatMul", "Gemm", "Where"),
    "ConvActivationFusion": ("ConvAct",),
    "ConvAddActivationFusion": ("ConvAddAct",),
    "MatMulNBitsFusion": ("FuseBias",),
}


def absent_field(draft: Draft) -> None:
    kind = draft.one_of([name for name in NEEDED if name in draft.root.sites])
    name = draft.choice(NEEDED[kind])
    draft.edit(draft.pick(kind, lambda each: name in each)[0], **{name: None})


def other_slots(draft: Draft) -> None:
    if draft.chance():
        draft.edit(draft.pick("Graph")[0], max_node_index=draft.choice(_INDICES))
    else:
        draft.edit(draft.pick("Node")[0], index=draft.choice(_INDICES))


def other_edge(draft: Draft) -> None:
    path, edges = draft.pick("NodeEdge")
    side = draft.choice(("input_edges", "output_edges"))
    numbers = edges[side] if edges[side] and draft.chance(0.7) else (*edges[side], 0, 0, 0)
    wild = draft.choice((0, 1, 2, 9, -1, 4096, 2**31 - 1))
    draft.put(path, edges.but(**{side: replaced(numbers, draft.position(numbers), wild)}))


def other_version(draft: Draft) -> None:
    draft.edit((), ort_version=draft.choice(("1", "2", "3", "4", "5", "7", "", "x", "9" * 30)))


def recorded_optimization(draft: Draft) -> None:
    path, graph = draft.pick("Graph")
    entries = tuple(
        ORT["RuntimeOptimizationRecordContainerEntry"](
            optimizer_name=name,
            runtime_optimization_records=tuple(
                _record(draft, name, len(graph["nodes"])) for _ in range(draft.integer(1, 3))
            ),
        )
        for name in draft.permutation(list(_RECORDED))[: draft.integer(1, len(_RECORDED))]
    )
    draft.put(path, graph.but(runtime_optimizations=ORT["RuntimeOptimizations"](records=entries)))


def _record(choices: Choices, name: str, nodes: int) -> Message:
    inputs, outputs = choices.integer(0, 3), choices.integer(0, 2)
    places = (*range(nodes), *range(nodes + 1), 2**32 - 1)
    count = inputs + outputs + choices.choice((1, 1, 1, 0, 2))
    indices = ORT["NodesToOptimizeIndices"](
        node_indices=tuple(choices.choice(places) for _ in range(count)), num_inputs=inputs, num_outputs=outputs
    )
    if choices.chance(0.2):
        side = choices.choice(("input", "output"))
        indices = indices.but(**{f"has_variadic_{side}": 1, f"num_variadic_{side}s": choices.choice(_INDICES)})
    produced = choices.choice(((), ("com.microsoft:FusedConv:1",), (":QLinearConv:10", ":Add:14", ":Abs:13") * 2))
    return ORT["RuntimeOptimizationRecord"](
        action_id=choices.choice(_RECORDED[name]), nodes_to_optimize_indices=indices, produced_op_ids=produced
    )


ORT_CHANGES: tuple[Change, ...] = (
    *(absent_field,) * 5,
    *(other_slots, other_edge, recorded_optimization) * 2,
    other_version,
)


def draw_adapter(choices: Choices) -> Message:
    """A valid one."""
    parameters = []
    for number in range(choices.integer(1, 3)):
        code, dims = choices.choice((1, 1, 10, 2, 7, 11, 16)), choices.shape(0, 3, low=1, limit=64)
        data = bytes(math.prod(dims) * BY_CODE[code].itemsize)
        parameters.append(ADAPTER["Tensor"](name=f"w{number}", dims=dims, data_type=code, raw_data=data))
    return ADAPTER["Adapter"](format_version=1, adapter_version=1, model_version=1, parameters=tuple(parameters))


def other_parameter(draft: Draft) -> None:
    path, tensor = draft.pick("Tensor")
    extent = draft.choice((2, 4096, -1, 0, draft.choice(VAST)))
    options = (
        tensor.but(dims=(*tensor["dims"], extent)),
        tensor.but(raw_data=tensor["raw_data"][: draft.choice((-1, 0, 1))]),
        tensor.but(data_type=draft.choice((0, 8, 99, -1, 15, 22))),
    )
    draft.put(path, draft.choice(options))


ADAPTER_CHANGES: tuple[Change, ...] = (other_parameter, other_parameter, absent_field)
