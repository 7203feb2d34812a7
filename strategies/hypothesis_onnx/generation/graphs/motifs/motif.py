"""What a motif is, the kinds of tensor that motifs start from, and the pieces that many share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hypothesis_onnx.dtypes import BY_NAME, DOUBLE, FLOAT, FLOAT16, FLOATS, INT32, INT64, Array, DType, Shape
from hypothesis_onnx.generation.graphs.builder import Builder, Operand
from hypothesis_onnx.generation.graphs.steering import join_any

Build = Callable[[Builder, str], str]

ACTIVATIONS = (
    *("Relu", "Relu", "Clip", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Elu", "Selu"),
    *("Softplus", "Softsign", "ThresholdedRelu", "ScaledTanh", "ParametricSoftplus", "Gelu"),
)
ARITHMETIC = ("Add", "Mul", "Sub", "Div", "Max", "Min", "Sum", "Mean", "Pow", "PRelu", "Where", "Greater", "Equal")
REDUCTIONS = (
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSum"),
    *("ReduceLogSumExp", "ReduceSumSquare", "ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax"),
)
MOVEMENTS = (
    *("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Concat", "Split", "Pad", "Tile", "Expand", "Gather"),
    *("Flatten", "Resize", "Identity", "GatherElements"),
)
COMMON = (*ACTIVATIONS, *ARITHMETIC, *REDUCTIONS, *MOVEMENTS, *MOVEMENTS, "Cast", "Cast", "Shape", "Neg", "Abs")

_FLOAT_TYPES = (FLOAT,) * 8 + (FLOAT16, DOUBLE)
NUMBER_TYPES = (*_FLOAT_TYPES, DOUBLE, INT32, INT64, BY_NAME["int8"], BY_NAME["uint8"])
# Around the block sizes of the blocked channel layout.
CHANNELS = (1, 2, 3, 4, 8, 16, 16, 16, 32, 12, 20)


class Kind(NamedTuple):
    """The tensors that a motif applies to."""

    ranks: range
    types: tuple[DType, ...]
    shape: Callable[[Builder], Shape]
    empty: bool = False

    def draw(self, graph: Builder) -> Array:
        return graph.filled(self.shape(graph), graph.choice(self.types))

    def suits(self, value: Array) -> bool:
        return value.ndim in self.ranks and value.dtype in self.types and (self.empty or value.size > 0)


def _image(graph: Builder, rank: int) -> Shape:
    return (graph.choice((1, 1, 2)), graph.choice(CHANNELS), *graph.integers(rank, 2, 3 if rank == 3 else 5))


def _any_shape(graph: Builder) -> Shape:
    shape = graph.shape(0, 4, low=1, limit=60)
    at = graph.integer(0, len(shape))
    return (*shape[:at], 0, *shape[at:]) if graph.chance(0.12) else shape


def _axes(graph: Builder) -> Shape:
    # Equal extents let a wrong permutation through shape checks, and ones make a transposition a reshape.
    rank = graph.choice((2, 3, 3, 4, 4, 4, 5))
    return (graph.integer(2, 3),) * rank if graph.chance(0.2) else tuple(graph.integers(rank, 1, 4))


ANY = Kind(range(7), NUMBER_TYPES, _any_shape, empty=True)
AXES = Kind(range(2, 6), NUMBER_TYPES, _axes)
REAL = Kind(range(1, 6), _FLOAT_TYPES, lambda graph: graph.shape(1, 4, low=1, limit=100))
MATRIX = Kind(range(2, 3), _FLOAT_TYPES, lambda graph: graph.shape(2, 2, low=1, limit=100))
TOKENS = Kind(range(3, 4), _FLOAT_TYPES, lambda graph: (*graph.integers(2, 1, 3), graph.choice((4, 8, 6, 16, 3))))
IMAGE = Kind(range(3, 6), (FLOAT,) * 8 + _FLOAT_TYPES, lambda graph: _image(graph, graph.choice((2, 2, 2, 2, 1, 1, 3))))
PICTURE = Kind(range(4, 5), IMAGE.types, lambda graph: _image(graph, 2))
SINGLE = Kind(range(1, 6), (FLOAT,) * 15 + (FLOAT16,), _axes)


class Motif(NamedTuple):
    build: Build
    operand: Kind
    large: bool  # it mostly starts a graph, since it has as many nodes as a graph should
    opsets: tuple[int, ...]  # those that its rewrite matches, if they are few


MOTIFS: list[Motif] = []


def motif(
    operand: Kind, weight: int = 2, *, large: bool = False, opsets: tuple[int, ...] = ()
) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        MOTIFS.extend([Motif(build, operand, large, opsets)] * weight)
        return build

    return register


def commuted(graph: Builder, operator: str, left: Operand, right: Operand) -> str:
    return graph.add(operator, right, left) if graph.chance(0.3) else graph.add(operator, left, right)


def scalar(graph: Builder, name: str, number: float) -> Array:
    """A constant of one element for a value, sometimes of a rank that widens the result."""
    rank = graph.choice((0, 0, 0, 0, 0, 0, 1, 1, graph[name].ndim, graph[name].ndim + 1))
    tensor: Array = graph.like(name, (1,) * rank).copy()
    tensor[...] = number if tensor.dtype in FLOATS else abs(int(number))
    return tensor


def maybe_activation(graph: Builder, name: str, probability: float = 0.5) -> str:
    return join_any(graph, ACTIVATIONS[: graph.choice((9, 17))], name) if graph.chance(probability) else name


def batch_normalization(graph: Builder, name: str) -> str:
    channels = graph[name].shape[1:2]
    parameters = [graph.like(name, channels, style) for style in (None, None, None, "positive")]
    return graph.add("BatchNormalization", name, *parameters, epsilon=graph.choice((None, 1e-3, 0.5)))


def permuted(graph: Builder, name: str, perm: Any = None) -> str:
    return graph.add("Transpose", name, perm=graph.permutation(range(graph[name].ndim)) if perm is None else perm)


def widened(graph: Builder, name: str, width: int) -> str:
    """A value whose last axis has this extent: a new input in place of an input, or else a projection."""
    shape = graph[name].shape
    if shape[-1] == width:
        return name
    if name in graph.inputs:
        return graph.input(graph.like(name, (*(min(each, 3) for each in shape[:-1]), width)))
    return graph.add("MatMul", name, graph.like(name, (shape[-1], width), "normal"))


def inverse(perm: list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)
