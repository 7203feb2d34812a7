"""How far rounding alone can move a graph's outputs.

The graph is evaluated again and again, with each node's result moved by the rounding that its reference allows.
What a discontinuous or ill-conditioned operator makes of that shows in the outputs, with no rule for any operator.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Graph, Node, arrays_in
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, FLOATS, INTEGERS, Array
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, call_of, concrete, outputs_of
from hypothesis_onnx.generation.graphs.parts import branch_taken
from hypothesis_onnx.results import Close, OversizedError, Satisfying, UnspecifiedError, wide
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.compare import difference, distance_between

# The runtime's outputs for one node, given the values so far.
RunAlone = Callable[[Node, Mapping[str, Any]], list[Any] | None]
_Settle = Callable[[Node, Call, Any], Any]

# Few samples underestimate a spread, and a rewrite rounds in other places than the graph does.
_MARGIN = 4
_ULPS_WITHOUT_REFERENCE, _ULPS_PER_NODE = 32, 16
# A kernel may saturate at exactly 0 or 1, where a test for equality tips. Steps up and down pass over that point.
_WHOLE_SAMPLE = 2
_SETTLING_SAMPLES = 12
_CASTS = ("Cast", "CastLike")


class UnboundedError(Exception):
    """Rounding or an open point of the spec can change the outputs in any way, even in shape."""


class Spread:
    def __init__(self, case: Case, catalogue: Catalogue, run_alone: RunAlone) -> None:
        self._case, self._catalogue, self._run_alone = case, catalogue, run_alone
        self._nodes = list(_with_branches(case.nodes))
        self._makers = {name: node for node in self._nodes for name in node.outputs}
        self._read = set().union(*(node.reads for node in self._nodes))
        self._read.update(port.name for node in self._nodes for branch in _branches(node) for port in branch.outputs)
        self._random = np.random.default_rng(0)
        self._samples = 0
        self._free: dict[str, Any] = {}
        self._unmoved = self._values(lambda node, call, result: concrete(result))
        self._centre = self._outputs(self._unmoved)
        self._reach: list[Any] = [0.0] * len(self._centre)
        self._settled_at = [0] * len(self._centre)

    @property
    def expected(self) -> list[Any]:
        """A result for each output, with the spread so far as its tolerance."""
        return self._within([_MARGIN * reach for reach in self._reach])

    @property
    def foreseen(self) -> list[Any]:
        """While samples still leave the spread, as in a tie of many, any element may move as far as one has."""
        return self._within(
            [
                np.max(reach, initial=0, where=np.isfinite(reach)) * (self._samples < settled) + _MARGIN * reach
                for reach, settled in zip(self._reach, self._settled_at)
            ]
        )

    def _within(self, slacks: list[Any]) -> list[Any]:
        return [
            Close(
                centre if centre.dtype in INTEGERS else wide(centre),
                centre.dtype,
                0,
                slack=slack,
                free=~np.isfinite(slack) | self._free.get(port.name, False),
            )
            if _is_numeric(centre)
            else centre
            for port, centre, slack in zip(self._case.outputs, self._centre, slacks)
        ]

    def sample(self) -> None:
        self.include(self._outputs(self._values(self._moved)))
        if self._samples == _WHOLE_SAMPLE:
            self._include_as_float()
        self._samples += 1

    def include(self, outputs: list[Any]) -> None:
        """Widen the spread by outputs that are known to be right."""
        for index, (centre, other) in enumerate(zip(self._centre, outputs)):
            if _is_numeric(centre):
                if np.shape(other) != centre.shape:
                    raise UnboundedError
                distance = distance_between(centre, np.asarray(other))
                if self._samples > _WHOLE_SAMPLE and np.any(distance > _MARGIN * self._reach[index]):
                    self._settled_at[index] = self._samples + _SETTLING_SAMPLES
                self._reach[index] = np.maximum(self._reach[index], distance)
            elif difference(centre, other, []):
                raise UnboundedError

    def _outputs(self, values: dict[str, Any]) -> list[Any]:
        return [values[port.name] for port in self._case.outputs]

    def _values(self, settle: _Settle, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        scope: dict[str, Any] = dict(given or self._case.values)
        try:
            self._evaluate(self._case.nodes, scope, settle)
        except (InvalidError, UnspecifiedError, NoReferenceError):
            raise UnboundedError from None
        return scope

    def _evaluate(self, nodes: Iterable[Node], scope: dict[str, Any], settle: _Settle) -> None:
        halves: dict[str, tuple[Node, Call, Any]] = {}
        for node in nodes:
            if branch := branch_taken(node, scope):
                scope.update(branch.constants)
                self._evaluate(branch.nodes, scope, settle)
                scope.update((name, scope[port.name]) for name, port in zip(node.outputs, branch.outputs))
                continue
            call = call_of(node, scope, self._case.opsets, self._catalogue)
            for name, result in zip(node.outputs, self._results(node, call)):
                if name:
                    self._check_bounded(name, call, result)
                    scope[name] = settle(node, call, result)
                    if getattr(result, "dtype", None) == FLOAT16:
                        halves[name] = node, call, result
            # Where float16 is computed in float, one reader may get the rounded value and the next the unrounded.
            scope.update((name, settle(*halves[name])) for name in node.inputs if name in halves)

    def _include_as_float(self) -> None:
        """Kernels that compute float16 in float may hand each other values that were never rounded."""

        def unrounded(node: Node, call: Call, result: Any) -> Any:
            skipped = node.op_type in _CASTS and result.dtype == FLOAT16 and not self._only_cast_again(node)
            return call[0].astype(FLOAT) if skipped and _is_numeric(call[0]) else _as_float(concrete(result))

        if any(getattr(value, "dtype", None) == FLOAT16 for value in self._unmoved.values()):
            with suppress(UnboundedError):  # an operator that needs float16 is not computed in float
                given = {name: _as_float(value) for name, value in self._case.values.items()}
                self.include(self._outputs(self._values(unrounded, given)))

    def _results(self, node: Node, call: Call) -> list[Any]:
        try:
            results = list(outputs_of(call))
        except (OversizedError, NoReferenceError):
            pass
        else:
            if not any(type(each) is Satisfying and each.example is None for each in results[: len(node.outputs)]):
                return results
        outputs = self._run_alone(node, call.scope) if declarations()[node.operator].deterministic else None
        if outputs is None:
            raise UnboundedError
        rounded = iter(map(_rounded_in_any_order, outputs))
        return [next(rounded) if name else None for name in node.outputs]

    def _check_bounded(self, name: str, call: Call, result: Any) -> None:
        """Rewrites keep neither NaN nor the point at which a sum overflows."""
        if type(result) is np.ndarray and result.dtype == FLOAT16:
            result = Close(result, FLOAT16)
        if type(result) is not Close:
            return
        free = False if result.free is None else result.free
        if result.dtype in FLOATS and not np.isfinite(rounded := result.rounded()).all():
            given = [each for value in call.inputs for each in arrays_in(value) if each.dtype in FLOATS]
            free = free | np.isnan(rounded) | (np.isinf(rounded) & all(np.isfinite(each).all() for each in given))
        if result.nonfinite is not None:
            free = free | result.nonfinite
        if np.any(free):
            if name in self._read:
                raise UnboundedError
            self._free[name] = free

    def _moved(self, node: Node, call: Call, result: Any) -> Any:
        if type(result) is not Close:
            value = concrete(result)
            if not _is_numeric(value) or not value.size:
                return value
            inexact = value.dtype in FLOATS and (node.subgraphs or type(result) is Satisfying)
            result = _rounded_in_any_order(value) if inexact else Close(value, value.dtype, 0)
        step = self._step(node, call, result)
        if not np.any(step) and (result.dtype not in FLOATS or np.all(result.value)):
            return result.rounded()
        shares = self._shares(np.shape(result.value))
        moved = result.value + step * shares
        if result.dtype in FLOATS:
            if self._samples == _WHOLE_SAMPLE:
                whole = np.rint(result.value)
                moved = np.where(np.abs(whole - result.value) <= step, whole, moved)
            largest = dtypes.largest(result.dtype)
            moved = np.where(np.isfinite(result.value), np.clip(moved, -largest, largest), result.value)
            moved = np.where(moved == 0, 0.0 * shares, moved)  # a hash tells the two zeros apart
        elif result.dtype in INTEGERS:
            low, high = dtypes.integer_range(result.dtype)
            moved = np.clip(np.rint(moved), float(low), float(high))
        return np.asarray(moved).astype(result.dtype)

    def _step(self, node: Node, call: Call, result: Close) -> Any:
        """A reference's tolerance, and what the runtime documents that its rewrites add to it."""
        step = result.tolerance() if result.ulps or np.any(result.slack) else 0.0
        if result.dtype not in FLOATS:
            # Integer kernels and merged pairs round once where the graph rounds twice.
            return np.maximum(step, node.op_type == "QuantizeLinear")
        if result.dtype.itemsize > 2:
            step = np.where(step > 2 * dtypes.smallest_normal(result.dtype), step, 0.0)
        if result.dtype == FLOAT16 and node.op_type in _CASTS and not self._only_cast_again(node):
            # Kernels that compute float16 in float may get the value from before the cast.
            step = np.maximum(step, Close(wide(np.asarray(result.value)), FLOAT16, 1).tolerance())
        if node.op_type in ("MatMul", "Gemm") and self._has_quantized_weights_only(node):
            # MatMulNBits takes its place, at an accuracy level that rounds the other operand to 8 bits.
            terms = call[1].shape[-1 if call.attr("transB") or call[1].ndim < 2 else -2]
            left, right = (np.abs(wide(each)).max(initial=0) for each in call.inputs[:2])
            step = step + left * right * terms**0.5 / 254
        return step

    def _only_cast_again(self, node: Node) -> bool:
        return all(each.op_type == "Cast" for each in self._nodes if node.outputs[0] in each.reads)

    def _has_quantized_weights_only(self, node: Node) -> bool:
        left = self._makers.get(node.inputs[0])
        return self._may_become_dequantized(node.inputs[1]) and not (left and left.op_type == "DequantizeLinear")

    def _may_become_dequantized(self, name: str) -> bool:
        """A node that changes no element may be removed, which brings a DequantizeLinear next to what follows."""
        maker, value_of = self._makers.get(name), self._unmoved.get
        if maker is None or maker.op_type == "DequantizeLinear":
            return maker is not None
        if maker.op_type in ("Transpose", "Cast"):  # the rewrite takes these in
            return self._may_become_dequantized(maker.inputs[0])
        sources = [each for each in maker.inputs if _same_elements(value_of(each), value_of(name))]
        return any(map(self._may_become_dequantized, sources))

    def _shares(self, shape: tuple[int, ...]) -> Any:
        """Of a step. All up and all down first, which tips most ties. After that by element and by node in turn.

        Every other sample takes part of a step, since a whole one jumps over a dip or a key that lies within it.
        """
        if self._samples < 2:
            return 1.0 - 2 * self._samples
        shares = self._random.uniform(-1, 1, shape if self._samples % 3 else ())
        return shares if self._samples % 2 else np.sign(shares)


