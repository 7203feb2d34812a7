"""The tables of `.ort` and adapter files, and the rules that their readers rely on."""

from hypothesis_onnx.generation.malformed import rules
from hypothesis_onnx.generation.malformed.message import Message, kinds_of
from hypothesis_onnx.generation.malformed.tensor_flaws import is_vast, sparse_flaw, tensor_flaw
from hypothesis_onnx.rules import Rule

ORT_IDENTIFIER, ADAPTER_IDENTIFIER = b"ORTM", b"TORT"
# A test holds these to the schema that the wheel ships.
ORT = kinds_of(
    InferenceSession="ort_version:0:text model:1:Model kernel_type_str_resolver:3:KernelTypeStrResolver",
    Model="ir_version:0:int64 opset_import:1:OperatorSetId* producer_name:2:text producer_version:3:text"
    " domain:4:text model_version:5:int64 doc_string:6:text graph:7:Graph graph_doc_string:8:text"
    " metadata_props:9:StringStringEntry*",
    OperatorSetId="domain:0:text version:1:int64",
    StringStringEntry="key:0:text value:1:text",
    Graph="initializers:0:Tensor* node_args:1:ValueInfo* nodes:2:Node* max_node_index:3:uint32 node_edges:4:NodeEdge*"
    " inputs:5:text* outputs:6:text* sparse_initializers:7:SparseTensor* runtime_optimizations:8:RuntimeOptimizations",
    Node="name:0:text doc_string:1:text domain:2:text since_version:3:int32 index:4:uint32 op_type:5:text type:6:int32"
    " execution_provider_type:7:text inputs:8:text* outputs:9:text* attributes:10:Attribute*"
    " input_arg_counts:11:int32* implicit_inputs:12:text*",
    NodeEdge="node_index:0:uint32 input_edges:1:int32* output_edges:2:int32*",
    Attribute="name:0:text doc_string:1:text type:2:int32 f:3:float i:4:int64 s:5:text t:6:Tensor g:7:Graph"
    " floats:8:float* ints:9:int64* strings:10:text* tensors:11:Tensor* graphs:12:Graph*",
    Tensor="name:0:text doc_string:1:text dims:2:int64* data_type:3:int32 raw_data:4:bytes string_data:5:text*"
    " external_data_offset:6:int64",
    SparseTensor="values:0:Tensor indices:1:Tensor dims:2:int64*",
    ValueInfo="name:0:text doc_string:1:text type:2:TypeInfo",
    TypeInfo="denotation:0:text tensor_type:2:TensorTypeAndShape sequence_type:2:SequenceType map_type:2:MapType",
    TensorTypeAndShape="elem_type:0:int32 shape:1:Shape",
    SequenceType="elem_type:0:TypeInfo",
    MapType="key_type:0:int32 value_type:1:TypeInfo",
    Shape="dim:0:Dimension*",
    Dimension="value:0:DimensionValue denotation:1:text",
    DimensionValue="dim_type:0:int8 dim_value:1:int64 dim_param:2:text",
    KernelTypeStrResolver="op_kernel_type_str_args:0:OpIdKernelTypeStrArgsEntry*",
    OpIdKernelTypeStrArgsEntry="op_id:0:text kernel_type_str_args:1:KernelTypeStrArgsEntry*",
    KernelTypeStrArgsEntry="kernel_type_str:0:text args:1:ArgTypeAndIndex*",
    ArgTypeAndIndex="arg_type:0:int8 index:1:uint32",
    RuntimeOptimizations="records:0:RuntimeOptimizationRecordContainerEntry*",
    RuntimeOptimizationRecordContainerEntry="optimizer_name:0:text"
    " runtime_optimization_records:1:RuntimeOptimizationRecord*",
    RuntimeOptimizationRecord="action_id:0:text nodes_to_optimize_indices:1:NodesToOptimizeIndices"
    " produced_op_ids:3:text*",
    NodesToOptimizeIndices="node_indices:0:uint32* num_inputs:1:uint32 num_outputs:2:uint32 has_variadic_input:3:uint8"
    " has_variadic_output:4:uint8 num_variadic_inputs:5:uint32 num_variadic_outputs:6:uint32",
)
ADAPTER = kinds_of(
    Adapter="format_version:0:int32 adapter_version:1:int32 model_version:2:int32 parameters:3:Tensor*",
    Tensor="name:0:text dims:1:int64* data_type:2:int32 raw_data:3:bytes",
)

