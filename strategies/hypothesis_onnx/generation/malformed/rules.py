"""What a model's file must keep to, from ONNX's IR specification and the comments of onnx.proto.

A file that breaks several is told by the first of them here.
"""

from hypothesis_onnx import structure
from hypothesis_onnx.rules import Assumption, Rule

RANKS: dict[str, int] = {}


def _ranked(rule: Rule) -> Rule:
    RANKS[rule.name] = len(RANKS)
    return rule


def _must(name: str, source: str) -> Rule:
    return _ranked(Rule(name, lambda call: True, source))


def usual(name: str, source: str) -> Rule:
    """A runtime may run a file that breaks this, as long as it does so safely."""
    return _ranked(Assumption(name, lambda call: True, source))


ENCODING = usual("file-encoding", "The bytes can be decoded in the file's format.")

EXTERNAL_PATH = _must("external-path", "External data has a relative path that stays in the model's folder.")
EXTERNAL_LINK = _must("external-link", "No link leads the path of external data out of the model's folder.")
EXTERNAL_ADDRESS = _must("external-address", "The location of external data is a file, and no address in memory.")
EXTERNAL_LOCATION = _must("external-location", "External data names one file beside the model.")
EXTERNAL_RANGE = _must("external-range", "External data has an offset and a length that fit its file and its tensor.")

FUNCTION_RECURSION = _must("function-recursion", "No function calls itself, directly or through others.")
FUNCTION_EXPANSION = usual("function-expansion", "Inlining a model's functions gives a model of a similar size.")
NESTING = usual("nesting", "Subgraphs and calls of functions are nested at most 24 deep.")

TENSOR_TYPE = _must("tensor-type", "A tensor has one of ONNX's element types.")
TENSOR_DIMS = _must("tensor-dims", "No dimension of a tensor is negative.")
TENSOR_SIZE = _must("tensor-size", "The size of a tensor fits 64 bits.")
TENSOR_FIELD = _must("tensor-data-field", "A tensor holds its data in one field, which suits its element type.")
TENSOR_SHORT = _must("tensor-data-short", "A tensor holds as many elements as its dimensions say, and no fewer.")
TENSOR_LONG = _must("tensor-data-long", "A tensor holds as many elements as its dimensions say, and no more.")

SPARSE_PARTS = _must("sparse-parts", "A sparse tensor has NNZ values, and int64 indices of shape [NNZ] or [NNZ, rank].")
SPARSE_RANGE = _must("sparse-index-range", "Each index of a sparse tensor lies within its dense shape.")
SPARSE_ORDER = _must("sparse-index-order", "The indices of a sparse tensor ascend, and none occurs twice.")

FUNCTION_UNIQUE = _must("function-unique", "Each function has a domain, name and overload of its own.")
FUNCTION_ARITY = _must("function-arity", "A call has no more inputs or outputs than its function.")
FUNCTION_REFERENCE = _must("function-attribute", "An attribute refers only to one that its function declares.")

SUBGRAPH_ARITY = _must("subgraph-arity", "A subgraph has the inputs and outputs that its node passes and takes.")
SUBGRAPH_DEFAULT = _must("subgraph-input-initializer", "No input of a subgraph is also one of its initializers.")
CYCLE = _must("graph-cycle", "No value of a graph is computed from itself.")
NAMED = _must("graph-value-name", "Each input, output and initializer of a graph has a name.")
DEFINED_ONCE, DEFINED = _ranked(structure.DEFINED_ONCE), _ranked(structure.DEFINED)
SHADOWING = _must("graph-shadowing", "No node of a subgraph defines a name that an outer graph has defined.")

ATTRIBUTE_UNIQUE = _must("attribute-name", "Each attribute of a node has a name of its own.")
ATTRIBUTE_VALUE = _must("attribute-value", "An attribute holds one value, in the field that its type names.")
ATTRIBUTE_TYPE = _must("attribute-type", "An attribute has the type that its operator's schema gives it.")
ATTRIBUTE_REQUIRED = _must("attribute-required", "A node has each attribute that its operator requires.")
NODE_ARITY = _must("node-arity", "A node has the inputs and outputs that its operator requires, and no more.")
NODE_OPERATOR = _must("node-operator", "Each node names an operator.")

INPUT_TYPE = _must("graph-input-type", "Each input of the main graph has a type.")
TYPE_COMPLETE = _must("type-complete", "A declared type is of one kind, and has one of ONNX's element types.")
DECLARED_DIMS = _must("declared-dims", "No declared dimension is negative.")
DECLARED_ALIKE = _must("declared-alike", "A value is declared with the type and shape that it has.")

MODEL_GRAPH = _must("model-graph", "A model has a graph with at least one output.")
IR_VERSION = _must("model-ir-version", "A model states its IR version.")
OPSET_IMPORT = _must("opset-import", "The domain of each node is imported, with a version of at least 1.")
IN_ORDER = _ranked(structure.IN_ORDER)
NODE_NAMES = _must("node-name", "No two nodes of a graph have the same name.")
GRAPH_NAME = _must("graph-name", "Each graph has a name.")

# Reading any other byte as true does no harm, and the results show whether a runtime does.
TENSOR_BOOL = usual("tensor-bool", "Each raw byte of a bool tensor is 0 or 1.")
SPARSE_VAST = usual("sparse-vast", "The dense form of a sparse tensor is of a modest size.")

Flaws = dict[str, Rule]  # by name


def in_order(flaws: Flaws) -> tuple[Rule, ...]:
    return tuple(flaws[name] for name in sorted(flaws, key=RANKS.__getitem__))
