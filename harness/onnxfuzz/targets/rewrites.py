"""ONNX Runtime's rewrites that are approximate by design, each with the rounding that its arithmetic adds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Case, Node
from hypothesis_onnx.dtypes import FLOAT16, FLOATS, INT8, INTEGERS, UINT8, Array
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.results import Close, wide
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.targets.lookup_tables import lookup_table_error

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# Of a step. An integer kernel rescales in float32, with terms of up to 2**14 steps, before it rounds.
_RESCALING = 2.0**-7
# Of a step. Two sums of codes of up to 8 bits are rounded in float32 before one is taken from the other.
_CANCELLED_CODES = 2.0**-14
_APPROXIMATE_GELU = "optimization.enable_gelu_approximation"
# How far GELU's form with tanh lies from that with erf at most, in the output of each operator.
_TANH_FOR_ERF = {"Erf": 4e-4, "Gelu": 5e-4, "BiasGelu": 5e-4}
# A pair is copied across the first of these. The others are removed where they change nothing.
_PASSED = {"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather"} | {
    *("Identity", "Dropout", "Cast", "CastLike", "Expand", "Add", "Sub", "Mul", "Div", "Relu", "Clip"),
}


class Rounding(NamedTuple):
    """What a rewrite does to the first output of a node."""

    node: Node
    bound: Any = 0.0  # how far it moves the output at most
    # By position, the step of the grid that an input is rounded to. The output is linear in each such input.
    grids: Mapping[int, float] = {}
    instead: Callable[[Mapping[str, Any]], Array] | None = None  # the output after the rewrite, from the values so far
    one_sided: bool = False  # all elements may rightly move the same way
    # The ways in which a kernel may really round such an input, where its steps are smaller than those of `grids`.
    finer: tuple[Callable[[Array], Array], ...] = ()
    shortcut: str = ""  # the output may instead be this earlier value, cast to its type


class _Grid(NamedTuple):
    """The values that one quantisation can hold."""

    step: float
    low: float
    high: float

    def nearest(self, values: Array) -> Array:
        first = np.rint(self.low / self.step)
        last = first + np.rint((self.high - self.low) / self.step)
        return np.asarray(np.clip(np.rint(wide(values) / self.step), first, last) * self.step)


class Rewrites:
    """Of one case, given the value of each name that the references computed."""

    def __init__(self, case: Case, values: Mapping[str, Any], *, has_scopes: bool = False) -> None:
        """With `has_scopes`, the runtime gets some of these nodes in bodies, and fuses none across their edges."""
        self._case, self._values, self._has_scopes = case, values, has_scopes
        self._nodes = [node for node in all_nodes(case.nodes) if node.outputs and node.outputs[0] in values]
        self._makers = {name: node for node in self._nodes for name in node.outputs}
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for name in node.reads:
                self._readers[name].append(node)

    def roundings(self) -> Iterator[Rounding]:
        is_optimized = self._case.settings.optimization != "none"
        for node in self._nodes:
            yield from self._asked_for(node) if is_optimized and self._case.settings.config else ()
            if self.may_skip(node.outputs[0]):
                yield Rounding(node, Close(wide(self._values[node.outputs[0]]), FLOAT16, 1).tolerance(), one_sided=True)
            elif (error := lookup_table_error(self._case, node, self._values)) is not None:
                yield Rounding(node, error, one_sided=True)
            elif node.op_type == _QUANTIZE:
                yield from self._integer_kernel(node)
                yield from self._merged_pairs(node) if is_optimized else ()
            elif node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") and is_optimized:
                yield from self._quantized_weights_and_bias(node)
                yield from self._eight_bit_activations(node)

    def _asked_for(self, node: Node) -> Iterator[Rounding]:
        """The rewrites that are off by default because they change results."""
        on = {key for key, value in self._case.settings.config if value == "1"}
        if node.op_type in _TANH_FOR_ERF and _APPROXIMATE_GELU in on:
            yield Rounding(node, _TANH_FOR_ERF[node.op_type], one_sided=True)
        elif node.op_type == _DEQUANTIZE and "session.enable_quant_qdq_cleanup" in on:
            yield from self._dropped_pair(node)
        elif node.op_type in ("Cast", "CastLike") and "optimization.enable_cast_chain_elimination" in on:
            yield from self._dropped_casts(node)

    def _dropped_pair(self, dequantize: Node) -> Iterator[Rounding]:
        """QDQFinalCleanupTransformer: without the pair, a value is neither rounded nor saturated."""
        maker = self._makers.get(dequantize.inputs[0])
        while maker and maker.op_type != _QUANTIZE and maker.inputs:  # what lies between may be moved away
            maker = self._makers.get(maker.inputs[0])
        if maker and maker.outputs[0] == dequantize.inputs[0]:
            yield Rounding(dequantize, shortcut=maker.inputs[0], one_sided=True)
        elif maker and maker.op_type == _QUANTIZE:
            before, after = (wide(self._values[name]) for name in (maker.inputs[0], dequantize.outputs[0]))
            lost = np.abs(before - np.clip(before, after.min(initial=0), after.max(initial=0))).max(initial=0)
            yield Rounding(dequantize, max(lost, self._step(dequantize) / 2), one_sided=True)

    def _dropped_casts(self, last: Node) -> Iterator[Rounding]:
        """CastChainElimination: of casts in a row only the last stays, so the others cut nothing off."""
        maker = self._makers.get(last.inputs[0])
        while maker and maker.inputs and np.shape(self._values[maker.inputs[0]]) == self._values[last.inputs[0]].shape:
            if maker.op_type in ("Cast", "CastLike"):
                yield Rounding(last, shortcut=maker.inputs[0], one_sided=True)
            elif not np.array_equal(self._values[maker.inputs[0]], self._values[maker.outputs[0]]):
                return  # a node that changes nothing may be removed first
            maker = self._makers.get(maker.inputs[0])

    def may_skip(self, name: str) -> bool:
        """CastFloat16Transformer: kernels that compute float16 in float may get the value from before a cast."""
        maker = self._makers.get(name)
        if not maker or maker.op_type not in ("Cast", "CastLike") or self._values[name].dtype != FLOAT16:
            return False
        return not all(each.op_type == "Cast" for each in self._readers[name])

    def _integer_kernel(self, quantize: Node) -> Iterator[Rounding]:
        """QDQSelectorActionTransformer: one kernel gives the same real number, and rounds it to the nearest step."""
        maker, scale = self._makers.get(quantize.inputs[0]), self._step(quantize)
        if maker and maker.outputs[0] == quantize.inputs[0]:
            yield Rounding(maker, _RESCALING * scale, one_sided=True)

    def _merged_pairs(self, second: Node) -> Iterator[Rounding]:
        """DoubleQDQPairsRemover: two pairs in a row become one, on a finer grid over the range that both hold.

        A pair is also copied across nodes that only move elements, which can bring it next to another.
        """
        first, maker = self._dequantized_by(second.inputs[0]), self._makers.get(second.inputs[0])
        if not first or not maker or maker.outputs[0] != second.inputs[0]:
            return
        before, after = self._grid(first, first.inputs[0]), self._grid(second, second.outputs[0])
        start = self._makers.get(first.inputs[0])
        ends = list(self._dequantizers(second.outputs[0]))
        if not before or not after or before == after or (maker is first and not (start and ends)):
            return
        # A value that the model returns keeps its own pair.
        if maker is first and any(port.name in (first.inputs[0], first.outputs[0]) for port in self._case.outputs):
            return
        low, high = max(before.low, after.low), min(before.high, after.high)
        if low >= high:
            return
        merged = _Grid(before.step * (high - low) / (before.high - before.low), low, high)
        source = start.inputs[0] if start and start.op_type == _QUANTIZE else first.outputs[0]
        bound = (merged.step + (before.step if start else 0)) / 2
        yield Rounding(first, bound, instead=lambda values: merged.nearest(values[source]))
        for end in ends:
            is_next = end.inputs[0] == second.outputs[0]
            yield Rounding(end, after.step / 2, instead=(lambda values: values[second.inputs[0]]) if is_next else None)

    def _quantized_weights_and_bias(self, node: Node) -> Iterator[Rounding]:
        """WeightBiasQuantization: between quantised tensors, float weights get 8 bits and a float bias gets 32."""
        data, stored = self._dequantized_by(node.inputs[0]), self._dequantized_by(node.inputs[1])
        readers = self._readers[node.outputs[0]]
        # A MatMul takes part as the Gemm that it forms with an Add.
        adds = [each for each in readers if each.op_type == "Add"]
        if not data or not self._leads_to_quantize(node) or (node.op_type == "MatMul" and not adds):
            return
        if stored:
            step, grids = self._step(stored), {}
        else:
            weights = wide(self._values[node.inputs[1]])
            step = (float(weights.max(initial=0) - weights.min(initial=0)) / 255 or 1.0) * self._folded_gain(readers)
            grids = {1: step}
        bias = node.inputs[2] if len(node.inputs) > 2 else ""
        if bias and not self._dequantized_by(bias):
            grids[2] = step * self._step(data)
        if grids:
            yield Rounding(node, grids=grids)
        for add in adds:
            yield Rounding(add, grids={1 - add.inputs.index(node.outputs[0]): step * self._step(data)})

    def _folded_gain(self, readers: list[Node]) -> float:
        """Factors are folded into the weights first. Small and large channels then share one grid."""
        for node in readers:
            names = [name for name in node.inputs if self._is_float(name) and name not in self._makers]
            given = [wide(self._values[name]) for name in names]
            if node.op_type == "Mul" and given:
                factors = np.abs(given[0])
            elif node.op_type == "BatchNormalization" and len(given) == 4:
                factors = np.abs(given[0]) / np.sqrt(given[3] + node.attrs.get("epsilon", 1e-5))
            else:
                continue
            return 2 * float(factors.max(initial=0) / factors.min(initial=np.inf, where=factors > 0)) or 1.0
        return 1.0

    def _eight_bit_activations(self, node: Node) -> Iterator[Rounding]:
        """MatMulNBits takes the place of a product with dequantised weights, and rounds the other operand to 8 bits."""
        left, weights = self._makers.get(node.inputs[0]), self._dequantized_by(node.inputs[1])
        if node.op_type in ("MatMul", "Gemm") and weights and not (left and self._fit_integer_kernel(left, weights)):
            sizes = np.abs(wide(self._values[node.inputs[0]]))
            step = float(sizes.max(initial=0)) / 127
            yield Rounding(node, grids={0: step}, finer=tuple(partial(_in_blocks, 16 << at) for at in range(5)))
            # It multiplies by the codes and by their zero point apart, so even a weight of 0 leaves a rounding error.
            terms = float(sizes.sum(0 if node.attrs.get("transA") else -1).max(initial=0))
            yield Rounding(node, terms * self._step(weights) * _CANCELLED_CODES, one_sided=True)

    def _fit_integer_kernel(self, data: Node, weights: Node) -> bool:
        """Whether both operands of a product are bytes, the first with one scale, and neither in blocks."""
        if self._has_scopes:
            return False
        if data.op_type != _DEQUANTIZE or self._values[data.inputs[1]].size != 1 or weights.attrs.get("block_size"):
            return False
        return all(self._values[each.inputs[0]].dtype in (INT8, UINT8) for each in (data, weights))

    def _dequantized_by(self, name: str) -> Node | None:
        """The DequantizeLinear whose elements a value holds. Nodes that only move them may be removed or passed."""
        maker = self._makers.get(name)
        if maker is None or maker.op_type == _DEQUANTIZE:
            return maker
        for source in maker.inputs if maker.op_type in _PASSED else ():
            found = self._dequantized_by(source) if self._is_float(source) and self._is_float(name) else None
            if found and (maker.op_type == "Cast" or np.isin(self._values[name], self._values[source]).all()):
                return found
        return None

    def _dequantizers(self, name: str) -> Iterator[Node]:
        """Of a quantised value, past the nodes that may be removed or passed."""
        for reader in self._readers[name]:
            if reader.op_type == _DEQUANTIZE:
                yield reader
            elif reader.op_type in _PASSED:
                yield from self._dequantizers(reader.outputs[0])

    def _leads_to_quantize(self, node: Node, depth: int = 4) -> bool:
        readers = self._readers[node.outputs[0]] if depth else []
        return any(each.op_type == _QUANTIZE or self._leads_to_quantize(each, depth - 1) for each in readers)

    def _is_float(self, name: str) -> bool:
        return type(value := self._values.get(name)) is np.ndarray and value.dtype in FLOATS

    def _step(self, node: Node) -> float:
        """The largest scale of a QuantizeLinear or a DequantizeLinear."""
        return float(np.abs(wide(self._values[node.inputs[1]])).max(initial=0))

    def _grid(self, node: Node, quantized: str) -> _Grid | None:
        """Of a node with one scale and an integer type."""
        scale, dtype = wide(self._values[node.inputs[1]]), self._values[quantized].dtype
        if scale.size != 1 or dtype not in INTEGERS:
            return None
        zero = wide(self._values[node.inputs[2]]).item() if node.inputs[2:] and node.inputs[2] else 0.0
        low, high = sorted((end - zero) * scale.item() for end in dtypes.integer_range(dtype))
        return _Grid(abs(scale.item()), low, high)


def allowing_for_config(case: Case, expectation: Expectation) -> Expectation:
    """For a case of one node that asks for an approximation. In a graph the error is one of the `Rewrites`."""
    if len(case.nodes) > 1 or not expectation.outputs or type(result := expectation.outputs[0]) is not Close:
        return expectation
    node, settings = case.nodes[0], case.settings
    is_gelu = node.op_type in _TANH_FOR_ERF and node.op_type != "Erf"  # a lone Erf is not rewritten
    if (_APPROXIMATE_GELU, "1") in settings.config and settings.optimization != "none" and is_gelu:
        error = _TANH_FOR_ERF[node.op_type]
    elif (error := lookup_table_error(case, node, case.values)) is None:
        return expectation
    return replace(expectation, outputs=[replace(result, slack=result.slack + error), *expectation.outputs[1:]])


def _in_blocks(size: int, values: Array) -> Array:
    """Rounded to 8 bits, with a scale for each block of a row. Values near a block's largest all round up to it."""
    if not values.size:
        return values
    blocks = np.split(values, range(size, values.shape[-1], size), axis=-1)
    steps = [np.abs(block).max(-1, keepdims=True) / 127 + 1e-300 for block in blocks]
    return np.concatenate([np.rint(block / step) * step for block, step in zip(blocks, steps)], axis=-1)