# The schema lets a file leave out any field. These are the ones that a reader cannot do without.
NEEDED = {
    "InferenceSession": ("ort_version", "model"),
    "Model": ("opset_import", "graph"),
    "OperatorSetId": ("domain",),
    "Node": ("op_type", "inputs", "outputs", "input_arg_counts"),
    "Attribute": ("name",),
    "Tensor": ("name", "dims"),
    "SparseTensor": ("values", "indices", "dims"),
    "ValueInfo": ("name",),
    "OpIdKernelTypeStrArgsEntry": ("op_id", "kernel_type_str_args"),
    "KernelTypeStrArgsEntry": ("kernel_type_str", "args"),
    "RuntimeOptimizationRecord": ("action_id", "nodes_to_optimize_indices"),
    "NodesToOptimizeIndices": ("node_indices",),
    "Adapter": ("parameters",),
}
_PRESENT = {
    kind: {name: rules.usual(f"ort-{kind}-{name}", f"Each {kind} table has its {name}.") for name in names}
    for kind, names in NEEDED.items()
}
NODE_SLOTS = rules.usual("ort-node-slots", "A graph declares about as many slots as it has nodes.")
NODE_INDEX = rules.usual("ort-node-index", "Each node has an index of its own, below the graph's count of slots.")
VALUE_LISTED = rules.usual("ort-value-listed", "Each name that a node or a graph uses is in the list of values.")
EDGES = rules.usual("ort-edge", "Each edge joins an output of one node to the input of another that reads it.")
ARG_COUNTS = rules.usual("ort-arg-counts", "A node's counts of arguments add up to its inputs.")
_SPARE_SLOTS = 1 << 20


def flaws_in(root: Message) -> rules.Flaws:
    found: rules.Flaws = {}
    _inspect(root, frozenset(), found)
    return found


def _inspect(message: Message, names: frozenset[str], found: rules.Flaws) -> None:
    """`names` are the values of the graphs around the message."""
    if message.flaws is not None:
        found |= message.flaws
        return
    kind = message.kind.name
    broken = [rule for name, rule in _PRESENT.get(kind, {}).items() if name not in message]
    if kind == "Tensor":
        broken += filter(None, [tensor_flaw(message, {})])
    elif kind == "SparseTensor":
        broken += filter(None, [sparse_flaw(message), rules.SPARSE_VAST if is_vast(message) else None])
    elif kind == "Node":
        counts = message["input_arg_counts"]
        broken += [ARG_COUNTS] * (sum(counts) != len(message["inputs"]) or min(counts, default=0) < 0)
    elif kind == "Graph":
        names = names.union(each["name"] for each in message["node_args"])
        broken += _graph_flaws(message, names)
    own = {rule.name: rule for rule in broken}
    for name, value in message.items():
        field = message.kind.fields[name]
        for each in () if field.kind is None else value if field.repeated else (value,):
            _inspect(each, names, own)
    if VALUE_LISTED.name not in own:
        message.flaws = own
    found |= own


def _graph_flaws(graph: Message, names: frozenset[str]) -> list[Rule]:
    nodes = {node["index"]: node for node in graph["nodes"]}
    slots = graph["max_node_index"]
    used = [name for each in (graph, *nodes.values()) for name in (*each["inputs"], *each["outputs"]) if name]
    checks = (
        (NODE_SLOTS, slots <= len(nodes) + _SPARE_SLOTS),
        (NODE_INDEX, len(nodes) == len(graph["nodes"]) and max(nodes, default=-1) < slots),
        (VALUE_LISTED, names.issuperset(used)),
        (EDGES, all(_are_real(edges, nodes) for edges in graph["node_edges"])),
    )
    return [rule for rule, holds in checks if not holds]


def _are_real(edges: Message, nodes: dict[int, Message]) -> bool:
    own = edges["node_index"]
    for side in ("input_edges", "output_edges"):
        for other, output, position in zip(*[iter(edges[side])] * 3):
            source, reader = (nodes.get(each) for each in ((other, own) if side == "input_edges" else (own, other)))
            if source is None or reader is None or min(output, position) < 0:
                return False
            made = source["outputs"][output : output + 1]
            if not made or made != (*reader["inputs"], *reader["implicit_inputs"])[position : position + 1]:
                return False
    return own in nodes