def _branches(node: Node) -> list[Graph]:
    return node.subgraphs if node.operator == "If" else []


def _with_branches(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for branch in _branches(node):
            yield from _with_branches(branch.nodes)


def _as_float(value: Any) -> Any:
    return value.astype(FLOAT) if type(value) is np.ndarray and value.dtype == FLOAT16 else value


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and (value.dtype in FLOATS or value.dtype in INTEGERS or value.dtype.kind == "b")


def _same_elements(one: Any, other: Any) -> bool:
    return _is_numeric(one) and _is_numeric(other) and np.array_equal(one.ravel(), other.ravel(), equal_nan=True)


def ulps_after(nodes: int) -> float:
    """Errors grow with the root of a graph's length. Within this many ulps, outputs agree without more ado."""
    return _ULPS_PER_NODE * math.sqrt(nodes)


def _rounded_in_any_order(value: Any) -> Any:
    return loosely(value, _ULPS_WITHOUT_REFERENCE)


def loosely(value: Any, ulps: float) -> Any:
    """A float tensor as a result whose elements are sums of terms of its own usual size. Other values are exact."""
    if type(value) is not np.ndarray or value.dtype not in FLOATS or not value.size:
        return value
    exact: Array = wide(value)
    # The median, since a mask's huge elements say nothing of the others.
    usual = np.partition(np.abs(exact).ravel(), exact.size // 2)[exact.size // 2]
    return Close(exact, value.dtype, ulps if value.dtype.itemsize > 2 else ulps / 16, usual if usual < np.inf else 0.0)


def reference_values(case: Case, catalogue: Catalogue) -> Iterator[tuple[Node, dict[str, Any]]]:
    """Each node with the values that it reads, as far as the references get."""
    scope: dict[str, Any] = dict(case.values)
    for node in case.nodes:
        yield node, scope
        try:
            results = outputs_of(call_of(node, scope, case.opsets, catalogue))
            scope.update((name, concrete(result)) for name, result in zip(node.outputs, results) if name)
        except (InvalidError, UnspecifiedError, OversizedError, NoReferenceError):
            return
