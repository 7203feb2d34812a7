"""How far rounding alone can move a graph's outputs.

The graph is evaluated again and again, with each node's result moved by the rounding that its reference allows.
What a discontinuous or ill-conditioned operator makes of that shows in the outputs, with no rule for any operator.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.case import Case, Node, arrays_in, subgraphs_in
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.dtypes import FLOAT, FLOAT16, FLOATS, INTEGERS, Array, Shape
from hypothesis_onnx.expectation import InvalidError, NoReferenceError, call_of, concrete, outputs_of
from hypothesis_onnx.generation.graphs.parts import branch_taken
from hypothesis_onnx.generation.graphs.unrolling import Bodies
from hypothesis_onnx.results import Close, OversizedError, Satisfying, UnspecifiedError, wide
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.compare import difference, distance_between
from onnxfuzz.targets.rewrites import Rewrites, Rounding

# The runtime's outputs for one node, given the values so far.
RunAlone = Callable[[Node, Mapping[str, Any]], list[Any] | None]
# From a value's name, the call that makes it and its result, to what later nodes read.
_Settle = Callable[[str, Call, Any], Any]

# Few samples underestimate a spread, and a rewrite rounds in other places than the graph does.
_MARGIN = 4
# The bound of an approximate rewrite is its worst case, so it needs less.
_MARGIN_OF_BOUNDS = 1.5
_ULPS_WITHOUT_REFERENCE, _ULPS_PER_NODE = 32, 16
# A kernel may saturate at exactly 0 or 1, where a test for equality tips. Steps up and down pass over that point.
_WHOLE_SAMPLE = 2
_SETTLING_SAMPLES = 12


class UnboundedError(Exception):
    """Rounding or an open point of the spec can change the outputs in any way, even in shape."""


class Spread:
    def __init__(self, case: Case, catalogue: Catalogue, run_alone: RunAlone, bodies: Bodies | None = None) -> None:
        """`bodies` is given for a case whose control flow was written out."""
        self._decided: dict[str, Any] = {}
        self._case, self._catalogue, self._run_alone = case, catalogue, run_alone
        self._read = set().union(*(node.reads for node in case.nodes))
        self._random = np.random.default_rng(0)
        self._samples = 0
        self._free: dict[tuple[str, Shape], Any] = {}
        self._first_calls: dict[int, tuple[Call, list[Any]]] = {}  # with their results, by the id of the node
        self._unmoved = self._values(lambda name, call, result: concrete(result))
        self._decided = {name: self._unmoved[name] for name in (bodies.decisions if bodies else ())}
        self.centre = self._outputs(self._unmoved)
        self._reach: list[Any] = [0.0] * len(self.centre)
        self._approximate_reach: list[Any] = [0.0] * len(self.centre)
        self._settled_at = [0] * len(self.centre)
        self._rewrites = Rewrites(case, self._unmoved, has_scopes=bodies is not None)
        self._roundings: dict[str, list[Rounding]] = {}
        for rounding in self._rewrites.roundings():
            self._roundings.setdefault(rounding.node.outputs[0], []).append(rounding)
        self._bounds = {name: sum(map(self._bound, each)) for name, each in self._roundings.items()}
        self._one_sided = {
            name: sum(one.bound for one in each if one.one_sided) for name, each in self._roundings.items()
        }

    @property
    def is_approximate(self) -> bool:
        """Whether a rewrite may round in a way that should not lean to one side."""
        return any(not rounding.one_sided for each in self._roundings.values() for rounding in each)

    @property
    def expected(self) -> list[Any]:
        """A result for each output, with the spread so far as its tolerance."""
        return self._within([self._slack(index) for index in range(len(self.centre))])

    @property
    def foreseen(self) -> list[Any]:
        """As `expected`, but wider for an output whose spread was still growing in the last samples.

        When many elements tie, each sample shows another winner. So any element may move as far as one has.
        """
        slacks = []
        for index, settled in enumerate(self._settled_at):
            reach = np.maximum(self._reach[index], self._approximate_reach[index])
            farthest = np.max(reach, initial=0, where=np.isfinite(reach))
            slacks.append(self._slack(index) + farthest * (self._samples < settled))
        return self._within(slacks)

    def _slack(self, index: int) -> Any:
        return np.maximum(_MARGIN * self._reach[index], _MARGIN_OF_BOUNDS * self._approximate_reach[index])

    def _within(self, slacks: list[Any]) -> list[Any]:
        return [
            Close(
                centre if centre.dtype in INTEGERS else wide(centre),
                centre.dtype,
                0,
                slack=slack,
                free=~np.isfinite(slack) | self._free.get((port.name, centre.shape), False),
            )
            if is_numeric(centre)
            else centre
            for port, centre, slack in zip(self._case.outputs, self.centre, slacks)
        ]

    def sample(self) -> None:
        self.include(self._moved_outputs(self._one_sided))
        if self.is_approximate:
            self._widen(self._approximate_reach, self._moved_outputs(self._bounds))
        if self._samples == _WHOLE_SAMPLE:
            self._include_as_float()
        self._samples += 1

    def rewritten(self, sample: int) -> list[Any]:
        """Outputs that the rewrites could give: in sample 0 on their own grids, and later with random errors."""

        def settle(name: str, call: Call, result: Any) -> Any:
            roundings = self._roundings.get(name, ())
            value = self._moved(result, call, self._one_sided.get(name, 0.0), shares=(0.0, 1.0, -1.0)[sample % 3])
            value = self._short_cut(name, call, value, sample)
            for rounding in (each for each in roundings if not each.one_sided):
                if rounding.instead and not sample:
                    value = np.asarray(rounding.instead({**call.scope, name: value})).astype(value.dtype)
                    continue
                moved = wide(value) + self._random_errors(value, rounding.bound)
                if rounding.grids:
                    changed = call.copy()
                    for index, step in rounding.grids.items():
                        given = wide(call[index])
                        # On a shifted grid, values that lie close together get like errors, as on any real one.
                        shift = self._random.random() if sample else 0.0
                        rounded = (np.rint(given / step + shift) - shift) * step if step else given
                        if 0 < sample <= len(rounding.finer):
                            rounded = rounding.finer[sample - 1](given)
                        changed.inputs[index] = np.asarray(rounded).astype(call[index].dtype)
                    moved = moved + (self._first_output(rounding.node, changed) - wide(concrete(result)))
                value = np.asarray(moved).astype(value.dtype)
            return value

        outputs = self._outputs(self._values(settle))
        if any(is_numeric(centre) and np.shape(each) != centre.shape for centre, each in zip(self.centre, outputs)):
            raise UnboundedError
        return outputs

    def _random_errors(self, values: Array, bound: float) -> Any:
        """Equal values get equal errors, as they do when they are rounded."""
        distinct, positions = np.unique(wide(values), return_inverse=True)
        return self._random.uniform(-bound, bound, len(distinct))[positions].reshape(values.shape)

    def _bound(self, rounding: Rounding) -> Any:
        """Half a step in each element of an input, times the magnitudes of whatever the element is multiplied by."""
        bound = rounding.bound
        for index, step in rounding.grids.items():
            call = call_of(rounding.node, self._unmoved, self._case.opsets, self._catalogue)
            call.inputs = [each if each is None else np.asarray(np.abs(each)) for each in call.inputs]
            ends = []
            for element in (0, 1):
                call.inputs[index] = np.full_like(call[index], element)
                ends.append(self._first_output(rounding.node, call))
            bound = bound + np.abs(ends[1] - ends[0]) * step / 2
        return bound

    def _first_output(self, node: Node, call: Call) -> Array:
        call.scope = {**call.scope, **dict(zip(node.inputs, call.inputs))}
        try:
            result = self._results(node, call)[0]
        except (InvalidError, UnspecifiedError):
            raise UnboundedError from None
        return wide(np.asarray(result.value if type(result) is Close else result))

    def include(self, outputs: list[Any]) -> None:
        """Widen the spread by outputs that are known to be right."""
        self._widen(self._reach, outputs)

    def _widen(self, reaches: list[Any], outputs: list[Any]) -> None:
        for index, (centre, other) in enumerate(zip(self.centre, outputs)):
            if is_numeric(centre):
                if np.shape(other) != centre.shape:
                    raise UnboundedError
                distance = distance_between(centre, np.asarray(other))
                if self._samples > _WHOLE_SAMPLE and np.any(distance > self._slack(index)):
                    self._settled_at[index] = self._samples + _SETTLING_SAMPLES
                reaches[index] = np.maximum(reaches[index], distance)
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
        if not all(np.array_equal(scope[name], value) for name, value in self._decided.items()):
            raise UnboundedError
        return scope

    def _evaluate(self, nodes: Iterable[Node], scope: dict[str, Any], settle: _Settle) -> None:
        halves: dict[str, tuple[str, Call, Any]] = {}
        for node in nodes:
            if branch := branch_taken(node, scope):
                scope.update(branch.constants)
                self._evaluate(branch.nodes, scope, settle)
                scope.update((name, scope[port.name]) for name, port in zip(node.outputs, branch.outputs))
                continue
            call, results = self._evaluated(node, scope)
            for name, result in zip(node.outputs, results):
                if name:
                    scope[name] = settle(name, call, result)
                    if getattr(result, "dtype", None) == FLOAT16:
                        halves[name] = name, call, result
            # Where float16 is computed in float, one reader may get the rounded value and the next the unrounded.
            scope.update((name, settle(*halves[name])) for name in node.inputs if name in halves)

    def _evaluated(self, node: Node, scope: dict[str, Any]) -> tuple[Call, list[Any]]:
        """A node whose inputs no sample has moved is computed only once."""
        call, first = call_of(node, scope, self._case.opsets, self._catalogue), self._first_calls.get(id(node))
        if first and all(map(operator.is_, first[0].inputs, call.inputs)):
            return call, first[1]
        results = self._results(node, call)
        for name, result in zip(node.outputs, results):
            if name:
                self._check_bounded(name, call, result)
        if not first and not node.subgraphs:
            self._first_calls[id(node)] = call, results
        return call, results

    def _include_as_float(self) -> None:
        """Kernels that compute float16 in float may hand each other values that were never rounded."""

        def unrounded(name: str, call: Call, result: Any) -> Any:
            skipped = self._rewrites.may_skip(name)
            return call[0].astype(FLOAT) if skipped and is_numeric(call[0]) else _as_float(concrete(result))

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
            self._free[name, np.shape(result.value)] = free

    def _moved_outputs(self, bounds: Mapping[str, Any]) -> list[Any]:
        def settle(name: str, call: Call, result: Any) -> Any:
            return self._short_cut(name, call, self._moved(result, call, bounds.get(name, 0.0)), self._samples)

        return self._outputs(self._values(settle))

    def _short_cut(self, name: str, call: Call, value: Any, sample: int) -> Any:
        """A value after a rewrite has dropped nodes: as many as it may in sample 0, and later any."""
        sources = [each.shortcut for each in self._roundings.get(name, ()) if each.shortcut]
        if not sources or (sample and self._random.random() < 0.5):
            return value
        source: Any = call.scope[sources[self._random.integers(len(sources)) if sample else -1]]
        if not is_numeric(source) or not is_numeric(value):
            raise UnboundedError
        if source.dtype in FLOATS and value.dtype in INTEGERS:
            low, high = dtypes.integer_range(value.dtype)
            if not ((wide(source) > low - 1) & (wide(source) < high + 1)).all():
                raise UnboundedError  # such a cast is undefined
        return source.astype(value.dtype)

    def _moved(self, result: Any, call: Call, bound: Any, shares: Any = None) -> Any:
        """A result moved by some share of its tolerance, and of the `bound` that rewrites add to it."""
        if type(result) is not Close:
            value = concrete(result)
            if not is_numeric(value) or not value.size:
                return value
            is_float = value.dtype in FLOATS
            inexact = is_float and (subgraphs_in(call.attrs) or type(result) is Satisfying)
            if not inexact and type(bound) is float and not bound and (not is_float or value.all()):
                return value
            result = _rounded_in_any_order(value) if inexact else Close(value, value.dtype, 0)
        if np.ndim(bound) and np.shape(bound) != np.shape(result.value):  # rounding has changed a shape on the way
            bound = np.max(bound, initial=0)
        step = _step(result) + bound
        if not np.any(step) and (result.dtype not in FLOATS or np.all(result.value)):
            return result.rounded()
        shares = self._shares(np.shape(result.value)) if shares is None else shares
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

    def _shares(self, shape: tuple[int, ...]) -> Any:
        """Of a step. All up and all down first, which tips most ties. After that by element and by node in turn.

        Every other sample takes part of a step, since a whole one jumps over a dip or a key that lies within it.
        """
        if self._samples < 2:
            return 1.0 - 2 * self._samples
        shares = self._random.uniform(-1, 1, shape if self._samples % 3 else ())
        return shares if self._samples % 2 else np.sign(shares)


def _step(result: Close) -> Any:
    """A reference's tolerance, less the room for flushing to zero, which must not move a zero."""
    step = result.tolerance() if result.ulps or np.any(result.slack) else 0.0
    if result.dtype in FLOATS and result.dtype.itemsize > 2:
        return np.where(step > 2 * dtypes.smallest_normal(result.dtype), step, 0.0)
    return step


def _as_float(value: Any) -> Any:
    return value.astype(FLOAT) if type(value) is np.ndarray and value.dtype == FLOAT16 else value


def is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and (value.dtype in FLOATS or value.dtype in INTEGERS or value.dtype.kind == "b")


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
